"""`images.csv`: each image's patient, pixel size, split and plane."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dicom_io.calibration import SPACING_RANGE_MM
from training.data.case import Case, DataError
from training.data.errors import ErrorCollector
from training.data.files import get_image_key, read_csv_rows
from training.data.outlines import slugify_label

FILE_NAME = "images.csv"
COLUMNS = ("file", "patient", "mm_per_pixel", "split", "plane", "labelled_by")
SPLITS = ("train", "test")


def parse_pixel_size(text: str) -> float | None:
    try:
        if text and not SPACING_RANGE_MM[0] <= float(text) < SPACING_RANGE_MM[1]:
            raise DataError(f"{text} is not the size of a pixel in millimetres")
    except ValueError as error:
        raise DataError(f"the pixel size {text!r} is not a number with a decimal point") from error
    return float(text) if text else None


def apply_metadata_row(case: Case, row: dict[str, str]) -> Case:
    if (split := row.get("split", "").lower() or case.split) not in SPLITS:
        raise DataError(f"the split {split!r} must be train or test; validation folds are drawn from train")
    if row.get("patient") == "":
        raise DataError("names no patient")
    if (labelled_by := row.get("labelled_by", "").lower()) not in ("", "people", "model"):
        raise DataError(f"labelled_by must be people or model, not {labelled_by!r}")
    return replace(
        case,
        patient=row.get("patient", case.patient),
        mm_per_pixel=parse_pixel_size(row.get("mm_per_pixel", "")),
        split=split,
        labelled_by="model" if labelled_by == "model" else "people",
        plane=slugify_label(row.get("plane", "")) or case.plane,
    )


def apply_metadata(directory: Path, cases: Sequence[Case], errors: ErrorCollector) -> list[Case]:
    """Apply `images.csv` to `cases`. Without it, each image is a separate patient with no pixel size."""
    csv_path, unlisted_cases = directory / FILE_NAME, {get_image_key(case.name): case for case in cases}
    if not csv_path.exists():
        return list(cases)
    listed_cases: dict[str, Case] = {}
    with errors.collect_errors(csv_path):
        rows = read_csv_rows(csv_path, "file")
        if unknown_columns := [name for _, row in rows[:1] for name in row if name and name not in COLUMNS]:
            raise DataError(
                f"has an unknown column {unknown_columns[0]!r}; the columns are {', '.join(COLUMNS)}"
            )
        for location, row in rows:
            with errors.collect_errors(location):
                key = get_image_key(row["file"])
                key = key if key in unlisted_cases else key.removeprefix("images/")
                if key not in unlisted_cases:
                    problem = "is listed twice" if key in listed_cases else "is not among the images"
                    raise DataError(f"{row['file']} {problem}")
                listed_cases[key] = unlisted_cases.pop(key)
                listed_cases[key] = apply_metadata_row(listed_cases[key], row)
        for case in unlisted_cases.values():
            errors.add(csv_path, f"has no row for {case.name}")
    return [listed_cases[key] for key in sorted(listed_cases)]
