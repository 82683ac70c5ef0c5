"""The job that retrieves the images that a revision needs from the PACS."""

from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from dicom_io.net.archive import RetrieveRequest
from dicom_io.net.errors import PeerError
from dicom_io.sop_classes import ANALYSED_CLASSES
from worker.config import ArchiveDestination
from worker.db import Analysis, Image, Revision, Study, now
from worker.db.states import ImageState, RevisionState
from worker.delivery.backoff import compute_retry_time
from worker.ingest.duplicates import resolve_duplicate
from worker.ingest.retrieval import list_source_archives, retrieve_instances
from worker.observability.metrics import FAILURES
from worker.pipeline.image_result import InstanceResult
from worker.scheduler.job import Job, PendingJob
from worker.scheduler.leases import Lease
from worker.studies.revisions import fail_revision, list_purged_images
from worker.studies.state import lock_study, queue_analyses

RETRY_TIMEOUT = timedelta(hours=1)
_DUE_REVISIONS = select(Revision).where(
    Revision.state == RevisionState.FETCHING, Revision.due_at <= bindparam("now")
)
_ANY_DUE_REVISION = _DUE_REVISIONS.with_only_columns(Revision.id).limit(1)


class RetrieveJob(Job):
    name, queue = "fetch", "delivery"

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if session.connection().scalar(_ANY_DUE_REVISION, {"now": now()}):
            yield PendingJob()

    def run(self, key: int) -> None:
        with self.leases.open_lease() as lease:
            with self.database.write() as session:
                next_query = _DUE_REVISIONS.order_by(Revision.priority.desc(), Revision.due_at).limit(1)
                if not (
                    revision := session.scalar(next_query.with_for_update(skip_locked=True), {"now": now()})
                ):
                    return
                lease.acquire_rows([revision])
                revision.attempts += 1
                study = revision.study
            last_error = None
            try:
                archives = list_source_archives(self.settings)
            except PeerError as error:
                archives, last_error = [], error
            for archive in archives:
                try:
                    self._restore_images(study, archive)
                except PeerError as error:
                    last_error = PeerError(f"{archive.name}: {error}", permanent=error.permanent)
            self._record_outcome(lease, study.id, last_error)

    def _restore_images(self, study: Study, archive: ArchiveDestination) -> None:
        """Retrieve only what retention removed: a new image would trigger a report, even in a comparison."""
        with self.database.read() as session:
            requests = [
                RetrieveRequest(
                    study.study_uid, image.series_uid, image.sop_instance_uid, image.sop_class_uid
                )
                for image in list_purged_images(session, study.id)
                if image.sop_class_uid in ANALYSED_CLASSES
            ]
        if not requests:
            return
        outcome = retrieve_instances(self.settings, self.database, archive, requests)
        with self.database.read() as session:
            duplicates = session.scalars(
                select(Image).filter_by(study_id=study.id, state=ImageState.REPEATED)
            ).all()
        for image in duplicates:
            if image.sop_instance_uid in {request.instance_uid for request in requests}:
                resolve_duplicate(self.database, self.spool, image)
        if outcome.error:
            raise outcome.error

    def _record_outcome(self, lease: Lease, study_id: int, last_error: PeerError | None) -> None:
        with self.database.write() as session:
            study = lock_study(session, study_id)
            for revision in lease.lock_held_rows(session):
                assert isinstance(revision, Revision)
                purged_images = list_purged_images(session, study_id)
                if (
                    purged_images
                    and last_error
                    and not last_error.permanent
                    and now() - revision.created_at < RETRY_TIMEOUT
                ):
                    revision.holder, revision.reason = None, f"fetching its images: {last_error}"
                    revision.due_at = compute_retry_time(revision.attempts)
                elif lost_images := [image for image in purged_images if _is_required_image(session, image)]:
                    cause = last_error or "no archive returned them unchanged"
                    fail_revision(
                        session,
                        study,
                        revision,
                        f"retention has removed {len(lost_images)} of its images, and {cause}",
                    )
                    FAILURES.labels("fetch").inc()
                else:
                    revision.state, revision.reason, revision.holder = RevisionState.PENDING, None, None
                    revision.attempts, revision.due_at = 0, now()
                    queue_analyses(session, study, revision if revision.origin == "replay" else None)


def _is_required_image(session: Session, image: Image) -> bool:
    """Return whether the image had a recognised finding, in which case no revision may omit it."""
    findings = session.scalar(select(Analysis.findings).filter_by(image_id=image.id, revision_id=None))
    return bool(findings) and any(
        result.recognised for result in InstanceResult.from_json(findings or "").images
    )
