"""Deletes the files of finished studies, by age and when disk space is low, and expired rows."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from worker.db import Analysis, Delivery, Heartbeat, Image, Output, Receipt, Revision, Study, now
from worker.db.spool_paths import find_unreferenced_paths
from worker.db.states import AnalysisState, ImageState, ReceiptState, RevisionState
from worker.erasure.expiry import delete_expired_audit_entries, delete_expired_studies
from worker.ingest.duplicates import compute_image_digest
from worker.scheduler.job import Job, PendingJob
from worker.spool import DICOM_SUFFIX, SNAPSHOT_SUFFIX
from worker.studies.outputs import delete_unreferenced_files
from worker.studies.snapshots import delete_snapshot
from worker.studies.state import FINISHED_STATES, lock_study, log_study_event

log = logging.getLogger(__name__)

RUN_INTERVAL_S = 30
ORPHAN_SCAN_INTERVAL_S = 6 * 3600
MAX_PURGE_DURATION_S = 5
MIN_RETENTION_PERIOD = timedelta(minutes=15)
"""Applies even when disk space is low: the study may be open in the console, or still be receiving."""


def _select_removable_studies(updated_before: datetime) -> Select[Study]:
    """Select studies older than `updated_before` with no pending, failed or uncommitted work."""
    blocking_queries = (
        select(Revision.id).where(
            Revision.study_id == Study.id,
            (Revision.state + "").in_((RevisionState.FETCHING, RevisionState.PENDING, RevisionState.DRAFT)),
        ),
        select(Analysis.id).where(
            Analysis.study_id == Study.id, Analysis.state.in_((AnalysisState.PENDING, AnalysisState.FAILED))
        ),
        select(Receipt.id)
        .join(Delivery)
        .where(Delivery.study_id == Study.id, Receipt.state + "" == ReceiptState.UNCOMMITTED),
    )
    finished_conditions = (
        Study.purged_at.is_(None),
        Study.updated_at < updated_before,
        (Study.state + "").in_(FINISHED_STATES),
    )
    return select(Study).where(*finished_conditions, *(~query.exists() for query in blocking_queries))


class RetentionJob(Job):
    name, queue = "retain", "delivery"
    _last_run_at = _last_orphan_scan_at = float("-inf")

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if time.monotonic() - self._last_run_at > RUN_INTERVAL_S:
            yield PendingJob()

    def run(self, key: int) -> None:
        self._last_run_at = time.monotonic()
        retention = self.settings.retention
        age_cutoff = now() - timedelta(days=retention.days)
        while time.monotonic() - self._last_run_at < MAX_PURGE_DURATION_S:
            is_disk_low = self.spool.get_free_gb() < max(retention.keep_free_gb, retention.refuse_below_gb)
            updated_before = max(age_cutoff, now() - MIN_RETENTION_PERIOD) if is_disk_low else age_cutoff
            with self.database.read() as session:
                study = session.scalar(
                    _select_removable_studies(updated_before).order_by(Study.updated_at).limit(1)
                )
            if study is None:
                break
            self._purge_study(
                study,
                updated_before,
                "retention.days has passed" if study.updated_at < age_cutoff else "disk space is low",
            )
        else:
            self._last_run_at = float("-inf")
        if self._delete_expired_rows():
            self._last_run_at = float("-inf")
        if time.monotonic() - self._last_orphan_scan_at > ORPHAN_SCAN_INTERVAL_S:
            self._last_orphan_scan_at = time.monotonic()
            for directory in self.spool.list_directories():
                self._remove_orphaned_files(directory, age_cutoff)
        with self.database.write() as session:
            session.execute(delete(Heartbeat).where(Heartbeat.seen_at < now() - timedelta(minutes=10)))

    def _delete_expired_rows(self) -> bool:
        """Delete one batch of each kind, and return whether more remain."""
        retention, has_more = self.settings.retention, False
        if retention.database_days:
            cutoff = now() - timedelta(days=retention.database_days)
            has_more |= delete_expired_studies(self.database, self.spool, cutoff)
        if retention.audit_days:
            cutoff = now() - timedelta(days=retention.audit_days)
            has_more |= delete_expired_audit_entries(self.database, cutoff)
        return has_more

    def _purge_study(self, candidate: Study, updated_before: datetime, reason: str) -> None:
        stored_images = select(Image).where(Image.study_id == candidate.id, Image.path.is_not(None))
        with self.database.read() as session:
            paths = {
                image.id: self.spool.get_path(image.path or "") for image in session.scalars(stored_images)
            }
        digests = {image_id: compute_image_digest(path) for image_id, path in paths.items()}
        with self.database.write() as session:
            study = lock_study(session, candidate.id)
            if not session.scalar(_select_removable_studies(updated_before).where(Study.id == study.id)):
                return
            # The PACS may hold only one of the two images that share a UID, and none of a refused result.
            images = session.scalars(stored_images.where(Image.state != ImageState.CONFLICT)).all()
            refused_receipts = select(Receipt.id).where(
                Receipt.output_id == Output.id, Receipt.state + "" == ReceiptState.REFUSED
            )
            outputs = (
                select(Output).join(Revision).where(Revision.study_id == study.id, ~refused_receipts.exists())
            )
            rows: list[Image | Output] = [*images, *session.scalars(outputs)]
            image_paths = [image.path for image in images]
            output_paths = [row.path for row in rows if isinstance(row, Output)]
            for image in images:
                image.digest = digests.get(image.id)
            for row in rows:
                row.path = None
            delete_snapshot(session, self.spool, study)
            study.purged_at = now()
            log_study_event(session, study, f"Retention removed its files, because {reason}.")
        self.spool.remove_files(image_paths)
        # A refused result may share its file with another revision's row.
        delete_unreferenced_files(self.database, self.spool, output_paths)
        log.info("files removed: %s", reason, extra={"study": study.id})

    def _remove_orphaned_files(self, directory: Path, age_cutoff: datetime) -> None:
        """Delete files in `directory` that no row references, left by a crash or a discarded draft.

        A complete file is kept until `age_cutoff`, since the database may have been restored from an older
        backup.
        """
        cutoffs = {".part": now() - timedelta(days=1)}
        cutoffs |= dict.fromkeys((DICOM_SUFFIX, SNAPSHOT_SUFFIX), min(age_cutoff, cutoffs[".part"]))
        if directory.name >= f"{cutoffs['.part']:%Y%m%d%H}":
            return
        paths = [
            str(path.relative_to(self.spool.root))
            for suffix, cutoff in cutoffs.items()
            if directory.name < f"{cutoff:%Y%m%d%H}"
            for path in directory.glob(f"*{suffix}")
        ]
        with self.database.read() as session:
            orphaned_paths = find_unreferenced_paths(session, paths)
        self.spool.remove_files(orphaned_paths)
        if not any(directory.iterdir()):
            directory.rmdir()
