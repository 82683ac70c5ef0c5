"""A DICOMweb client: STOW-RS, QIDO-RS and WADO-RS. Files are transferred as bytes, never re-encoded."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests
from pydicom.tag import Tag

from dicom_io.net.archive import UNIQUE_KEYWORDS, ArchiveClient, Level, RetrieveRequest
from dicom_io.net.association import CONNECT_TIMEOUT_S
from dicom_io.net.errors import PeerError, UnreachableError
from dicom_io.net.http import create_http_session, describe_tls_error
from dicom_io.net.multipart import MalformedBodyError, MultipartReader
from dicom_io.net.receiver import Receiver
from dicom_io.net.storage_scu import check_store_status

DICOM_JSON = "application/dicom+json"
MULTIPART_MEDIA_TYPE = 'multipart/related; type="application/dicom"'
# Azure's DICOM service refuses a greater `limit`.
_PAGE_SIZE = 200


class WebClient(ArchiveClient):
    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        basic_auth: tuple[str, str] | None = None,
        ca_file: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        timeout_s: float = 30,
    ) -> None:
        self._url, self._timeout_s = url.rstrip("/"), timeout_s
        self._session = create_http_session(ca_file, cert, key)
        self._session.auth = basic_auth
        self._session.headers["Accept"] = DICOM_JSON
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"

    def echo(self) -> None:
        with self._send_request("GET", "studies", params={"limit": 1}) as response:
            _check_response(response)

    def store(self, path: Path) -> None:
        boundary = secrets.token_hex(16)
        body = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode() + path.read_bytes()
        body += f"\r\n--{boundary}--\r\n".encode()
        headers = {"Content-Type": f"{MULTIPART_MEDIA_TYPE}; boundary={boundary}"}
        with self._send_request("POST", "studies", data=body, headers=headers) as response:
            if response.status_code in (200, 202, 409) and "json" in response.headers.get("Content-Type", ""):
                failure = _get_json_value(response.json(), "FailedSOPSequence") if response.content else None
                if failure:
                    return check_store_status(int(_get_json_value(failure, "FailureReason") or 0xC000))
            if response.ok and "html" in response.headers.get("Content-Type", ""):
                raise UnreachableError("the server answered with a web page, not DICOMweb: check the url")
            return _check_response(response)

    def close(self) -> None:
        self._session.close()

    def _run_query(self, level: Level, keys: dict[str, str], keywords: Sequence[str]) -> list[dict[str, str]]:
        path, parameters = "studies", dict[str, Any](keys)
        if level != "STUDY":
            path = _build_path(keys["StudyInstanceUID"], keys.get("SeriesInstanceUID", ""))
            path += "/series" if level == "SERIES" else "/instances"
            parameters = {"includefield": [Tag(keyword).json_key for keyword in keywords]}
        matches: dict[str, dict[str, str]] = {}
        while True:
            page_parameters = parameters | {"limit": _PAGE_SIZE, "offset": len(matches)}
            with self._send_request("GET", path, params=page_parameters) as response:
                if response.status_code == 404 and level != "STUDY":
                    break
                _check_response(response)
                rows = [
                    {keyword: str(_get_json_value(item, keyword) or "") for keyword in keywords}
                    for item in (response.json() if response.content else ())
                ]
            page = {row[UNIQUE_KEYWORDS[level]]: row for row in rows}
            # A server may return fewer than `limit`, so only a page with no new match is the last.
            if page.keys() <= matches.keys():
                break
            matches |= page
        return list(matches.values())

    def _run_retrieve(self, request: RetrieveRequest, receiver: Receiver) -> tuple[int, bool]:
        path = _build_path(request.study_uid, request.series_uid, request.instance_uid)
        with self._send_request(
            "GET", path, headers={"Accept": f"{MULTIPART_MEDIA_TYPE}; transfer-syntax=*"}
        ) as response:
            if response.status_code in (204, 404, 410):
                return 0, False
            _check_response(response)
            with closing(MultipartReader(response.headers.get("Content-Type", ""), receiver)) as reader:
                for chunk in response.iter_content(1 << 20):
                    reader.feed(chunk)
        if not reader.complete:
            raise PeerError("the response ended before its last part")
        stored_count = sum(error is None for _, error in reader.outcomes)
        # 206 (Partial Content) means that the archive left instances out.
        return stored_count, response.status_code == 200 and 0 < stored_count == len(reader.outcomes)

    @contextmanager
    def _send_request(self, method: str, path: str, **options: Any) -> Iterator[requests.Response]:
        """Convert the errors of `requests`, whose messages quote the URL and its query parameters."""
        timeout = (min(self._timeout_s, CONNECT_TIMEOUT_S), self._timeout_s)
        try:
            with self._session.request(
                method, f"{self._url}/{path}", timeout=timeout, stream=True, allow_redirects=False, **options
            ) as response:
                yield response
        except (requests.JSONDecodeError, MalformedBodyError) as error:
            raise UnreachableError("the response is not DICOMweb: check the url") from error
        except requests.exceptions.SSLError as error:
            raise UnreachableError(describe_tls_error(error)) from error
        except requests.ConnectionError as error:
            raise UnreachableError("no connection") from error
        except requests.RequestException as error:
            raise PeerError(
                f"the connection broke, or no response came within {self._timeout_s:g} s",
                may_have_arrived=True,
            ) from error


def _build_path(*uids: str) -> str:
    """Return the resource path of a study, series or instance. Empty UIDs are omitted."""
    segments = zip(("studies", "series", "instances"), uids, strict=False)
    return "/".join(f"{resource}/{quote(uid, safe='')}" for resource, uid in segments if uid)


def _check_response(response: requests.Response) -> None:
    code = response.status_code
    if 300 <= code < 400 or code in (401, 403, 404, 405, 429, 502, 503, 504):
        raise UnreachableError(f"HTTP status {code}")
    if code >= 400:
        raise PeerError(f"HTTP status {code}", permanent=code < 500 and code != 408)


def _get_json_value(dataset: Any, keyword: str) -> Any:
    values = dataset.get(Tag(keyword).json_key, {}).get("Value") if isinstance(dataset, dict) else None
    return values[0] if values else None
