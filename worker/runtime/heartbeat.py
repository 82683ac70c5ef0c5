"""The heartbeat thread, which records that a process is alive, renews its leases and saves its metrics."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Self

import psutil
from prometheus_client import generate_latest
from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from worker.db import Database, Heartbeat, now
from worker.observability.metrics import REGISTRY
from worker.scheduler.leases import LeaseRegistry

log = logging.getLogger(__name__)

RENEWAL_INTERVAL_S = 2
RENEWALS_PER_HEARTBEAT = 3


class HeartbeatWriter:
    def __init__(
        self,
        database: Database,
        role: str,
        leases: LeaseRegistry,
        get_detail: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._database, self._leases, self._get_detail = database, leases, get_detail
        host, pid = socket.gethostname(), os.getpid()
        self._name = f"{role}@{host}:{pid}"
        self._constant_columns = {"role": role, "host": host, "pid": pid, "started_at": now()}
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._write_periodically, daemon=True)

    def start(self) -> Self:
        self._thread.start()
        return self

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        with suppress(SQLAlchemyError), self._database.write() as session:
            session.execute(delete(Heartbeat).filter_by(name=self._name))

    def write_row(self, session: Session) -> None:
        row = Heartbeat(name=self._name, seen_at=now(), **self._constant_columns)
        row.detail = {"memory_bytes": psutil.Process().memory_info().rss, **self._get_detail()}
        row.metrics = generate_latest(REGISTRY).decode()
        session.merge(row)

    def _write_periodically(self) -> None:
        is_failing = False
        for iteration in count(1):
            if self._stop_event.wait(RENEWAL_INTERVAL_S):
                return
            try:
                if self._leases:
                    with self._database.write(durable=False) as session:
                        self._leases.renew_all(session)
                if iteration % RENEWALS_PER_HEARTBEAT == 0:
                    with self._database.write(durable=False) as session:
                        self.write_row(session)
                    is_failing = False
            except SQLAlchemyError:
                log.log(logging.DEBUG if is_failing else logging.ERROR, "heartbeat failed", exc_info=True)
                is_failing = True
