"""The report job: aggregates a study's findings, and saves the result and its DICOM instances."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import bindparam, func, or_, select
from sqlalchemy.orm import Session, joinedload

from dicom_io.errors import UnreadableError
from dicom_io.rejection_note import KEY_OBJECT_SELECTION_CLASS
from dicom_io.sop_classes import IMAGE_CLASSES
from models.findings import Findings
from worker.config import ProcessingPlan
from worker.db import Analysis, Output, Revision, Study, now
from worker.db.states import AnalysisState, ImageState, RevisionState, StudyState
from worker.observability.metrics import FAILURES, STAGE_SECONDS
from worker.pipeline.image_result import ImageResult, InstanceResult
from worker.pipeline.study_result import StudyResult, conclude_study
from worker.quality.recording import record_automatic_result
from worker.scheduler.job import MAX_ATTEMPTS, Job, PendingJob
from worker.scheduler.leases import Lease
from worker.studies.carry_over import load_carried_result, publish_carried_result
from worker.studies.outputs import RenderedOutput, delete_unreferenced_files, save_outputs
from worker.studies.publishing import finalise_revision, get_withhold_reason, schedule_release
from worker.studies.rendering import load_render_context, render_outputs
from worker.studies.replacement import apply_replacement_accession
from worker.studies.revisions import (
    fail_revision,
    record_result,
)
from worker.studies.state import lock_study, log_study_event, queue_analyses

log = logging.getLogger(__name__)

REPORT_LEAD_TIME = timedelta(seconds=1.2)
"""A report is written this long before `quiet_at`, so that it can be sent at `quiet_at`."""

_ANALYSES_OF_REVISION = (
    Analysis.study_id == Revision.study_id,
    or_(
        Analysis.revision_id == Revision.id, Analysis.revision_id.is_(None) & (Revision.origin == "automatic")
    ),
)
_NEXT_REVISION = (
    select(Revision)
    .join(Study)
    .where(Revision.state == RevisionState.PENDING, Revision.due_at <= bindparam("now"))
    .where(or_(Revision.origin != "automatic", Study.quiet_at <= bindparam("soon")))
    .where(
        ~select(Analysis.id).where(*_ANALYSES_OF_REVISION, Analysis.state == AnalysisState.PENDING).exists()
    )
    .order_by(Revision.priority.desc(), Revision.id)
    .limit(1)
)
_TOP_PRIORITY = _NEXT_REVISION.with_only_columns(Revision.priority)
_NEXT_QUIET_AT = select(func.min(Study.quiet_at)).where(
    Study.state == StudyState.RECEIVING, Study.quiet_at > bindparam("soon")
)
_LOCK_NEXT_REVISION = _NEXT_REVISION.with_for_update(skip_locked=True, of=Revision)


@dataclass(frozen=True)
class _Report:
    """A study's result, as computed outside the transaction that saves it."""

    generation: int
    """The study's `generation` when its analyses were read."""
    is_complete: bool
    automatic_result: StudyResult
    carried_result: StudyResult | None
    """A signed result to publish in place of `automatic_result`."""
    needs_retrieval: bool


