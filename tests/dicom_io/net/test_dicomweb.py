"""The DICOMweb client against a local server with the limits and responses of hosted archives."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock
from urllib.parse import parse_qs, urlsplit

import pytest

from dicom_io.net.archive import RetrieveRequest
from dicom_io.net.dicomweb import WebClient
from dicom_io.net.errors import UnreachableError
from dicom_io.net.tls import build_server_context
from tests.certificates import CertificateAuthority

STUDY_UIDS = [f"1.2.{number}" for number in range(450)]


class ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path != "/studies":
            body = b"--b\r\nContent-Type: application/dicom\r\n\r\ndata\r\n--b--\r\n"
            return self.send_body(206, 'multipart/related; type="application/dicom"; boundary=b', body)
        query = {key: int(value) for key, (value,) in parse_qs(url.query).items()}
        page = STUDY_UIDS[query.get("offset", 0) :][: query["limit"]]
        body = json.dumps([{"0020000D": {"Value": [study_uid]}} for study_uid in page]).encode()
        return self.send_body(200 if query["limit"] <= 200 else 400, "application/dicom+json", body)

    def send_body(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def run_archive(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), ArchiveHandler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_search_pages_within_a_limit_of_200():
    with run_archive() as url, closing(WebClient(url)) as client:
        assert client.find_studies() == STUDY_UIDS


def test_partial_content_is_an_incomplete_retrieval():
    request = RetrieveRequest("1.2", "1.2.3")
    with run_archive() as url, closing(WebClient(url)) as client:
        outcome = client.retrieve([request], Mock())

    assert (outcome.received_count, outcome.failed_requests) == (1, [request])


def test_the_system_authorities_are_trusted_and_a_tls_failure_names_its_cause(tmp_path, monkeypatch):
    authority = CertificateAuthority(tmp_path / "ca")
    with run_archive(build_server_context(*authority.issue_certificate("127.0.0.1"), None)) as url:
        with pytest.raises(UnreachableError, match="not trusted: unable to get local issuer"):
            WebClient(url).echo()
        WebClient(url, ca_file=authority.file).echo()
        with pytest.raises(UnreachableError, match="ca_file, cert or key cannot be used"):
            WebClient(url, ca_file=tmp_path / "missing").echo()

        monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
        WebClient(url).echo()
        with pytest.raises(UnreachableError, match="mismatch"):
            WebClient(url.replace("127.0.0.1", "localhost")).echo()
