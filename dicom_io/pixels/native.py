"""Uncompressed frames. The frame count, subsampling and planar configuration are checked against the data."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import cv2
import numpy as np
from pydicom.pixels import get_decoder

from dicom_io.errors import UnreadableError
from dicom_io.parsing import ParsedFile
from dicom_io.pixels.codecs import build_decoder_options
from dicom_io.pixels.frames import TRUNCATED_REASON, FrameReader, NumberedFrame, read_range
from dicom_io.pixels.layout import PixelLayout, check_size

SAMPLE_BYTES = 1 << 18
# A row stride overrides the header only if vertical differences fall to this fraction or less.
MAX_DIFFERENCE_RATIO = 0.9


class NativeFrameReader(FrameReader):
    def __init__(self, parsed_file: ParsedFile, layout: PixelLayout) -> None:
        super().__init__(parsed_file, layout)
        length = parsed_file.pixels_length
        self._row_bytes = layout.columns * layout.samples * layout.bits_allocated // 8
        with parsed_file.open_pixel_stream() as stream:
            self._offset = stream.tell()
            if self._offset + length > stream.seek(0, io.SEEK_END):
                raise UnreadableError(TRUNCATED_REASON)
            if layout.photometric.startswith("YBR"):
                self._resolve_subsampling(stream)
            self._resolve_frame_count(stream)

    def decode_frames(self, numbers: Sequence[int], downscale_factor: int) -> Iterator[NumberedFrame]:
        layout, decoder = self.layout, get_decoder(self.parsed_file.syntax)
        options = build_decoder_options(layout)
        options.update(
            number_of_frames=layout.frame_count, pixel_vr=self.parsed_file.pixels_vr, view_only=True
        )
        options.update(correct_unused_bits=layout.bits_stored < layout.bits_allocated)
        with self.parsed_file.open_pixel_stream() as stream:
            for number in numbers:
                options["planar_configuration"] = int(self._is_planar(stream, number))
                stream.seek(self._offset)
                pixels, _ = decoder.as_array(stream, index=number - 1, raw=True, **options)
                yield number, (pixels, layout.photometric)

    @property
    def _frame_bytes(self) -> int:
        return self._row_bytes * self.layout.rows

    def _resolve_subsampling(self, stream: BinaryIO) -> None:
        """Software that decompresses JPEG often leaves YBR_FULL_422 on pixels that are not subsampled."""
        subsampled_row_bytes = self._row_bytes * 2 // 3
        is_subsampled = self.layout.photometric.endswith("422") and (
            self.parsed_file.pixels_length < self._frame_bytes * self.layout.frame_count
            or self._is_better_stride(stream, 1, subsampled_row_bytes, self._row_bytes)
        )
        self.layout = replace(self.layout, photometric="YBR_FULL_422" if is_subsampled else "YBR_FULL")
        if is_subsampled:
            self._row_bytes = subsampled_row_bytes

    def _resolve_frame_count(self, stream: BinaryIO) -> None:
        """Take the count from the length if that is a whole number of frames of the stated size."""
        layout, length = self.layout, self.parsed_file.pixels_length
        frame_count, padding_bytes = divmod(length, self._frame_bytes)
        implied_row_bytes, remainder = divmod(length, layout.rows * layout.frame_count)
        if padding_bytes <= 1 and frame_count:
            is_consistent = frame_count == layout.frame_count or not (
                remainder <= 1 and self._is_better_stride(stream, 1, implied_row_bytes, self._row_bytes)
            )
        else:
            # Padding is harmless, unless a greater width explains it: the image would be sheared.
            is_consistent = frame_count >= layout.frame_count and remainder != 0
            frame_count = layout.frame_count
        if not is_consistent:
            raise UnreadableError(
                f"the length of the pixel data ({length} bytes) does not match the size that the header "
                f"states ({self._frame_bytes * layout.frame_count} bytes)"
            )
        check_size(layout.rows, layout.columns, frame_count)
        self.layout = replace(layout, frame_count=frame_count)

    def _is_planar(self, stream: BinaryIO, number: int) -> bool:
        if self.layout.samples == 1 or self.layout.photometric == "YBR_FULL_422":
            return False
        interleaved_stride, planar_stride = self._row_bytes, self._row_bytes // 3
        if self.layout.planar:
            return not self._is_better_stride(stream, number, interleaved_stride, planar_stride)
        return self._is_better_stride(stream, number, planar_stride, interleaved_stride)

    def _is_better_stride(self, stream: BinaryIO, number: int, stride: int, stated_stride: int) -> bool:
        """Return whether bytes `stride` apart are clearly more alike than bytes `stated_stride` apart.

        Vertically adjacent pixels are alike, so the true row length in bytes gives the least difference.
        """
        # A sixth of the way in is the middle of the first plane: the others are constant in grey YBR.
        offset = self._offset + self._frame_bytes * (number - 1) + self._frame_bytes // 6
        length = min(SAMPLE_BYTES, self._frame_bytes * 5 // 6)
        sample = np.frombuffer(read_range(stream, offset, length), np.uint8)
        count = len(sample) - max(stride, stated_stride)
        if count <= 0:
            return False
        difference, stated_difference = (
            cv2.norm(sample[:count], sample[lag : lag + count], cv2.NORM_L1)
            for lag in (stride, stated_stride)
        )
        return bool(difference < MAX_DIFFERENCE_RATIO * stated_difference)
