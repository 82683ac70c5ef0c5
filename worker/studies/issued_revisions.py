"""Revision numbers that were issued, but that the database has lost, as after a restore from a backup."""

import hashlib

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.db import Database, Revision, Study
from worker.db.database import lock_database
from worker.db.tables.studies import IssuedRevision
from worker.studies.state import OPEN_STATES, lock_study, log_study_event, reopen_study

MAX_REVISION_NUMBER = 10_000
"""A larger Instance Number was assigned by an archive."""


def get_issued_number(session: Session, study_uid: str) -> int:
    """Return the highest lost revision number of the study, or 0."""
    query = select(IssuedRevision.number).filter_by(study_uid_digest=_compute_digest(study_uid))
    return session.scalar(query) or 0


def record_issued_number(database: Database, study_uid: str, number: int) -> None:
    """Make the study's next revision follow `number`, which one of its results carries."""
    with database.read() as session:
        if not _get_highest_number(session, study_uid) < number <= MAX_REVISION_NUMBER:
            return
    with database.write() as session:
        lock_database(session.connection())
        if number <= _get_highest_number(session, study_uid):
            return
        session.merge(IssuedRevision(study_uid_digest=_compute_digest(study_uid), number=number))
        for study_id in session.scalars(select(Study.id).filter_by(study_uid=study_uid)).all():
            study = lock_study(session, study_id)
            log_study_event(session, study, f"Revision {number} exists, but is not in this database.")
            if study.state in OPEN_STATES and study.plan:
                # A report that is already written carries the old number.
                reopen_study(session, study)


def _get_highest_number(session: Session, study_uid: str) -> int:
    query = select(func.max(Revision.number)).join(Study).where(Study.study_uid == study_uid)
    return max(session.scalar(query) or 0, get_issued_number(session, study_uid))


def _compute_digest(study_uid: str) -> str:
    return hashlib.sha256(study_uid.encode()).hexdigest()
