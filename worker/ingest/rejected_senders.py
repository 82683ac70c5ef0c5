"""The listener's record of rejected senders, which the Operations page shows."""

import threading
from typing import Any

from dicom_io.net.storage_scp import Requestor
from worker.db import now

MAX_RECORDED_SENDERS = 20


class RejectedSenderLog:
    """Kept in memory and saved with the heartbeat, so that an unknown peer causes no database write."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Requestor, dict[str, Any]] = {}

    def record_rejection(self, requestor: Requestor) -> None:
        with self._lock:
            count = self._entries.pop(requestor, {"count": 0})["count"] + 1
            self._entries[requestor] = {
                "calling_ae": requestor.calling_ae,
                "called_ae": requestor.called_ae,
                "host": requestor.host,
                "count": count,
                "last_at": now().isoformat(),
            }
            if len(self._entries) > MAX_RECORDED_SENDERS:
                del self._entries[next(iter(self._entries))]

    def get_detail(self) -> dict[str, Any]:
        """Return the entry for `Heartbeat.detail`."""
        with self._lock:
            return {"rejected_senders": list(self._entries.values())}
