"""The retry policy of all deliveries and retrievals."""

from datetime import datetime, timedelta

from worker.db import now

PROBE_INTERVAL_S = 10
MAX_RETRY_DELAY_S = 600


def compute_retry_time(failure_count: int, queued_at: datetime | None = None) -> datetime:
    """Return the time of the next attempt: after 1, 2, 4 and 8 seconds, then every 10 seconds.

    A connection attempt is cheap, so an unreachable destination is probed every `PROBE_INTERVAL_S`
    indefinitely. Resending a refused instance is not: with `queued_at`, the delay is 1/30 of the time since
    then, up to `MAX_RETRY_DELAY_S`.
    """
    delay_s = min(2.0 ** min(failure_count - 1, 4), PROBE_INTERVAL_S)
    if queued_at:
        delay_s = max(delay_s, min((now() - queued_at).total_seconds() / 30, MAX_RETRY_DELAY_S))
    return now() + timedelta(seconds=delay_s)
