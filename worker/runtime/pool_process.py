"""The worker role inside a pool process of a stock Celery worker."""

import logging
import os
import threading
import time

from celery import Celery

from worker.config import Settings, SettingsError
from worker.db import DatabaseError
from worker.runtime.process import ServiceProcess, configure_worker_priority
from worker.runtime.roles import create_worker_runner
from worker.runtime.supervisor import STOP_TIMEOUT_S
from worker.scheduler.poller import JobPoller
from worker.scheduler.runner import JobRunner

log = logging.getLogger(__name__)

RESTART_DELAY_S = 3


class PoolProcess:
    """Loads the models and runs the poller in a thread, since Celery allows a pool process 4 s to start."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._thread: threading.Thread | None = None
        self._process: ServiceProcess | None = None
        self._runner: JobRunner | None = None
        self._poller: JobPoller | None = None

    def start(self, settings: Settings) -> None:
        if self._thread is None:
            configure_worker_priority()
            self._thread = threading.Thread(target=self._run_poller, args=(settings,), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        if self._runner and self._thread:
            self._runner.stop()
            self._thread.join(STOP_TIMEOUT_S)

    def apply_settings(self) -> None:
        if self._process:
            threading.Thread(target=self._process.apply_settings, daemon=True).start()

    def handle_task(self, job_name: str, key: int, is_from_broker: bool) -> None:
        # A message that arrives while the models load is dropped. The first poll finds its work.
        if self._poller:
            self._poller.handle_task(job_name, key, is_from_broker)

    def _run_poller(self, settings: Settings) -> None:
        try:
            process = self._process = ServiceProcess(settings, "worker")
            self._runner = create_worker_runner(process)
            with process.register():
                self._poller = JobPoller(self._app, self._runner, process.publisher)
                self._poller.run()
            return
        except (DatabaseError, SettingsError) as error:
            log.error("%s", error)
        except Exception:
            log.exception("crashed")
        # Celery replaces the process at once.
        time.sleep(RESTART_DELAY_S)
        os._exit(1)
