"""Publishes tasks to the broker after each commit that may have created work."""

import logging
import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, UpdateBase, event

from worker.config import Settings
from worker.db import Database
from worker.observability.metrics import FAILURES
from worker.scheduler.triggers import TRIGGERS, qualify_celery_name

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

COALESCE_S = 0.1
"""After publishing, the commits of this interval share one message per task."""
MAX_QUEUE_LENGTH = 100
"""Any message makes its consumer look for all due work, so a longer queue would only fill Redis."""
FLUSH_TIMEOUT_S = 3


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.written_tables: set[str] = set()


class TaskPublisher:
    """Publishes from a thread of its own, so that no commit waits for the broker. Needs `broker_url`."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._thread_state = _ThreadState()
        self._condition = threading.Condition()
        self._triggered_jobs: set[str] = set()
        self._is_closed = False
        event.listen(database.engine, "after_execute", self._record_write)
        database.commit_callbacks.append(self._trigger_jobs)
        self._thread = threading.Thread(target=self._publish_triggered_jobs, daemon=True)
        self._thread.start()

    def publish_task(self, job_name: str, queue: str, key: int = 0) -> bool:
        """Publish one task now, and return whether the broker was reachable."""
        try:
            with self._app.producer_or_acquire() as producer:
                if (
                    producer.channel.queue_declare(qualify_celery_name(queue)).message_count
                    < MAX_QUEUE_LENGTH
                ):
                    self._app.send_task(
                        qualify_celery_name(job_name),
                        (key,),
                        queue=qualify_celery_name(queue),
                        producer=producer,
                    )
        except Exception as error:  # noqa: BLE001 - kombu and redis have no common base class
            FAILURES.labels("broker").inc()
            log.debug("publishing %s failed: %s", job_name, type(error).__name__)
            return False
        return True

    def close(self) -> None:
        """Publish the outstanding tasks, and stop."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join(FLUSH_TIMEOUT_S)

    @cached_property
    def _app(self) -> Celery:
        # Imported late: most commands publish nothing.
        from worker.scheduler.broker import create_celery_app

        return create_celery_app(self._settings)

    def _record_write(self, _connection: Connection, statement: Any, *_: object) -> None:
        if isinstance(statement, UpdateBase):
            self._thread_state.written_tables.add(statement.table.description)

    def _trigger_jobs(self) -> None:
        tables, self._thread_state.written_tables = self._thread_state.written_tables, set()
        if job_names := {name for name, trigger in TRIGGERS.items() if trigger.tables & tables}:
            with self._condition:
                self._triggered_jobs |= job_names
                self._condition.notify()

    def _publish_triggered_jobs(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._triggered_jobs or self._is_closed)
                job_names, self._triggered_jobs = self._triggered_jobs, set()
            if not job_names:
                return
            for name in sorted(job_names):
                if not self.publish_task(name, TRIGGERS[name].queue):
                    break
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed, COALESCE_S)
