"""The service's status for the Operations page, the API and `cavum status`, without patient details."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Study
from worker.db.heartbeats import list_live_processes
from worker.db.tables.replays import Replay
from worker.diagnostics import health
from worker.diagnostics.destinations import Destination, describe_warnings, list_destinations
from worker.diagnostics.failures import Failure, list_failures
from worker.diagnostics.rejected_senders import RejectedSender, list_rejected_senders
from worker.spool import Spool


@dataclass(frozen=True)
class Process:
    role: str
    host: str
    pid: int
    started_at: datetime
    memory_mb: int | None
    device: str | None
    models: list[str]


@dataclass(frozen=True)
class Overview:
    problems: list[str]
    queues: dict[str, int]
    studies: dict[str, int]
    """The number of studies in each state."""
    processes: list[Process]
    destinations: list[Destination]
    failures: list[Failure]
    unfinished_replays: list[int]
    free_gb: float
    warnings: list[str]
    """Destinations that do not accept every result. Unlike `problems`, they do not fail the health check."""
    rejected_senders: list[RejectedSender]


def get_overview(session: Session, settings: Settings) -> Overview:
    processes = [
        Process(
            heartbeat.role,
            heartbeat.host,
            heartbeat.pid,
            heartbeat.started_at,
            heartbeat.detail["memory_bytes"] // 10**6 if "memory_bytes" in heartbeat.detail else None,
            heartbeat.detail.get("device"),
            heartbeat.detail.get("models", []),
        )
        for heartbeat in list_live_processes(session)
    ]
    destinations = list_destinations(session, settings)
    return Overview(
        problems=health.find_problems(session, settings),
        queues=health.get_queue_depths(session),
        studies=dict(session.execute(select(Study.state, func.count()).group_by(Study.state)).all()),
        processes=processes,
        destinations=destinations,
        failures=list_failures(session),
        unfinished_replays=list(session.scalars(select(Replay.id).where(Replay.finished_at.is_(None)))),
        free_gb=round(Spool(settings).get_free_gb(), 1),
        warnings=[warning for destination in destinations for warning in describe_warnings(destination)],
        rejected_senders=list_rejected_senders(session, settings),
    )
