"""The database: the authoritative record of received images, findings, deliveries and pending work."""

from worker.db.database import Database, DatabaseError
from worker.db.tables.studies import (
    Analysis,
    Delivery,
    DestinationState,
    Heartbeat,
    Image,
    Output,
    Receipt,
    Revision,
    Study,
    StudyEvent,
)
from worker.db.types import Base, UtcTime, now

__all__ = [
    "Analysis",
    "Base",
    "Database",
    "DatabaseError",
    "Delivery",
    "DestinationState",
    "Heartbeat",
    "Image",
    "Output",
    "Receipt",
    "Revision",
    "Study",
    "StudyEvent",
    "UtcTime",
    "now",
]
