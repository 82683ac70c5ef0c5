"""Conversion of a PNG or JPEG file to an ultrasound instance."""

import io
import math
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from dicom_io import normalisation
from dicom_io.calibration import ASPECT_TOLERANCE
from dicom_io.errors import UnreadableError, raise_as_unreadable
from dicom_io.header import PRODUCT
from dicom_io.instance import Instance
from dicom_io.pixels.colour import rescale_to_8_bit
from dicom_io.pixels.layout import check_size
from dicom_io.pixels.strict_jpeg import decode_strictly
from dicom_io.ultrasound_builder import build_ultrasound_instance

# Called directly: Image.open emits DecompressionBombWarning before `check_size` can reject the image.
READERS_BY_MAGIC = {b"\x89PNG": PngImagePlugin.PngImageFile, b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile}
DENSITY_KEYS = ("dpi", "aspect", "jfif_density")


def _find_reader(path: Path) -> type[Image.Image] | None:
    with raise_as_unreadable("the file cannot be opened"), path.open("rb") as file:
        prefix = file.read(132)
    readers = (reader for magic, reader in READERS_BY_MAGIC.items() if prefix.startswith(magic))
    return None if prefix[128:] == b"DICM" else next(readers, None)


def is_raster_image(path: Path) -> bool:
    return _find_reader(path) is not None


def _check_content(image: Image.Image, path: Path, mm_per_pixel: float | None) -> None:
    """Raise `UnreadableError` for a file that Pillow would read without complaint, but not as it is meant."""
    if getattr(image, "is_animated", False):
        raise UnreadableError("an animated PNG is not supported: save each frame as a file")
    x_density, y_density = next((image.info[key] for key in DENSITY_KEYS if key in image.info), (1, 1))
    if (
        mm_per_pixel
        and x_density
        and y_density
        and not math.isclose(x_density, y_density, rel_tol=ASPECT_TOLERANCE)
    ):
        raise UnreadableError(
            "the file states that its pixels are not square, so one scale cannot describe them"
        )
    if image.format == "JPEG":
        # Pillow ignores libjpeg's warnings of corrupt data.
        data = path.read_bytes()
        decode_strictly(
            data, imagecodecs.jpeg_info(data), is_grey=True, is_stored_as_rgb=False, downscale_factor=8
        )


def import_raster_image(path: Path, mm_per_pixel: float | None) -> Instance:
    """Return an instance in a new study, with UIDs derived from the pixels and `mm_per_pixel`."""
    reader = _find_reader(path)
    if reader is None:
        raise UnreadableError("not a PNG or JPEG file")
    with raise_as_unreadable("the image file is damaged or truncated"), reader(path) as image:  # type: ignore[call-arg]
        if image.info.get("Software") == PRODUCT:
            raise UnreadableError("one of cavum's own overlays")
        check_size(image.height, image.width)
        _check_content(image, path, mm_per_pixel)
        upright_image = ImageOps.exif_transpose(image)
        if upright_image.mode.startswith("I"):
            pixels = rescale_to_8_bit(np.asarray(upright_image))
        else:
            pixels = np.asarray(
                upright_image.convert("L" if upright_image.mode in ("1", "L", "LA") else "RGB")
            )
    content_uid = normalisation.derive_uid(pixels.reshape(-1).data, f"{pixels.shape} {mm_per_pixel}")
    uids = {
        f"{level}InstanceUID": normalisation.derive_uid(level, content_uid)
        for level in ("Study", "Series", "SOP")
    }
    file = io.BytesIO()
    build_ultrasound_instance(pixels, mm_per_pixel, **uids).save_as(file, enforce_file_format=True)
    return Instance(file.getvalue())
