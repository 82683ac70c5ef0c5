"""The Image Pixel attributes of an instance, checked against the size limits before decoding."""

from dataclasses import dataclass

from pydicom.dataset import Dataset

from dicom_io.errors import UnreadableError
from dicom_io.parsing import get_integer, get_text

MAX_SIDE = 8192
MAX_FRAMES = 10_000
MAX_PIXELS = 4 * 10**9

SAMPLES_PER_PIXEL = {"MONOCHROME1": 1, "MONOCHROME2": 1, "PALETTE COLOR": 1} | dict.fromkeys(
    ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422", "YBR_PARTIAL_420", "YBR_RCT", "YBR_ICT"), 3
)


@dataclass(frozen=True)
class PixelLayout:
    rows: int
    columns: int
    frame_count: int
    photometric: str
    samples: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    planar: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, self.columns) if self.samples == 1 else (self.rows, self.columns, self.samples)


def check_size(rows: int, columns: int, frame_count: int = 1) -> None:
    if min(rows, columns, frame_count) < 1:
        raise UnreadableError("the header does not give the image's size")
    if max(rows, columns) > MAX_SIDE:
        raise UnreadableError(f"the image is {columns} x {rows}; the limit is {MAX_SIDE} pixels a side")
    if frame_count > MAX_FRAMES:
        raise UnreadableError(f"the loop has {frame_count} frames; the limit is {MAX_FRAMES}")
    if rows * columns * frame_count > MAX_PIXELS:
        raise UnreadableError(f"the loop is over the limit of {MAX_PIXELS // 10**9} billion pixels")


def read_layout(dataset: Dataset) -> PixelLayout:
    rows, columns = get_integer(dataset, "Rows"), get_integer(dataset, "Columns")
    frame_count = get_integer(dataset, "NumberOfFrames") or 1
    check_size(rows, columns, frame_count)
    photometric = get_text(dataset, "PhotometricInterpretation").upper()
    if photometric not in SAMPLES_PER_PIXEL:
        raise UnreadableError("the photometric interpretation is missing or not supported")
    samples = get_integer(dataset, "SamplesPerPixel", SAMPLES_PER_PIXEL[photometric])
    if samples != SAMPLES_PER_PIXEL[photometric]:
        raise UnreadableError(f"{photometric} cannot have {samples} samples a pixel")
    bits_allocated = get_integer(dataset, "BitsAllocated")
    bits_stored = get_integer(dataset, "BitsStored", bits_allocated)
    if bits_allocated not in (8, 16) or not 1 <= bits_stored <= bits_allocated:
        raise UnreadableError(f"pixels of {bits_stored} bits in {bits_allocated} are not supported")
    is_signed, planar = (
        get_integer(dataset, name) == 1 for name in ("PixelRepresentation", "PlanarConfiguration")
    )
    # Ultrasound is unsigned by definition. Read as signed, the brightest echoes of 8 bits would turn black.
    is_signed &= bits_allocated > 8
    # Older equipment may keep its bits at the top of each word.
    if bits_stored <= (high_bit := get_integer(dataset, "HighBit")) < bits_allocated:
        bits_stored = high_bit + 1
    return PixelLayout(
        rows, columns, frame_count, photometric, samples, bits_allocated, bits_stored, is_signed, planar
    )
