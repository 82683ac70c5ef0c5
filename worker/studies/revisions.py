"""Requesting, saving and publishing revisions."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from worker.config import ProcessingPlan, Settings
from worker.db.states import ImageState, RevisionState
from worker.db.tables.studies import Analysis, Image, Output, Revision, Study
from worker.db.types import now
from worker.quality.recording import record_published_result
from worker.studies.changes import Change, classify_change
from worker.studies.deliveries import (
    list_archives_without_notes,
    queue_revision,
)
from worker.studies.issued_revisions import get_issued_number
from worker.studies.queries import get_last_issued_revision, load_result
from worker.studies.state import (
    OPEN_STATES,
    delete_analyses,
    lock_study,
    log_study_event,
    queue_analyses,
    reopen_study,
    update_study_state,
)

if TYPE_CHECKING:
    from worker.pipeline.study_result import StudyResult

BULK_PRIORITY = -1000
"""Lower than any route priority, so that live studies are processed first."""
_SUMMARY_COLUMNS = (
    "category",
    "flagged",
    "flags",
    "incomplete",
    "borderline",
    "unreadable_count",
    "width_mm",
    "engine",
    "model_name",
    "model_version",
    "review",
)


def request_revision(
    session: Session,
    study: Study,
    *,
    engine: str | None = None,
    model: str | None = None,
    task: str | None = None,
    send: bool = True,
    compare: bool = False,
    priority: int = 0,
    requested_by: str | None = None,
    replay_id: int | None = None,
    override_review: bool = False,
) -> Revision:
    """Create a replay revision. Purged images are retrieved from the PACS first."""
    study = lock_study(session, study.id)
    plan = (study.plan or ProcessingPlan()).replace_model(engine, model, task)
    revision = Revision(
        study_id=study.id,
        origin="replay",
        state=RevisionState.FETCHING if list_purged_images(session, study.id) else RevisionState.PENDING,
        plan=plan,
        priority=priority,
        send=send and not compare,
        compare=compare,
        override_review=override_review,
        requested_by=requested_by,
        replay_id=replay_id,
    )
    session.add(revision)
    session.flush()
    if revision.state == RevisionState.PENDING:
        queue_analyses(session, study, revision)
    subject = "A comparison" if compare else "A replay"
    model_suffix = f" with {model or engine}" if model or engine else ""
    log_study_event(session, study, f"{subject}{model_suffix} was asked for.", requested_by)
    return revision


def list_purged_images(session: Session, study_id: int) -> Sequence[Image]:
    conditions = Image.study_id == study_id, Image.state == ImageState.STORED, Image.path.is_(None)
    return session.scalars(select(Image).where(*conditions)).all()


def cancel_replay(session: Session, revision: Revision, actor: str | None = None) -> bool:
    """Cancel a replay revision. Return False if it has already finished."""
    study = lock_study(session, revision.study_id)
    session.refresh(revision)
    if revision.origin != "replay" or revision.state not in (RevisionState.FETCHING, RevisionState.PENDING):
        return False
    finish_revision(session, revision, RevisionState.CANCELLED)
    log_study_event(session, study, "The replay was cancelled.", actor)
    return True


def finish_revision(session: Session, revision: Revision, state: str, reason: str | None = None) -> None:
    # A study's revisions are ordered by `finished_at`, which must increase even if the clock is set back.
    previous_at = session.scalar(select(func.max(Revision.finished_at)).filter_by(study_id=revision.study_id))
    revision.finished_at = max(now(), previous_at + timedelta(microseconds=1)) if previous_at else now()
    revision.state, revision.reason, revision.holder = state, reason, None
    session.execute(delete(Analysis).where(Analysis.revision_id == revision.id))


def fail_revision(session: Session, study: Study, revision: Revision, reason: str) -> None:
    finish_revision(session, revision, RevisionState.FAILED, reason)
    log_study_event(
        session, study, f"{'The replay' if revision.origin == 'replay' else 'The report'} failed: {reason}."
    )
    update_study_state(session, study)


def get_next_revision_number(session: Session, study_id: int) -> int:
    last_number = session.scalar(select(func.max(Revision.number)).where(Revision.study_id == study_id)) or 0
    return max(last_number, get_issued_number(session, session.get_one(Study, study_id).study_uid)) + 1


def record_result(revision: Revision, result: StudyResult, outputs: list[Output]) -> None:
    revision.result, revision.fingerprint, revision.outputs = result.to_json(), result.fingerprint, outputs
    revision.reportable, revision.flagged = result.sendable, result.flagged
    revision.flags, revision.incomplete = result.flags, result.incomplete
    revision.borderline = result.borderline
    revision.unreadable_count = 0 if result.sendable else len(result.unreadable)
    revision.category, revision.width_mm = result.conclusion.category, result.conclusion.width_mm
    revision.reason = None if result.sendable else result.conclusion.reason
    if model := (result.best.model if result.best else None) or next(iter(result.models), None):
        revision.engine, revision.model_name = model.engine, model.name
        revision.model_version = model.version


def publish_revision(session: Session, settings: Settings, study: Study, revision: Revision) -> None:
    """Make `revision` the study's current result, and queue it for its destinations."""
    if revision.origin == "replay":
        # Later images are then analysed with the replay's models, and do not revert its result.
        study.plan = revision.plan
        delete_analyses(session, study)
        session.execute(update(Analysis).where(Analysis.revision_id == revision.id).values(revision_id=None))
    if (
        revision.origin != "review"
        and not study.replaced_by_id
        and (
            (revision.category, revision.flags) != (study.category, study.flags)
            or revision.unreadable_count > study.unreadable_count
        )
    ):
        study.read_at = None
    _record_corrections(session, settings, study, revision)
    record_published_result(session, study, revision)
    is_numbered = revision.reportable or revision.withdraws_earlier
    revision.number = get_next_revision_number(session, study.id) if is_numbered else None
    finish_revision(session, revision, RevisionState.DONE, revision.reason)
    study.revision_id, study.purged_at, study.review_outdated = revision.id, None, False
    for column in _SUMMARY_COLUMNS:
        setattr(study, column, getattr(revision, column))
    study.generation += 1
    if revision.origin != "automatic" and study.state in OPEN_STATES and study.plan:
        reopen_study(session, study)
    if is_numbered and revision.send:
        queue_revision(session, settings, study, revision)
    update_study_state(session, study)


