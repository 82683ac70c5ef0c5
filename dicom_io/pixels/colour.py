"""Conversion of stored values to display values: 8-bit grey or RGB, white echoes on black."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from dicom_io.errors import UnreadableError
from dicom_io.parsing import get_floats, get_value

DISCRETE, LINEAR = 0, 1
SAMPLE_STEP, GREY_TOLERANCE = 31, 4


def convert_to_display(
    stored_values: NDArray[Any], photometric: str, palette: NDArray[np.uint8] | None
) -> NDArray[np.uint8]:
    if palette is not None:
        return palette.take(stored_values, axis=0, mode="clip")
    if stored_values.dtype != np.uint8:
        stored_values = rescale_to_8_bit(stored_values)
    if photometric == "MONOCHROME1":
        return np.invert(stored_values)
    if stored_values.shape[2:] == (3,) and _is_ybr(stored_values, photometric):
        return cv2.cvtColor(stored_values.take([0, 2, 1], axis=2), cv2.COLOR_YCrCb2RGB)
    return np.ascontiguousarray(stored_values)


def _is_ybr(stored_values: NDArray[np.uint8], photometric: str) -> bool:
    """Detect YBR from the pixel values, falling back on `photometric`.

    Software that decompresses JPEG often converts the pixels or the header, but not both. Most of an
    ultrasound image is grey, and it is grey only in the correct colour space.
    """
    first, second, third = stored_values[::SAMPLE_STEP, ::SAMPLE_STEP].reshape(-1, 3).T.astype(np.int16)
    grey_as_rgb = np.count_nonzero(abs(first - second) + abs(first - third) <= GREY_TOLERANCE)
    grey_as_ybr = np.count_nonzero(abs(second - 128) + abs(third - 128) <= GREY_TOLERANCE)
    if abs(grey_as_ybr - grey_as_rgb) < len(first) / 4:
        return photometric.startswith("YBR")
    return bool(grey_as_ybr > grey_as_rgb)


def rescale_to_8_bit(stored_values: NDArray[Any]) -> NDArray[np.uint8]:
    """Rescale by the actual value range, because Bits Stored often overstates it. 8-bit values are kept."""
    low, high = min(int(stored_values.min()), 0), max(int(stored_values.max()), 1)
    if low == 0 and high <= 255:
        return stored_values.astype(np.uint8)
    scale = 255 / (high - low)
    return cv2.convertScaleAbs(stored_values.astype(np.float32), alpha=scale, beta=-low * scale)


def read_palette(dataset: Dataset, little_endian: bool) -> NDArray[np.uint8]:
    """Return the RGB lookup table, indexed by stored value."""
    entry_count, first_index, bit_count = map(
        int, get_floats(dataset, "RedPaletteColorLookupTableDescriptor")
    )
    entry_count, first_index = entry_count % 65536 or 65536, first_index % 65536
    word_dtype = "<u2" if little_endian else ">u2"
    channels = []
    for colour in ("Red", "Green", "Blue"):
        if table := get_value(dataset, f"{colour}PaletteColorLookupTableData"):
            channel = np.frombuffer(table, word_dtype if len(table) >= 2 * entry_count else "u1")
        else:
            segments = np.frombuffer(
                get_value(dataset, f"Segmented{colour}PaletteColorLookupTableData"),
                "u1" if bit_count == 8 else word_dtype,
            )
            channel = _expand_segmented_table(segments.tolist(), entry_count)
        channels.append(channel[:entry_count])
    palette = np.stack(channels, axis=1)
    # The descriptor says 16 bits even where the entries use only the low eight.
    palette = palette >> 8 if palette.max() > 255 else palette
    return np.pad(palette.astype(np.uint8), ((first_index, 0), (0, 0)), mode="edge")


def _expand_segmented_table(words: list[int], entry_count: int) -> NDArray[Any]:
    """Expand at most `entry_count` values. pydicom's unbounded expansion can exhaust memory."""
    table: list[int] = []
    index = 0
    while index + 2 < len(words) and len(table) < entry_count:
        kind, length, end = words[index : index + 3]
        if kind == DISCRETE:
            table += words[index + 2 : index + 2 + length]
            index += 2 + length
        elif kind == LINEAR:
            start = table[-1]
            table += [round(start + (end - start) * step / length) for step in range(1, length + 1)]
            index += 3
        else:
            raise UnreadableError(f"the colour palette has a segment of unsupported type {kind}")
    return np.array(table, np.uint16)
