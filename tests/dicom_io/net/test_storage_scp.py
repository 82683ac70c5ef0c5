import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest
from pydicom import uid
from pynetdicom import build_context
from pynetdicom.dsutils import split_dataset
from pynetdicom.sop_class import StorageCommitmentPushModel, StudyRootQueryRetrieveInformationModelFind

from dicom_io.net import storage_scp
from dicom_io.net.association import Node, request_association, send_echo
from dicom_io.net.errors import UnreachableError
from dicom_io.net.storage_scp import AssociationHandlers, Listener
from dicom_io.net.tls import build_client_context, build_server_context
from tests import requirements
from tests.certificates import CertificateAuthority
from tests.dicom_files import write_head_file
from tests.servers import associate_for_files, run_storescu, send_files, store_file, wait_until


class RecordingReceiver:
    """A receiver that records the received files and counts calls."""

    def __init__(self):
        self.files, self.discard_count, self.close_count = [], 0, 0
        self.before_storing = lambda: None

    def begin(self):
        return RecordingSink(self)

    def close(self):
        self.close_count += 1


class RecordingSink(bytearray):
    def __init__(self, scp):
        self.scp = scp

    def write(self, data):
        self.extend(data)

    def finish(self):
        self.scp.before_storing()
        self.scp.files.append(bytes(self))

    def discard(self):
        self.scp.discard_count += 1


@pytest.fixture
def listen():
    listeners = []

    def start(**options):
        scp = RecordingReceiver()
        scp.listener = Listener(("127.0.0.1", 0), lambda caller: AssociationHandlers(scp), **options)
        scp.port = scp.listener.server_address[1]
        threading.Thread(target=scp.listener.serve_forever, args=(0.01,), daemon=True).start()
        listeners.append(scp.listener)
        return scp

    yield start
    for listener in listeners:
        listener.stop()


@pytest.fixture
def image(tmp_path):
    return write_head_file(tmp_path / "image.dcm")


def read_dataset_bytes(path):
    return path.read_bytes()[split_dataset(path)[1] :]


def build_node(scp, tls=None, host="127.0.0.1"):
    return Node("CAVUM", host, scp.port, "SCANNER", tls)


@pytest.mark.parametrize("options", [(), ("--max-send-pdu", "4096"), ("-xi",)], ids=str)
def test_dcmtk_can_echo_and_store(listen, image, tmp_path, options):
    scp = listen()
    subprocess.run([requirements.require_program("echoscu"), "127.0.0.1", str(scp.port)], check=True)
    run_storescu(scp.port, [image], *options)

    (stored_path := tmp_path / "stored.dcm").write_bytes(scp.files[0])
    assert pydicom.dcmread(stored_path).PixelData == pydicom.dcmread(image).PixelData
    subprocess.run([requirements.require_program("dcmftest"), stored_path], check=True, capture_output=True)


def test_the_received_bytes_are_stored_unchanged(listen, image):
    scp = listen()

    assert send_files(scp.port, [image]) == [0]
    assert scp.files[0].endswith(read_dataset_bytes(image))


def test_a_sender_is_never_asked_to_compress_with_loss(listen):
    offers = [
        [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian],
        [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian],
        [uid.RLELossless, uid.ExplicitVRLittleEndian],
        ["1.2.3.4.5", uid.JPEGBaseline8Bit],
        [uid.JPEGBaseline8Bit, uid.HTJ2KLossless],
        [uid.JPEGBaseline8Bit, uid.HTJ2KLosslessRPCL],
        [uid.JPEGBaseline8Bit, "1.2.840.10008.1.2.4.110"],
    ]
    association = request_association(
        build_node(listen()), [build_context(uid.UltrasoundImageStorage, offer) for offer in offers]
    )
    association.release()

    accepted_syntaxes = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted_syntaxes == [
        offers[0][2],
        offers[1][1],
        offers[2][0],
        *(offer[1] for offer in offers[3:]),
    ]


def test_query_and_storage_commitment_contexts_are_rejected(listen):
    unsupported_classes = [StudyRootQueryRetrieveInformationModelFind, StorageCommitmentPushModel]
    association = request_association(
        build_node(listen()),
        [build_context(sop_class) for sop_class in ("1.3.46.670589.2.5.1.1", *unsupported_classes)],
    )
    association.release()

    assert [context.abstract_syntax for context in association.rejected_contexts] == unsupported_classes


