"""Group commit: small writes from many threads share one transaction.

SQLite has one writer at a time, and each commit's fsync competes with the images being written.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from sqlalchemy.orm import Session

from worker.db.database import Database

PendingWrites = dict[Future[Any], Callable[[Session], Any]]


class GroupCommitter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._condition = threading.Condition()
        self._pending_writes: PendingWrites = {}
        self._is_committing = False

    def write[Result](self, operation: Callable[[Session], Result]) -> Result:
        """Run `operation` and return its result once the commit is durable.

        `operation` may run on another thread, and is run again after a rollback.
        """
        if not self._database.is_sqlite:
            # PostgreSQL groups commits itself, and several studies' locks in one transaction could deadlock.
            with self._database.write() as session:
                return operation(session)
        future: Future[Result] = Future()
        with self._condition:
            self._pending_writes[future] = operation
            self._condition.wait_for(lambda: future.done() or not self._is_committing)
            if future.done():
                return future.result()
            writes, self._pending_writes, self._is_committing = self._pending_writes, {}, True
        try:
            while writes:
                self._commit_group(writes)
        finally:
            with self._condition:
                self._is_committing = False
                self._condition.notify_all()
        return future.result()

    def _commit_group(self, writes: PendingWrites) -> None:
        """Commit `writes`, removing each resolved entry. An operation that raises fails alone."""
        results, failed_futures = {}, list(writes)
        try:
            with self._database.write() as session:
                session.connection()
                for future, operation in writes.items():
                    failed_futures = [future]
                    results[future] = operation(session)
                    session.flush()
                    # The next operation must reload rows, not reuse this one's identity map.
                    session.expunge_all()
                # A commit that raises may still have been applied, so no operation is retried.
                failed_futures = list(writes)
        except Exception as error:  # noqa: BLE001 - raised in the threads that it concerns
            for future in failed_futures:
                future.set_exception(error)
                del writes[future]
        else:
            for future, result in results.items():
                future.set_result(result)
            writes.clear()
