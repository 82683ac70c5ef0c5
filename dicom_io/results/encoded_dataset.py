"""Data sets stored as encoded elements, so that what results share is built and encoded once.

highdicom takes longer to build and write a SEG and a report than the networks take to analyse the image. So
highdicom builds each part once, as a template, and a result re-encodes only the attributes in which it
differs.
"""

import struct
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from dicom_io.results.codes import Code

UTF_8 = "ISO_IR 192"
ITEM_TAG = struct.pack("<HH", 0xFFFE, 0xE000)


class _NonAsciiElement(bytes):
    """An encoded element whose text, or whose items' text, is valid only in UTF-8."""


class EncodedDataset:
    """An immutable data set in Explicit VR Little Endian. A sequence is an iterable of these."""

    __slots__ = ("_elements", "data")

    def __init__(self, elements: Mapping[int, bytes] | None = None, /, **attributes: Any) -> None:
        self._elements = dict(elements or {})
        for keyword, value in attributes.items():
            tag, vr = _lookup_tag(keyword)
            if value is None:
                self._elements.pop(tag, None)
            else:
                self._elements[tag] = (
                    _encode_sequence(tag, value) if vr == "SQ" else _encode_value(tag, vr, value)
                )
        self.data = b"".join([self._elements[tag] for tag in sorted(self._elements)])

    @classmethod
    def from_elements(cls, dataset: Iterable[DataElement]) -> EncodedDataset:
        return cls({int(element.tag): _encode_element(element) for element in dataset})

    @classmethod
    def from_raw_text(cls, values: Mapping[str, bytes]) -> EncodedDataset:
        """Return a data set of short text elements whose encoded `values` are given by keyword."""
        elements = {}
        for keyword, value in values.items():
            (tag, vr), padded_value = _lookup_tag(keyword), value + b" " * (len(value) % 2)
            elements[tag] = (
                struct.pack("<HH2sH", tag >> 16, tag & 0xFFFF, vr.encode(), len(padded_value)) + padded_value
            )
        return cls(elements)

    @property
    def is_ascii(self) -> bool:
        return _NonAsciiElement not in map(type, self._elements.values())

    def replace(self, **attributes: Any) -> EncodedDataset:
        """Return a copy with `attributes` set by keyword. None removes one; "" leaves it empty."""
        return EncodedDataset(self._elements, **attributes)

    def merge(self, other: EncodedDataset) -> EncodedDataset:
        return EncodedDataset(self._elements | other._elements)


@lru_cache(maxsize=1024)
def build_code_sequence(code: Code) -> list[EncodedDataset]:
    """Return the value of a code sequence that holds `code`."""
    return [
        EncodedDataset(
            CodeValue=code.value, CodingSchemeDesignator=code.scheme_designator, CodeMeaning=code.meaning
        )
    ]


def encode_long_header(tag: int, vr: bytes, length: int) -> bytes:
    return struct.pack("<HH2sxxL", tag >> 16, tag & 0xFFFF, vr, length)


@cache
def _lookup_tag(keyword: str) -> tuple[int, str]:
    return int(Tag(keyword)), dictionary_VR(keyword)


def _encode_sequence(tag: int, items: Iterable[EncodedDataset]) -> bytes:
    items = list(items)
    data = b"".join([ITEM_TAG + len(item.data).to_bytes(4, "little") + item.data for item in items])
    encoded_sequence = encode_long_header(tag, b"SQ", len(data)) + data
    return encoded_sequence if all(item.is_ascii for item in items) else _NonAsciiElement(encoded_sequence)


@lru_cache(maxsize=2048, typed=True)
def _encode_value(tag: int, vr: str, value: Any) -> bytes:
    return _encode_element(DataElement(tag, vr, list(value) if isinstance(value, tuple) else value))


def _encode_element(element: DataElement) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    write_data_element(buffer, element, [UTF_8])
    elements = (
        [nested_element for item in element.value for nested_element in item.iterall()]
        if element.VR == "SQ"
        else [element]
    )
    is_ascii = all(str(nested.value).isascii() for nested in elements if nested.VR in CUSTOMIZABLE_CHARSET_VR)
    return buffer.getvalue() if is_ascii else _NonAsciiElement(buffer.getvalue())
