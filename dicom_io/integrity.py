"""Verification of a result file against its own UID, for files that have no recorded digest."""

from pathlib import Path

from dicom_io.errors import UnreadableError
from dicom_io.header import build_header
from dicom_io.normalisation import derive_uid
from dicom_io.parsing import parse_file

_META_LENGTH_OFFSET = 140
_PIXEL_DATA_HEADER_BYTES = 12


def matches_derived_uid(path: Path, sop_instance_uid: str) -> bool:
    """Return whether `sop_instance_uid` equals the UID derived from the content of the file `path`."""
    try:
        data = path.read_bytes()
        parsed_file = parse_file(data)
        header = build_header(parsed_file)
    except OSError, UnreadableError:
        return False
    start = _META_LENGTH_OFFSET + 4 + int.from_bytes(data[_META_LENGTH_OFFSET:][:4], "little")
    body, pixels = data[start:], b""
    if parsed_file.pixels_offset is not None:
        body = data[start : parsed_file.pixels_offset - _PIXEL_DATA_HEADER_BYTES]
        pixels = data[parsed_file.pixels_offset :]
    # The UID was derived while these two attributes held placeholders, and before pixel data was padded.
    for uid, placeholder in ((sop_instance_uid, "2.25.2"), (header.series_uid, "2.25.1")):
        body = body.replace(_encode_uid(uid), _encode_uid(placeholder), 1)
    return sop_instance_uid in (derive_uid(body, pixels), derive_uid(body, pixels.removesuffix(b"\0")))


def _encode_uid(uid: str) -> bytes:
    value = uid.encode() + bytes(len(uid) % 2)
    return b"UI" + len(value).to_bytes(2, "little") + value
