"""A study's state and event log. Call `lock_study` before changing any row of a study."""

from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from worker.db.states import AnalysisState, DeliveryState, ImageState, RevisionState, StudyState
from worker.db.tables.studies import Analysis, Delivery, Image, Output, Revision, Study, StudyEvent
from worker.db.types import now

OPEN_STATES = (StudyState.RECEIVING, StudyState.WAITING)
FINISHED_STATES = (
    StudyState.DELIVERED,
    StudyState.REPORTED,
    StudyState.NOTHING_TO_REPORT,
    StudyState.NOT_ROUTED,
    StudyState.OBSOLETE,
)
PERMANENT_FAILURE_REASON = "it failed, crashed or hung its worker on every attempt"
LIVE_RESULT_PENDING_REASON = "its live result is still to be sent, and must not give way to one that is not"
PATIENT_CONFLICT_REASON = "Its study UID also came with another patient's details. The two are kept apart."
NEGLIGIBLE_REASON = "later images change no reported measurement by more than its repeatability"


def lock_study(session: Session, study_id: int) -> Study:
    """Reload the study, and lock its row until the transaction ends."""
    session.flush()
    return session.get_one(Study, study_id, with_for_update={"key_share": True}, populate_existing=True)


def lock_studies(session: Session, study_ids: Iterable[int]) -> None:
    """Lock several studies in the order of their ids, as every caller must to avoid deadlocks."""
    for study_id in sorted(set(study_ids)):
        lock_study(session, study_id)


def log_study_event(session: Session, study: Study, text: str, actor: str | None = None) -> None:
    session.add(StudyEvent(study_id=study.id, text=text, actor=actor))
    study.updated_at = now()


def log_study_event_once(session: Session, study: Study, text: str) -> None:
    """Log `text` unless it equals the latest event. For events that recur for every image."""
    latest_text_query = (
        select(StudyEvent.text).where(StudyEvent.study_id == study.id).order_by(StudyEvent.id.desc())
    )
    if session.scalar(latest_text_query.limit(1)) != text:
        log_study_event(session, study, text)


def get_open_revision(session: Session, study: Study) -> Revision | None:
    """Return the study's unfinished automatic revision, if any."""
    return session.scalar(
        select(Revision).where(
            Revision.study_id == study.id,
            Revision.origin == "automatic",
            Revision.state.in_((RevisionState.FETCHING, RevisionState.PENDING, RevisionState.DRAFT)),
        )
    )


def reopen_study(session: Session, study: Study) -> None:
    """Schedule a new automatic revision. An unreleased draft is discarded."""
    assert study.plan
    study.generation += 1
    revision = get_open_revision(session, study)
    if revision is None or revision.state == RevisionState.DRAFT or revision.id < (study.revision_id or 0):
        discarded_revision, revision = revision, Revision(study_id=study.id)
        session.add(revision)
        if discarded_revision:
            # The report job deletes the draft's files when it replaces them, outside this transaction.
            session.flush()
            session.execute(
                update(Output).filter_by(revision_id=discarded_revision.id).values(revision_id=revision.id)
            )
            session.execute(delete(Revision).filter_by(id=discarded_revision.id))
    revision.priority = study.plan.priority
    study.state, study.reason = StudyState.RECEIVING, None


def queue_analyses(session: Session, study: Study, replay: Revision | None = None) -> int:
    """Queue each image that has no analysis for `replay` (None: the live result). Return their count."""
    revision_id = replay.id if replay else None
    priority = replay.priority if replay else study.plan.priority if study.plan else 0
    analysed_query = select(Analysis.image_id).where(
        Analysis.study_id == study.id, Analysis.revision_id == revision_id
    )
    image_ids = session.scalars(
        select(Image.id).where(
            Image.study_id == study.id, Image.state == ImageState.STORED, Image.id.not_in(analysed_query)
        )
    ).all()
    session.add_all(
        Analysis(study_id=study.id, image_id=image_id, revision_id=revision_id, priority=priority)
        for image_id in image_ids
    )
    if replay:
        # Its last analysis resets `due_at`. Until then the poller can skip this revision.
        replay.due_at = now() + timedelta(minutes=10 if image_ids else 0)
    return len(image_ids)


def delete_analyses(session: Session, study: Study) -> None:
    """Delete the analyses of the live result, because the study's models have changed."""
    stored_query = select(Image.id).where(Image.study_id == study.id, Image.state == ImageState.STORED)
    session.execute(
        delete(Analysis).where(Analysis.revision_id.is_(None), Analysis.image_id.in_(stored_query))
    )


def withdraw_image(session: Session, image: Image, reason: str) -> None:
    """Exclude `image` from all later results. The caller must reopen its study."""
    image.state, image.reason = ImageState.WITHDRAWN, reason
    session.execute(delete(Analysis).filter_by(image_id=image.id))


