"""Sends one HL7 message over MLLP, and checks its acknowledgement.

The hl7 package's client has no timeout and no TLS, and treats a single read as the whole response.
"""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager

import hl7

from worker.config.message_destinations import Hl7Destination
from worker.delivery.messages.errors import MessageError

START_BLOCK, END_BLOCK = b"\x0b", b"\x1c\r"
MAX_RESPONSE_BYTES = 1 << 20
ACCEPT_CODES = ("AA", "CA")
# AE and CR reject the message itself. AR and CE report a transient state of the receiver.
PERMANENT_ERROR_CODES = ("AE", "CR")


def send_message(destination: Hl7Destination, message: bytes) -> None:
    with _open_connection(destination) as connection:
        connection.sendall(START_BLOCK + message + END_BLOCK)
        response = _receive_response(connection, time.monotonic() + destination.timeout_s)
    try:
        acknowledgement = hl7.parse(
            response.replace(b"\r\n", b"\r").replace(b"\n", b"\r"), encoding="latin-1"
        )
        code, control_id = acknowledgement["MSA.F1"], acknowledgement["MSA.F2"]
    except hl7.ParseException, LookupError, AssertionError, ValueError:
        raise MessageError("the response is not an HL7 acknowledgement") from None
    if control_id != hl7.parse(message)["MSH.F10"]:
        raise MessageError("the acknowledgement is for another message")
    if code not in ACCEPT_CODES:
        # MSA-3 (the receiver's text) is omitted, because it often contains patient details.
        reported_code = code if code in (*PERMANENT_ERROR_CODES, "AR", "CE") else "an unknown code"
        raise MessageError(
            f"the receiver answered {reported_code}; its log says why",
            permanent=code in PERMANENT_ERROR_CODES,
        )


def check_connection(destination: Hl7Destination) -> None:
    """Open and close a connection. HL7 v2 has no ping message."""
    with _open_connection(destination):
        pass


@contextmanager
def _open_connection(destination: Hl7Destination) -> Iterator[socket.socket]:
    is_connected = False
    try:
        with socket.create_connection(
            (destination.host, destination.port), destination.timeout_s
        ) as tcp_socket:
            if not destination.tls:
                is_connected = True
                yield tcp_socket
                return
            context = ssl.create_default_context(cafile=destination.ca_file)
            with context.wrap_socket(tcp_socket, server_hostname=destination.host) as tls_socket:
                is_connected = True
                yield tls_socket
    except OSError as error:
        cause = f"no answer from {destination.address}: {error.strerror or error}"
        raise MessageError(cause, was_sent=is_connected) from error


def _receive_response(connection: socket.socket, deadline: float) -> bytes:
    response = b""
    while END_BLOCK not in response:
        if len(response) > MAX_RESPONSE_BYTES or time.monotonic() > deadline:
            raise MessageError(f"no MLLP end block within timeout_s or {MAX_RESPONSE_BYTES} bytes")
        chunk = connection.recv(65536)
        if not chunk:
            raise MessageError("the receiver closed the connection without an acknowledgement")
        response += chunk
    return response.partition(END_BLOCK)[0].rpartition(START_BLOCK)[2]
