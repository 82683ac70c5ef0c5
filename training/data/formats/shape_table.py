"""A directory with `labels.csv`, which gives structures as rotated rectangles, and the head as an ellipse."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from models.imaging.geometry import Points, RotatedBox
from training.data.case import Case, DataError, Shapes, read_grey_image
from training.data.errors import ErrorCollector
from training.data.files import read_csv_rows
from training.data.metadata import apply_metadata_row
from training.data.outlines import slugify_label

FILE_NAME = "labels.csv"
# Unknown columns are ignored, so these are required in order to detect misspellings.
REQUIRED_COLUMNS = ("file", "patient", "mm_per_pixel", "split")
NON_HEAD_PLANES = ("abdomen", "thorax", "femur", "other")
BOX_FIELDS = ("x", "y", "length", "width", "angle")


def parse_number(row: dict[str, str], column: str) -> float:
    try:
        value = float(row[column])
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(f"{column} is {row[column]!r}, not a number with a decimal point")
    return value


def is_annotated(row: dict[str, str], structure: str) -> bool:
    column = f"{structure}_annotated"
    if (value := parse_number(row, column) if row.get(column) else 0) not in (0, 1):
        raise DataError(f"{column} must be 0 or 1, not {row[column]}")
    return value == 1


def parse_shapes(row: dict[str, str], plane: str | None) -> Shapes:
    shapes: dict[str, tuple[Points, ...]] = {"head": ()} if plane in NON_HEAD_PLANES else {}
    for structure in (column.removesuffix("_x") for column in row if column.endswith("_x")):
        columns = [f"{structure}_{field_name}" for field_name in BOX_FIELDS]
        if any(row[column] for column in columns):
            x, y, length, width, degrees = (parse_number(row, column) for column in columns)
            if min(length, width) <= 0:
                raise DataError(f"its {structure} encloses nothing")
            box = RotatedBox(x, y, length, width, math.radians(degrees))
            shapes[slugify_label(structure)] = (
                box.sample_ellipse() if structure == "head" else box.compute_corners(),
            )
        elif is_annotated(row, structure):
            shapes[slugify_label(structure)] = ()
    return shapes


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    cases = []
    with errors.collect_errors(FILE_NAME):
        for location, row in read_csv_rows(directory / FILE_NAME, *REQUIRED_COLUMNS):
            with errors.collect_errors(location):
                name = row["file"].replace("\\", "/")
                if not (directory / name).is_file():
                    raise DataError(f"there is no image {name!r}")
                source = row.get("source") or directory.name
                case = apply_metadata_row(
                    Case(name, name, source, partial(read_grey_image, directory / name)), row
                )
                cases.append(replace(case, shapes=parse_shapes(row, case.plane)))
    return cases
