"""Peers whose association PDUs deviate harmlessly from the standard. The PDUs are encoded by hand."""

import socket
import struct
import subprocess
import sys
import threading

import pytest
from pydicom import uid
from pynetdicom import build_context

from dicom_io.net.association import VERIFICATION, Node, request_association
from dicom_io.net.errors import UnreachableError
from tests import requirements

VERSION_NAMES = [b"PACS_1.0\0\0", b"VENDOR_ARCHIVE_SERVER_12.4.1", b"ARCHIV\xc9 1"]
SENDERS = {"senders": [{"ae_title": "PACS", "address": "127.0.0.1"}]}
ACCEPTED, REJECTED, ABORTED = 2, 3, 7


def encode_item(item_type, value):
    return struct.pack(">BxH", item_type, len(value)) + value


def encode_pdu(pdu_type, called=b"CAVUM", calling=b"PACS", version_name=b"1", class_uid=b"1.2.3"):
    """Encode an A-ASSOCIATE-RQ (1) or -AC (2) with one Verification context."""
    syntax = encode_item(0x40, uid.ImplicitVRLittleEndian.encode())
    abstract_syntax = encode_item(0x30, VERIFICATION.encode()) if pdu_type == 1 else b""
    user_items = encode_item(0x51, struct.pack(">L", 16384)) + encode_item(0x52, class_uid)
    body = (
        struct.pack(">H2x16s16s32x", 1, called.ljust(16), calling.ljust(16))
        + encode_item(0x10, b"1.2.840.10008.3.1.1.1")
        + encode_item(0x20 if pdu_type == 1 else 0x21, b"\1\0\0\0" + abstract_syntax + syntax)
        + encode_item(0x50, user_items + encode_item(0x55, version_name))
    )
    return struct.pack(">BxL", pdu_type, len(body)) + body


def send_request(port, **fields):
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(encode_pdu(1, **fields))
        return connection.recv(1 << 16)


def associate_with_acceptor(**fields):
    def accept_once():
        with server.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(encode_pdu(2, **fields))
            connection.recv(1 << 16)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept_once, daemon=True).start()
        node = Node("PACS", "127.0.0.1", server.getsockname()[1], "CAVUM")
        return request_association(node, [build_context(VERIFICATION)])


def test_padded_titles_and_unusual_version_names_are_accepted_from_a_listed_sender(make_harness):
    port = make_harness(listener=SENDERS).port
    titles = {"called": b"CAVUM".ljust(16, b"\0"), "calling": b"PACS".ljust(16, b"\0")}
    response = send_request(port, **titles)
    assert (response[0], response[10:42]) == (ACCEPTED, titles["called"] + titles["calling"])
    assert [send_request(port, version_name=name)[0] for name in VERSION_NAMES] == [ACCEPTED] * 3


@pytest.mark.parametrize("calling", [b"", b"\0" * 16])
def test_a_blank_calling_title_is_accepted_without_a_sender_list(make_harness, calling):
    assert send_request(make_harness().port, calling=calling)[0] == ACCEPTED


def test_the_sender_list_stays_strict_and_each_refusal_names_the_field(make_harness, caplog):
    port = make_harness(listener=SENDERS).port
    for calling in (b"", b"PACS2\0", b"pacs", b"\0PACS", b"PACS\xe9", b"PACS\n"):
        assert send_request(port, calling=calling)[0] == REJECTED
    assert send_request(port, called=b"OTHER\0")[0] == REJECTED
    assert send_request(port, class_uid=b"1" * 70)[0] == ABORTED
    for expected in ("Calling AE Title ''", "Called AE Title 'OTHER'", "Implementation Class UID"):
        assert expected in caplog.text


@pytest.mark.parametrize("version_name", VERSION_NAMES)
def test_an_archive_with_an_unusual_version_name_can_be_associated_with(version_name):
    association = associate_with_acceptor(version_name=version_name, called=b"PACS".ljust(16, b"\0"))
    assert association.is_established
    association.abort()


def test_a_malformed_response_names_the_field_and_not_tls():
    with pytest.raises(UnreachableError, match=r"malformed.*Implementation Class UID"):
        associate_with_acceptor(class_uid=b"1" * 70)


IMPORT_ALL_SCRIPT = """
import importlib, pkgutil, pydicom.config, pynetdicom._config, dicom_io

def read_settings():
    constants = {name: repr(value) for name, value in vars(pynetdicom._config).items() if name.isupper()}
    return constants | vars(pydicom.config.settings)

initial_settings = read_settings()
for module in pkgutil.walk_packages(dicom_io.__path__, "dicom_io."):
    importlib.import_module(module.name)
assert read_settings() == initial_settings
"""


def test_importing_dicom_io_changes_no_setting_of_pydicom_or_pynetdicom():
    subprocess.run([sys.executable, "-c", IMPORT_ALL_SCRIPT], cwd=requirements.ROOT, check=True)