def retry_study(session: Session, study: Study, actor: str | None = None) -> None:
    """Queue the permanently failed analyses again, and schedule a new report."""
    study = lock_study(session, study.id)
    if study.plan is None:
        return
    conditions = (
        Analysis.study_id == study.id,
        Analysis.revision_id.is_(None),
        Analysis.state == AnalysisState.FAILED,
    )
    for analysis in session.scalars(select(Analysis).where(*conditions)):
        analysis.state, analysis.reason = AnalysisState.PENDING, None
        analysis.attempts, analysis.due_at = 0, now()
    reopen_study(session, study)
    log_study_event(session, study, "Asked to try again.", actor)


def dismiss_conflict(session: Session, study: Study, actor: str | None = None) -> None:
    """Clear `study.conflict`. Quarantined images stay quarantined, and the event log is kept."""
    study = lock_study(session, study.id)
    if study.conflict:
        study.conflict = None
        log_study_event(session, study, "The conflict was dismissed.", actor)


def update_study_state(session: Session, study: Study) -> None:
    """Recompute `study.state` and `study.reason` from its revisions and deliveries."""
    study.state, study.reason = _compute_study_state(session, study)
    if study.replaced_by_id and study.state in FINISHED_STATES:
        study.state, study.reason = StudyState.OBSOLETE, format_obsolete_reason(study)
    is_finished = study.state in (StudyState.DELIVERED, StudyState.REPORTED, StudyState.NOTHING_TO_REPORT)
    if is_finished and (reason := _get_incomplete_fetch_reason(session, study)):
        study.state, study.reason = StudyState.FAILED, "; ".join(filter(None, (reason, study.reason)))
    study.updated_at = now()


def _get_incomplete_fetch_reason(session: Session, study: Study) -> str | None:
    """Return a reason if objects that the last fetch missed have not arrived since, by any route."""
    if not study.incomplete_fetch:
        return None
    received_uids = session.scalars(select(Image.sop_instance_uid).filter_by(study_id=study.id))
    missing_count = len(set(study.incomplete_fetch["uids"]).difference(received_uids))
    archive = study.incomplete_fetch["archive"]
    reason = (
        f"incomplete fetch: {archive} did not send {missing_count} of its objects, so run cavum fetch again"
    )
    return reason if missing_count else None


def format_obsolete_reason(study: Study) -> str:
    return f"its images now belong to study {study.replaced_by_id}"


def _compute_study_state(session: Session, study: Study) -> tuple[str, str | None]:
    latest_revision = session.scalar(
        select(Revision)
        .where(Revision.study_id == study.id, Revision.origin == "automatic")
        .order_by(Revision.id.desc())
        .limit(1)
    )
    if latest_revision and latest_revision.state in (
        RevisionState.FETCHING,
        RevisionState.PENDING,
        RevisionState.DRAFT,
    ):
        is_draft = latest_revision.state == RevisionState.DRAFT
        return StudyState.WAITING if is_draft else StudyState.RECEIVING, latest_revision.reason
    current_revision = session.get(Revision, study.revision_id) if study.revision_id else None
    if (
        latest_revision
        and current_revision
        and (latest_revision.finished_at or now()) <= (current_revision.finished_at or now())
    ):
        latest_revision = None
    if latest_revision and latest_revision.state == RevisionState.FAILED:
        return StudyState.FAILED, latest_revision.reason
    if current_revision is None:
        return (
            (StudyState.NOTHING_TO_REPORT, study.conflict)
            if study.plan
            else (StudyState.NOT_ROUTED, "no route matches it")
        )

    deliveries = session.scalars(select(Delivery).where(Delivery.study_id == study.id)).all()
    relevant_deliveries = [
        delivery
        for delivery in deliveries
        if delivery.state in (DeliveryState.PENDING, DeliveryState.FAILED)
        or (delivery.revision_id == current_revision.id and delivery.state != DeliveryState.SUPERSEDED)
    ]
    reasons = [
        f"{delivery.destination}: {delivery.reason}" for delivery in relevant_deliveries if delivery.reason
    ]
    if latest_revision and latest_revision.reason and latest_revision.reason != NEGLIGIBLE_REASON:
        reasons.append(latest_revision.reason)
    failure_reason = session.scalar(
        select(Analysis.reason)
        .where(
            Analysis.study_id == study.id,
            Analysis.state == AnalysisState.FAILED,
            Analysis.revision_id.is_(None),
        )
        .limit(1)
    )
    if failure_reason:
        reasons.append(f"an image could not be analysed: {failure_reason}")
    reason = "; ".join(dict.fromkeys(reasons)) or None

    if any(delivery.state == DeliveryState.PENDING for delivery in deliveries):
        return StudyState.SENDING, reason
    if any(delivery.state == DeliveryState.FAILED for delivery in deliveries):
        return StudyState.FAILED, reason
    if not current_revision.reportable:
        return (
            (StudyState.FAILED, reason)
            if failure_reason
            else (StudyState.NOTHING_TO_REPORT, current_revision.reason)
        )
    is_delivered = any(
        delivery.revision_id == current_revision.id
        and delivery.state in (DeliveryState.DELIVERED, DeliveryState.PARTIAL)
        for delivery in deliveries
    )
    return StudyState.DELIVERED if is_delivered else StudyState.REPORTED, reason
