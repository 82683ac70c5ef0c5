"""The parser's limits, each beside what `pydicom.dcmread` does with the same file."""

import io
import struct
import tracemalloc
import zlib

import pydicom
import pytest
from pydicom import uid

from dicom_io import parsing
from dicom_io.errors import UnreadableError
from dicom_io.instance import Instance

REGIONS, PER_FRAME_GROUPS = (0x0018, 0x6011), (0x5200, 0x9230)
EMPTY_ITEM = struct.pack("<HHL", 0xFFFE, 0xE000, 0)


def encode_text(group, element, vr, value):
    value += b"\0" * (len(value) % 2)
    return struct.pack("<HH2sH", group, element, vr, len(value)) + value


def encode_sequence(tag, items):
    """Encode a sequence with undefined length, so that pydicom parses it eagerly."""
    return struct.pack("<HH2s2xl", *tag, b"SQ", -1) + items + struct.pack("<HHL", 0xFFFE, 0xE0DD, 0)


def encode_file(body, syntax=uid.ExplicitVRLittleEndian):
    body = encode_text(0x0008, 0x0018, b"UI", b"1.2.3") + body
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        body = zlib.compress(body, 1, wbits=-zlib.MAX_WBITS)
    return bytes(128) + b"DICM" + encode_text(0x0002, 0x0010, b"UI", syntax.encode()) + body


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_refused_with_a_tenth_of_the_memory(data, reason):
    def assert_refused():
        with pytest.raises(UnreadableError, match=reason):
            parsing.parse_file(data)

    pydicom_bytes = measure_peak_bytes(lambda: pydicom.dcmread(io.BytesIO(data), stop_before_pixels=True))
    assert measure_peak_bytes(assert_refused) < pydicom_bytes / 10


def test_nested_items_are_limited(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_SEQUENCE_ITEMS", 100)
    inner_sequence = encode_sequence(REGIONS, EMPTY_ITEM * 3000)
    data = encode_file(
        encode_sequence(REGIONS, struct.pack("<HHL", 0xFFFE, 0xE000, len(inner_sequence)) + inner_sequence)
    )
    assert_refused_with_a_tenth_of_the_memory(data, "sequence items")


def test_inflation_is_limited(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_INFLATED_BYTES", 1 << 20)
    body = struct.pack("<HH2s2xL", 0x7FE0, 0x0010, b"OB", 1 << 25) + bytes(1 << 25)
    assert_refused_with_a_tenth_of_the_memory(
        encode_file(body, uid.DeflatedExplicitVRLittleEndian), "at most"
    )


def test_a_small_deflated_file_with_400_000_regions_is_refused():
    data = encode_file(encode_sequence(REGIONS, EMPTY_ITEM * 400_000), uid.DeflatedExplicitVRLittleEndian)
    with pytest.raises(UnreadableError, match="20000 sequence items"):
        Instance(data)


def test_items_of_a_defined_length_sequence_count_before_they_are_parsed():
    items = EMPTY_ITEM * 100_000
    with pytest.raises(UnreadableError, match="20000 sequence items"):
        Instance(encode_file(struct.pack("<HH2s2xL", *REGIONS, b"SQ", len(items)) + items))


def test_an_object_with_too_many_items_after_its_identity_is_still_identified(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_SEQUENCE_ITEMS", 100)
    body = encode_text(0x0020, 0x000D, b"UI", b"1.2") + encode_sequence(PER_FRAME_GROUPS, EMPTY_ITEM * 200)
    instance = Instance(encode_file(body))
    assert instance.header.study_uid == "1.2"
    with pytest.raises(UnreadableError, match="sequence items"):
        instance.get_frame()


@pytest.mark.parametrize(
    ("character_set", "encoded_name", "expected"),
    [
        (
            b"\\ISO 2022 IR 58 ",
            b"Li^Na=\x1b$)A" + "李".encode("gb2312") + b"^\x1b$)A" + "娜".encode("gb2312"),
            "Li^Na=李^娜",
        ),
        (b"ISO_IR 100", "Groß^Jürgen".encode(), "Groß^Jürgen"),
        (b"ISO_IR 100", "Groß^Jürgen".encode("latin-1"), "Groß^Jürgen"),
    ],
    ids=["iso-2022-ir-58", "utf-8-labelled-latin-1", "latin-1"],
)
def test_a_name_is_decoded_as_it_was_written(character_set, encoded_name, expected):
    body = encode_text(0x0008, 0x0005, b"CS", character_set) + encode_text(
        0x0010, 0x0010, b"PN", encoded_name
    )
    assert Instance(encode_file(body)).header.patient_name == expected
