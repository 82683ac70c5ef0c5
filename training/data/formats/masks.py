"""`images/` beside `masks/`, which holds a directory per structure, or a label image per image."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from models.imaging.geometry import Points
from training.data.case import Case, DataError, read_grey_image
from training.data.errors import ErrorCollector
from training.data.files import check_size, index_images, open_image, read_csv_rows, read_image_size
from training.data.metadata import apply_metadata
from training.data.outlines import Mask, slugify_label, trace_mask

NAMES_FILE = "structures.csv"
MAX_UNNAMED_VALUES = 16


def read_binary_mask(image: Image.Image) -> Mask:
    """Read a mask saved as white on black, as 1 on 0, or as an alpha channel."""
    levels = np.asarray(image)
    if image.mode in ("P", "RGB", "RGBA", "LA"):
        colours = np.asarray(image.convert("RGBA"))
        levels = colours[..., 3] if np.ptp(colours[..., 3]) else colours[..., :3].max(2)
    mask = levels > levels.max() / 2
    if mask[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        raise DataError("marks all four corners, so it seems inverted; the background must be black")
    return mask


def read_label_values(image: Image.Image) -> np.ndarray:
    values = np.asarray(image)
    if image.format == "JPEG":
        raise DataError("is a JPEG, which blurs the labels' values; save it as PNG")
    if values.ndim == 3 and np.ptp(values[..., :3], axis=2).any():
        raise DataError("is in colour; a label image needs one value for each structure, grey or by palette")
    return values[..., 0] if values.ndim == 3 else values


def read_structure_names(directory: Path, errors: ErrorCollector) -> dict[int, str]:
    names: dict[int, str] = {}
    with errors.collect_errors(directory / NAMES_FILE):
        for location, row in (
            read_csv_rows(directory / NAMES_FILE, "value", "structure")
            if (directory / NAMES_FILE).exists()
            else ()
        ):
            name = slugify_label(row["structure"])
            if not (row["value"].isdecimal() and name):
                errors.add(location, "needs a whole number and a structure's name")
            elif names.setdefault(int(row["value"]), name) != name:
                errors.add(location, f"gives the value {row['value']} a second name")
    return {value: name for value, name in names.items() if value}


def trace_label_image(image: Image.Image, names: dict[int, str]) -> dict[str, tuple[Points, ...]]:
    values = read_label_values(image)
    label_values = [int(value) for value in np.unique(values) if value]
    if names and (unnamed_values := [value for value in label_values if value not in names]):
        raise DataError(f"holds the value {unnamed_values[0]}, which {NAMES_FILE} does not name")
    if not names and len(label_values) > MAX_UNNAMED_VALUES:
        raise DataError(
            f"holds {len(label_values)} different values: it seems to have been smoothed or resized"
        )
    names = names or {value: f"label-{value}" for value in label_values}
    return {
        name: trace_mask(np.isin(values, [value for value in names if names[value] == name]))
        for name in names.values()
    }


def read_dataset(directory: Path, errors: ErrorCollector) -> list[Case]:
    images = index_images(directory / "images", errors)
    names = read_structure_names(directory, errors)
    shapes: dict[str, dict[str, tuple[Points, ...]]] = {key: {} for key in images}
    sizes = {}
    for key, path in images.items():
        with errors.collect_errors(path):
            sizes[key] = read_image_size(path)
    label_image_keys = []
    for name, path in index_images(directory / "masks", errors).items():
        structure, _, key = ("", "", name) if name in images else name.partition("/")
        with errors.collect_errors(path):
            if key not in images:
                raise DataError("has no image of the same name")
            mask = open_image(path)
            check_size(mask.size, sizes.get(key, mask.size))
            if structure:
                shapes[key][slugify_label(structure)] = trace_mask(read_binary_mask(mask))
            else:
                shapes[key] |= trace_label_image(mask, names)
                label_image_keys.append(key)
    # A value that occurs in any label image is labelled as absent in the label images without it.
    empty_shapes = dict.fromkeys(
        sorted({name for key in label_image_keys for name in shapes[key] if name.startswith("label-")}), ()
    )
    shapes |= {key: empty_shapes | shapes[key] for key in label_image_keys}
    cases = [
        Case(
            path.relative_to(directory / "images").as_posix(),
            key,
            directory.name,
            partial(read_grey_image, path),
            shapes[key],
        )
        for key, path in images.items()
    ]
    return apply_metadata(directory, cases, errors)
