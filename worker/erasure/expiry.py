"""Deleting rows by age: `retention.database_days` and `retention.audit_days`."""

import logging
from datetime import datetime

from sqlalchemy import delete, select

from worker.db import Database, Revision, Study
from worker.db.tables.auth import AuditEntry
from worker.db.tables.replays import Replay, ReplayItem
from worker.erasure.cascade import delete_studies
from worker.spool import Spool
from worker.studies.state import FINISHED_STATES

log = logging.getLogger(__name__)

STUDY_BATCH_SIZE = 100
AUDIT_BATCH_SIZE = 5000


def delete_expired_studies(database: Database, spool: Spool, cutoff: datetime) -> bool:
    """Delete a batch of purged studies with no image or revision since `cutoff`. True if more remain."""
    recent_revisions = select(Revision.id).where(Revision.study_id == Study.id, Revision.created_at >= cutoff)
    expired_query = select(Study.id).where(
        Study.purged_at.is_not(None),
        Study.state.in_(FINISHED_STATES),
        Study.last_image_at < cutoff,
        ~recent_revisions.exists(),
    )
    # The table scan runs outside the write transaction, which only checks its result again.
    with database.read() as session:
        candidate_ids = session.scalars(expired_query.limit(STUDY_BATCH_SIZE)).all()
    if not candidate_ids:
        return False
    with database.write() as session:
        study_ids = session.scalars(expired_query.where(Study.id.in_(candidate_ids)).with_for_update()).all()
        paths = delete_studies(session, study_ids)
        items = select(ReplayItem.study_id).where(ReplayItem.replay_id == Replay.id)
        session.execute(delete(Replay).where(Replay.finished_at < cutoff, ~items.exists()))
    spool.remove_files(paths)
    log.info("deleted %d studies older than retention.database_days", len(study_ids))
    return len(candidate_ids) == STUDY_BATCH_SIZE


def delete_expired_audit_entries(database: Database, cutoff: datetime) -> bool:
    """Delete a batch of entries older than `cutoff`. Return whether more remain."""
    expired_ids = select(AuditEntry.id).where(AuditEntry.at < cutoff).limit(AUDIT_BATCH_SIZE)
    with database.write() as session:
        deleted_count = (
            session.connection().execute(delete(AuditEntry).where(AuditEntry.id.in_(expired_ids))).rowcount
        )
    return deleted_count == AUDIT_BATCH_SIZE
