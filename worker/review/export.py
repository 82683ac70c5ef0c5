"""Reviewed cases as a data set that `cavum train` reads, with no identifiers and no dates."""

import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from dicom_io.errors import UnreadableError
from dicom_io.instance import open_instance
from dicom_io.results.raster import fill_polygon
from models.tasks.definitions import AXIAL, get_measurement
from worker.config import Settings
from worker.db import Database, Revision, Study
from worker.pipeline.image_result import ImageResult
from worker.review.deidentification import mask_outside_head
from worker.spool import Spool
from worker.studies.queries import get_source_paths, load_result

Points = NDArray[np.float64]
MIN_DIRECTION_COSINE = math.cos(math.radians(30))


class DatasetExporter:
    def __init__(self, database: Database, settings: Settings, task: str = AXIAL) -> None:
        self.database, self.spool, self.task = database, Spool(settings), task
        self.exported_count = 0
        self.skip_counts: Counter[str] = Counter()

    def iterate_files(self) -> Iterator[tuple[str, bytes]]:
        """Yield each file's relative path and content."""
        with self.database.read() as session:
            study_ids = list(
                session.scalars(select(Study.id).where(Study.review.in_(("accepted", "corrected"))))
            )
        # Study ids are in date order, which the export must not reveal.
        secrets.SystemRandom().shuffle(study_ids)
        pseudonyms: dict[object, str] = defaultdict(lambda: secrets.token_hex(8))
        rows = ["file,patient,mm_per_pixel"]
        for study_id in study_ids:
            for patient, image, automatic_image, path in self._list_reviewed_images(study_id):
                if (rendered_images := self._render_images(image, automatic_image, path)) is None:
                    continue
                name = f"{secrets.token_hex(8)}.png"
                for directory, pixels in rendered_images.items():
                    yield f"{directory}/{name}", cv2.imencode(".png", pixels)[1].tobytes()
                mm_per_pixel = f"{min(image.spacing_mm):.6g}" if image.spacing_mm else ""
                rows.append(f"{name},{pseudonyms[patient]},{mm_per_pixel}")
                self.exported_count += 1
        yield "images.csv", "\n".join([*rows, ""]).encode()

    def _list_reviewed_images(
        self, study_id: int
    ) -> list[tuple[object, ImageResult, ImageResult, Path | None]]:
        """Return the images that the review covers: the key images and the corrected ones."""
        with self.database.read() as session:
            study = session.get_one(Study, study_id)
            result = load_result(session.get_one(Revision, study.revision_id))
            paths = get_source_paths(self.spool, study)
            if result.review is None or result.rejected:
                return []
            automatic_images = {
                _get_image_key(image): image
                for revision in study.revisions
                if revision.reportable and not revision.review and revision.id < (study.revision_id or 0)
                for image in load_result(revision).reported
                # The result of late images includes the corrections that were signed before them.
                if not image.corrected
            }
        patient = (study.issuer, study.patient_id) if study.patient_id else study.id
        return [
            (
                patient,
                image,
                automatic_images.get(_get_image_key(image), image),
                paths.get(image.sop_instance_uid),
            )
            for image in result.reported
            if image.task == self.task and (image.corrected or image in result.key_images)
        ]

    def _render_images(
        self, image: ImageResult, automatic_image: ImageResult, path: Path | None
    ) -> dict[str, NDArray[np.uint8]] | None:
        head = image.findings.get_outline("head")
        if head is None or path is None:
            self.skip_counts["retention has removed the image" if head else "no head is outlined"] += 1
            return None
        try:
            pixels = open_instance(path).get_frame(image.frame)
        except UnreadableError:
            self.skip_counts["the image can no longer be read"] += 1
            return None
        left, top, right, bottom = image.box or (0, 0, image.columns, image.rows)
        pane = pixels[top:bottom, left:right]
        masked_pixels = mask_outside_head(
            pane, _rasterise_polygon(np.subtract(head.points, (left, top)), pane.shape[:2]) > 0
        )
        # Resample to square pixels at the smaller of the two spacings.
        size = round(pane.shape[1] * max(1, 1 / image.aspect)), round(pane.shape[0] * max(1, image.aspect))
        scale = np.divide(size, pane.shape[1::-1])
        rendered_images = {"images": cv2.resize(masked_pixels, size, interpolation=cv2.INTER_LINEAR)}
        for structure, points in _build_labels(image, automatic_image).items():
            rendered_images[f"masks/{structure}"] = _rasterise_polygon(
                (points - (left, top) + 0.5) * scale - 0.5, size[::-1]
            )
        return rendered_images


def _get_image_key(image: ImageResult) -> tuple[object, ...]:
    return image.sop_instance_uid, image.frame, image.pane, image.model


def _build_labels(image: ImageResult, automatic_image: ImageResult) -> dict[str, Points]:
    """Return the outlines that the review confirms. An empty outline labels the structure as absent."""
    findings = image.findings
    labels = {
        outline.structure: np.array(outline.points) for outline in findings.outlines if outline.validated
    }
    # In an axial head, a review confirms the absence of the CSP only.
    absent_structures = [name for name in findings.missing if name == "csp" or image.task != AXIAL]
    labels |= {structure: np.empty((0, 2)) for structure in absent_structures}
    for name in image.corrected:
        structure = get_measurement(name).structure
        points, original_caliper = labels.pop(structure, None), automatic_image.findings.calipers.get(name)
        if structure != "head" and points is not None and len(points) and original_caliper:
            pixel_scale = np.array((1, image.aspect))
            fitted_points = _fit_outline_to_caliper(
                points * pixel_scale, pixel_scale * original_caliper, pixel_scale * findings.calipers[name]
            )
            if fitted_points is not None:
                labels[structure] = fitted_points / pixel_scale
    return labels


def _fit_outline_to_caliper(points: Points, old_caliper: Points, new_caliper: Points) -> Points | None:
    """Scale and shift `points` to match `new_caliper`.

    Return None if that caliper's centre is outside the outline, or its direction differs by over 30 degrees.
    """
    old_length, new_length = math.dist(*old_caliper), math.dist(*new_caliper)
    direction = (old_caliper[1] - old_caliper[0]) / old_length
    is_inside = cv2.pointPolygonTest(points.astype(np.float32), new_caliper.mean(0).tolist(), False) >= 0
    if (
        not is_inside
        or abs(direction @ (new_caliper[1] - new_caliper[0])) < MIN_DIRECTION_COSINE * new_length
    ):
        return None
    offsets = (points - old_caliper.mean(0)) @ direction
    shift = (new_caliper.mean(0) - old_caliper.mean(0)) @ direction
    return points + np.outer(offsets * (new_length / old_length - 1) + shift, direction)


def _rasterise_polygon(points: Points, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    mask = np.zeros(shape, np.uint8)
    fill_polygon(mask, points.tolist())
    return mask * np.uint8(255)
