"""Detecting a data directory's layout, and reading its cases."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from training.data.case import Case, DataError
from training.data.errors import ErrorCollector
from training.data.formats import alzubaidi, coco, cvat, dicom, hc18, masks, shape_table

Reader = Callable[[Path, ErrorCollector], list[Case]]

# Maps each layout's description to its predicate and reader, in the order of detection.
LAYOUTS: dict[str, tuple[Callable[[Path], object], Reader]] = {
    shape_table.FILE_NAME: (
        lambda directory: (directory / shape_table.FILE_NAME).is_file(),
        shape_table.read_dataset,
    ),
    f"HC18's {hc18.FILE_NAME}": (lambda directory: (directory / hc18.FILE_NAME).is_file(), hc18.read_dataset),
    "Alzubaidi's directories, such as Trans-thalamic/": (alzubaidi.list_groups, alzubaidi.read_dataset),
    f"CVAT's {cvat.FILE_NAME}": (lambda directory: (directory / cvat.FILE_NAME).is_file(), cvat.read_dataset),
    "a COCO .json file": (coco.list_documents, coco.read_dataset),
    "DICOM files": (dicom.list_dicom_files, dicom.read_dataset),
    "images/ beside masks/": (lambda directory: (directory / "images").is_dir(), masks.read_dataset),
}


def check_consistency(cases: Sequence[Case], errors: ErrorCollector) -> None:
    splits: dict[str, dict[str, str]] = defaultdict(dict)
    for case in cases:
        splits[case.patient].setdefault(case.split, case.name)
    for names in (names for names in splits.values() if len(names) > 1):
        errors.add(" and ".join(names.values()), "are of one patient, but in different splits")
    for name in (name for name, count in Counter(case.name for case in cases).items() if count > 1):
        errors.add(name, "is labelled more than once")


def read_cases(directory: Path) -> list[Case]:
    """Read `directory`. Raise one `DataError` that lists all of its errors."""
    reader = next((reader for matches_layout, reader in LAYOUTS.values() if matches_layout(directory)), None)
    if reader is None:
        raise DataError(f"{directory} is in no known layout: it has none of {'; '.join(LAYOUTS)}")
    errors = ErrorCollector(directory)
    cases = reader(directory, errors)
    check_consistency(cases, errors)
    errors.raise_if_any()
    if not any(case.shapes or case.plane for case in cases):
        raise DataError(f"{directory} holds no labelled image")
    return cases