def _record_corrections(session: Session, settings: Settings, study: Study, revision: Revision) -> None:
    """Make `revision` withdraw the earlier results, if their identity or images were corrected."""
    change = classify_change(study, get_last_issued_revision(session, study), load_result(revision))
    revision.identity_version, study.carried_review_id = study.identity_version, None
    if change in (Change.CORRECTION, Change.WITHDRAWAL):
        revision.withdraws_earlier = True
        for name in list_archives_without_notes(session, settings, study):
            text = f"{name} still has the earlier results (rejection_notes is off): remove them there."
            log_study_event(session, study, text)


def add_reviewed_revision(
    session: Session,
    settings: Settings,
    study: Study,
    result: StudyResult,
    outputs: list[Output],
) -> Revision:
    """Save and publish a signed `result` with its `outputs`, from `save_outputs`.

    The caller must hold the study lock, and verify that `study.revision_id` is the reviewed revision.
    """
    assert result.review
    study = lock_study(session, study.id)
    revision = Revision(
        study_id=study.id, origin="review", review=result.review.verdict, requested_by=result.review.reviewer
    )
    record_result(revision, result, outputs)
    revision.withdraws_earlier = result.review.verdict != "accepted"
    revision.priority = study.plan.priority if study.plan else 0
    session.add(revision)
    session.flush()
    publish_revision(session, settings, study, revision)
    log_study_event(
        session, study, f"Revision {revision.number}: {revision.review} on review.", revision.requested_by
    )
    return revision
