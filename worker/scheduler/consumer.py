"""Celery's consumer, changed only in how it waits for a broker that is down."""

import logging
from typing import Any

from celery.worker import consumer, state

log = logging.getLogger(__name__)


class Consumer(consumer.Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Retry every second, and meanwhile replace dead pool processes.

        Celery replaces them from its event loop, which does not run without a connection. The pool processes
        go on working from the database, and one that crashed must not wait for the broker's return.
        """
        is_logged = False

        def log_first_error(error: Exception, _interval_s: float) -> None:
            nonlocal is_logged
            if not is_logged:
                log.warning("cannot connect to the broker; retrying every second: %s", error)
                is_logged = True

        def maintain_pool() -> None:
            state.maybe_shutdown()
            self.pool.maintain_pool()

        conn.ensure_connection(log_first_error, interval_start=1, interval_max=1, callback=maintain_pool)
        return super().ensure_connected(conn)
