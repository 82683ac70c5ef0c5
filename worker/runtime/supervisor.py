"""Starts a child process for each role, and restarts any that exits."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from worker.config import Settings

log = logging.getLogger(__name__)

STOP_TIMEOUT_S = 20
"""The time between SIGTERM and SIGKILL. Unfinished work is retried when its lease expires."""
MIN_UPTIME_S = 10
"""A process that exits sooner is restarted after a delay, which grows with each such exit."""


class ChildProcess:
    def __init__(self, role: str, settings: Settings) -> None:
        self.role, self._settings = role, settings
        self.process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._early_exit_count = 0

    def ensure_running(self) -> None:
        if self.process and (status := self.process.poll()) is not None:
            log.error("the %s process ended with status %d, and is started again", self.role, status)
            is_early_exit = time.monotonic() - self._start_at < MIN_UPTIME_S
            self._early_exit_count = self._early_exit_count + 1 if is_early_exit else 0
            self._start_at = time.monotonic() + min(self._early_exit_count // 2, 3)
            assert self.process.stdin
            with suppress(OSError):
                self.process.stdin.close()
            self.process = None
        if self.process is None and time.monotonic() >= self._start_at:
            self._start_at = time.monotonic()
            # -P: a directory named `models` or `worker` in the working directory must not be imported.
            command = [sys.executable, "-P", "-m", "worker.runtime", self.role]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
            self.send_settings()

    def send_settings(self) -> None:
        if self.process and self.process.stdin:
            with suppress(BrokenPipeError):
                pickle.dump(self._settings, self.process.stdin)


def supervise_roles(settings: Settings, roles: Collection[str], reload_settings: Callable[[], bool]) -> None:
    """Run the processes of `roles` until SIGTERM or SIGINT.

    On SIGHUP, `reload_settings` updates `settings` in place and returns whether it succeeded.
    """
    os.umask(0o077)
    stop_signals: list[int] = []
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda number, _: stop_signals.append(number))
    reload_signals: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: reload_signals.append(number))
    process_counts = {role: settings.worker.processes if role == "worker" else 1 for role in roles}
    children = [ChildProcess(role, settings) for role, count in process_counts.items() for _ in range(count)]
    while not stop_signals:
        if reload_signals:
            reload_signals.clear()
            if reload_settings():
                for child in children:
                    child.send_settings()
        for child in children:
            child.ensure_running()
        time.sleep(0.25)

    log.info("stopping")
    processes = [child.process for child in children if child.process]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + STOP_TIMEOUT_S
    for process in processes:
        try:
            process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
