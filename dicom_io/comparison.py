"""Recognition of an image's copy after lossy compression."""

from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_io.errors import UnreadableError
from dicom_io.instance import Instance, open_instance
from dicom_io.net.negotiation import LEGACY_SYNTAXES, LOSSLESS_SYNTAXES
from dicom_io.parsing import get_text

BLOCK_SIZE_PX = 8
MAX_BLOCK_DIFFERENCE = 16
"""In grey levels. Lossy codecs preserve a block's mean far better than this; another image does not."""


def is_lossy_copy(first: Path | Instance, second: Path | Instance) -> bool:
    """Return whether two files show one image at one scale, and at least one was compressed with loss."""
    try:
        first, second = open_instance(first), open_instance(second)
        if not (_is_lossy(first) or _is_lossy(second)) or first.panes != second.panes:
            return False
        if first.layout.frame_count != second.layout.frame_count:
            return False
        numbers = range(1, first.layout.frame_count + 1)
        pairs = zip_longest(first.iterate_frames(numbers), second.iterate_frames(numbers))
        return all(
            first_frame is not None and second_frame is not None and _is_similar(first_frame, second_frame)
            for first_frame, second_frame in pairs
        )
    except UnreadableError:
        return False


def _is_lossy(instance: Instance) -> bool:
    is_lossless_syntax = instance.parsed_file.syntax in (*LOSSLESS_SYNTAXES, *LEGACY_SYNTAXES)
    return not is_lossless_syntax or get_text(instance.dataset, "LossyImageCompression") == "01"


def _is_similar(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    if first.shape[:2] != second.shape[:2]:
        return False
    difference = _compute_block_means(first) - _compute_block_means(second)
    return bool(np.abs(difference).max() <= MAX_BLOCK_DIFFERENCE)


def _compute_block_means(frame: NDArray[np.uint8]) -> NDArray[np.float32]:
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame
    size = [max(1, side // BLOCK_SIZE_PX) for side in reversed(grey.shape)]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)
