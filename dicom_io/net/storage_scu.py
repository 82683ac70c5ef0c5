"""C-STORE of saved objects. A peer that accepts their transfer syntax gets exactly the saved bytes."""

import time
from collections.abc import Iterable
from itertools import count, product
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from dicom_io.net.association import NO_RESPONSE_REASON, Node, get_status, request_association
from dicom_io.net.errors import PeerError

_SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
_SUCCESS, _DUPLICATE = 0x0000, 0x0111
_WARNING_STATUSES = (0x0001, 0x0107, 0x0116, *range(0xB000, 0xC000))
_TRANSIENT_STATUSES = (0x0110, 0x0213, *range(0xA700, 0xA800))


def check_store_status(status: int) -> None:
    """Raise `PeerError` unless `status` means that the peer has the object: success, warning or duplicate."""
    if status in (_SUCCESS, _DUPLICATE) or status in _WARNING_STATUSES:
        return
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "failure"
    # The peer's Error Comment is omitted, because it may name the patient.
    raise PeerError(f"status 0x{status:04X} ({meaning})", permanent=status not in _TRANSIENT_STATUSES)


class StoreClient:
    """Sends uncompressed little-endian files on one association, and reopens it if it ends."""

    def __init__(self, node: Node, sop_classes: Iterable[str]) -> None:
        self._node, self._message_ids = node, count(1)
        self._contexts = [build_context(*pair) for pair in product(sorted(set(sop_classes)), _SYNTAXES)]
        self._has_stored = False
        self._open_association()

    def store(self, path: Path) -> None:
        if self._association.accepted_contexts and not self._association.is_established:
            self._open_association()
        started_at = time.monotonic()
        response = self._send_file(path)
        timed_out = time.monotonic() - started_at >= self._node.timeout_s
        if "Status" not in response and self._has_stored and not timed_out:
            # Some archives end an association after a fixed number of objects.
            self._open_association()
            response = self._send_file(path)
        if "Status" not in response:
            raise PeerError(NO_RESPONSE_REASON, may_have_arrived=True)
        status = get_status(response)
        self._has_stored = True
        check_store_status(status)

    def close(self) -> None:
        self._association.release()

    def _open_association(self) -> None:
        self._association = request_association(self._node, self._contexts)
        self._has_stored = False

    def _send_file(self, path: Path) -> Dataset:
        """Return the response, which is empty after an abort or a timeout."""
        meta = read_file_meta_info(path)
        syntaxes = {
            context.transfer_syntax[0]
            for context in self._association.accepted_contexts
            if context.abstract_syntax == meta.MediaStorageSOPClassUID
        }
        if syntaxes.isdisjoint(_SYNTAXES):
            raise PeerError(f"the peer does not accept {meta.MediaStorageSOPClassUID.name}", permanent=True)
        # pynetdicom sends a path as it is, and converts a Dataset to the accepted syntax.
        source = path if meta.TransferSyntaxUID in syntaxes else dcmread(path)
        try:
            response = self._association.send_c_store(source, next(self._message_ids) % 0x10000)
        except RuntimeError:  # The peer has just ended the association.
            response = Dataset()
        if "Status" not in response:
            self._association.abort()
        return response
