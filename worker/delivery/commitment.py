"""Storage commitment: a result stays in the spool until the archive has committed to storing it."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.net.commitment import CommitmentReport
from worker.db import Database, Delivery, Output, Receipt, Study
from worker.db.states import DeliveryState, ReceiptState
from worker.delivery.backoff import compute_retry_time
from worker.studies.outputs import get_withdrawn_uids
from worker.studies.state import lock_study, log_study_event_once, update_study_state

log = logging.getLogger(__name__)


def apply_commitment_report(database: Database, report: CommitmentReport) -> None:
    """Mark receipts as committed, and queue the instances that failed commitment again.

    `report` may answer any of the requests that were made since the instance was last sent.
    """
    query = (
        select(Receipt)
        .join(Delivery)
        .join(Output)
        .where(
            Output.sop_instance_uid.in_([*report.committed_uids, *report.failed_uids]),
            Receipt.state == ReceiptState.UNCOMMITTED,
        )
    )
    with database.read() as session:
        study_ids = set(session.scalars(query.with_only_columns(Delivery.study_id)))
    for study_id in study_ids:
        with database.write() as session:
            study = lock_study(session, study_id)
            for receipt in session.scalars(query.where(Delivery.study_id == study_id)).all():
                if report.transaction_uid not in (
                    receipt.transaction_uid,
                    *(receipt.earlier_transaction_uids or ()),
                ):
                    continue
                receipt.earlier_transaction_uids = None
                if receipt.output.sop_instance_uid in report.failed_uids:
                    _record_failure(session, study, receipt)
                else:
                    _record_commitment(session, study, receipt)
            update_study_state(session, study)


def _record_commitment(session: Session, study: Study, receipt: Receipt) -> None:
    receipt.state, receipt.reason = ReceiptState.COMMITTED, None
    delivery = receipt.delivery
    if all(other.state in (ReceiptState.COMMITTED, ReceiptState.REFUSED) for other in delivery.receipts):
        log_study_event_once(session, study, f"{delivery.destination} has committed to storing the result.")


def _record_failure(session: Session, study: Study, receipt: Receipt) -> None:
    """Queue the instance again, if it is part of the last result that was queued for its archive."""
    uid, reason = receipt.output.sop_instance_uid, "the archive would not commit to storing it"
    if uid in get_withdrawn_uids(study):
        # The archive may have deleted this instance because of cavum's rejection note.
        receipt.state, receipt.reason = ReceiptState.STORED, None
        return
    receipt.state, receipt.reason = ReceiptState.PENDING, reason
    deliveries = select(Delivery).filter_by(study_id=study.id, destination=receipt.delivery.destination)
    delivery = session.scalars(deliveries.order_by(Delivery.id.desc()).limit(1)).one()
    output = next((output for output in delivery.revision.outputs if output.sop_instance_uid == uid), None)
    is_obsolete = study.replaced_by_id or delivery.revision.identity_version != study.identity_version
    if output is None or (is_obsolete and delivery.revision.reportable):
        return
    if all(other.output is not output for other in delivery.receipts):
        delivery.receipts.append(Receipt(output=output, reason=reason))
    delivery.attempts += delivery.state != DeliveryState.PENDING
    delivery.state, delivery.reason = DeliveryState.PENDING, "storage commitment failed"
    delivery.due_at = compute_retry_time(delivery.attempts, delivery.created_at)
    log_study_event_once(session, study, f"{delivery.destination} has lost a result; it is sent again.")
