import threading

import pydicom
import pytest
import requests
import uvicorn
from dicomweb_client import DICOMwebClient
from fastapi import FastAPI

from dicom_io.net.dicomweb import MULTIPART_MEDIA_TYPE, WebClient
from dicom_io.net.errors import PeerError, UnreachableError
from tests.certificates import CertificateAuthority
from tests.servers import find_free_port, wait_until
from worker.db import Image
from worker.spool import Spool
from worker.web.api import stow


@pytest.fixture
def start_stow_server(harness):
    servers = []

    def start_server(**tls):
        app = FastAPI()
        app.include_router(stow.create_router(harness.settings, harness.database))
        servers.append(
            server := uvicorn.Server(uvicorn.Config(app, port=find_free_port(), log_config=None, **tls))
        )
        threading.Thread(target=server.run, daemon=True).start()
        wait_until(lambda: server.started)
        return f"http{'s' if tls else ''}://127.0.0.1:{server.config.port}/dicom-web"

    yield start_server
    for server in servers:
        server.should_exit = True


def post_parts(url, *parts, end=b"--x--\r\n"):
    body = b"".join(b"--x\r\nContent-Type: application/dicom\r\n\r\n" + part + b"\r\n" for part in parts)
    return requests.post(url, body + end, headers={"Content-Type": f"{MULTIPART_MEDIA_TYPE}; boundary=x"})


def test_instances_posted_by_dicomweb_client_are_reported(harness, start_stow_server):
    datasets = [pydicom.dcmread(harness.create_image(width)) for width in (None, 60)]
    response_dataset = DICOMwebClient(start_stow_server(), chunk_size=10_000).store_instances(datasets)

    stored_uids = [item.ReferencedSOPInstanceUID for item in response_dataset.ReferencedSOPSequence]
    assert stored_uids == [dataset.SOPInstanceUID for dataset in datasets]
    assert (harness.advance_and_run().state, harness.study.width_mm) == ("delivered", 12.0)


def test_each_part_has_its_own_status(harness, start_stow_server):
    matching_bytes = harness.create_image().read_bytes()
    other_study_bytes = harness.create_image(StudyInstanceUID="9.9").read_bytes()
    url = f"{start_stow_server()}/studies/{harness.study_uid}"

    response = post_parts(url, b"not DICOM", matching_bytes, other_study_bytes)
    assert response.status_code == 202
    response_dataset = pydicom.Dataset.from_json(response.json())
    assert [item.FailureReason for item in response_dataset.FailedSOPSequence] == [0xC000, 0xC409]
    assert [path.read_bytes() for path in harness.list_spool_files()] == [matching_bytes]
    assert post_parts(url, other_study_bytes).status_code == 409


def test_a_body_that_is_truncated_or_of_another_type_is_refused(harness, start_stow_server):
    url, image = f"{start_stow_server()}/studies", harness.create_image().read_bytes()

    assert post_parts(url, image[:5000], end=b"").status_code == 400
    assert requests.post(url, image, headers={"Content-Type": "application/dicom"}).status_code == 415
    assert not harness.list_spool_files()


def test_a_full_disk_gives_a_retriable_503(harness, start_stow_server, monkeypatch):
    monkeypatch.setattr(Spool, "get_free_gb", lambda self: -1)

    with pytest.raises(PeerError, match="503") as error:
        WebClient(start_stow_server()).store(harness.create_image())
    assert not error.value.permanent


def test_our_own_client_sends_over_tls_with_its_certificate(harness, start_stow_server, tmp_path):
    ca = CertificateAuthority(tmp_path / "ca")
    cert, key = ca.issue_certificate("127.0.0.1")
    url = start_stow_server(ssl_certfile=cert, ssl_keyfile=key, ssl_ca_certs=str(ca.file), ssl_cert_reqs=2)

    for incomplete_options in ({"cert": cert, "key": key}, {"ca_file": ca.file}):
        with pytest.raises(UnreachableError):
            WebClient(url, **incomplete_options).store(harness.create_image())
    WebClient(url, ca_file=ca.file, cert=cert, key=key).store(harness.create_image())
    assert len(harness.list_rows(Image)) == 1
