"""Which processes are alive, according to their heartbeats."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db.tables.studies import Heartbeat
from worker.db.types import now

HEARTBEAT_TIMEOUT = timedelta(seconds=20)


def list_live_processes(session: Session) -> Sequence[Heartbeat]:
    # A heartbeat in the future was written before the clock was set back.
    is_recent = Heartbeat.seen_at.between(now() - HEARTBEAT_TIMEOUT, now() + HEARTBEAT_TIMEOUT)
    return session.scalars(select(Heartbeat).where(is_recent).order_by(Heartbeat.role, Heartbeat.name)).all()
