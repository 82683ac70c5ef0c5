"""Association requests to another DICOM node."""

import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ
from pynetdicom.presentation import PresentationContext

from dicom_io.header import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION
from dicom_io.net.errors import PeerError, UnreachableError
from dicom_io.net.pdu_stream import ASSOCIATE_AC, ASSOCIATE_RJ, MAX_PDU_BYTES
from dicom_io.net.pynetdicom_config import configure_pynetdicom
from dicom_io.net.tls import describe_ssl_error

CONNECT_TIMEOUT_S = 5
# pynetdicom waits for this whole timeout if the peer aborts just as the release is requested.
RELEASE_TIMEOUT_S = 5
NO_RESPONSE_REASON = "the association was aborted, or no response came within timeout_s"
VERIFICATION = "1.2.840.10008.1.1"


@dataclass(frozen=True)
class Node:
    ae_title: str
    host: str
    port: int
    calling_ae_title: str
    tls: ssl.SSLContext | None = None
    timeout_s: float = 30


def request_association(node: Node, contexts: Sequence[PresentationContext], **options: Any) -> Association:
    """Return an association, which is established unless the node accepted none of `contexts`."""
    configure_pynetdicom()
    entity = AE(node.calling_ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    entity.implementation_version_name = IMPLEMENTATION_VERSION
    entity.connection_timeout = min(node.timeout_s, CONNECT_TIMEOUT_S)
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = node.timeout_s

    def configure_socket(event: evt.Event) -> None:
        connection = event.assoc.dul.socket.socket  # type: ignore[union-attr]
        assert connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Without a socket timeout, pynetdicom blocks forever on a peer that has stopped reading.
        connection.settimeout(node.timeout_s)

    def enable_quick_ack(event: evt.Event) -> None:
        """Set TCP_QUICKACK: DCMTK responds in two segments, and Nagle's algorithm delays the second."""
        if connection := event.assoc.dul.socket.socket:  # type: ignore[union-attr]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def record_response(event: evt.Event) -> None:
        if not responses:
            responses.append(event.data)

    responses: list[bytes] = []
    started_at = time.monotonic()
    handlers: list[Any] = [(evt.EVT_CONN_OPEN, configure_socket), (evt.EVT_DATA_RECV, record_response)]
    handlers += options.pop("evt_handlers", ())
    if hasattr(socket, "TCP_QUICKACK"):
        handlers.append((evt.EVT_DATA_SENT, enable_quick_ack))
    try:
        association = entity.associate(
            node.host,
            node.port,
            list(contexts),
            node.ae_title,
            max_pdu=MAX_PDU_BYTES,
            tls_args=(node.tls, node.host) if node.tls else None,
            evt_handlers=handlers,
            **options,
        )
    except (OSError, UnicodeError) as error:
        raise _build_unknown_host_error(node) from error
    if association.is_established:
        _reserve_responses_for_requests(association)
        association.acse_timeout = min(node.timeout_s, RELEASE_TIMEOUT_S)
        response = association.acceptor.primitive
        assert response
        # DCMTK aborts on a fragment of odd length, and 0 (unlimited) would put a whole file in one PDU.
        peer_max_bytes = min(response.maximum_length_received or MAX_PDU_BYTES, MAX_PDU_BYTES)
        response.maximum_length_received = peer_max_bytes - peer_max_bytes % 2
    elif not association.rejected_contexts:
        timed_out = time.monotonic() - started_at >= node.timeout_s
        raise _build_association_error(node, b"".join(responses), timed_out=timed_out)
    return association


@contextmanager
def open_association(
    node: Node, service: str, contexts: Sequence[PresentationContext], **options: Any
) -> Iterator[Association]:
    """Yield an association on which `contexts[0]` was accepted, and release it on exit."""
    association = request_association(node, contexts, **options)
    try:
        if contexts[0].abstract_syntax not in [
            context.abstract_syntax for context in association.accepted_contexts
        ]:
            raise PeerError(f"the peer does not offer {service}", permanent=True)
        yield association
    finally:
        association.release()


def get_status(response: Dataset) -> int:
    if "Status" not in response:
        raise PeerError(NO_RESPONSE_REASON)
    return int(response.Status)


def send_echo(node: Node) -> None:
    with open_association(node, "C-ECHO", [build_context(VERIFICATION)]) as association:
        if status := get_status(association.send_c_echo()):
            raise PeerError(f"the peer answered C-ECHO with status 0x{status:04X}")


def _reserve_responses_for_requests(association: Association) -> None:
    """Keep pynetdicom's reactor thread from dequeuing, and discarding, the response to a pending request.

    A request pauses the reactor by clearing its checkpoint, but the `_is_paused` flag is still set just after
    the reactor has passed it. Only the reactor polls without blocking, so that poll tests the checkpoint
    again. pyproject.toml bounds pynetdicom's version for this attribute.
    """
    dequeue_message, checkpoint = association.dimse.get_msg, association._reactor_checkpoint

    def get_message(block: bool = False) -> Any:
        return dequeue_message(block) if block or checkpoint.is_set() else (None, None)

    association.dimse.get_msg = get_message  # type: ignore[method-assign]


def _build_association_error(node: Node, response: bytes, *, timed_out: bool) -> UnreachableError:
    """Explain a failed request from the first PDU received. pynetdicom only logs the cause."""
    if response and response[0] in (ASSOCIATE_AC, ASSOCIATE_RJ):
        pdu = A_ASSOCIATE_RJ() if response[0] == ASSOCIATE_RJ else A_ASSOCIATE_AC()
        try:
            pdu.decode(response)
            primitive = pdu.to_primitive()
            if response[0] == ASSOCIATE_RJ:
                return UnreachableError(f"the peer rejected the association: {primitive.reason_str}")
        except Exception as error:  # noqa: BLE001 - pynetdicom raises many types, and names the field
            return UnreachableError(f"the peer's association response is malformed: {error!s:.200}")
        return UnreachableError("the peer accepted the association and then ended it")
    if connection_error := _probe_connection(node):
        return connection_error
    if timed_out:
        return UnreachableError(
            f"no response within timeout_s ({node.timeout_s:g} s): is the peer busy, or not a DICOM port?"
        )
    hint = "does it accept the client certificate?" if node.tls else "is this its DICOM port, without TLS?"
    return UnreachableError(f"the peer accepted the connection but no association: {hint}")


def _probe_connection(node: Node) -> UnreachableError | None:
    """Connect again to get the socket or TLS error, which pynetdicom does not expose."""
    try:
        with socket.create_connection((node.host, node.port), min(node.timeout_s, 2)) as connection:
            if node.tls:
                node.tls.wrap_socket(connection, server_hostname=node.host).close()
    except socket.gaierror, UnicodeError:
        return _build_unknown_host_error(node)
    except ssl.SSLError as error:
        return UnreachableError(describe_ssl_error(error))
    except OSError as error:
        return UnreachableError(f"no connection: {error.strerror or 'timed out'}")
    return None


def _build_unknown_host_error(node: Node) -> UnreachableError:
    return UnreachableError(f"the host name {node.host} is not known")
