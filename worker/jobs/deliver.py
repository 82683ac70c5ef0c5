"""The deliver job: sends one destination's pending deliveries, independently of other destinations."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import timedelta

from sqlalchemy import bindparam, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, aliased, selectinload

from dicom_io.net.dicomweb import WebClient
from dicom_io.net.errors import PeerError, UnreachableError
from dicom_io.net.storage_scu import StoreClient
from dicom_io.rejection_note import KEY_OBJECT_SELECTION_CLASS
from worker.config import ArchiveDestination, Destination, Settings
from worker.db import Database, Delivery, DestinationState, Receipt, now
from worker.db.states import DeliveryState
from worker.delivery.backoff import compute_retry_time
from worker.delivery.clients import convert_to_peer_errors, create_store_client
from worker.delivery.messages.sender import cancel_former_orders, deliver_revision
from worker.delivery.outcomes import CancellationError, StoreOutcomes, expire_deliveries, record_outcomes
from worker.delivery.preparation import prepare_delivery
from worker.observability.metrics import FAILURES, STAGE_SECONDS
from worker.scheduler.job import Job, PendingJob
from worker.scheduler.leases import Lease, LeaseRegistry
from worker.studies.deliveries import MISSING_DESTINATION_REASON
from worker.studies.state import lock_study

log = logging.getLogger(__name__)

BATCH_SIZE = 25
BATCH_TIMEOUT_S = 2
"""A batch ends after this time, so that newer deliveries of higher priority are not delayed."""

_EARLIER_DELIVERY = aliased(Delivery)
_READY_CONDITIONS = (
    Delivery.state == DeliveryState.PENDING,
    Delivery.destination == DestinationState.name,
    Delivery.due_at <= bindparam("now"),
    ~select(_EARLIER_DELIVERY.id)
    .where(_EARLIER_DELIVERY.study_id == Delivery.study_id, _EARLIER_DELIVERY.id < Delivery.id)
    # Concatenated, so that SQLite uses the index on the study and not the one on the destination.
    .where(
        _EARLIER_DELIVERY.destination + "" == Delivery.destination,
        _EARLIER_DELIVERY.state + "" == DeliveryState.PENDING,
    )
    .exists(),
)
_UNLEASED_DESTINATIONS = select(DestinationState).where(DestinationState.due_at <= bindparam("now"))
_READY_DESTINATION_IDS = _UNLEASED_DESTINATIONS.with_only_columns(DestinationState.id).where(
    select(Delivery.id).where(*_READY_CONDITIONS).exists()
)


class DeliverJob(Job):
    name, queue = "deliver", "delivery"

    def __init__(self, settings: Settings, database: Database, leases: LeaseRegistry) -> None:
        super().__init__(settings, database, leases)
        self.apply_settings()

    def apply_settings(self) -> None:
        for destination in self.settings.destinations:
            try:
                with self.database.write() as session:
                    if not session.scalar(select(DestinationState.id).filter_by(name=destination.name)):
                        session.add(DestinationState(name=destination.name))
            except IntegrityError:
                log.debug("another process inserted the destination's row concurrently")

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        yield from map(PendingJob, session.connection().scalars(_READY_DESTINATION_IDS, {"now": now()}))

    def run(self, key: int) -> None:
        with self.leases.open_lease() as lease:
            with self.database.write(durable=False) as session:
                destination_query = _UNLEASED_DESTINATIONS.where(DestinationState.id == key).with_for_update(
                    skip_locked=True
                )
                if (state := session.scalar(destination_query, {"now": now()})) is None:
                    return
                lease.acquire_rows([state])
                ready_query = select(Delivery).where(*_READY_CONDITIONS, DestinationState.id == key)
                ready_query = ready_query.options(selectinload(Delivery.receipts).joinedload(Receipt.output))
                ready_query = ready_query.order_by(Delivery.priority.desc(), Delivery.due_at).limit(
                    BATCH_SIZE
                )
                deliveries = session.scalars(ready_query, {"now": now()}).all()
            try:
                self._send_deliveries(self.settings.get_destination(state.name), deliveries)
            except UnreachableError as error:
                self._record_unreachable(lease, str(error))
            else:
                with self.database.write(durable=False) as session:
                    for row in lease.lock_held_rows(session):
                        assert isinstance(row, DestinationState)
                        row.holder, row.due_at, row.attempts = None, now(), 0
                        row.error, row.down_since, row.reached_at = None, None, now()

    def _send_deliveries(self, destination: Destination | None, deliveries: Sequence[Delivery]) -> None:
        if destination is None:
            removed_error = PeerError(MISSING_DESTINATION_REASON, permanent=True)
            for delivery in deliveries:
                record_outcomes(self.database, self.settings, delivery, {}, removed_error)
        elif not isinstance(destination, ArchiveDestination):
            for delivery in _iterate_until_deadline(deliveries):
                self._send_message(destination, delivery)
        elif deliveries:
            sop_classes = {
                receipt.output.sop_class_uid for delivery in deliveries for receipt in delivery.receipts
            }
            if destination.rejection_notes:
                sop_classes.add(KEY_OBJECT_SELECTION_CLASS)
            with closing(create_store_client(self.settings, destination, sop_classes)) as client:
                for delivery in _iterate_until_deadline(deliveries):
                    self._send_instances(client, destination, delivery)

    def _send_message(self, destination: Destination, delivery: Delivery) -> None:
        assert not isinstance(destination, ArchiveDestination)
        # It may have been superseded while earlier deliveries of the batch were sent.
        if not self._set_may_have_arrived(delivery, True):
            return
        failure, is_result_sent = None, False
        try:
            with convert_to_peer_errors():
                deliver_revision(self.database, self.settings, destination, delivery.revision_id)
                is_result_sent = True
                # Last, so that a receiver which refuses a cancellation still gets the result.
                cancel_former_orders(self.database, self.settings, destination, delivery.revision_id)
        except PeerError as error:
            if not (is_result_sent or error.may_have_arrived or delivery.may_have_arrived):
                self._set_may_have_arrived(delivery, False)
            if isinstance(error, UnreachableError):
                raise
            failure = CancellationError(error) if is_result_sent else error
        record_outcomes(self.database, self.settings, delivery, {}, failure)

    def _set_may_have_arrived(self, delivery: Delivery, value: bool) -> bool:
        """Set the column in the database only. Return False, changing nothing, unless it is pending."""
        with self.database.write(durable=False) as session:
            lock_study(session, delivery.study_id)
            row_update = update(Delivery).filter_by(id=delivery.id, state=DeliveryState.PENDING)
            return session.connection().execute(row_update.values(may_have_arrived=value)).rowcount > 0

    def _send_instances(
        self, client: StoreClient | WebClient, destination: ArchiveDestination, delivery: Delivery
    ) -> None:
        """Send the pending receipts. A transient error skips only the instances of the same SOP class."""
        try:
            with convert_to_peer_errors():
                prepared_delivery = prepare_delivery(self.database, self.settings, destination, delivery.id)
        except PeerError as error:
            return record_outcomes(self.database, self.settings, delivery, {}, error)
        if prepared_delivery is None:
            return None
        outcomes: StoreOutcomes = dict(prepared_delivery.errors)
        resolved_receipt_ids = [receipt.id for receipt in prepared_delivery.receipts]
        failed_sop_classes: set[str] = set()
        for receipt in prepared_delivery.receipts:
            output = receipt.output
            if output.sop_class_uid in failed_sop_classes:
                continue
            try:
                with convert_to_peer_errors():
                    client.store(self.spool.get_path(output.path or ""))
                outcomes[receipt.id] = None
            except PeerError as error:
                if error.may_have_arrived:
                    resolved_receipt_ids.remove(receipt.id)
                if isinstance(error, UnreachableError):
                    record_outcomes(
                        self.database, self.settings, delivery, outcomes, error, resolved_receipt_ids
                    )
                    raise
                outcomes[receipt.id] = error
                if not error.permanent:
                    failed_sop_classes.add(output.sop_class_uid)
        return record_outcomes(self.database, self.settings, delivery, outcomes, None, resolved_receipt_ids)

    def _record_unreachable(self, lease: Lease, cause: str) -> None:
        with self.database.write() as session:
            state = next(iter(lease.lock_held_rows(session)), None)
            if not isinstance(state, DestinationState):
                return
            is_new_error = state.error != cause
            state.attempts += 1
            state.holder, state.due_at = None, compute_retry_time(state.attempts)
            state.error, state.down_since = cause, state.down_since or now()
        FAILURES.labels("unreachable").inc()
        log.log(
            logging.WARNING if is_new_error else logging.DEBUG,
            "unreachable: %s",
            cause,
            extra={"destination": state.name},
        )
        expire_deliveries(self.database, state.name, cause, now() - timedelta(days=self.settings.retry_days))


def _iterate_until_deadline(deliveries: Sequence[Delivery]) -> Iterator[Delivery]:
    deadline = time.monotonic() + BATCH_TIMEOUT_S
    for delivery in deliveries:
        with STAGE_SECONDS.labels("deliver").time():
            yield delivery
        if time.monotonic() > deadline:
            return
