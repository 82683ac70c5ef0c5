import socket
import threading
from contextlib import closing

import pytest
from pydicom.uid import SecondaryCaptureImageStorage
from pynetdicom.dsutils import split_dataset

from dicom_io.net.association import Node
from dicom_io.net.errors import PeerError, UnreachableError
from dicom_io.net.storage_scu import StoreClient
from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.dicom_files import save_dataset
from tests.servers import Pacs, wait_until
from tests.studies import simulate_pixels


@pytest.fixture
def capture(tmp_path):
    dataset = build_ultrasound_instance(*simulate_pixels(None, 800))
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = SecondaryCaptureImageStorage
    return save_dataset(dataset, tmp_path / "capture.dcm")


def open_client(port, timeout_s=30):
    node = Node("PACS", "127.0.0.1", port, "CAVUM", timeout_s=timeout_s)
    return closing(StoreClient(node, [SecondaryCaptureImageStorage]))


@pytest.mark.parametrize("max_pdu_length", [0, 1023, 16384, 1 << 24])
def test_the_saved_bytes_arrive_in_pdus_within_the_peers_limit(capture, max_pdu_length):
    with Pacs(max_pdu_length=max_pdu_length) as pacs, open_client(pacs.port) as sender:
        sender.store(capture)

    ((_, received_bytes),) = pacs.received_objects
    assert received_bytes.endswith(capture.read_bytes()[split_dataset(capture)[1] :])
    assert max(pacs.pdu_lengths) <= (max_pdu_length or 1 << 20)
    assert not any(size % 2 for size in pacs.pdu_lengths)


def test_a_peer_that_ends_the_association_after_each_object_receives_every_object(capture):
    with Pacs() as pacs, open_client(pacs.port) as sender:
        for _ in range(3):
            sender.store(capture)
            pacs.stop()
            pacs.start()

    assert len(pacs.received_objects) == 3


def test_a_peer_that_aborts_on_every_object_is_not_retried_indefinitely(capture):
    with Pacs() as pacs, open_client(pacs.port) as sender:
        sender.store(capture)
        pacs.get_store_status = lambda dataset, event: event.assoc.abort()
        with pytest.raises(PeerError, match="aborted") as raised:
            sender.store(capture)

    assert not raised.value.permanent
    assert len(pacs.received_objects) == 3


def test_a_response_after_the_timeout_is_not_matched_to_the_next_request(capture):
    response_allowed = threading.Event()
    with Pacs() as pacs, open_client(pacs.port, timeout_s=2) as sender:
        pacs.get_store_status = lambda dataset, event: 0 if response_allowed.wait(30) else 1
        with pytest.raises(PeerError, match="timeout_s"):
            sender.store(capture)
        wait_until(lambda: pacs.received_objects)
        pacs.get_store_status = lambda dataset, event: 0xA900
        response_allowed.set()
        with pytest.raises(PeerError, match="0xA900"):
            sender.store(capture)


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n"])
def test_the_error_for_a_non_dicom_port_suggests_the_cause(reply):
    def send_reply():
        with server.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_reply).start()
        with pytest.raises(UnreachableError, match="is this its DICOM port"):
            open_client(server.getsockname()[1])


def test_a_rejection_gives_its_reason():
    with Pacs(calling_ae_titles=["OTHER"]) as pacs, pytest.raises(UnreachableError, match="Calling AE title"):
        open_client(pacs.port)


@pytest.mark.parametrize("status", [0x0001, 0x0107, 0x0111, 0x0116, 0xB007])
def test_a_warning_or_duplicate_status_counts_as_stored(capture, pacs, status):
    pacs.get_store_status = lambda dataset, event: status
    with open_client(pacs.port) as sender:
        sender.store(capture)

    assert len(pacs.received_objects) == 1
