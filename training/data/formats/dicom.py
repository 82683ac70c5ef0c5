"""DICOM images with DICOM SEGs. Subdirectory `test` holds the test split, and `other` holds other anatomy."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.misc import is_dicom

from dicom_io.calibration import Pane
from dicom_io.instance import Instance, open_instance
from dicom_io.parsing import get_sequence, get_text
from dicom_io.seg_reader import LABEL_MAP_STORAGE, read_masks
from models.findings import InputImage
from models.imaging.crops import GreyImage
from models.imaging.geometry import Points
from models.imaging.preprocessing import PreprocessedImage
from models.tasks.definitions import STRUCTURES_BY_CODE
from training.data.case import Case, DataError
from training.data.errors import ErrorCollector
from training.data.files import check_size, list_files
from training.data.outlines import trace_mask

OutlinesByStructure = dict[str, tuple[Points, ...]]


def list_dicom_files(directory: Path) -> list[Path]:
    return [
        path
        for path in list_files(directory)
        if path.name != "DICOMDIR" and (path.suffix.lower() == ".dcm" or is_dicom(path))
    ]


def preprocess_pane(instance: Instance, frame_number: int, pane: Pane) -> PreprocessedImage:
    """Preprocess one pane as serving does: cropped, greyscale, with square pixels."""
    return PreprocessedImage(
        InputImage(pane.crop_frame(instance.get_frame(frame_number)), pane.spacing_mm, pane.aspect)
    )


def read_pane_pixels(path: Path, frame_number: int, pane: Pane) -> GreyImage:
    return preprocess_pane(open_instance(path), frame_number, pane).grey


def is_automatic_segmentation(seg: Instance) -> bool:
    algorithm_types = [
        get_text(segment, "SegmentAlgorithmType") for segment in get_sequence(seg.dataset, "SegmentSequence")
    ]
    return seg.header.is_own_result or "AUTOMATIC" in algorithm_types


def contains_outline(pane: Pane, outline: Points) -> bool:
    return bool((pane.box[:2] <= outline.mean(0)).all() and (outline.mean(0) < pane.box[2:]).all())


def build_cases(
    directory: Path, path: Path, frame_number: int, structure_outlines: OutlinesByStructure
) -> list[Case]:
    """Return a case for each pane that contains an outline, or for every pane if there are no outlines."""
    instance = open_instance(path)
    header = instance.header
    directories = [part.lower() for part in path.relative_to(directory).parts[:-1]]
    outlines = [outline for outline_group in structure_outlines.values() for outline in outline_group]
    if not all(any(contains_outline(pane, outline) for pane in instance.panes) for outline in outlines):
        raise DataError("has a segment outside its 2D region")
    patient_key = f"{header.patient_issuer}/{header.patient_id}" if header.patient_id else header.study_uid
    cases = []
    for index, pane in enumerate(instance.panes, 1):
        image = preprocess_pane(instance, frame_number, pane)
        shapes = {
            name: tuple(
                (points - pane.box[:2] + 0.5) * image.scale_factors - 0.5
                for points in outline_group
                if contains_outline(pane, points)
            )
            for name, outline_group in structure_outlines.items()
        }
        if any(shapes.values()) or not outlines:
            case = Case(
                name=f"{header.sop_instance_uid} frame {frame_number} pane {index}",
                patient=hashlib.sha256(patient_key.encode()).hexdigest()[:16],
                source=directory.name,
                read=partial(read_pane_pixels, path, frame_number, pane),
                shapes=shapes,
                split="test" if "test" in directories else "train",
                plane="other" if "other" in directories else None,
                mm_per_pixel=image.mm_per_pixel,
            )
            cases.append(case)
    return cases


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    images: dict[str, Path] = {}
    manual_segs: list[Path] = []
    automatic_segs: list[Path] = []
    for path in list_dicom_files(directory):
        with errors.collect_errors(path):
            instance = open_instance(path)
            if instance.header.sop_class_uid in (uid.SegmentationStorage, LABEL_MAP_STORAGE):
                (automatic_segs if is_automatic_segmentation(instance) else manual_segs).append(path)
            elif not instance.unsupported_reason:
                images[instance.header.sop_instance_uid] = path
    manual_labels = read_labels(manual_segs, images, errors)
    automatic_labels = read_labels(automatic_segs, images, errors)
    negative_labels: dict[tuple[Path, int], OutlinesByStructure] = {
        (path, 1): {}
        for path in images.values()
        if "other" in map(str.lower, path.relative_to(directory).parts[:-1])
    }
    cases = []
    # Manual labels override automatic ones.
    for (path, frame_number), structure_outlines in sorted(
        (negative_labels | automatic_labels | manual_labels).items()
    ):
        with errors.collect_errors(path):
            frame_key = (path, frame_number)
            is_automatic = frame_key in automatic_labels and frame_key not in manual_labels
            cases += [
                replace(case, labelled_by="model") if is_automatic else case
                for case in build_cases(directory, path, frame_number, structure_outlines)
            ]
    return cases


def read_labels(
    segs: list[Path], images: dict[str, Path], errors: ErrorCollector
) -> dict[tuple[Path, int], OutlinesByStructure]:
    labels: dict[tuple[Path, int], OutlinesByStructure] = defaultdict(dict)
    for seg in segs:
        with errors.collect_errors(seg):
            for (instance_uid, frame_number), masks in read_masks(seg, STRUCTURES_BY_CODE).items():
                if instance_uid not in images:
                    raise DataError(f"labels the image {instance_uid}, which is not in the directory")
                layout = open_instance(images[instance_uid]).layout
                structure_outlines = labels[images[instance_uid], frame_number]
                for name, mask in masks.items():
                    check_size(mask.shape[::-1], (layout.columns, layout.rows))
                    outlines = trace_mask(mask)
                    existing_outlines = structure_outlines.setdefault(name, outlines)
                    if len(existing_outlines) != len(outlines) or not all(
                        map(np.array_equal, existing_outlines, outlines, strict=True)
                    ):
                        raise DataError(f"outlines {name} differently from another SEG of the same image")
    return labels
