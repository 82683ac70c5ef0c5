"""Recording of a destination's responses in the database."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from dicom_io.net.errors import PeerError, UnreachableError
from worker.config import DicomDestination, Settings
from worker.db import Database, Delivery, Receipt, Study, now
from worker.db.states import DeliveryState, ReceiptState
from worker.delivery.backoff import compute_retry_time
from worker.observability.metrics import DELIVERIES, STAGE_SECONDS
from worker.studies.state import lock_study, log_study_event, update_study_state

log = logging.getLogger(__name__)

StoreOutcomes = dict[int, PeerError | None]
"""The error by receipt id; None if the instance was stored."""
COMMITMENT_REQUEST_DELAY = timedelta(seconds=2)


class CancellationError(PeerError):
    """A message was delivered, but the cancellation that follows it was not."""

    def __init__(self, error: PeerError) -> None:
        cause = f"the result under the former accession number was not cancelled: {error}"
        super().__init__(cause, permanent=error.permanent)


def record_outcomes(
    database: Database,
    settings: Settings,
    sent_delivery: Delivery,
    outcomes: StoreOutcomes,
    failure: PeerError | None = None,
    resolved_receipt_ids: Sequence[int] = (),
) -> None:
    """Update the delivery and its receipts. `failure` is an error of the whole delivery.

    `resolved_receipt_ids` are the prepared receipts that got a response, or were not sent after all.
    """
    destination = settings.get_destination(sent_delivery.destination)
    uses_commitment = isinstance(destination, DicomDestination) and destination.storage_commitment
    with database.write() as session:
        study = lock_study(session, sent_delivery.study_id)
        output_loader = joinedload(Delivery.receipts).joinedload(Receipt.output)
        delivery = session.get_one(Delivery, sent_delivery.id, options=[output_loader])
        # Receipts are recorded even if a later delivery superseded this one while it was being sent.
        for receipt in delivery.receipts:
            receipt.unanswered_count -= receipt.id in resolved_receipt_ids
            if receipt.id in outcomes:
                _record_receipt(receipt, outcomes[receipt.id], uses_commitment=uses_commitment)
        if isinstance(failure, UnreachableError):
            return
        state, reason = _compute_delivery_state(delivery, failure)
        if state == DeliveryState.PENDING:
            delivery.attempts += 1
            delivery.due_at = compute_retry_time(delivery.attempts, delivery.created_at)
            if now() - delivery.created_at > timedelta(days=settings.retry_days):
                state, reason = (
                    DeliveryState.FAILED,
                    f"retries stopped after {settings.retry_days:g} days: {reason}",
                )
        if delivery.state == DeliveryState.PENDING or state == DeliveryState.DELIVERED:
            _set_delivery_state(session, study, delivery, state, reason)


def _record_receipt(receipt: Receipt, error: PeerError | None, *, uses_commitment: bool) -> None:
    if error:
        receipt.state = ReceiptState.REFUSED if error.permanent else ReceiptState.PENDING
        receipt.reason = str(error)
    else:
        receipt.state = ReceiptState.UNCOMMITTED if uses_commitment else ReceiptState.STORED
        receipt.ask_at = now() + COMMITMENT_REQUEST_DELAY if uses_commitment else None
        receipt.reason = receipt.transaction_uid = receipt.earlier_transaction_uids = None


def expire_deliveries(database: Database, destination: str, cause: str, cutoff: datetime) -> None:
    """Record `cause` on the pending deliveries to `destination`, and fail those created before `cutoff`."""
    pending_query = select(Delivery).where(
        Delivery.state == DeliveryState.PENDING, Delivery.destination == destination
    )
    pending_query = pending_query.where(Delivery.reason.is_(None) | (Delivery.created_at < cutoff))
    with database.read() as session:
        deliveries = session.scalars(pending_query.limit(100)).all()
    for candidate in deliveries:
        with database.write() as session:
            study = lock_study(session, candidate.study_id)
            if delivery := session.scalar(pending_query.where(Delivery.id == candidate.id)):
                is_expired = delivery.created_at < cutoff
                reason = f"retries stopped: {cause}" if is_expired else cause
                _set_delivery_state(
                    session,
                    study,
                    delivery,
                    DeliveryState.FAILED if is_expired else DeliveryState.PENDING,
                    reason,
                )


def _compute_delivery_state(
    delivery: Delivery, failure: PeerError | None
) -> tuple[DeliveryState, str | None]:
    if isinstance(failure, CancellationError) and failure.permanent:
        return DeliveryState.PARTIAL, str(failure)
    if failure:
        return DeliveryState.FAILED if failure.permanent else DeliveryState.PENDING, str(failure)
    states = {receipt.state for receipt in delivery.receipts}
    causes = dict.fromkeys(
        f"{receipt.output.kind} {'refused' if receipt.state == ReceiptState.REFUSED else 'not stored'}: "
        f"{receipt.reason}"
        for receipt in delivery.receipts
        if receipt.reason and receipt.state in (ReceiptState.REFUSED, ReceiptState.PENDING)
    )
    reason = "; ".join(causes) or None
    if ReceiptState.PENDING in states:
        return DeliveryState.PENDING, reason
    if ReceiptState.REFUSED not in states:
        return DeliveryState.DELIVERED, reason
    return DeliveryState.FAILED if states == {ReceiptState.REFUSED} else DeliveryState.PARTIAL, reason


def _set_delivery_state(
    session: Session, study: Study, delivery: Delivery, state: DeliveryState, reason: str | None
) -> None:
    subject = f"Revision {delivery.revision.number} to {delivery.destination}"
    fields = {"study": study.id, "destination": delivery.destination}
    if state == DeliveryState.DELIVERED:
        log_study_event(session, study, f"{subject}: delivered.")
        log.info("delivered", extra=fields)
    elif state != DeliveryState.PENDING or reason != delivery.reason:
        outcome = {
            DeliveryState.PENDING: "will be tried again",
            DeliveryState.PARTIAL: "delivered in part",
        }.get(state, state)
        log_study_event(session, study, f"{subject}: {outcome} ({reason}).")
        log.warning("%s: %s", outcome, reason, extra=fields)
    if state != DeliveryState.PENDING:
        delivery.finished_at = now()
        if delivery.revision.origin == "automatic" and state in (
            DeliveryState.DELIVERED,
            DeliveryState.PARTIAL,
        ):
            STAGE_SECONDS.labels("last-image-to-delivery").observe(
                (now() - study.last_image_at).total_seconds()
            )
    DELIVERIES.labels(delivery.destination, "retried" if state == DeliveryState.PENDING else state).inc()
    delivery.state, delivery.reason = state, reason
    update_study_state(session, study)
