"""An open DICOM file. The header is parsed immediately; frames are decoded on demand."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.datadict import dictionary_VR

from dicom_io import stale_regions
from dicom_io.calibration import Pane, build_uncalibrated_pane, find_panes
from dicom_io.errors import UnreadableError, raise_as_unreadable
from dicom_io.header import build_header, compute_pixel_digest
from dicom_io.parsing import UNDEFINED_LENGTH, get_text, parse_file
from dicom_io.pixels import codecs
from dicom_io.pixels.colour import convert_to_display, read_palette
from dicom_io.pixels.encapsulated import EncapsulatedFrameReader
from dicom_io.pixels.frames import DAMAGED_REASON, FrameReader
from dicom_io.pixels.layout import PixelLayout, read_layout
from dicom_io.pixels.native import NativeFrameReader
from dicom_io.pixels.video import VideoFrameReader
from dicom_io.sop_classes import get_unsupported_reason

# The shorter side of the input of the network that screens images.
MIN_PREVIEW_SIDE_PX = 160
READER_CLASSES: dict[uid.UID, type[FrameReader]] = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, NativeFrameReader),
    **dict.fromkeys(codecs.DECODERS, EncapsulatedFrameReader),
    **dict.fromkeys(uid.MPEGTransferSyntaxes, VideoFrameReader),
}
_COPIED_TEXT_KEYWORDS = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "AccessionNumber",
    "StudyID",
    "StudyDescription",
    "ReferringPhysicianName",
)


class Instance:
    """Any defect in the file raises `UnreadableError`."""

    def __init__(self, source: Path | bytes) -> None:
        self.parsed_file = parse_file(source)
        self.dataset = self.parsed_file.dataset
        self.header = build_header(self.parsed_file)
        self.frame_cache: dict[int, NDArray[np.uint8]] = {}
        """Full-size frames by number, which `get_frame` returns without decoding. Clear it to free them."""
        self.damaged_frames: dict[int, str] = {}
        """The frames that `iterate_intact_frames` has skipped, by number, each with the reason."""

    def override_attributes(self, values: Mapping[str, str]) -> None:
        """Replace patient or study attributes, by keyword, in `dataset` and `header`, not in the file."""
        if not values:
            return
        if not all(value.isascii() for value in values.values()):
            # The character set is about to change, so the other text that results copy is decoded first.
            copied_text = {keyword: get_text(self.dataset, keyword) for keyword in _COPIED_TEXT_KEYWORDS}
            values = {**copied_text, **values, "SpecificCharacterSet": "ISO_IR 192"}
        for keyword, value in values.items():
            self.dataset.add_new(keyword, dictionary_VR(keyword), value)
        self.header = build_header(self.parsed_file)

    @property
    def unsupported_reason(self) -> str | None:
        if self.header.is_own_result:
            return "one of cavum's own results"
        return get_unsupported_reason(self.header.sop_class_uid, self.header.modality)

    @property
    def layout(self) -> PixelLayout:
        """The header's layout, with the frame count that the pixel data really has."""
        return self._reader.layout

    @property
    def encoded_frame_sizes(self) -> Sequence[int] | None:
        """Each frame's compressed size in bytes, or None for uncompressed pixels and video."""
        return self._reader.encoded_sizes

    @cached_property
    def panes(self) -> list[Pane]:
        """The header's 2D regions, or one uncalibrated pane if the pixels show those to be stale.

        For a loop, call `discard_stale_regions` with the frame that is to be measured.
        """
        is_still = self.layout.frame_count == 1
        return (is_still and self._find_stale_panes(None)) or self._stated_panes

    def discard_stale_regions(self, number: int | None) -> bool:
        """Replace `panes` if frame `number` (None: the preview) shows them to be stale. Return True if so."""
        if panes := self._find_stale_panes(number):
            self.panes = panes
        return bool(panes)

    @cached_property
    def preview_factor(self) -> int:
        """The largest downscale factor that makes decoding cheaper and leaves each pane large enough."""
        has_palette = self.layout.photometric == "PALETTE COLOR"
        if self.parsed_file.syntax not in codecs.LOSSY_JPEG or has_palette or not self._stated_panes:
            return 1
        side_px = min(pane.shorter_side_px for pane in self._stated_panes)
        return next((factor for factor in (8, 4, 2) if side_px // factor >= MIN_PREVIEW_SIDE_PX), 1)

    @cached_property
    def preview(self) -> NDArray[np.uint8]:
        """The first intact frame, at 1/`preview_factor` of its size."""
        if self.layout.frame_count == 1 and self.preview_factor == 1:
            return self.get_frame()
        for _, pixels in self.iterate_intact_frames(
            range(1, self.layout.frame_count + 1), self.preview_factor
        ):
            return pixels
        raise self.build_no_frames_error()

    def get_frame(self, number: int = 1) -> NDArray[np.uint8]:
        if number not in self.frame_cache:
            if (pixels := next(self.iterate_frames([number]), None)) is None:
                raise UnreadableError(f"the video ends before frame {number}")
            self.frame_cache[number] = pixels
        return self.frame_cache[number]

    def iterate_frames(self, numbers: Sequence[int]) -> Iterator[NDArray[np.uint8]]:
        """Yield grey or RGB frames for ascending 1-based `numbers`. A video may end before the last one."""
        for _, frame in self._decode_frames(numbers, 1):
            if isinstance(frame, UnreadableError):
                raise frame
            yield frame

    def iterate_intact_frames(
        self, numbers: Sequence[int], downscale_factor: int = 1
    ) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Yield (number, frame), and record in `damaged_frames` those that cannot be decoded.

        `downscale_factor` is 1 or `preview_factor`.
        """
        for number, frame in self._decode_frames(numbers, downscale_factor):
            if isinstance(frame, UnreadableError):
                self.damaged_frames[number] = str(frame)
            else:
                yield number, frame

    def build_no_frames_error(self) -> UnreadableError:
        return UnreadableError(next(iter(self.damaged_frames.values()), "the video has no frames"))

    def _find_stale_panes(self, number: int | None) -> list[Pane]:
        """Return the pane that replaces stale regions, or an empty list if they seem valid."""
        dataset = self.dataset
        panes = self._stated_panes
        rows = self.layout.rows
        columns = self.layout.columns
        if not stale_regions.has_uncovered_margin(dataset, panes, rows, columns):
            return []
        frame, factor = (self.get_frame(number), 1) if number else (self.preview, self.preview_factor)
        if not stale_regions.has_echoes_outside_regions(dataset, panes, frame, factor):
            return []
        reason = "its echoes continue outside its regions, so it seems to have been resized"
        return [build_uncalibrated_pane(dataset, rows, columns, reason)]

    def _decode_frames(
        self, numbers: Sequence[int], downscale_factor: int
    ) -> Iterator[tuple[int, NDArray[np.uint8] | UnreadableError]]:
        if not numbers:
            return
        if not 1 <= numbers[0] <= numbers[-1] <= self.layout.frame_count:
            raise UnreadableError(f"there is no such frame: the image has {self.layout.frame_count}")
        with raise_as_unreadable(DAMAGED_REASON):
            for number, frame in self._reader.decode_frames(numbers, downscale_factor):
                if isinstance(frame, UnreadableError):
                    yield number, frame
                    continue
                pixels = convert_to_display(*frame, self._palette)
                if pixels.shape[2:] not in ((), (3,)):
                    raise UnreadableError("the pixels are in colour, but the header says PALETTE COLOR")
                yield number, pixels

    @cached_property
    def _reader(self) -> FrameReader:
        parsed_file = self.parsed_file
        if parsed_file.pixels_offset is None:
            raise UnreadableError(
                parsed_file.incomplete_reason or "the file has no pixel data: it may be truncated"
            )
        layout = read_layout(self.dataset)
        if (reader_class := READER_CLASSES.get(parsed_file.syntax)) is None:
            raise UnreadableError(f"its transfer syntax is not supported ({self.header.transfer_syntax_uid})")
        if (reader_class is NativeFrameReader) == (parsed_file.pixels_length == UNDEFINED_LENGTH):
            raise UnreadableError(
                f"its pixel data is not in the stated transfer syntax ({parsed_file.syntax.name})"
            )
        with raise_as_unreadable(DAMAGED_REASON):
            return reader_class(parsed_file, layout)

    @cached_property
    def _stated_panes(self) -> list[Pane]:
        return find_panes(self.dataset, self.layout.rows, self.layout.columns)

    @cached_property
    def _palette(self) -> NDArray[np.uint8] | None:
        if self.layout.photometric != "PALETTE COLOR":
            return None
        with raise_as_unreadable("the colour palette is missing or damaged"):
            return read_palette(self.dataset, self.parsed_file.syntax != uid.ExplicitVRBigEndian)


def open_instance(source: Path | Instance) -> Instance:
    return source if isinstance(source, Instance) else Instance(Path(source))


def has_same_pixels(first: Path | Instance, second: Path | Instance) -> bool:
    """Return whether two files have equal pixels and calibration, regardless of transfer syntax."""
    try:
        first, second = open_instance(first), open_instance(second)
        same_bytes = compute_pixel_digest(first.parsed_file) == compute_pixel_digest(second.parsed_file)
    except UnreadableError:
        return False
    try:
        if first.layout.frame_count != second.layout.frame_count or first.panes != second.panes:
            return False
        numbers = range(1, first.layout.frame_count + 1)
        return same_bytes or all(
            np.array_equal(*pair)
            for pair in zip_longest(first.iterate_frames(numbers), second.iterate_frames(numbers))
        )
    except UnreadableError:
        return same_bytes
