"""PDUs on a blocking socket (PS3.8 section 9.3), read so that no data set is ever held in memory.

Only the listener uses this. pynetdicom's own transport copies each PDU five times, and polls with two
threads for each open association, idle or not. `python -m benchmarks listener` measures both.
"""

import mmap
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from pynetdicom.pdu import A_ABORT_RQ
from pynetdicom.pdu_primitives import A_ABORT

ASSOCIATE_RQ, ASSOCIATE_AC, ASSOCIATE_RJ, P_DATA, RELEASE_RQ = range(1, 6)
MAX_PDU_BYTES = 1 << 20
_SEND_BYTES = 1 << 18
_PDU_HEADER = struct.Struct(">BxL")
_PDV_HEADER = struct.Struct(">LBB")
_COMMAND_BIT, _LAST_FRAGMENT_BIT = 1, 2
"""Bits of a fragment's message control header."""
_TLS_HANDSHAKE = 0x16


class ProtocolError(Exception):
    """The peer violated the DICOM upper layer protocol, aborted, or closed the connection."""


class ReleaseRequestedError(ProtocolError):
    """The peer sent A-RELEASE-RQ."""


class PduStream:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.last_activity_at = time.monotonic()
        self.context_id = 0
        """The presentation context ID of the last fragment read."""
        self.peer_max_bytes = 0
        # Each system call releases the GIL to another association, so use few, large reads.
        self._buffer = memoryview(mmap.mmap(-1, MAX_PDU_BYTES))
        self._unread = self._buffer[:0]
        self._remaining_pdu_bytes = 0

    def read_pdu(self, *pdu_types: int) -> bytes:
        pdu_type, length = _PDU_HEADER.unpack(header := self._read_exactly(_PDU_HEADER.size))
        if pdu_type not in pdu_types or length > MAX_PDU_BYTES:
            raise ProtocolError(
                "the peer began with TLS"
                if pdu_type == _TLS_HANDSHAKE
                else "the peer did not ask for an association"
            )
        return header + self._read_exactly(length)

    def iterate_chunks(self, *, command: bool) -> Iterator[memoryview]:
        """Yield the next command or data set. Each chunk is valid only until the next one is requested."""
        control = 0
        while not control & _LAST_FRAGMENT_BIT:
            if not self._remaining_pdu_bytes:
                self._start_pdu()
            length, self.context_id, control = _PDV_HEADER.unpack(self._read_exactly(_PDV_HEADER.size))
            self._remaining_pdu_bytes -= length + 4
            if length < 2 or self._remaining_pdu_bytes < 0 or bool(control & _COMMAND_BIT) != command:
                raise ProtocolError("the peer sent a malformed fragment")
            length -= 2
            while length:
                chunk = self._read_chunk(length)
                length -= len(chunk)
                yield chunk

    def read_message(self, *, command: bool, limit_bytes: int) -> bytes:
        data = bytearray()
        for chunk in self.iterate_chunks(command=command):
            data += chunk
            if len(data) > limit_bytes:
                raise ProtocolError(f"the peer sent a message of more than {limit_bytes} bytes")
        return bytes(data)

    def send_message(self, context_id: int, message: bytes | memoryview, *, command: bool) -> None:
        capacity_bytes = min(self.peer_max_bytes or _SEND_BYTES, _SEND_BYTES) - _PDV_HEADER.size
        # Fragments of odd length are allowed, but DCMTK aborts on them.
        step, pdus = max(capacity_bytes - capacity_bytes % 2, 2), bytearray()
        for start in range(0, len(message), step):
            part, is_last = message[start : start + step], start + step >= len(message)
            pdus += _PDU_HEADER.pack(P_DATA, _PDV_HEADER.size + len(part))
            pdus += _PDV_HEADER.pack(
                len(part) + 2, context_id, _COMMAND_BIT * command | _LAST_FRAGMENT_BIT * is_last
            )
            pdus += part
            if is_last or len(pdus) >= _SEND_BYTES:
                self.socket.sendall(pdus)
                pdus.clear()

    def send_final_pdu(self, pdu: bytes) -> None:
        """Send `pdu` with a 1 s timeout, ignoring errors: the peer may have disconnected."""
        with suppress(OSError, ValueError):
            self.socket.settimeout(1)
            self.socket.sendall(pdu)

    def abort(self) -> None:
        abort = A_ABORT()
        abort.abort_source = 0
        self.send_final_pdu(A_ABORT_RQ(abort).encode())

    def interrupt(self) -> None:
        """Stop reading, from another thread. A pending response can still be sent."""
        with suppress(OSError):
            # SSLSocket.shutdown would drop TLS, and the pending response would be sent unencrypted.
            socket.socket.shutdown(self.socket, socket.SHUT_RD)

    def close(self) -> None:
        self.socket.close()

    def _start_pdu(self) -> None:
        pdu_type, self._remaining_pdu_bytes = _PDU_HEADER.unpack(self._read_exactly(_PDU_HEADER.size))
        self.last_activity_at = time.monotonic()
        if pdu_type == RELEASE_RQ:
            self._read_exactly(4)
            raise ReleaseRequestedError
        if pdu_type != P_DATA:
            raise ProtocolError("the peer aborted the association")

    def _read_exactly(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            data += self._read_chunk(count - len(data))
        return bytes(data)

    def _read_chunk(self, max_bytes: int) -> memoryview:
        if not self._unread:
            # Most peers leave Nagle's algorithm on, and would wait 40 ms for a delayed acknowledgement.
            if hasattr(socket, "TCP_QUICKACK"):
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            self._unread = self._buffer[: self.socket.recv_into(self._buffer)]
            if not self._unread:
                raise ProtocolError("the peer closed the connection")
        chunk, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return chunk
