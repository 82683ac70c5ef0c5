"""Handles a process's Celery tasks, and finds the due work that no message announces.

With a working broker, commits publish the tasks. The poller then publishes only work that falls due by the
clock or whose message was lost. Without one, it polls often and applies the same tasks in its own process.
"""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from celery import Celery
from sqlalchemy.exc import DBAPIError

from worker.scheduler.publisher import TaskPublisher
from worker.scheduler.runner import JobCall, JobRunner
from worker.scheduler.triggers import qualify_celery_name

log = logging.getLogger(__name__)

RECOVERY_INTERVAL_S = 2
POLL_INTERVAL_S = 0.2
IDLE_AFTER_S, IDLE_POLL_INTERVAL_S = 3, 0.6
"""An idle process polls less often, and still finds a study's work within its quiet period."""
BROKER_TIMEOUT_S = 2
"""If published work is still due after this long, the broker or the consumer is assumed to have failed."""


class JobPoller:
    def __init__(self, app: Celery, runner: JobRunner, publisher: TaskPublisher | None) -> None:
        """`app` must have a task for each of the runner's jobs, which calls `handle_task`."""
        self._app, self._runner, self._publisher = app, runner, publisher
        self._jobs = {job.name: job for job in runner.jobs}
        self._executor = ThreadPoolExecutor(runner.thread_count)
        self._poll_requested = threading.Event()
        self._is_broker_available = publisher is not None
        self._publish_times: dict[JobCall, tuple[float, float]] = {}
        """When each call that has not yet started was first and last published."""
        self._last_busy_at = time.monotonic()

    def run(self) -> None:
        """Poll until the runner has stopped."""
        while not self._runner.has_stopped:
            self._poll_requested.clear()
            delay_s = POLL_INTERVAL_S
            if self._runner.free_thread_count:
                try:
                    delay_s = self._poll_database()
                except DBAPIError:
                    log.warning("the database is not available", exc_info=True)
                    delay_s = 1
            self._poll_requested.wait(delay_s)

    def handle_task(self, job_name: str, key: int, is_from_broker: bool) -> None:
        call = self._accept_message(job_name, key) if is_from_broker else (self._jobs[job_name], key)
        if call:
            log.debug("running %s%s", job_name, " from the broker" if is_from_broker else "")
            self._runner.run_call(call)
            self._poll_requested.set()

    def _accept_message(self, job_name: str, key: int) -> JobCall | None:
        """Reserve a thread for the message's call, if it is due and no other is more urgent.

        The key 0 stands for any key of the job.
        """
        if not self._is_broker_available:
            log.info("the broker is delivering")
            self._is_broker_available = True
        if not self._runner.free_thread_count:
            return None
        try:
            due_calls, next_delay_s = self._runner.list_calls()
        except DBAPIError:
            # The poller logs the outage, and finds the work afterwards.
            return None
        requested_calls = (call for call in due_calls if call[0].name == job_name and key in (0, call[1]))
        accepted_call = next(filter(self._runner.reserve_thread, requested_calls), None)
        if accepted_call:
            self._publish_times.pop(accepted_call, None)
        if len(due_calls) > bool(accepted_call) or next_delay_s < RECOVERY_INTERVAL_S:
            self._poll_requested.set()
        return accepted_call

    def _poll_database(self) -> float:
        """Dispatch the due calls, and return the seconds until the next poll."""
        due_calls, next_delay_s = self._runner.list_calls()
        timestamp = time.monotonic()
        self._publish_times = {call: self._publish_times.get(call, (timestamp, 0)) for call in due_calls}
        for call in due_calls:
            if self._is_broker_available and not self._publish_call(call):
                log.warning("the broker is not delivering; polling the database until it does")
                self._is_broker_available = False
            if not self._is_broker_available and self._runner.reserve_thread(call):
                self._publish_times.pop(call, None)
                self._executor.submit(self._app.tasks[qualify_celery_name(call[0].name)].apply, (call[1],))
        if due_calls:
            self._last_busy_at = timestamp
            return min(next_delay_s, POLL_INTERVAL_S)
        if self._is_broker_available:
            return min(next_delay_s, RECOVERY_INTERVAL_S)
        is_idle = timestamp - self._last_busy_at > IDLE_AFTER_S
        return min(next_delay_s, IDLE_POLL_INTERVAL_S if is_idle else POLL_INTERVAL_S)

    def _publish_call(self, call: JobCall) -> bool:
        """Return False if the broker is unreachable, or has not delivered `call` in `BROKER_TIMEOUT_S`."""
        assert self._publisher
        (job, key), timestamp = call, time.monotonic()
        first_published_at, last_published_at = self._publish_times.get(call, (timestamp, 0))
        if timestamp - first_published_at > BROKER_TIMEOUT_S:
            return False
        if timestamp - last_published_at < POLL_INTERVAL_S:
            return True
        self._publish_times[call] = first_published_at, timestamp
        return self._publisher.publish_task(job.name, job.queue, key)
