"""Writing the audit trail."""

import threading
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.auth.roles import Actor
from worker.db import Database, now
from worker.db.tables.auth import AuditEntry

ACCESS_DEDUPLICATION_WINDOW = timedelta(minutes=10)
_access_lock = threading.Lock()


def record_action(
    session: Session, actor: Actor, action: str, study_id: int | None = None, detail: str = ""
) -> None:
    """Add an audit entry in `session`, so that it commits or rolls back with the change it describes."""
    session.add(
        AuditEntry(actor=actor.name, address=actor.address, action=action, study_id=study_id, detail=detail)
    )


def record_access(
    database: Database, actor: Actor, action: str, study_id: int | None = None, detail: str = ""
) -> None:
    """Record read access, unless an identical entry exists within `ACCESS_DEDUPLICATION_WINDOW`."""
    duplicates = select(AuditEntry.id).where(
        # `lower` selects the index on the actor and the time.
        func.lower(AuditEntry.actor) == func.lower(actor.name),
        AuditEntry.at > now() - ACCESS_DEDUPLICATION_WINDOW,
    )
    duplicates = duplicates.filter_by(address=actor.address, action=action, study_id=study_id, detail=detail)
    with database.read() as session:
        if session.scalar(duplicates.limit(1)):
            return
    # A page requests its images concurrently, so the check is repeated under a lock.
    with _access_lock, database.write() as session:
        if not session.scalar(duplicates.limit(1)):
            record_action(session, actor, action, study_id, detail)