class ReportJob(Job):
    name, queue = "report", "reports"

    def list_pending(self, session: Session) -> Iterator[PendingJob]:
        connection, times = session.connection(), {"now": now(), "soon": now() + REPORT_LEAD_TIME}
        if (priority := connection.scalar(_TOP_PRIORITY, times)) is not None:
            yield PendingJob(priority=priority)
        elif quiet_at := connection.scalar(_NEXT_QUIET_AT, times):
            yield PendingJob(due_at=quiet_at - REPORT_LEAD_TIME)

    def run(self, key: int) -> None:
        with self.leases.open_lease() as lease:
            with self.database.write(durable=False) as session:
                revision = session.scalar(
                    _LOCK_NEXT_REVISION, {"now": now(), "soon": now() + REPORT_LEAD_TIME}
                )
                if revision is None:
                    return
                lease.acquire_rows([revision])
                revision.attempts += 1
                generation = revision.study.generation
            if revision.attempts > MAX_ATTEMPTS:
                return self._fail_report(
                    lease, revision, "writing the report failed or crashed on every attempt; see the log"
                )
            try:
                with STAGE_SECONDS.labels("report").time():
                    if revision.origin == "automatic":
                        apply_replacement_accession(self.database, self.spool, revision.study_id)
                    self._write_report(lease, revision)
            except UnreadableError as error:
                self._fail_report(lease, revision, f"an image could not be read again: {error}", generation)
            except OSError:
                # A disk error is not caused by this revision, so it does not count as an attempt.
                with self.database.write() as session:
                    for row in lease.lock_held_rows(session):
                        row.holder, row.attempts = None, 0
                raise

    def _write_report(self, lease: Lease, revision: Revision) -> None:
        with self.database.read() as session:
            study = session.get_one(Study, revision.study_id)
            replay_id = revision.id if revision.origin == "replay" else None
            query = select(Analysis).filter_by(study_id=study.id, revision_id=replay_id)
            analyses = [
                analysis
                for analysis in session.scalars(query.options(joinedload(Analysis.image)))
                if analysis.image.state == ImageState.STORED
            ]
            plan = revision.plan or study.plan or ProcessingPlan()
            # No head is expected of a study whose only remaining objects are rejection notes.
            has_content = any(
                analysis.image.sop_class_uid != KEY_OBJECT_SELECTION_CLASS for analysis in analyses
            )
            automatic_result = conclude_study(
                (_load_instance_result(study, analysis) for analysis in analyses),
                self.settings.reporting.standards,
                [choice.task for choice in plan.choices],
                plan.expect_head and has_content,
            )
            carried_result = None if replay_id else load_carried_result(session, study, automatic_result)
            should_write = carried_result or (
                automatic_result.sendable
                and not get_withhold_reason(session, study, revision, automatic_result)
            )
            context = load_render_context(session, self.settings, study, revision) if should_write else None
        report = _Report(
            generation=study.generation,
            is_complete=all(analysis.state != AnalysisState.PENDING for analysis in analyses),
            automatic_result=automatic_result,
            carried_result=carried_result,
            needs_retrieval=context is not None
            and any(image.sop_instance_uid not in context.sources for image in automatic_result.reported),
        )
        rendered_outputs: list[RenderedOutput] = []
        if context and report.is_complete and not report.needs_retrieval:
            rendered_outputs = render_outputs(carried_result or automatic_result, context)
        with save_outputs(self.database, self.spool, study.id, rendered_outputs) as outputs:
            replaced_paths = self._save_report(lease, study.id, report, outputs)
        delete_unreferenced_files(self.database, self.spool, replaced_paths)
        self.spool.evict_from_cache(analysis.image.path for analysis in analyses)

    def _save_report(
        self, lease: Lease, study_id: int, report: _Report, outputs: list[Output]
    ) -> list[str | None]:
        """Record `report` unless it is stale. Return the paths of the draft outputs that it replaces."""
        with self.database.write() as session:
            study = lock_study(session, study_id)
            revision = next(iter(lease.lock_held_rows(session)), None)
            if not isinstance(revision, Revision):
                return []
            revision.holder, revision.attempts, revision.due_at = None, 0, now()
            replay = revision if revision.origin == "replay" else None
            # The result is stale if an image arrived meanwhile, or if an image has no analysis yet.
            if (
                not report.is_complete
                or study.generation != report.generation
                or queue_analyses(session, study, replay)
            ):
                return []
            if report.needs_retrieval:
                revision.state = RevisionState.FETCHING
                return []
            replaced_paths = [output.path for output in revision.outputs]
            record_result(revision, report.carried_result or report.automatic_result, outputs)
            if not revision.compare:
                record_automatic_result(session, study, report.automatic_result)
            if replay:
                finalise_revision(session, self.settings, study, revision)
            elif report.carried_result:
                publish_carried_result(
                    session, self.settings, study, revision, report.carried_result, report.automatic_result
                )
            else:
                if study.carried_review_id:
                    study.carried_review_id = None
                    log_study_event(
                        session, study, "A review was not carried over, because it covers other images."
                    )
                schedule_release(session, self.settings, study, revision, report.automatic_result)
        return replaced_paths

    def _fail_report(
        self, lease: Lease, revision: Revision, reason: str, generation: int | None = None
    ) -> None:
        """Fail `revision`, unless the study has changed since `generation`: a lost image may be back."""
        with self.database.write() as session:
            study = lock_study(session, revision.study_id)
            for row in lease.lock_held_rows(session):
                assert isinstance(row, Revision)
                if generation not in (None, study.generation):
                    row.holder, row.attempts, row.due_at = None, 0, now()
                    return
                fail_revision(session, study, row, reason)
        FAILURES.labels("report").inc()
        log.error("report failed: %s", reason, extra={"study": revision.study_id})


def _load_instance_result(study: Study, analysis: Analysis) -> InstanceResult:
    image = analysis.image
    stored_result = InstanceResult.from_json(analysis.findings) if analysis.findings else None
    if stored_result and stored_result.images[0].sop_instance_uid:
        return stored_result
    if stored_result:
        findings = stored_result.images[0].findings
    elif image.path is None and image.sop_class_uid not in IMAGE_CLASSES:
        findings = Findings("not-applicable", "not an ultrasound image")
    else:
        findings = Findings("unreadable", analysis.reason)
    uids = study.study_uid, image.series_uid, image.sop_class_uid, image.sop_instance_uid
    return InstanceResult((ImageResult(*uids, findings),))
