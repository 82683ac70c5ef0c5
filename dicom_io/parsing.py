"""Parsing of a file up to Pixel Data, with time and memory bounded whatever lengths the file states.

`pydicom.dcmread` has no such bounds: it allocates any stated length, inflates any deflated stream
and parses any number of sequence items.
"""

import io
import zlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, cast

from pydicom import config, uid
from pydicom.datadict import tag_for_keyword
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import BaseTag, Tag

from dicom_io.errors import UnreadableError, raise_as_unreadable

PIXEL_DATA = 0x7FE00010
LAST_IDENTIFYING_GROUP = 0x0020
UNDEFINED_LENGTH = 0xFFFFFFFF
MAX_VALUE_BYTES = 1 << 20
MAX_ELEMENTS = 100_000
MAX_SEQUENCE_ITEMS = 20_000
MAX_INFLATED_BYTES = 1 << 27
# pydicom reads an element's header and its value separately.
_MAX_READS = 2 * MAX_ELEMENTS
_LIMIT_REASON = (
    f"the DICOM header is damaged or too large: the limits are {MAX_ELEMENTS} elements "
    f"and {MAX_SEQUENCE_ITEMS} sequence items"
)


def disable_value_validation() -> None:
    """Stop pydicom from warning of each invalid value, which quotes names and IDs.

    The setting is process-wide, so only entry points call this. `dicom_io.normalisation` checks values.
    """
    config.settings.reading_validation_mode = config.IGNORE
    config.settings.writing_validation_mode = config.IGNORE


class _BoundedReader:
    """A stream that limits what pydicom reads from it, at any depth of nesting."""

    def __init__(self, stream: BinaryIO, *, little_endian: bool) -> None:
        self.seek, self.tell, self._read = stream.seek, stream.tell, stream.read
        position = stream.tell()
        self._size = stream.seek(0, io.SEEK_END)
        stream.seek(position)
        self._item_tag = b"\xfe\xff\x00\xe0" if little_endian else b"\xff\xfe\xe0\x00"
        self._read_count = self._item_count = 0

    @property
    def is_over_limit(self) -> bool:
        return self._read_count > _MAX_READS or self._item_count > MAX_SEQUENCE_ITEMS

    def read(self, size: int) -> bytes:
        # Python allocates `size` bytes before it reads, and a damaged length can be 4 GB.
        data = self._read(size if size <= MAX_VALUE_BYTES else max(0, min(size, self._size - self.tell())))
        self._read_count += 1
        # This also counts the items of a defined-length sequence, which pydicom parses on first access.
        self._item_count += data.count(self._item_tag)
        if self.is_over_limit:
            raise UnreadableError(_LIMIT_REASON)
        return data


@dataclass(frozen=True)
class ParsedFile:
    meta: Dataset
    dataset: Dataset
    syntax: uid.UID
    source: Path | bytes
    pixels_offset: int | None
    """Where the value of Pixel Data starts in `source`; None if there is none."""
    pixels_length: int
    pixels_vr: str
    incomplete_reason: str | None = None
    """Set if parsing stopped at a limit, after the attributes that identify the instance."""

    def open_pixel_stream(self) -> BinaryIO:
        stream = _open_source(self.source)
        stream.seek(self.pixels_offset or 0)
        return stream