def test_fifty_associations_are_served_concurrently(listen, image):
    scp, barrier = listen(), threading.Barrier(50, timeout=120)
    scp.before_storing = barrier.wait
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: run_storescu(scp.port, [image]), range(50)))

    assert len(scp.files) == 50


def test_peers_that_never_release_are_evicted(listen, image, monkeypatch):
    scp = listen(max_associations=2)
    idle_associations = [associate_for_files(scp.port, [image]) for _ in range(2)]
    monkeypatch.setattr(storage_scp, "MIN_IDLE_FOR_EVICTION_S", 600)
    with pytest.raises(UnreachableError, match="Local limit exceeded"):
        send_echo(build_node(scp))

    monkeypatch.setattr(storage_scp, "MIN_IDLE_FOR_EVICTION_S", 0)
    assert send_files(scp.port, [image]) == [0]
    wait_until(lambda: idle_associations[0].is_aborted)
    assert store_file(idle_associations[1], image) == 0
    idle_associations[1].release()


def test_an_idle_association_is_aborted(listen, image):
    scp = listen(idle_timeout_s=0.2)
    association = associate_for_files(scp.port, [image])

    wait_until(lambda: association.is_aborted and scp.close_count)


@pytest.mark.parametrize(
    "data", [b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00\xff\xff\xff\xff", b"\x01\0\0\0\0\x02no"]
)
def test_non_dicom_data_is_aborted_and_the_next_sender_is_served(listen, image, data):
    scp = listen()
    with socket.create_connection(("127.0.0.1", scp.port), 30) as connection:
        connection.sendall(data)
        assert connection.recv(1) == b"\x07", "an A-ABORT"

    assert send_files(scp.port, [image]) == [0]


def test_a_truncated_object_is_discarded(listen, image):
    scp = listen()
    association = associate_for_files(scp.port, [image])
    connection = association.dul.socket

    def send_half_pdu(pdu, send_pdu=connection.send):
        send_pdu(pdu[: len(pdu) // 2] if len(pdu) > 1000 else pdu)
        if len(pdu) > 1000:
            connection.socket.shutdown(socket.SHUT_WR)

    connection.send = send_half_pdu
    assert store_file(association, image) is None
    wait_until(lambda: scp.close_count)
    assert (scp.files, scp.discard_count) == ([], 1)


def test_stopping_still_acknowledges_the_object_in_progress(listen, image):
    scp = listen()
    stop_thread = threading.Thread(target=scp.listener.stop)
    scp.before_storing = lambda: (stop_thread.start(), wait_until(lambda: scp.listener.fileno() < 0))

    assert send_files(scp.port, [image]) == [0]
    stop_thread.join()


class TestTls:
    @pytest.fixture
    def ca(self, tmp_path):
        return CertificateAuthority(tmp_path / "ca")

    @pytest.fixture
    def scp(self, listen, ca):
        return listen(tls=build_server_context(*ca.issue_certificate("127.0.0.1"), ca.file))

    def test_an_idle_client_blocks_no_other(self, scp, ca, image):
        cert, key = ca.issue_certificate("scanner")
        with socket.create_connection(("127.0.0.1", scp.port)):
            run_storescu(scp.port, [image], "+tls", key, cert, "+cf", ca.file, "-ta", "10")

        assert len(scp.files) == 1

    def test_a_client_needs_a_certificate_from_the_authority(self, scp, ca, tmp_path):
        send_echo(build_node(scp, build_client_context(ca.file, *ca.issue_certificate("scanner"))))
        for credentials in (
            (None, None),
            CertificateAuthority(tmp_path / "other").issue_certificate("scanner"),
        ):
            with pytest.raises(UnreachableError, match="does it accept the client certificate"):
                send_echo(build_node(scp, build_client_context(ca.file, *credentials)))
        with pytest.raises(UnreachableError, match="without TLS"):
            send_echo(build_node(scp))

    def test_the_servers_certificate_and_name_are_checked(self, scp, ca, tmp_path):
        credentials_pair = ca.issue_certificate("scanner")
        with pytest.raises(UnreachableError, match="not trusted"):
            send_echo(
                build_node(
                    scp,
                    build_client_context(CertificateAuthority(tmp_path / "other").file, *credentials_pair),
                )
            )
        with pytest.raises(UnreachableError, match="mismatch"):
            send_echo(build_node(scp, build_client_context(ca.file, *credentials_pair), host="localhost"))
