"""Compressed frames. Frame boundaries come from the fragments, not from Number of Frames."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from pydicom import uid
from pydicom.encaps import parse_basic_offsets, parse_fragments

from dicom_io.errors import UnreadableError, raise_as_unreadable
from dicom_io.parsing import ParsedFile
from dicom_io.pixels import codecs
from dicom_io.pixels.codecs import DecodedFrame
from dicom_io.pixels.frames import DAMAGED_REASON, TRUNCATED_REASON, FrameReader, NumberedFrame, read_range
from dicom_io.pixels.layout import PixelLayout, check_size
from dicom_io.pixels.strict_jpeg import END_OF_IMAGE

ITEM_HEADER_BYTES = 8
# The first bytes of JPEG and JPEG-LS; a JPEG 2000 codestream and file; a JPEG XL container.
START_MARKERS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ", b"\0\0\0\x0cJXL ")
JPEG_XL_CODESTREAM_MARKER = b"\xff\x0a"
MAX_PADDING_BYTES = 64


class Fragment(NamedTuple):
    offset: int
    length: int


def list_fragments(stream: BinaryIO) -> list[Fragment]:
    """Return the fragments of the Pixel Data value at the stream's position.

    The Basic Offset Table is ignored, because it is often empty or wrong.
    """
    parse_basic_offsets(stream)
    _, offsets = parse_fragments(stream)
    if not offsets:
        raise UnreadableError(TRUNCATED_REASON)
    (last_length,) = struct.unpack("<L", read_range(stream, offsets[-1] + 4, 4))
    end = offsets[-1] + ITEM_HEADER_BYTES + last_length
    if end > stream.seek(0, io.SEEK_END):
        raise UnreadableError(TRUNCATED_REASON)
    return [
        Fragment(start + ITEM_HEADER_BYTES, stop - start - ITEM_HEADER_BYTES)
        for start, stop in pairwise([*offsets, end])
    ]


class EncapsulatedFrameReader(FrameReader):
    def __init__(self, parsed_file: ParsedFile, layout: PixelLayout) -> None:
        super().__init__(parsed_file, layout)
        self._frames: list[list[Fragment]] = []
        sizes: list[int] = []
        with parsed_file.open_pixel_stream() as stream:
            fragments = list_fragments(stream)
            for fragment in fragments:
                has_marker = self._has_start_marker(stream, fragment)
                if has_marker or len(fragments) == layout.frame_count or self._is_new_frame(stream, fragment):
                    self._frames.append([fragment])
                    sizes.append(fragment.length if has_marker else 0)
                else:
                    self._frames[-1].append(fragment)
                    sizes[-1] += fragment.length if sizes[-1] else 0
        check_size(layout.rows, layout.columns, len(self._frames))
        self.layout, self.encoded_sizes = replace(layout, frame_count=len(self._frames)), sizes

    def decode_frames(self, numbers: Sequence[int], downscale_factor: int) -> Iterator[NumberedFrame]:
        with self.parsed_file.open_pixel_stream() as stream:
            for number in numbers:
                data = b"".join(read_range(stream, *fragment) for fragment in self._frames[number - 1])
                try:
                    frame = self._decode_frame(data, downscale_factor)
                except UnreadableError as error:
                    yield number, error
                else:
                    yield number, frame

    def _decode_frame(self, data: bytes, downscale_factor: int) -> DecodedFrame:
        with raise_as_unreadable(DAMAGED_REASON):
            if downscale_factor > 1:
                return codecs.decode_lossy_jpeg(data, self.layout, downscale_factor)
            return codecs.DECODERS[self.parsed_file.syntax](data, self.layout)

    def _has_start_marker(self, stream: BinaryIO, fragment: Fragment) -> bool:
        if self.parsed_file.syntax == uid.RLELossless:
            return True  # RLE has exactly one fragment per frame.
        prefix = read_range(stream, fragment.offset, min(fragment.length, 8))
        is_jpeg_xl = self.parsed_file.syntax in codecs.JPEG_XL and prefix.startswith(
            JPEG_XL_CODESTREAM_MARKER
        )
        return is_jpeg_xl or prefix.startswith(START_MARKERS)

    def _is_new_frame(self, stream: BinaryIO, fragment: Fragment) -> bool:
        """Return whether a fragment with no start marker is a damaged frame, rather than a continuation.

        It is if the previous frame has ended. Merging it would shift the numbers of all later frames.
        """
        if not self._frames:
            return True
        if fragment.length <= MAX_PADDING_BYTES:
            return False
        previous_fragment = self._frames[-1][-1]
        tail_length = min(previous_fragment.length, MAX_PADDING_BYTES)
        tail = read_range(
            stream, previous_fragment.offset + previous_fragment.length - tail_length, tail_length
        )
        return tail.rstrip(b"\0\xff").endswith(END_OF_IMAGE)
