"""The listener's DIMSE command sets (PS3.7). UIDs are kept as the bytes that were received."""

import struct
from dataclasses import dataclass
from io import BytesIO
from typing import Self

from pydicom.filereader import data_element_generator

from dicom_io.header import IMPLEMENTATION_CLASS_UID
from dicom_io.net.pdu_stream import ProtocolError

C_STORE, C_ECHO, N_EVENT_REPORT = 0x0001, 0x0030, 0x0100
SUCCESS, UNRECOGNISED_OPERATION = 0x0000, 0x0211
_RESPONSE_BIT, _NO_DATA_SET = 0x8000, 0x0101
_SOP_CLASS_TAG, _SOP_INSTANCE_TAG = 0x0002, 0x1000
_COMMAND_FIELD_TAG, _DATA_SET_TYPE_TAG = 0x0100, 0x0800
_MESSAGE_ID_TAG, _REQUEST_ID_TAG = 0x0110, 0x0120
_STATUS_TAG, _ERROR_COMMENT_TAG = 0x0900, 0x0902


@dataclass(frozen=True)
class Command:
    field: int
    message_id: bytes
    has_data_set: bool
    sop_class_uid: bytes
    sop_instance_uid: bytes

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            values = _decode_elements(data)
            field, data_set = struct.unpack("<HH", values[_COMMAND_FIELD_TAG] + values[_DATA_SET_TYPE_TAG])
            uids = (_pad_to_even(values.get(tag, b"")[:256]) for tag in (_SOP_CLASS_TAG, _SOP_INSTANCE_TAG))
            return cls(field, values[_MESSAGE_ID_TAG], data_set != _NO_DATA_SET, *uids)
        except (KeyError, TypeError, struct.error) as error:
            raise ProtocolError("the peer sent a malformed command") from error

    def encode_response(self, status: int, comment: str = "") -> bytes:
        values = {
            _SOP_CLASS_TAG: self.sop_class_uid,
            _COMMAND_FIELD_TAG: struct.pack("<H", self.field | _RESPONSE_BIT),
            _REQUEST_ID_TAG: self.message_id,
            _DATA_SET_TYPE_TAG: struct.pack("<H", _NO_DATA_SET),
            _STATUS_TAG: struct.pack("<H", status),
            _ERROR_COMMENT_TAG: _pad_to_even(comment.encode("ascii", "replace")[:64], b" "),
            _SOP_INSTANCE_TAG: self.sop_instance_uid,
        }
        return _encode_elements(values)

    def encode_file_header(self, transfer_syntax: str) -> bytes:
        """Return the preamble and File Meta Information (PS3.10 section 7.1)."""
        uids = {
            0x0002: self.sop_class_uid,
            0x0003: self.sop_instance_uid,
            0x0010: _pad_to_even(transfer_syntax.encode()),
            0x0012: _pad_to_even(IMPLEMENTATION_CLASS_UID.encode()),
        }
        body = struct.pack("<HH2s2xL2s", 2, 1, b"OB", 2, b"\0\1")
        body += b"".join(struct.pack("<HH2sH", 2, tag, b"UI", len(uid)) + uid for tag, uid in uids.items())
        return bytes(128) + b"DICM" + struct.pack("<HH2sHL", 2, 0, b"UL", 4, len(body)) + body


def _decode_elements(data: bytes) -> dict[int, bytes]:
    try:
        return {
            int(element.tag): element.value or b""
            for element in data_element_generator(BytesIO(data), True, True)
        }
    except (EOFError, OSError, struct.error) as error:
        raise ProtocolError("the peer sent a malformed command") from error


def _encode_elements(values: dict[int, bytes]) -> bytes:
    body = b"".join(struct.pack("<HHL", 0, tag, len(value)) + value for tag, value in values.items() if value)
    return struct.pack("<HHLL", 0, 0, 4, len(body)) + body


def _pad_to_even(value: bytes, padding: bytes = b"\0") -> bytes:
    return value + padding * (len(value) % 2)
