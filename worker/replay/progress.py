"""The progress of a replay."""

from collections import Counter
from datetime import datetime

from pydantic import BaseModel, ConfigDict
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.db import Revision
from worker.db.states import ReplayItemState, RevisionState
from worker.db.tables.replays import Replay, ReplayItem
from worker.errors import NotFoundError
from worker.replay.deliveries import select_undelivered_items


class Progress(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: int
    requested_by: str
    created_at: datetime
    selection: str
    purpose: str
    total: int
    counts: dict[str, int]
    """By state: waiting, working, sending, done, partial, superseded, skipped, failed, cancelled, erased."""
    cancelled_at: datetime | None
    finished_at: datetime | None
    """When its last study was processed. Results may still be waiting for a destination."""
    problems: list[str]
    """The errors that currently delay the retrieval of its images."""

    @property
    def finished_count(self) -> int:
        unfinished_states = ReplayItemState.WAITING, ReplayItemState.WORKING, ReplayItemState.SENDING
        return self.total - sum(self.counts.get(state, 0) for state in unfinished_states)

    @property
    def counts_text(self) -> str:
        return ", ".join(f"{count:,} {state}" for state, count in self.counts.items())


def get_replay(session: Session, replay_id: int, *, lock: bool = False) -> Replay:
    if replay := session.get(Replay, replay_id, with_for_update=lock or None):
        return replay
    raise NotFoundError(f"There is no replay {replay_id}.")


def get_progress(session: Session, replay_id: int) -> Progress:
    replay = get_replay(session, replay_id)
    retrieval_errors = select(Revision.reason).distinct().where(Revision.reason.is_not(None))
    # `+ 0`, so that SQLite uses the index on the state and not the one on the replay.
    retrieval_errors = retrieval_errors.where(
        Revision.state == RevisionState.FETCHING, Revision.replay_id + 0 == replay_id
    )
    derived_values = {
        "counts": _count_items(session, replay),
        "problems": session.scalars(retrieval_errors).all(),
    }
    stored_values = {
        name: getattr(replay, name) for name in Progress.model_fields.keys() - derived_values.keys()
    }
    return Progress.model_validate(stored_values | derived_values)


def list_recent_replays(session: Session, limit: int = 20) -> list[Progress]:
    """Return up to `limit` replays: unfinished ones first, then newest first."""
    sort_keys = Replay.finished_at.is_not(None), Replay.id.desc()
    return [
        get_progress(session, replay_id)
        for replay_id in session.scalars(select(Replay.id).order_by(*sort_keys).limit(limit)).all()
    ]


def _count_items(session: Session, replay: Replay) -> dict[str, int]:
    count_query = select(ReplayItem.state, func.count()).filter_by(replay_id=replay.id)
    counts = Counter(dict(session.execute(count_query.group_by(ReplayItem.state)).all()))
    counts[ReplayItemState.ERASED] = replay.total - counts.total()
    if replay.send:
        undelivered_counts = Counter(session.scalars(select(select_undelivered_items(replay).c.state)))
        counts[ReplayItemState.DONE] -= undelivered_counts.total()
        counts.update(undelivered_counts)
    return {state: counts[state] for state in ReplayItemState if counts[state]}
