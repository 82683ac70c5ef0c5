"""The analyse job: reads a batch of images from the spool and saves their findings in the database."""

import logging
from collections.abc import Iterator, Sequence
from datetime import timedelta

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session, joinedload

from models.registry.lookup import BundleError
from worker.config import ProcessingPlan, Settings
from worker.db import Analysis, Database, Image, Revision, now
from worker.db.states import AnalysisState, ImageState, RevisionState
from worker.ingest.duplicates import quarantine_image, resolve_duplicate
from worker.jobs.analyser_cache import AnalyserCache
from worker.observability.metrics import ANALYSED_IMAGES, FAILURES, STAGE_SECONDS
from worker.pipeline.analysis import analyse_files
from worker.pipeline.image_result import InstanceResult
from worker.scheduler.job import MAX_ATTEMPTS, Job, PendingJob
from worker.scheduler.leases import Lease, LeaseRegistry
from worker.studies.outputs import is_image_damaged
from worker.studies.revisions import fail_revision
from worker.studies.state import PERMANENT_FAILURE_REASON, get_open_revision, lock_study, log_study_event

log = logging.getLogger(__name__)

_IS_DUE = Analysis.state == AnalysisState.PENDING, Analysis.due_at <= bindparam("now")
_TOP_PRIORITY = select(Analysis.priority).where(*_IS_DUE).order_by(Analysis.priority.desc()).limit(1)
_NEXT_ANALYSES = (
    select(Analysis)
    .where(*_IS_DUE, Analysis.priority == _TOP_PRIORITY.scalar_subquery().correlate(None))
    .order_by(Analysis.id)
    .options(
        *(joinedload(relationship) for relationship in (Analysis.image, Analysis.study, Analysis.revision))
    )
    .with_for_update(skip_locked=True, of=Analysis)
)
MAX_BATCH_BYTES = 1 << 26
"""A larger object, such as a long cine loop, runs singly so that it delays no other image's findings."""
UNVERIFIED_PERIOD = timedelta(minutes=1)
"""For this long a received file is assumed to be in the page cache, where the disk cannot damage it."""
DAMAGED_FILE_REASON = "its file in the spool is damaged or missing; send the image again"
BATCH_WAIT_S = 0.15
"""The cooldown when the queue is empty, for a batch to accumulate: batching halves the cost per image."""


