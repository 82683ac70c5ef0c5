"""Runs one process's jobs, within its thread limit, cooldowns and timeout."""

import faulthandler
import logging
import os
import threading
import time
from collections.abc import Sequence

from sqlalchemy.exc import DBAPIError

from worker.db import Database, now
from worker.observability.metrics import FAILURES
from worker.scheduler.job import Job

log = logging.getLogger(__name__)

FAILURE_COOLDOWN_S = 1
MAX_CONSECUTIVE_FAILURES = 8
"""After this many a worker process exits and is restarted: a CUDA error makes every later call fail."""

JobCall = tuple[Job, int]
"""A job and the key to run it with."""


class JobRunner:
    def __init__(
        self, database: Database, jobs: Sequence[Job], thread_count: int, timeout_s: float | None = None
    ) -> None:
        """`timeout_s` ends the whole process, so it needs `thread_count=1`."""
        self.jobs, self.thread_count = jobs, thread_count
        self._database, self._timeout_s = database, timeout_s
        self._lock = threading.Lock()
        self._running_calls: set[JobCall] = set()
        self._cooldown_until: dict[JobCall, float] = {}
        self._failure_count = 0
        self._is_stopping = False

    @property
    def free_thread_count(self) -> int:
        return 0 if self._is_stopping else self.thread_count - len(self._running_calls)

    @property
    def has_stopped(self) -> bool:
        with self._lock:
            return self._is_stopping and not self._running_calls

    def stop(self) -> None:
        """Start no more calls."""
        self._is_stopping = True

    def list_calls(self) -> tuple[list[JobCall], float]:
        """Return the calls that can start now, and the seconds until another falls due.

        Calls are ordered by priority, and then by their job's index in `jobs`.
        """
        with self._database.read() as session:
            pending_jobs = [
                (job, pending_job) for job in self.jobs for pending_job in job.list_pending(session)
            ]
        due_calls, next_delay_s = [], float("inf")
        for job, pending_job in sorted(pending_jobs, key=lambda pair: -pair[1].priority):
            call = job, pending_job.key
            delay_s = max(
                (pending_job.due_at - now()).total_seconds() if pending_job.due_at else 0,
                self._cooldown_until.get(call, 0) - time.monotonic(),
            )
            if delay_s > 0:
                next_delay_s = min(next_delay_s, delay_s)
            elif call not in self._running_calls:
                due_calls.append(call)
        return due_calls[: self.free_thread_count], next_delay_s

    def reserve_thread(self, call: JobCall) -> bool:
        """Return whether `call` may start. If so, `run_call` must follow."""
        with self._lock:
            if call in self._running_calls or not self.free_thread_count:
                return False
            self._running_calls.add(call)
            return True

    def run_call(self, call: JobCall) -> None:
        job, key = call
        if self._timeout_s:
            # faulthandler's watchdog needs no GIL, so it also ends a decoder that hangs while holding it.
            faulthandler.dump_traceback_later(self._timeout_s, exit=True)
        try:
            job.run(key)
            self._failure_count = 0
            self._cooldown_until[call] = time.monotonic() + job.cooldown_s
        except Exception as error:
            log.exception("task failed", extra={"task": job.name})
            FAILURES.labels(job.name).inc()
            self._cooldown_until[call] = time.monotonic() + FAILURE_COOLDOWN_S
            self._failure_count += not isinstance(error, DBAPIError | OSError)
            if self._failure_count >= MAX_CONSECUTIVE_FAILURES and self.thread_count == 1:
                os._exit(1)
        finally:
            if self._timeout_s:
                faulthandler.cancel_dump_traceback_later()
            with self._lock:
                self._running_calls.discard(call)
