"""What every process of the service has: settings, a database, a task publisher and a heartbeat."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from worker.config import Settings, SettingsError
from worker.db import Database
from worker.db.database import lock_database
from worker.diagnostics.settings_conflicts import build_settings_detail, find_start_conflict
from worker.ingest.routing import update_pending_studies
from worker.runtime.heartbeat import HeartbeatWriter
from worker.scheduler.job import Job
from worker.scheduler.leases import LeaseRegistry
from worker.scheduler.publisher import TaskPublisher

log = logging.getLogger(__name__)


class ServiceProcess:
    def __init__(self, settings: Settings, role: str) -> None:
        self.settings, self.database, self.leases = settings, Database(settings), LeaseRegistry()
        self.publisher = TaskPublisher(settings, self.database) if settings.broker_url else None
        self.jobs: Sequence[Job] = ()
        self.get_role_detail: Callable[[], Mapping[str, Any]] = dict
        """The role's additions to `Heartbeat.detail`."""
        self._heartbeat = HeartbeatWriter(self.database, role, self.leases, self._get_detail)
        self._is_registered = False

    @contextmanager
    def register(self) -> Iterator[None]:
        """Join the service. Raises `SettingsError` if its running processes have conflicting settings."""
        with self.database.write() as session:
            lock_database(session.connection())
            if conflict := find_start_conflict(session, self.settings):
                raise SettingsError(conflict)
            self._heartbeat.write_row(session)
        with closing(self._heartbeat.start()):
            self._is_registered = True
            self.apply_settings()
            yield

    def apply_settings(self) -> None:
        """Bring the jobs and the pending studies up to date with `settings`, retrying while it fails."""
        while self._is_registered:
            try:
                with self.database.write(durable=False) as session:
                    self._heartbeat.write_row(session)
                for job in self.jobs:
                    job.apply_settings()
                return update_pending_studies(self.database, self.settings)
            except SQLAlchemyError:
                log.warning("the settings could not be applied to pending work; retrying", exc_info=True)
                time.sleep(1)
        return None

    def _get_detail(self) -> dict[str, Any]:
        return {**self.get_role_detail(), **build_settings_detail(self.settings)}


def configure_worker_priority() -> None:
    """Yield the CPU to the listener, whose senders wait for each C-STORE response."""
    os.nice(5)
    if hasattr(os, "SCHED_BATCH"):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
