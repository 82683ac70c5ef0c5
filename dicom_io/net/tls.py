"""TLS contexts: version 1.2 or later with certificate verification, per DICOM's BCP 195 profile."""

import ssl
from pathlib import Path


def build_server_context(cert: Path, key: Path | None, ca_file: Path | None) -> ssl.SSLContext:
    # Not the default context, which would also trust any client with a public certificate.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(cert, key, password="")
    if ca_file:
        context.load_verify_locations(ca_file)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def build_client_context(ca_file: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    if cert:
        context.load_cert_chain(cert, key, password="")
    return context


def describe_ssl_error(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the peer's certificate is not trusted: {error.verify_message}"
    return f"TLS failed: {error.reason or error.strerror}"
