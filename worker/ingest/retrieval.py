"""Retrieval of images from an archive: a whole study on request, or images that retention has removed."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import timedelta

from sqlalchemy import func, select

from dicom_io.net.archive import RetrieveOutcome, RetrieveRequest
from dicom_io.net.errors import PeerError
from worker.config import ArchiveDestination, Settings
from worker.db import Analysis, Database, Study, now
from worker.db.states import AnalysisState
from worker.delivery.clients import open_query_client
from worker.ingest.receiver import InstanceReceiver
from worker.studies.issued_revisions import record_issued_number
from worker.studies.revisions import BULK_PRIORITY
from worker.studies.state import OPEN_STATES, lock_study, log_study_event, update_study_state

MAX_BACKLOG_IMAGES = 50
WORKER_IDLE_TIMEOUT = timedelta(seconds=10)


def list_source_archives(settings: Settings, name: str | None = None) -> list[ArchiveDestination]:
    archives = [
        destination
        for destination in settings.destinations
        if isinstance(destination, ArchiveDestination) and destination.retrieve != "never"
    ]
    if archives := [archive for archive in archives if name in (None, archive.name)]:
        return archives
    description = f"no destination named {name}" if name else "no destination"
    raise PeerError(f"there is {description} that images can be fetched from", permanent=True)


def find_studies(settings: Settings, source: str | None = None, **keys: str) -> list[str]:
    """Return the UIDs of the studies that match `keys` (DICOM keywords) in the first archive that has any."""
    for archive in list_source_archives(settings, source):
        with open_query_client(settings, archive) as client:
            if study_uids := client.find_studies(**keys):
                return study_uids
    return []


def fetch_study(settings: Settings, database: Database, study_uid: str, source: str | None = None) -> int:
    """Retrieve a study as if the archive had sent it, and return the number of objects received.

    Raises `PeerError` if no archive has the study, or if only a part of it was received.
    """
    if not study_uid.strip() or set(study_uid) & set("*?\\"):
        raise PeerError("a study UID cannot be blank or contain *, ? or a backslash", permanent=True)
    last_error = PeerError("no archive has images of that study", permanent=True)
    for archive in list_source_archives(settings, source):
        try:
            with open_query_client(settings, archive) as client:
                requests = client.find_instances(study_uid)
                # A restored database may lack revisions that the archive has. The query may be refused.
                with suppress(PeerError):
                    record_issued_number(database, study_uid, client.find_own_revision_number(study_uid))
            outcome = retrieve_instances(settings, database, archive, requests)
            if outcome.error and not outcome.received_count:
                raise outcome.error
        except PeerError as error:
            last_error = PeerError(f"{archive.name}: {error}", permanent=error.permanent)
            continue
        if outcome.received_count:
            _record_missing_uids(database, study_uid, archive.name, outcome.failed_requests)
        if outcome.failed_requests:
            raise PeerError(
                f"incomplete fetch: {archive.name} sent {outcome.received_count} objects, and failed to "
                f"send {len(outcome.failed_requests)}" + (f" ({outcome.error})" if outcome.error else "")
            )
        if outcome.received_count:
            return outcome.received_count
    raise last_error


def _record_missing_uids(
    database: Database, study_uid: str, archive_name: str, failed_requests: Sequence[RetrieveRequest]
) -> None:
    """Mark the study as incompletely fetched, or clear the mark if there are no `failed_requests`."""
    uids = [request.instance_uid or request.series_uid for request in failed_requests]
    with database.write() as session:
        for study_id in session.scalars(
            select(Study.id).filter_by(study_uid=study_uid).order_by(Study.id)
        ).all():
            study = lock_study(session, study_id)
            if not (uids or study.incomplete_fetch):
                continue
            study.incomplete_fetch = {"archive": archive_name, "uids": uids} if uids else None
            if uids:
                log_study_event(
                    session, study, f"Incomplete fetch: {archive_name} failed {len(uids)} requests."
                )
            if study.state not in OPEN_STATES:
                update_study_state(session, study)


def wait_for_workers(database: Database) -> None:
    """Block while workers have a backlog, so that a bulk fetch does not delay live studies."""
    while _has_analysis_backlog(database):
        time.sleep(0.2)


def _has_analysis_backlog(database: Database) -> bool:
    pending_query = select(Analysis.id).where(
        Analysis.state == AnalysisState.PENDING, Analysis.priority > BULK_PRIORITY
    )
    with database.read() as session:
        last_finished_at = session.scalar(select(func.max(Analysis.finished_at)))
        is_working = last_finished_at is not None and now() - last_finished_at < WORKER_IDLE_TIMEOUT
        return is_working and session.scalar(pending_query.offset(MAX_BACKLOG_IMAGES).limit(1)) is not None


def retrieve_instances(
    settings: Settings, database: Database, archive: ArchiveDestination, requests: Sequence[RetrieveRequest]
) -> RetrieveOutcome:
    sender = getattr(archive, "ae_title", archive.name)
    receive_session = InstanceReceiver(settings, database, "fetch").open_session(
        sender, settings.listener.ae_title
    )
    with closing(receive_session), open_query_client(settings, archive) as client:
        return client.retrieve(requests, receive_session)
