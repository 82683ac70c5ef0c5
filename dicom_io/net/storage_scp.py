"""A storage SCP with one thread per association, so that a slow or silent peer blocks no other."""

import logging
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from pydicom.uid import UID
from pynetdicom.dsutils import decode
from pynetdicom.pdu import A_RELEASE_RP

from dicom_io.net import dimse, negotiation
from dicom_io.net.commitment import CommitmentReport, read_commitment
from dicom_io.net.dimse import Command
from dicom_io.net.negotiation import AssociationRejectedError
from dicom_io.net.pdu_stream import ASSOCIATE_RQ, PduStream, ProtocolError, ReleaseRequestedError
from dicom_io.net.pynetdicom_config import configure_pynetdicom
from dicom_io.net.receiver import Receiver, StoreError, copy_to_sink

log = logging.getLogger(__name__)

ASSOCIATE_TIMEOUT_S = 15
MIN_IDLE_FOR_EVICTION_S = 2


@dataclass(frozen=True)
class Requestor:
    calling_ae: str
    called_ae: str
    host: str


@dataclass(frozen=True)
class AssociationHandlers:
    receiver: Receiver
    on_commitment: Callable[[CommitmentReport], None] | None = None
    """Set if storage commitment reports are expected from this peer."""


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(
        self,
        address: tuple[str, int],
        admit: Callable[[Requestor], AssociationHandlers],
        *,
        tls: ssl.SSLContext | None = None,
        max_associations: int = 100,
        idle_timeout_s: float = 1800,
    ) -> None:
        """`admit` raises `AssociationRejectedError` for a requestor that is not allowed to send."""
        configure_pynetdicom()
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._admit, self._tls = admit, tls
        self._max_associations, self._idle_timeout_s = max_associations, idle_timeout_s
        self._lock = threading.Lock()
        self._negotiating_streams: set[PduStream] = set()
        self._associated_streams: set[PduStream] = set()
        self._storing_streams: set[PduStream] = set()
        self._is_closing = False
        super().__init__(address, socketserver.BaseRequestHandler)

    def stop(self) -> None:
        """Stop, from another thread. An object that was fully received is still stored and acknowledged."""
        self.shutdown()
        with self._lock:
            self._is_closing = True
            for stream in self._negotiating_streams | self._associated_streams:
                stream.interrupt()
        self.server_close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(ASSOCIATE_TIMEOUT_S)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if self._tls:
            request = self._tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        stream, peer = PduStream(request), {"peer": client_address[0]}
        try:
            self._handle_association(stream, client_address[0])
        except ReleaseRequestedError:
            stream.send_final_pdu(A_RELEASE_RP().encode())
        except AssociationRejectedError as rejection:
            log.warning("association rejected: %s", rejection, extra=peer)
            stream.send_final_pdu(rejection.encode())
        except (ProtocolError, OSError) as error:
            # Load balancers and monitors connect and disconnect constantly; log those at debug level.
            is_unexpected = stream in self._associated_streams or "closed the connection" not in str(error)
            log.log(
                logging.WARNING if is_unexpected else logging.DEBUG, "peer dropped: %s", error, extra=peer
            )
            stream.abort()
        finally:
            with self._lock:
                for group in (self._negotiating_streams, self._associated_streams, self._storing_streams):
                    group.discard(stream)
            stream.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("association failed", extra={"peer": client_address[0]})

    def _handle_association(self, stream: PduStream, host: str) -> None:
        self._register_stream(stream, self._negotiating_streams, min_idle_s=0)
        if isinstance(stream.socket, ssl.SSLSocket):
            stream.socket.do_handshake()
        request = negotiation.decode_request(stream.read_pdu(ASSOCIATE_RQ))
        handlers = self._admit(Requestor(request.calling_ae, request.called_ae, host))
        with closing(handlers.receiver):
            self._register_stream(stream, self._associated_streams, min_idle_s=MIN_IDLE_FOR_EVICTION_S)
            response, syntaxes = negotiation.accept_association(
                request, accepts_commitment=handlers.on_commitment is not None
            )
            stream.peer_max_bytes = request.primitive.maximum_length_received or 0
            stream.socket.settimeout(self._idle_timeout_s)
            stream.socket.sendall(response)
            while not self._is_closing:
                self._serve_request(stream, syntaxes, handlers)
            raise ProtocolError("the listener is stopping")

    def _register_stream(self, stream: PduStream, group: set[PduStream], min_idle_s: float) -> None:
        """Add `stream` to `group`. If that is full, evict a stream that has been idle for `min_idle_s`."""
        with self._lock:
            self._negotiating_streams.discard(stream)
            if self._is_closing:
                raise ProtocolError("the listener is stopping")
            limit = (
                self._max_associations
                if group is self._associated_streams
                else 2 * self._max_associations + 50
            )
            if len(group) >= limit:
                longest_idle = min(
                    group - self._storing_streams, key=lambda other: other.last_activity_at, default=None
                )
                if longest_idle is None or time.monotonic() - longest_idle.last_activity_at < min_idle_s:
                    raise AssociationRejectedError(
                        negotiation.LOCAL_LIMIT_EXCEEDED, f"{len(group)} associations are open and busy"
                    )
                longest_idle.interrupt()
                group.discard(longest_idle)
            group.add(stream)

    def _serve_request(
        self, stream: PduStream, syntaxes: dict[int, UID], handlers: AssociationHandlers
    ) -> None:
        command = Command.decode(stream.read_message(command=True, limit_bytes=1 << 16))
        context_id = stream.context_id
        if context_id not in syntaxes:
            raise ProtocolError("the peer used a presentation context that was not accepted")
        try:
            response = command.encode_response(
                self._execute_command(command, stream, syntaxes[context_id], handlers)
            )
        except StoreError as error:
            response = command.encode_response(error.status, str(error))
        stream.send_message(context_id, response, command=True)
        stream.last_activity_at = time.monotonic()
        with self._lock:
            self._storing_streams.discard(stream)

    def _execute_command(
        self, command: Command, stream: PduStream, syntax: UID, handlers: AssociationHandlers
    ) -> int:
        if command.field == dimse.C_STORE and command.has_data_set:
            copy_to_sink(self._iterate_file_chunks(command, stream, syntax), handlers.receiver.begin())
            return dimse.SUCCESS
        data = stream.read_message(command=False, limit_bytes=1 << 22) if command.has_data_set else b""
        if command.field == dimse.N_EVENT_REPORT and handlers.on_commitment:
            report = decode(BytesIO(data), syntax.is_implicit_VR, syntax.is_little_endian)
            handlers.on_commitment(read_commitment(report))
            return dimse.SUCCESS
        return dimse.SUCCESS if command.field == dimse.C_ECHO else dimse.UNRECOGNISED_OPERATION

    def _iterate_file_chunks(
        self, command: Command, stream: PduStream, syntax: UID
    ) -> Iterator[bytes | memoryview]:
        yield command.encode_file_header(syntax)
        yield from stream.iterate_chunks(command=False)
        # A peer that is waiting for the C-STORE response must not be evicted as idle.
        with self._lock:
            self._storing_streams.add(stream)
