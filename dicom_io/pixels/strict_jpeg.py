"""Decoding of 8-bit JPEG that raises an error where libjpeg finds corrupt entropy-coded data.

libjpeg reports such data only as a warning. imagecodecs discards warnings; simplejpeg raises the first.
"""

import math
import re
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from dicom_io.errors import UnreadableError

START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
PREMATURE_END_REASON = "the JPEG data is damaged: it ends before the last row of pixels"
NO_END_MARKER_REASON = "the JPEG data is truncated: it has no End of Image marker"
CORRUPT_DATA_REASON = "the JPEG data is damaged: its entropy-coded data is corrupt"
MAX_ALIGNMENT_BYTES = 16
"""The tolerance for padding, and for the bytes that libjpeg reads ahead and omits from its count."""
MAX_TRAILING_BYTES = 7
"""Arbitrary bytes after the last pixel, from an encoder that writes whole 64-bit words."""
MAX_PADDING_AFTER_ZEROS_BYTES = 512

_ADOBE_RGB_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_CORRUPTION_WARNING = re.compile(r"premature end of data segment|bad \w+ code|instead of RST")
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0xd([0-79])")


def find_end_marker(data: bytes) -> int | None:
    """Return the offset of the End of Image marker that follows the last scan, or None."""
    offset = data.rfind(END_OF_IMAGE)
    return offset if offset > data.rfind(START_OF_SCAN) else None


def decode_strictly(
    data: bytes, info: dict[str, Any], *, is_grey: bool, is_stored_as_rgb: bool, downscale_factor: int
) -> NDArray[np.uint8] | None:
    """Decode `data`, whose `imagecodecs.jpeg_info` is `info`. Raise `UnreadableError` if it is corrupt.

    Return None if it needs a lenient decoder: it has an unsupported format, or a warning that loses no data.
    """
    if info["bitspersample"] != 8:
        return None
    has_end_marker = find_end_marker(data) is not None
    if not has_end_marker:
        data = data.rstrip(b"\0") + b"\0" + END_OF_IMAGE
    if is_stored_as_rgb:
        # simplejpeg has no option for the input colour space.
        data = data[:2] + _ADOBE_RGB_SEGMENT + data[2:]
    rows, columns = (math.ceil(side / downscale_factor) for side in info["shape"][:2])
    size_options = {"min_height": rows, "min_width": columns} if downscale_factor > 1 else {}
    try:
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if is_grey else "RGB", strict=True, **size_options)
    except ValueError as error:
        if not _is_corruption_warning(str(error), data):
            return None
        if not has_end_marker:
            raise UnreadableError(NO_END_MARKER_REASON) from error
        is_premature_end = "premature end" in str(error) and not info["restartinterval"]
        raise UnreadableError(PREMATURE_END_REASON if is_premature_end else CORRUPT_DATA_REASON) from error
    return pixels[..., 0] if is_grey else pixels


def _is_corruption_warning(warning: str, data: bytes) -> bool:
    """Return whether libjpeg's `warning` about `data` means that pixels are missing or displaced."""
    if not (match := _EXTRANEOUS_BYTES_WARNING.search(warning)):
        return bool(_CORRUPTION_WARNING.search(warning))
    unread_count, is_before_restart_marker = int(match[1]), match[2] != "9"
    if is_before_restart_marker:
        return unread_count > MAX_ALIGNMENT_BYTES
    scan = data[: find_end_marker(data)].rstrip(b"\xff")
    zero_count = len(scan) - len(scan.rstrip(b"\0"))
    if unread_count > zero_count + MAX_TRAILING_BYTES:
        return True
    # Zeros were also decoded as pixels. Black rows can be encoded so, but little padding then follows.
    return zero_count > unread_count + MAX_ALIGNMENT_BYTES and unread_count > MAX_PADDING_AFTER_ZEROS_BYTES
