"""The job that requests storage commitment for delivered objects."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from pydicom.uid import generate_uid
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, joinedload

from dicom_io.net.commitment import request_commitment
from dicom_io.net.errors import PeerError
from worker.config import DicomDestination
from worker.db import Receipt, now
from worker.db.states import ReceiptState
from worker.delivery.backoff import compute_retry_time
from worker.delivery.clients import build_node
from worker.delivery.commitment import apply_commitment_report
from worker.observability.metrics import FAILURES
from worker.scheduler.job import Job, PendingJob

log = logging.getLogger(__name__)

REQUEST_INTERVAL = timedelta(hours=1)
MAX_OPEN_TRANSACTIONS = 7 * 24
"""How many earlier requests for an instance may still be answered: a week of them."""
_DUE_RECEIPTS = select(Receipt).where(
    Receipt.state == ReceiptState.UNCOMMITTED, Receipt.ask_at <= bindparam("now")
)
_ANY_DUE_RECEIPT = _DUE_RECEIPTS.with_only_columns(Receipt.id).limit(1)


class CommitmentJob(Job):
    name, queue = "commit", "delivery"

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if session.connection().scalar(_ANY_DUE_RECEIPT, {"now": now()}):
            yield PendingJob()

    def run(self, key: int) -> None:
        with self.database.write() as session:
            due_query = _DUE_RECEIPTS.options(
                joinedload(Receipt.delivery), joinedload(Receipt.output)
            ).order_by(Receipt.ask_at)
            due_query = due_query.limit(200).with_for_update(skip_locked=True, of=Receipt)
            if not (receipts := session.scalars(due_query, {"now": now()}).all()):
                return
            name, transaction_uid = receipts[0].delivery.destination, generate_uid(prefix=None)
            receipts = [receipt for receipt in receipts if receipt.delivery.destination == name]
            destination = self.settings.get_destination(name)
            uses_commitment = isinstance(destination, DicomDestination) and destination.storage_commitment
            for receipt in receipts:
                if receipt.transaction_uid:
                    earlier_uids = [*(receipt.earlier_transaction_uids or ()), receipt.transaction_uid]
                    receipt.earlier_transaction_uids = earlier_uids[-MAX_OPEN_TRANSACTIONS:]
                receipt.ask_at, receipt.transaction_uid = now() + REQUEST_INTERVAL, transaction_uid
                receipt.state = ReceiptState.UNCOMMITTED if uses_commitment else ReceiptState.STORED
        if not (uses_commitment and isinstance(destination, DicomDestination)):
            return
        references = {(receipt.output.sop_class_uid, receipt.output.sop_instance_uid) for receipt in receipts}
        try:
            node = build_node(self.settings, destination)
            request_commitment(
                node, transaction_uid, sorted(references), partial(apply_commitment_report, self.database)
            )
        except PeerError as error:
            FAILURES.labels("commitment").inc()
            log.warning("no storage commitment: %s", error, extra={"destination": name})
            with self.database.write() as session:
                requested_query = select(Receipt).filter_by(
                    transaction_uid=transaction_uid, state=ReceiptState.UNCOMMITTED
                )
                for receipt in session.scalars(requested_query.options(joinedload(Receipt.delivery))):
                    receipt.reason = f"no storage commitment: {error}"
                    if not error.permanent:
                        receipt.ask_at = compute_retry_time(5, receipt.delivery.created_at)
