"""The job that publishes draft revisions once their delay has elapsed."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db import Revision, now
from worker.db.states import RevisionState
from worker.scheduler.job import Job, PendingJob
from worker.studies.publishing import (
    finalise_revision,
)
from worker.studies.state import lock_study

_NEXT_RELEASE_TIME = (
    select(Revision.due_at).where(Revision.state == RevisionState.DRAFT).order_by(Revision.due_at).limit(1)
)


class ReleaseJob(Job):
    name, queue = "release", "delivery"

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if due_at := session.connection().scalar(_NEXT_RELEASE_TIME):
            yield PendingJob(due_at=due_at)

    def run(self, key: int) -> None:
        due_query = select(Revision).where(Revision.state == RevisionState.DRAFT, Revision.due_at <= now())
        with self.database.read() as session:
            study_ids = session.scalars(due_query.with_only_columns(Revision.study_id).limit(100)).all()
        for study_id in study_ids:
            with self.database.write() as session:
                study = lock_study(session, study_id)
                if draft := session.scalar(due_query.where(Revision.study_id == study_id)):
                    finalise_revision(session, self.settings, study, draft)
