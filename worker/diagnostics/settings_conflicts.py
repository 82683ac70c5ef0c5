"""Detection of processes that share a database but not its routes, destinations and reporting limits.

Such processes take each other's work. Each heartbeat carries digests of these settings, which may differ
only during a reload of one settings file that several `cavum serve` commands read.
"""

import hashlib
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Heartbeat
from worker.db.heartbeats import list_live_processes

SHARED_KEYS = ("destinations", "routes", "reporting")


def build_settings_detail(settings: Settings) -> dict[str, Any]:
    """Return the entries for `Heartbeat.detail`. Secrets are masked before hashing."""
    digests = {
        key: hashlib.sha256(settings.model_dump_json(include={key}).encode()).hexdigest()[:16]
        for key in SHARED_KEYS
    }
    return {"settings_digests": digests, "config_path": _get_config_path()}


def find_start_conflict(session: Session, settings: Settings) -> str | None:
    """Return the conflict that prevents a start, unless no process runs or any one has equal settings."""
    conflicts = [_describe_conflict(heartbeat, settings) for heartbeat in list_running_processes(session)]
    return conflicts[0] if conflicts and all(conflicts) else None


def find_reload_conflict(session: Session, settings: Settings) -> str | None:
    """Return the first conflict with a process that reads another settings file."""
    conflicts = (
        _describe_conflict(heartbeat, settings)
        for heartbeat in list_running_processes(session)
        if heartbeat.detail.get("config_path") != _get_config_path()
    )
    return next(filter(None, conflicts), None)


def find_running_conflicts(session: Session) -> list[str]:
    heartbeats = [
        heartbeat for heartbeat in list_running_processes(session) if "settings_digests" in heartbeat.detail
    ]
    return [
        f"the running processes have different settings for {key}: make them agree, and reload each"
        for key in SHARED_KEYS
        if len({heartbeat.detail["settings_digests"][key] for heartbeat in heartbeats}) > 1
    ]


def list_running_processes(session: Session) -> Sequence[Heartbeat]:
    """List the live heartbeats, without those of processes on this host that have just been killed."""
    return [heartbeat for heartbeat in list_live_processes(session) if not _has_exited(heartbeat)]


def _get_config_path() -> str | None:
    path = os.environ.get("CAVUM_CONFIG")
    return str(Path(path).absolute()) if path else None


def _has_exited(heartbeat: Heartbeat) -> bool:
    if heartbeat.host != socket.gethostname():
        return False
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(heartbeat.pid)
        # A restarted container reuses its process ids. `create_time` is accurate to about a second.
        is_reused = process.create_time() > heartbeat.seen_at.timestamp() + 1
        return is_reused or process.status() == psutil.STATUS_ZOMBIE
    return True


def _describe_conflict(heartbeat: Heartbeat, settings: Settings) -> str | None:
    local_digests = build_settings_detail(settings)["settings_digests"]
    other_digests = heartbeat.detail.get("settings_digests", local_digests)
    if keys := [key for key in SHARED_KEYS if other_digests[key] != local_digests[key]]:
        source = heartbeat.detail.get("config_path") or "its environment"
        return (
            f"{heartbeat.name} already uses this database with other settings for {' and '.join(keys)}, "
            f"from {source}. "
            "Give both the same settings, stop it first, or use another data_dir and database."
        )
    return None
