"""Execution of an erasure, which is safe while the service runs."""

import time
from collections.abc import Sequence
from itertools import filterfalse

from pydantic import BaseModel, ConfigDict
from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.auth import audit
from worker.auth.roles import Actor
from worker.config import Settings
from worker.db import Database, DatabaseError, Image, Output, Revision, Study, now
from worker.db.compaction import compact_database
from worker.db.database import MOVED_SUFFIX
from worker.db.spool_paths import find_unreferenced_paths
from worker.db.tables.auth import AuditEntry
from worker.db.tables.replays import Replay
from worker.db.tables.studies import Snapshot
from worker.erasure import cascade, files
from worker.erasure.redaction import redact_free_text
from worker.erasure.scope import ErasureRequest, find_scope
from worker.errors import ConflictError, NotFoundError
from worker.spool import Spool
from worker.studies.snapshots import save_snapshots
from worker.studies.state import FINISHED_STATES, lock_study, log_study_event

BUSY_TIMEOUT_S = 30
"""How long to wait for an open association or a running job to finish with the studies."""
_POLL_INTERVAL_S = 0.2
_STUDY_IDENTIFIERS = ("study_uid", "accession")
_PATIENT_IDENTIFIERS = ("patient_name", "patient_id", "birth_date")


class ErasureResult(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    study_count: int
    reassigned_study_count: int
    file_count: int
    redacted_row_count: int
    """Audit entries and replays whose recorded search named the patient."""

    def __str__(self) -> str:
        counts = {"studies": self.study_count, "files": self.file_count}
        counts |= {"former identities": self.reassigned_study_count, "searches": self.redacted_row_count}
        return ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)


class _StudyBusyError(ConflictError):
    pass


def run_erasure(
    database: Database, settings: Settings, actor: Actor, request: ErasureRequest
) -> ErasureResult:
    """Erase what `request` covers, then compact the database. A repeat completes an interrupted erasure."""
    if copy_path := next(settings.data_dir.glob(f"*{MOVED_SUFFIX}"), None):
        raise ConflictError(
            f"Nothing was erased: {copy_path}, left by `cavum move-database`, also holds patient details. "
            "Delete it first."
        )
    spool, deadline = Spool(settings), time.monotonic() + BUSY_TIMEOUT_S
    while True:
        with database.read() as session:
            orphaned_paths = files.list_orphaned_files(session, spool)
        try:
            with database.write() as session:
                result = _erase_rows_and_files(session, spool, actor, request, orphaned_paths)
            break
        except _StudyBusyError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_POLL_INTERVAL_S)
    try:
        compact_database(database, [table.__tablename__ for table in (Study, AuditEntry, Replay)])
    except DatabaseError as error:
        raise ConflictError(
            f"The rows and files are erased, but bytes may remain in the database's free pages: {error}. "
            "Erase the patient ID again to clear them."
        ) from error
    if not str(result):
        raise NotFoundError("Nothing is stored under that patient ID.")
    return result


def _erase_rows_and_files(
    session: Session, spool: Spool, actor: Actor, request: ErasureRequest, orphaned_paths: set[str]
) -> ErasureResult:
    scope = find_scope(session, request)
    if request.expected_studies is not None and sorted(request.expected_studies) != scope.study_ids:
        raise ConflictError("Nothing was erased: the studies that match have changed since the preview.")
    studies = session.scalars(select(Study).where(Study.id.in_(scope.study_ids)).with_for_update()).all()
    is_receiving = any(study.receiver and study.quiet_at > now() for study in studies)
    # Another study's next report may still need to read a review that is carried from these studies.
    revision_ids = select(Revision.id).where(Revision.study_id.in_(scope.study_ids))
    dependent_studies = select(Study.id).where(
        Study.carried_review_id.in_(revision_ids), Study.id.not_in(scope.study_ids)
    )
    if (
        is_receiving
        or session.scalar(dependent_studies.limit(1))
        or cascade.has_live_lease(session, scope.study_ids)
    ):
        raise _StudyBusyError("Nothing was erased: a study is still being received or analysed. Try again.")

    identifiers, paths = _list_identifiers(session, request, studies), set()
    for study_id in scope.reassigned_study_ids:
        study = lock_study(session, study_id)
        for identity in filter(request.matches_identity, study.former_identities or ()):
            identifiers += [identity.get(name, "") for name in _PATIENT_IDENTIFIERS]
        paths |= _remove_former_identity(session, spool, actor, request, study)
    study_keys = {(study.study_uid, study.patient_id) for study in studies}
    paths |= {
        path for path in orphaned_paths if files.is_file_in_scope(spool.get_path(path), request, study_keys)
    }
    paths |= cascade.delete_studies(session, scope.study_ids)
    paths = find_unreferenced_paths(session, paths)
    result = ErasureResult(
        study_count=len(studies),
        reassigned_study_count=len(scope.reassigned_study_ids),
        file_count=len(paths),
        redacted_row_count=redact_free_text(session, identifiers),
    )
    if str(result):
        action = "erased a study" if request.study else "erased a patient"
        audit.record_action(session, actor, action, detail=str(result))
    # Before the commit: after a crash here the rows remain, so that a repeat finds the remaining files.
    spool.remove_files(paths)
    return result


def _list_identifiers(session: Session, request: ErasureRequest, studies: Sequence[Study]) -> list[str]:
    """List the values to redact. A patient who keeps other studies keeps their name and ID."""
    other_studies = select(Study.id).where(
        Study.patient_id.in_({study.patient_id for study in studies} - {""}),
        Study.id.not_in([study.id for study in studies]),
    )
    keeps_patient = request.study and session.scalar(other_studies.limit(1))
    names = _STUDY_IDENTIFIERS if keeps_patient else _STUDY_IDENTIFIERS + _PATIENT_IDENTIFIERS
    identifiers = [request.patient_id or ""]
    for study in studies:
        identifiers += [getattr(study, name) for name in names]
        identifiers += [
            former_identity.get(name, "")
            for former_identity in study.former_identities or ()
            for name in names
        ]
    return identifiers


def _remove_former_identity(
    session: Session, spool: Spool, actor: Actor, request: ErasureRequest, study: Study
) -> set[str]:
    """Remove the requested identity from another patient's `study`. Return the files that contain it."""
    if study.state not in FINISHED_STATES:
        raise _StudyBusyError(
            f"Nothing was erased: study {study.id}, once filed under that patient ID, is {study.state}."
        )
    former_identities = study.former_identities or ()
    study.former_identities = list(filterfalse(request.matches_identity, former_identities)) or None
    rows: list[Image | Output] = [
        *study.images,
        *session.scalars(select(Output).join(Revision).where(Revision.study_id == study.id)),
    ]
    paths = set()
    for row in rows:
        if row.path and files.is_file_in_scope(spool.get_path(row.path), request):
            paths.add(row.path)
            row.path = None
    if session.get(Snapshot, study.id):
        save_snapshots(session, spool, [study])
    log_study_event(session, study, "A former patient identity, and its files, were erased.", actor.name)
    return paths
