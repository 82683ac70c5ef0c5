"""The job that dispatches the studies of unfinished replays."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db.tables.replays import Replay
from worker.replay.dispatch import dispatch_replays
from worker.scheduler.job import Job, PendingJob

_UNFINISHED_REPLAY_QUERY = select(Replay.id).where(Replay.finished_at.is_(None)).limit(1)


class ReplayJob(Job):
    name, queue = "feed", "delivery"
    cooldown_s = 0.25

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if session.connection().scalar(_UNFINISHED_REPLAY_QUERY):
            yield PendingJob()

    def run(self, key: int) -> None:
        dispatch_replays(self.database, self.settings)
