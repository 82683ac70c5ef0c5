"""Senders that the running listeners have rejected, each with the setting that would admit it."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.config.listener import Sender, parse_peer_address
from worker.config.router import allows_called_ae
from worker.db.heartbeats import list_live_processes


@dataclass(frozen=True)
class RejectedSender:
    calling_ae: str
    called_ae: str
    address: str
    count: int
    last_at: datetime
    advice: str
    setting: str | None
    """The TOML that `advice` refers to."""


def list_rejected_senders(session: Session, settings: Settings) -> list[RejectedSender]:
    """List the senders that `settings` would still reject, the most recent first."""
    senders = [
        sender
        for heartbeat in list_live_processes(session)
        for entry in heartbeat.detail.get("rejected_senders", ())
        if (sender := _describe_sender(settings, entry))
    ]
    return sorted(senders, key=lambda sender: sender.last_at, reverse=True)


def _describe_sender(settings: Settings, entry: dict[str, Any]) -> RejectedSender | None:
    calling_ae, called_ae = entry["calling_ae"], entry["called_ae"]
    address = str(parse_peer_address(entry["host"]))
    setting: str | None
    if not settings.listener.allows_sender(calling_ae, address):
        advice = "If you know this sender, add this to listener.senders and reload the settings:"
        setting = f'{{ ae_title = {json.dumps(calling_ae)}, address = "{address}" }}'
        try:
            Sender.model_validate({"ae_title": calling_ae, "address": address})
        except ValidationError:
            advice, setting = "Its calling AE title is blank or invalid. Set one on the sender.", None
    elif not allows_called_ae(settings, called_ae):
        advice = f"Have it call {settings.listener.ae_title}, or add this to a route and reload the settings:"
        setting = f"called_ae = {json.dumps(called_ae)}"
    else:
        return None
    last_at = datetime.fromisoformat(entry["last_at"])
    return RejectedSender(calling_ae, called_ae, address, entry["count"], last_at, advice, setting)
