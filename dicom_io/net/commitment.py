"""Storage commitment requests (PS3.4 annex J)."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pydicom import Dataset
from pynetdicom import build_context, evt

from dicom_io.net.association import Node, get_status, open_association
from dicom_io.net.errors import PeerError
from dicom_io.net.negotiation import STORAGE_COMMITMENT

WELL_KNOWN_INSTANCE = f"{STORAGE_COMMITMENT}.1"
# An archive sends its report on the requesting association if that is still open, or else on a new one.
REPORT_WAIT_S = 1


@dataclass(frozen=True)
class CommitmentReport:
    transaction_uid: str
    committed_uids: frozenset[str]
    failed_uids: frozenset[str]


def read_commitment(report: Dataset) -> CommitmentReport:
    def get_uids(keyword: str) -> frozenset[str]:
        return frozenset(str(item.get("ReferencedSOPInstanceUID")) for item in report.get(keyword) or ())

    return CommitmentReport(
        str(report.get("TransactionUID", "")),
        get_uids("ReferencedSOPSequence"),
        get_uids("FailedSOPSequence"),
    )


def request_commitment(
    node: Node,
    transaction_uid: str,
    objects: Iterable[tuple[str, str]],
    on_report: Callable[[CommitmentReport], None],
) -> None:
    """Send an N-ACTION for `objects`, which are pairs of SOP Class UID and SOP Instance UID."""
    request = Dataset()
    request.TransactionUID = transaction_uid
    request.ReferencedSOPSequence = []
    for sop_class_uid, sop_instance_uid in objects:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class_uid, sop_instance_uid
        request.ReferencedSOPSequence.append(item)
    report_received, response_sent = threading.Event(), threading.Event()

    def handle_report(event: evt.Event) -> tuple[int, None]:
        on_report(read_commitment(event.event_information))
        report_received.set()
        return 0, None

    def handle_pdu_sent(_: evt.Event) -> None:
        if report_received.is_set():
            response_sent.set()

    handlers = [(evt.EVT_N_EVENT_REPORT, handle_report), (evt.EVT_PDU_SENT, handle_pdu_sent)]
    contexts = [build_context(STORAGE_COMMITMENT)]
    with open_association(node, "storage commitment", contexts, evt_handlers=handlers) as association:
        response, _ = association.send_n_action(request, 1, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE)
        if status := get_status(response):
            raise PeerError(f"the peer refused storage commitment with status 0x{status:04X}")
        response_sent.wait(REPORT_WAIT_S)
