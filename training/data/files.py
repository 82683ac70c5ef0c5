"""Reading the image files and CSV tables of a data set."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from PIL import ExifTags, Image

from training.data.case import DataError
from training.data.errors import ErrorCollector

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


def list_files(directory: Path) -> list[Path]:
    """List files recursively, excluding hidden files and directories."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(
        path for path in paths if not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )


def index_images(directory: Path, errors: ErrorCollector) -> dict[str, Path]:
    """Return image paths by their path relative to `directory`, without the extension."""
    images: dict[str, Path] = {}
    for path in (path for path in list_files(directory) if path.suffix.lower() in IMAGE_SUFFIXES):
        image_key = get_image_key(path.relative_to(directory).as_posix())
        if (existing_path := images.setdefault(image_key, path)) != path:
            errors.add(path, f"has the same name as {existing_path.name}")
    return images


def get_image_key(name: str) -> str:
    path = Path(name.replace("\\", "/"))
    return (path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path).as_posix()


def open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            image.load()
            return image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"not a readable image ({error})") from error


def read_image_size(path: Path) -> tuple[int, int]:
    """Return (columns, rows). Raise `DataError` if the image exceeds 8 bits or has an EXIF rotation."""
    image = open_image(path)
    if image.mode.startswith(("I", "F")):
        raise DataError("has more than 8 bits; save it with 8 bits, as it is displayed")
    if image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
        raise DataError("is rotated by an EXIF tag, which its labels may or may not follow; save it upright")
    return image.size


def check_size(label_size: Iterable[int], size: tuple[int, int]) -> None:
    if (actual_size := tuple(label_size)) != size:
        raise DataError("is for an image of {} x {}, but the image is {} x {}".format(*actual_size, *size))


def read_csv_rows(path: Path, *required_columns: str) -> list[tuple[str, dict[str, str]]]:
    """Return (location, row) pairs, with lower-case column names and whitespace normalised."""
    try:
        reader = csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig")), skipinitialspace=True)
        lines = [(reader.line_num, [" ".join(cell.split()) for cell in line]) for line in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError("not a CSV file in UTF-8; save it as one") from error
    lines = [(line_number, cells) for line_number, cells in lines if any(cells)]
    headings = [heading.lower() for heading in lines[0][1]] if lines else []
    if missing_columns := [name for name in required_columns if name not in headings]:
        raise DataError(
            f"has no column {missing_columns[0]!r}; its first line must name the columns, with commas between"
        )
    if duplicate_columns := [name for name in headings if name and headings.count(name) > 1]:
        raise DataError(f"has two columns called {duplicate_columns[0]!r}")
    rows = []
    for line_number, cells in lines[1:]:
        if any(cells[len(headings) :]):
            raise DataError(
                f"line {line_number} has more cells than there are columns; write decimals with a point"
            )
        rows.append(
            (
                f"{path.name} line {line_number}",
                dict(zip(headings, cells + [""] * len(headings), strict=False)),
            )
        )
    return rows