class AnalyseJob(Job):
    name, queue = "analyse", "inference"

    def __init__(self, settings: Settings, database: Database, leases: LeaseRegistry) -> None:
        super().__init__(settings, database, leases)
        self.analysers = AnalyserCache(settings)

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        if (priority := session.connection().scalar(_TOP_PRIORITY, {"now": now()})) is not None:
            yield PendingJob(priority=priority)

    def run(self, key: int) -> None:
        with self.leases.open_lease() as lease:
            with self.database.write(durable=False) as session:
                rows = session.scalars(
                    _NEXT_ANALYSES.limit(self.settings.worker.batch_size), {"now": now()}
                ).all()
                lease.acquire_rows(batch := _select_batch(rows))
                for analysis in batch:
                    analysis.attempts += 1
                is_queue_empty = session.scalar(_TOP_PRIORITY, {"now": now()}) is None
            self.cooldown_s = (
                BATCH_WAIT_S if is_queue_empty and len(batch) < self.settings.worker.batch_size else 0
            )
            if not batch:
                return
            if batch[0].attempts > MAX_ATTEMPTS:
                return self._fail_permanently(lease, batch[0])
            try:
                self._save_findings(lease, batch, *self._analyse_batch(batch))
            except BundleError as error:
                self._fail_revisions(batch, str(error))
                FAILURES.labels("no-model").inc()
                log.error("no model: %s", error)
            except Exception:
                with self.database.write() as session:
                    for row in lease.lock_held_rows(session):
                        row.holder, row.due_at = None, now() + timedelta(seconds=row.attempts)
                raise

    def _analyse_batch(self, batch: Sequence[Analysis]) -> tuple[dict[int, InstanceResult], set[int]]:
        """Return the results by analysis id, and the ids of the analyses whose file is damaged."""
        duplicates = [analysis.image for analysis in batch if analysis.image.state == ImageState.REPEATED]
        for image in duplicates:
            resolve_duplicate(self.database, self.spool, image)
        spool_names = {analysis.id: analysis.image.path for analysis in batch}
        if duplicates:
            # The analyses of discarded duplicates, and of damaged images that they replaced, are deleted.
            with self.database.read() as session:
                remaining_ids = session.scalars(select(Analysis.id).where(Analysis.id.in_(spool_names)))
                spool_names = {analysis_id: spool_names[analysis_id] for analysis_id in remaining_ids}
        paths = {analysis_id: self.spool.get_path(name) for analysis_id, name in spool_names.items() if name}
        for path in paths.values():
            # Raise here, so that an unreadable spool is retried and not recorded as an unreadable image.
            path.open("rb").close()
        damaged_analyses = [
            analysis for analysis in batch if analysis.id in paths and self._is_damaged(analysis.image)
        ]
        for analysis in damaged_analyses:
            del paths[analysis.id]
            if analysis.revision_id:
                self._fail_replay(analysis, DAMAGED_FILE_REASON)
        analysers = self.analysers.get_analysers(_get_plan(batch[0]))
        with STAGE_SECONDS.labels("analyse").time():
            results = dict(zip(paths, analyse_files(paths.values(), analysers), strict=True))
        return results, {analysis.id for analysis in damaged_analyses}

    def _is_damaged(self, image: Image) -> bool:
        """Compare the file with its checksum, unless it has just arrived and was not written to since."""
        file_stat = self.spool.get_path(image.path or "").stat()
        is_fresh = (
            now() - image.received_at < UNVERIFIED_PERIOD
            and file_stat.st_mtime <= image.received_at.timestamp()
            and file_stat.st_size == image.size_bytes
        )
        return not is_fresh and is_image_damaged(self.spool, image)

    def _save_findings(
        self,
        lease: Lease,
        batch: Sequence[Analysis],
        results: dict[int, InstanceResult],
        damaged_ids: set[int],
    ) -> None:
        findings = {analysis_id: result.to_json() for analysis_id, result in results.items()}
        with self.database.write(durable=False) as session:
            for study_id in sorted({analysis.study_id for analysis in batch}):
                lock_study(session, study_id)
            for row in lease.lock_held_rows(session):
                assert isinstance(row, Analysis)
                row.state, row.holder, row.finished_at = AnalysisState.DONE, None, now()
                row.findings = findings.get(row.id)
                row.reason = None if row.findings else "its file is in neither the spool nor the PACS"
                if row.id in damaged_ids:
                    _record_failure(session, row, DAMAGED_FILE_REASON)
            _schedule_replay_reports(session, batch)
        for analysis in batch:
            if analysis.id in results:
                ANALYSED_IMAGES.labels(results[analysis.id].status).inc()
        skipped_ids = {
            analysis_id for analysis_id, result in results.items() if not result.images[0].recognised
        }
        self.spool.evict_from_cache(analysis.image.path for analysis in batch if analysis.id in skipped_ids)

    def _fail_permanently(self, lease: Lease, analysis: Analysis) -> None:
        is_damaged = is_image_damaged(self.spool, analysis.image)
        reason = DAMAGED_FILE_REASON if is_damaged else PERMANENT_FAILURE_REASON
        if analysis.revision_id:
            self._fail_replay(analysis, reason)
        with self.database.write() as session:
            study = lock_study(session, analysis.study_id)
            for row in lease.lock_held_rows(session):
                assert isinstance(row, Analysis)
                _record_failure(session, row, reason)
                if (image := session.get_one(Image, row.image_id)).state == ImageState.REPEATED:
                    quarantine_image(
                        session, study, image, "An image with a known UID could not be compared."
                    )
            _schedule_replay_reports(session, [analysis])
        FAILURES.labels("set-aside").inc()
        log.error("image permanently failed", extra={"study": analysis.study_id, "image": analysis.image_id})

    def _fail_replay(self, analysis: Analysis, reason: str) -> None:
        """Fail the replay of `analysis`, so that a result that lacks an image never replaces the study's."""
        self._fail_revisions([analysis], f"an image could not be analysed: {reason}")

    def _fail_revisions(self, batch: Sequence[Analysis], reason: str) -> None:
        """Fail the revisions of `batch`, which cannot be analysed, so that no report omits these images."""
        for study_id, revision_id in {(analysis.study_id, analysis.revision_id) for analysis in batch}:
            with self.database.write() as session:
                study = lock_study(session, study_id)
                revision = (
                    session.get(Revision, revision_id) if revision_id else get_open_revision(session, study)
                )
                batch_conditions = (
                    Analysis.id.in_([analysis.id for analysis in batch]),
                    Analysis.study_id == study_id,
                )
                session.execute(
                    delete(Analysis).where(*batch_conditions, Analysis.revision_id == revision_id)
                )
                if revision and revision.state == RevisionState.PENDING:
                    fail_revision(session, study, revision, reason)


def _record_failure(session: Session, analysis: Analysis, reason: str) -> None:
    analysis.state, analysis.reason = AnalysisState.FAILED, reason
    analysis.holder, analysis.finished_at = None, now()
    log_study_event(session, analysis.study, f"Image {analysis.image.sop_instance_uid}: {reason}.")


def _get_plan(analysis: Analysis) -> ProcessingPlan:
    return (analysis.revision.plan if analysis.revision else analysis.study.plan) or ProcessingPlan()


def _select_batch(rows: Sequence[Analysis]) -> list[Analysis]:
    """Select the rows to analyse together. Rows with `attempts > 0` run singly, to isolate crashes."""
    if not rows or rows[0].attempts:
        return list(rows[:1])
    batch, size_bytes = [rows[0]], rows[0].image.size_bytes
    for row in rows[1:]:
        size_bytes += row.image.size_bytes
        if (
            not row.attempts
            and size_bytes < MAX_BATCH_BYTES
            and _get_plan(row).choices == _get_plan(rows[0]).choices
        ):
            batch.append(row)
    return batch


def _schedule_replay_reports(session: Session, batch: Sequence[Analysis]) -> None:
    for revision_id in {analysis.revision_id for analysis in batch if analysis.revision_id}:
        pending_analyses = select(Analysis).where(
            Analysis.revision_id == revision_id, Analysis.state == AnalysisState.PENDING
        )
        ready_conditions = Revision.id == revision_id, Revision.holder.is_(None), ~pending_analyses.exists()
        session.execute(update(Revision).where(*ready_conditions).values(due_at=now()))
