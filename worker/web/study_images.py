"""The images on the study page: those in its viewer, and the list of those that the result does not use."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.conclusion import ReportedMeasurement
from models.diagnosis import FLAGGED_CATEGORIES
from models.tasks.definitions import AXIAL, CSP_WIDTH, HC, get_measurement
from worker.db import Analysis, Study
from worker.db.states import ImageState
from worker.pipeline import report_text
from worker.pipeline.corrections import AXIAL_CALIPERS
from worker.pipeline.image_result import ImageResult, InstanceResult
from worker.pipeline.review_merge import drop_rejected_findings, get_image_key
from worker.pipeline.study_result import StudyResult

_SKIP_REASONS: dict[str, str] = {
    ImageState.NOT_ROUTED: "no route matches it",
    ImageState.REPEATED: "its UID is known, and it is being compared",
}


@dataclass(frozen=True)
class ViewerImage:
    index: int
    """The index in the result's `images`."""
    image: ImageResult
    url: str | None
    """The instance's API URL; None once retention has removed it."""
    is_skipped: bool
    is_axial: bool
    """Whether it is, or may be measured as, an axial fetal head."""
    is_best: bool
    is_flagged: bool
    abnormal_measurement: ReportedMeasurement | None
    """The first reported measurement from this image that raises a flag."""

    @property
    def key(self) -> str:
        return get_image_key(self.image)

    @property
    def caption(self) -> str:
        findings = self.image.findings
        if self.is_skipped:
            return "Skipped"
        name = self.abnormal_measurement.name if self.abnormal_measurement else CSP_WIDTH
        if name in findings.measurements:
            label = get_measurement(name).label.removesuffix(" width")
            return f"{label} {report_text.format_value(name, findings.measurements[name])}"
        if not findings.brain_recognised:
            return "Not recognised"
        if self.image.status == "uncalibrated":
            return "No scale"
        return "No CSP seen" if "csp" in findings.missing else (findings.plane or "").capitalize()

    @property
    def script_data(self) -> dict[str, Any]:
        """The state of its `ImageViewer` in image_viewer.js."""
        image, findings = self.image, self.image.findings
        values = findings.measurements
        names = [
            *findings.calipers,
            *(name for name in values if name == HC or not get_measurement(name).derive),
        ]
        return {
            "index": self.index,
            "key": self.key,
            # Only one image of a group can decide.
            "group": f"{AXIAL if self.is_axial else image.task}/{image.fetus or ''}",
            "frameUrl": self.url and f"{self.url}/frames/{image.frame}",
            "box": image.box or (0, 0, image.columns, image.rows),
            "aspect": image.aspect,
            "spacingMm": None if image.status == "uncalibrated" else image.spacing_mm,
            "isRecognised": image.recognised,
            "isAxial": self.is_axial,
            "measurements": {
                name: {
                    "label": get_measurement(name).label,
                    "ends": findings.calipers.get(name),
                    "valueText": report_text.format_value(name, values[name]) if name in values else "",
                    "isMain": get_measurement(name).structure != "head"
                    and not get_measurement(name).covers_csp,
                }
                for name in (*names, *(AXIAL_CALIPERS if self.is_axial else ()))
            },
        }


@dataclass(frozen=True)
class SkippedImage:
    location: str
    status: str
    reason: str
    url: str | None
    frame: int = 1
    key: str | None = None
    """Its `get_image_key`, if it is part of the displayed result."""


def list_viewer_images(
    result: StudyResult, urls: Mapping[str, str], include_skipped: bool
) -> list[ViewerImage]:
    """List the image behind a flag first, then the deciding one. Measurable skipped images come last."""
    editable_result, best_image = drop_rejected_findings(result), result.best
    has_axial_model = any(image.task == AXIAL for image in result.images)
    abnormal_measurements = {
        measurement.image: measurement
        for fetus in result.conclusion.per_fetus
        for measurement in reversed(fetus.measurements)
        if measurement.is_abnormal
    }
    viewer_images = []
    for index, (original_image, image) in enumerate(zip(result.images, editable_result.images, strict=True)):
        url = urls.get(image.sop_instance_uid)
        is_axial = image.task == AXIAL if image.recognised else has_axial_model
        is_measurable = is_axial and url and image.spacing_mm and _has_pixels(image)
        if original_image.recognised or (include_skipped and is_measurable):
            is_flagged = (
                index in abnormal_measurements
                or not image.findings.brain_recognised
                or (image.task == AXIAL and editable_result.categorise_image(image) in FLAGGED_CATEGORIES)
            )
            viewer_images.append(
                ViewerImage(
                    index,
                    image,
                    url,
                    not original_image.recognised,
                    is_axial,
                    image is best_image,
                    is_flagged,
                    abnormal_measurements.get(index),
                )
            )
    capture_images = result.capture_images if result.flagged else []
    return sorted(
        viewer_images,
        key=lambda item: (
            item.is_skipped,
            not (item.is_flagged and item.image in capture_images),
            not item.is_best,
        ),
    )


def list_skipped_images(
    session: Session, study: Study, result: StudyResult | None, urls: Mapping[str, str]
) -> Iterator[SkippedImage]:
    """Yield each image of the study that `result` does not report, with the reason."""
    result_images = result.images if result else ()
    result_uids = {image.sop_instance_uid for image in result_images}
    analyses_query = select(Analysis.image_id, Analysis.findings).where(
        Analysis.study_id == study.id, Analysis.revision_id.is_(None)
    )
    findings_by_image_id = dict(session.execute(analyses_query).all())
    for image in result_images:
        if not image.recognised:
            yield _build_skipped_image(image, urls, get_image_key(image))
    for image_row in study.images:
        location = f"image {image_row.sop_instance_uid}"
        if image_row.state != ImageState.STORED:
            reason = image_row.reason or _SKIP_REASONS.get(image_row.state, image_row.state)
            yield SkippedImage(location, image_row.state, reason, None)
        elif image_row.sop_instance_uid in result_uids:
            continue
        elif findings_json := findings_by_image_id.get(image_row.id):
            for image in InstanceResult.from_json(findings_json).images:
                yield _build_skipped_image(image, urls)
        else:
            yield SkippedImage(location, "waiting", "not yet analysed", urls.get(image_row.sop_instance_uid))


def _has_pixels(image: ImageResult) -> bool:
    return image.status != "unreadable" and image.rows > 0


def _build_skipped_image(image: ImageResult, urls: Mapping[str, str], key: str | None = None) -> SkippedImage:
    is_report = image.obstetric_data is not None and image.obstetric_data.is_report
    location = "structured report" if is_report else report_text.format_image_location(image)
    url = urls.get(image.sop_instance_uid) if _has_pixels(image) else None
    if not image.recognised:
        return SkippedImage(location, image.status, image.findings.reason or "", url, image.frame, key)
    width_mm = image.findings.measurements.get(CSP_WIDTH)
    summary = (
        report_text.format_measurement(CSP_WIDTH, width_mm)
        if width_mm
        else report_text.format_image_summary(image)
    )
    return SkippedImage(location, "later", f"not part of the result shown: {summary}", url, image.frame)
