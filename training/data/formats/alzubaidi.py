"""Alzubaidi et al. 2023 as published (Zenodo 8265464), with each segmentation archive unpacked in place."""

from functools import partial
from pathlib import Path

import numpy as np

from training.data.case import Case, DataError, Shapes, read_grey_image
from training.data.errors import ErrorCollector
from training.data.files import check_size, index_images, open_image, read_csv_rows, read_image_size
from training.data.formats import hc18
from training.data.metadata import parse_pixel_size
from training.data.outlines import trace_mask

# Maps each group to its plane and its directory of mask-sized images, spelt as published.
GROUPS = {
    "Trans-thalamic": ("Trans-thalamic", "trans-thalamic"),
    "Trans-ventricular": ("Trans-ventricular", "trans-ventricular"),
    "Trans-cerebellum": ("Trans-cerebellum", "trans-cerebellar"),
    "Diverse Fetal Head Images": ("Orginal_train_images_to_959_661", hc18.PLANE),
}


def list_groups(directory: Path) -> list[str]:
    return [
        group
        for group, (image_directory, _) in GROUPS.items()
        if (directory / group / image_directory).is_dir()
    ]


def read_mask_shapes(mask_path: Path, size: tuple[int, int]) -> Shapes:
    """Read a colour mask: the brain is red, the ventricle blue, and the CSP green (yellow in one group)."""
    image = open_image(mask_path)
    check_size(image.size, size)
    red, green, blue = np.asarray(image.convert("RGB")).transpose(2, 0, 1) > 127
    return {"head": trace_mask(red | green | blue), "csp": trace_mask(green), "ventricle": trace_mask(blue)}


def read_group(directory: Path, image_directory: str, plane: str, errors: ErrorCollector) -> list[Case]:
    masks = {path.stem: path for path in sorted(directory.glob("**/SegmentationClass/*.png"))}
    if not masks:
        raise DataError("has no SegmentationClass directory; unpack its segmentation archive there")
    pixel_sizes_mm, cases = {}, []
    for table in directory.glob("*.csv"):
        for location, row in read_csv_rows(table, "label", "pixel in mm"):
            with errors.collect_errors(location):
                pixel_sizes_mm[row["label"]] = parse_pixel_size(row["pixel in mm"])
    for key, path in index_images(directory / image_directory, errors).items():
        with errors.collect_errors(path):
            size, name = read_image_size(path), path.name
            shapes = read_mask_shapes(masks[key], size) if key in masks else {}
            read_image = partial(read_grey_image, path)
            cases.append(
                Case(
                    name,
                    hc18.parse_patient_id(name),
                    "alzubaidi",
                    read_image,
                    shapes,
                    "train",
                    plane,
                    pixel_sizes_mm.get(name),
                )
            )
    return cases


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    cases = []
    for group in list_groups(directory):
        with errors.collect_errors(group):
            cases += read_group(directory / group, *GROUPS[group], errors)
    return cases
