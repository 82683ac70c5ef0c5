"""HTTP sessions that verify certificates as DICOM connections do, and ignore the environment's proxies."""

import ssl
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from dicom_io.net.tls import build_client_context, describe_ssl_error


class _ContextAdapter(HTTPAdapter):
    """Connects with a given SSLContext. By default requests trusts certifi's bundle, not the system's."""

    def __init__(self, ca_file: Path | None, cert: Path | None, key: Path | None) -> None:
        self._files = ca_file, cert, key
        self._context: ssl.SSLContext | None = None
        super().__init__()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host_parameters, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        try:
            # Built on first use: loading the system's authorities is slow, and plain HTTP needs none.
            self._context = self._context or build_client_context(*self._files)
        except OSError as error:
            raise requests.exceptions.SSLError(error) from error
        return host_parameters, {"ssl_context": self._context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Do nothing: the context verifies, and the base class would add certifi's bundle to it."""


def create_http_session(
    ca_file: Path | None = None, cert: Path | None = None, key: Path | None = None
) -> requests.Session:
    """Return a session that trusts `ca_file` or, without one, the system's certificate authorities."""
    session = requests.Session()
    # Patient data goes only to the configured URL: no proxy or .netrc password from the environment.
    session.trust_env = False
    session.mount("https://", _ContextAdapter(ca_file, cert, key))
    return session


def describe_tls_error(error: BaseException) -> str:
    """Return the cause of a `requests.exceptions.SSLError`, without the URL that its message contains."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLError):
            return describe_ssl_error(cause)
        if isinstance(cause, OSError) and cause.strerror:
            return f"ca_file, cert or key cannot be used: {cause.strerror}"
        cause = cause.__cause__ or cause.__context__
    return "TLS failed"
