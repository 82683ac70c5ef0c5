"""The base class of jobs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Database
from worker.scheduler.leases import LeaseRegistry
from worker.spool import Spool

MAX_ATTEMPTS = 4
"""Work that has crashed or timed out its process this many times is permanently failed."""


@dataclass(frozen=True)
class PendingJob:
    """Work that is due now, or at `due_at`."""

    key: int = 0
    """The only payload of a task message: a row id, for jobs that need one."""
    priority: int = 0
    due_at: datetime | None = None
    """None means now."""


class Job:
    name: ClassVar[str]
    queue: ClassVar[str]
    cooldown_s = 0.0
    """The minimum interval between the end of one run and the start of the next."""

    def __init__(self, settings: Settings, database: Database, leases: LeaseRegistry) -> None:
        self.settings, self.database, self.leases = settings, database, leases
        self.spool = Spool(settings)

    def apply_settings(self) -> None:
        """Update any state derived from `settings`, which have just been reloaded."""

    def list_pending(self, session: Session) -> Iterable[PendingJob]:
        """List this job's pending work. It is called often, so it must cost only an index lookup."""
        raise NotImplementedError

    def run(self, key: int) -> None:
        """Lease part of the pending work and process it. Another process may have leased all of it."""
        raise NotImplementedError
