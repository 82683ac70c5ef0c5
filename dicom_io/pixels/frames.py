"""The interface through which the frames of any transfer syntax are read, one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from dicom_io.errors import UnreadableError
from dicom_io.parsing import ParsedFile
from dicom_io.pixels.codecs import DecodedFrame
from dicom_io.pixels.layout import PixelLayout

TRUNCATED_REASON = "the file is truncated: part of its pixel data is missing"
DAMAGED_REASON = "the pixel data is damaged"

NumberedFrame = tuple[int, DecodedFrame | UnreadableError]
"""A 1-based frame number, with the frame or the error from decoding it."""


class FrameReader(ABC):
    encoded_sizes: Sequence[int] | None = None
    """Each frame's compressed size in bytes, or 0 if it is visibly damaged. None if unknown."""

    def __init__(self, parsed_file: ParsedFile, layout: PixelLayout) -> None:
        self.parsed_file = parsed_file
        self.layout = layout
        """The header's layout, corrected where the pixel data contradicts it."""

    @abstractmethod
    def decode_frames(self, numbers: Sequence[int], downscale_factor: int) -> Iterator[NumberedFrame]:
        """Yield the frames with these ascending `numbers`. Only lossy JPEG takes a factor above 1."""


def read_range(stream: BinaryIO, offset: int, length: int) -> bytes:
    stream.seek(offset)
    return stream.read(length)
