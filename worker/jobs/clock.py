"""The job that reschedules pending work after the system clock has been set back.

No wait is longer than a known limit, so a due time beyond that limit was computed from a later clock.
Each correction is idempotent, and is therefore safe with several hosts.
"""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from worker.db import Analysis, Delivery, DestinationState, Receipt, Revision, Study, now
from worker.db.states import AnalysisState, DeliveryState, ReceiptState, RevisionState
from worker.delivery.backoff import MAX_RETRY_DELAY_S
from worker.jobs.commit import REQUEST_INTERVAL
from worker.scheduler.job import Job, PendingJob
from worker.scheduler.leases import LEASE_DURATION, LeasedRow
from worker.studies.state import OPEN_STATES, lock_study

log = logging.getLogger(__name__)

CHECK_INTERVAL_S = 4
CLOCK_TOLERANCE = timedelta(seconds=30)
"""Longer than a lease or a connection retry, and than the skew between synchronised hosts."""

Conditions = tuple[ColumnElement[bool], ...]


class ClockJob(Job):
    name, queue = "reschedule", "delivery"
    _checked_at, _has_future_rows = float("-inf"), False

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if time.monotonic() - self._checked_at > CHECK_INTERVAL_S:
            self._checked_at = time.monotonic()
            self._has_future_rows = any(
                session.scalar(select(table.id).where(*conditions).limit(1))
                for table, conditions in _get_future_conditions().items()
            )
        if self._has_future_rows:
            yield PendingJob()

    def run(self, key: int) -> None:
        log.warning("pending work is scheduled too far ahead, so the clock was set back; rescheduling it")
        conditions = _get_future_conditions()
        with self.database.read() as session:
            study_ids = session.scalars(select(Study.id).where(*conditions.pop(Study))).all()
        for study_id in study_ids:
            with self.database.write() as session:
                _shift_study(session, lock_study(session, study_id))
        for table, table_conditions in conditions.items():
            with self.database.write() as session:
                query = select(table).where(*table_conditions).with_for_update(skip_locked=True, of=table)
                for row in session.scalars(query):
                    _make_due(row)  # type: ignore[arg-type]
        self._has_future_rows = False


def _get_future_conditions() -> dict[type[LeasedRow | Study | Delivery | Receipt], Conditions]:
    limit = now() + CLOCK_TOLERANCE
    # A replay's revision is postponed on purpose until its analyses are done.
    awaits_analyses = select(Analysis.id).where(
        Analysis.revision_id == Revision.id, Analysis.state == AnalysisState.PENDING
    )
    return {
        Study: (Study.state.in_(OPEN_STATES), Study.last_image_at > limit),
        Analysis: (Analysis.state == AnalysisState.PENDING, Analysis.due_at > limit),
        Revision: (
            Revision.state.in_((RevisionState.FETCHING, RevisionState.PENDING)),
            Revision.due_at > limit,
            ~awaits_analyses.exists(),
        ),
        DestinationState: (DestinationState.due_at > limit,),
        Delivery: (
            Delivery.state == DeliveryState.PENDING,
            (Delivery.created_at > limit) | (Delivery.due_at > limit + timedelta(seconds=MAX_RETRY_DELAY_S)),
        ),
        Receipt: (
            Receipt.state == ReceiptState.UNCOMMITTED,
            Receipt.ask_at > limit + REQUEST_INTERVAL,
        ),
    }


def _shift_study(session: Session, study: Study) -> None:
    """Restart the study's report delays, as if its last image had just arrived."""
    offset = max(study.last_image_at - now(), timedelta())
    study.last_image_at -= offset
    study.quiet_at -= offset
    for draft in session.scalars(select(Revision).filter_by(study_id=study.id, state=RevisionState.DRAFT)):
        draft.due_at -= offset


def _make_due(row: LeasedRow | Delivery | Receipt) -> None:
    if isinstance(row, Receipt):
        row.ask_at = now()
    elif isinstance(row, Delivery):
        row.created_at, row.due_at = min(row.created_at, now()), now()
    else:
        # A live holder renews its lease in time.
        row.due_at = now() + LEASE_DURATION if row.holder else now()