def _open_source(source: Path | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        return source.open("rb", buffering=1 << 14)
    except OSError as error:
        raise UnreadableError(f"the file cannot be opened: {error.strerror}") from error


def parse_file(source: Path | bytes) -> ParsedFile:
    with _open_source(source) as stream, raise_as_unreadable("the DICOM header is damaged or truncated"):
        prefix = stream.read(132)
        if prefix[128:] != b"DICM":
            # Older archives store the bare data set, which starts in group 2 or 8.
            if prefix[:2] not in (b"\x02\x00", b"\x08\x00"):
                raise UnreadableError("not a DICOM file" if prefix else "the file is empty")
            stream.seek(0)
        reader = cast(BinaryIO, _BoundedReader(stream, little_endian=True))
        meta = read_dataset(reader, False, True, stop_when=lambda tag, _vr, _length: tag >> 16 != 2)
        syntax = uid.UID(get_text(meta, "TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
        if syntax != uid.DeflatedExplicitVRLittleEndian:
            return _parse_dataset(stream, meta, syntax, source)
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        inflated_data = inflater.decompress(reader.read(MAX_INFLATED_BYTES), MAX_INFLATED_BYTES)
        if len(inflated_data) == MAX_INFLATED_BYTES:
            raise UnreadableError(f"a deflated file may hold at most {MAX_INFLATED_BYTES >> 20} MB")
        return _parse_dataset(io.BytesIO(inflated_data), meta, syntax, inflated_data)


def _parse_dataset(
    stream: BinaryIO, meta: Dataset, syntax: uid.UID, source: Path | bytes, stop_tag: int | None = None
) -> ParsedFile:
    start, current_tag = stream.tell(), 0
    pixels_offset, pixels_length, pixels_vr = None, 0, "OW"
    little_endian = syntax != uid.ExplicitVRBigEndian
    reader = _BoundedReader(stream, little_endian=little_endian)

    def should_stop(tag: int, vr: str | None, length: int) -> bool:
        nonlocal current_tag, pixels_offset, pixels_length, pixels_vr
        current_tag = int(tag)
        if current_tag == PIXEL_DATA:
            pixels_offset, pixels_length, pixels_vr = stream.tell(), length, vr or "OW"
        return current_tag in (PIXEL_DATA, stop_tag)

    try:
        dataset = read_dataset(
            cast(BinaryIO, reader),
            syntax == uid.ImplicitVRLittleEndian,
            little_endian,
            stop_when=should_stop,
            defer_size=MAX_VALUE_BYTES,
        )
    except UnreadableError, OSError:
        # pydicom converts any error in an item's header to OSError.
        if not reader.is_over_limit:
            raise
        if stop_tag is not None or current_tag >> 16 <= LAST_IDENTIFYING_GROUP:
            raise UnreadableError(_LIMIT_REASON) from None
        # A valid enhanced CT or MR object can exceed the limits. It must still be identified and stored.
        stream.seek(start)
        return replace(
            _parse_dataset(stream, meta, syntax, source, current_tag), incomplete_reason=_LIMIT_REASON
        )
    return ParsedFile(meta, dataset, syntax, source, pixels_offset, pixels_length, pixels_vr)


@cache
def _get_tag(keyword: str) -> BaseTag | None:
    return Tag(keyword) if tag_for_keyword(keyword) is not None else None


def get_value(dataset: Dataset, keyword: str) -> Any:
    """Return an attribute's value, or None if it is missing or cannot be decoded."""
    tag = _get_tag(keyword)
    try:
        return dataset[tag].value if tag and tag in dataset else None
    except Exception:  # noqa: BLE001 - values are converted on first use, and damage can raise anything
        return None


def get_text(dataset: Dataset, keyword: str) -> str:
    value = get_value(dataset, keyword)
    if value is None or isinstance(value, bytes):
        return ""
    is_multi_valued = isinstance(value, MultiValue | list)
    text = ("\\".join(map(str, value)) if is_multi_valued else str(value)).strip("\0 ")
    return text if text.isascii() else _repair_decoding(text)


def _repair_decoding(text: str) -> str:
    """Remove the ISO 2022 IR 58 escape sequence that pydicom leaves, and decode UTF-8 labelled as Latin-1."""
    text = text.replace("\x1b$)A", "")
    try:
        return text.encode("latin-1").decode("utf-8")
    except UnicodeError:
        return text


def get_floats(dataset: Dataset, keyword: str) -> list[float]:
    try:
        return [float(part) for part in get_text(dataset, keyword).split("\\")]
    except ValueError:
        return []


def get_integer(dataset: Dataset, keyword: str, default: int = 0) -> int:
    values = get_floats(dataset, keyword)
    return int(values[0]) if len(values) == 1 and values[0].is_integer() else default


def get_sequence(dataset: Dataset, keyword: str) -> list[Dataset]:
    sequence = get_value(dataset, keyword)
    return list(sequence) if isinstance(sequence, Sequence) else []
