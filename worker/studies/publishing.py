"""Decides whether and when a written revision becomes the study's current result."""

import logging
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Delivery, Revision, Study, now
from worker.db.states import RevisionState
from worker.pipeline.report_text import format_headline
from worker.pipeline.study_result import StudyResult
from worker.studies.changes import Change, classify_change
from worker.studies.deliveries import get_destinations, queue_delivery
from worker.studies.late_images import record_late_findings
from worker.studies.queries import get_current_revision, get_last_issued_revision, load_result
from worker.studies.revisions import finish_revision, publish_revision
from worker.studies.state import (
    LIVE_RESULT_PENDING_REASON,
    NEGLIGIBLE_REASON,
    OPEN_STATES,
    format_obsolete_reason,
    log_study_event,
    update_study_state,
)

log = logging.getLogger(__name__)

UNCHANGED_REASON = "the findings have not changed"
COMPARISON_REASON = "it is only a comparison"
REVIEWED_REASON = "a reviewer has signed this study"
NOTHING_FOUND_REASON = "it found nothing to report, so the earlier result stands"
NOT_FOUND_HOLD_REASON = "no image shows the CSP so far, and a better one may still arrive"
MEASUREMENTS_HOLD_REASON = "later images change only measurements, and more may still arrive"


def schedule_release(
    session: Session, settings: Settings, study: Study, revision: Revision, result: StudyResult
) -> None:
    """Finalise `revision` now, or keep it as a draft until its release time."""
    assert study.plan
    delay_s, hold_reason = 0.0, None
    if not get_withhold_reason(session, study, revision, result):
        change = classify_change(study, get_current_revision(session, study), result)
        if change == Change.MEASUREMENTS:
            delay_s, hold_reason = study.plan.revision_s, MEASUREMENTS_HOLD_REASON
        elif change == Change.CONCLUSION and result.only_not_found:
            delay_s, hold_reason = study.plan.not_visualised_s, NOT_FOUND_HOLD_REASON
    revision.due_at = max(study.quiet_at, study.last_image_at + timedelta(seconds=delay_s))
    if revision.due_at <= now():
        return finalise_revision(session, settings, study, revision)
    revision.state = RevisionState.DRAFT
    if hold_reason and revision.due_at > study.quiet_at:
        revision.reason = hold_reason
        log_study_event(session, study, f"The report is held: {hold_reason}.")
    return update_study_state(session, study)


def get_withhold_reason(
    session: Session, study: Study, revision: Revision, result: StudyResult
) -> str | None:
    """Return why `result` must not be published, or None."""
    if revision.compare:
        return COMPARISON_REASON
    current_revision = get_current_revision(session, study)
    change = classify_change(study, current_revision, result)
    if change == Change.WITHDRAWAL:
        return None
    is_automatic = revision.origin == "automatic"
    must_replace = change == Change.CORRECTION and not study.review
    if is_automatic and not must_replace and result.fingerprint == _get_model_fingerprint(session, study):
        return UNCHANGED_REASON
    if study.review and not revision.override_review:
        return REVIEWED_REASON
    if current_revision and current_revision.reportable and not result.sendable:
        return NOTHING_FOUND_REASON
    return NEGLIGIBLE_REASON if is_automatic and change == Change.NEGLIGIBLE else None


def _get_model_fingerprint(session: Session, study: Study) -> str | None:
    """Return the fingerprint of the last model output, ignoring reviews and unpublished replays."""
    return session.scalar(
        select(Revision.fingerprint)
        .where(
            Revision.study_id == study.id, Revision.state == RevisionState.DONE, Revision.origin != "review"
        )
        .where(Revision.number.is_not(None) | (Revision.origin == "automatic"))
        .order_by(Revision.finished_at.desc())
        .limit(1)
    )


def finalise_revision(session: Session, settings: Settings, study: Study, revision: Revision) -> None:
    """Publish `revision`, or end it with the reason why it is withheld."""
    current_revision = get_current_revision(session, study)
    result = load_result(revision)
    reason = get_withhold_reason(session, study, revision, result)
    if not reason and not revision.send and study.state in OPEN_STATES:
        # The automatic revision would then count as unchanged, and neither result would be sent.
        reason = LIVE_RESULT_PENDING_REASON
    if reason is None:
        return _publish_and_log(session, settings, study, revision, result)
    if reason == UNCHANGED_REASON:
        session.delete(revision)
        log_study_event(session, study, "The findings have not changed, so no new result is sent.")
        _queue_new_destinations(session, settings, study, current_revision)
    elif reason == NEGLIGIBLE_REASON:
        # Only the latest is kept, for a reviewer to see all images.
        earlier_query = select(Revision).filter_by(study_id=study.id, reason=NEGLIGIBLE_REASON)
        for earlier_revision in session.scalars(earlier_query).all():
            session.delete(earlier_revision)
        finish_revision(session, revision, RevisionState.DONE, reason)
        log_study_event(session, study, f"No new result is sent: {reason}.")
        _queue_new_destinations(session, settings, study, current_revision)
    elif revision.origin == "automatic" and reason == REVIEWED_REASON:
        record_late_findings(session, study, revision)
        log_study_event(session, study, f"Not sent, because {reason}; {revision.reason}.")
    else:
        finish_revision(session, revision, RevisionState.DONE, None if revision.compare else reason)
        log_study_event(session, study, f"Analysed again: {format_headline(result)}. Not sent: {reason}.")
    return update_study_state(session, study)


def _publish_and_log(
    session: Session, settings: Settings, study: Study, revision: Revision, result: StudyResult
) -> None:
    if revision.reportable:
        revision.reason = None
    elif study.replaced_by_id:
        revision.reason = format_obsolete_reason(study)
    elif (last_revision := get_last_issued_revision(session, study)) and last_revision.reportable:
        revision.reason = "the PACS withdrew the images that its result rested on"
    publish_revision(session, settings, study, revision)
    if revision.reportable:
        log_study_event(session, study, f"Revision {revision.number}: {format_headline(result)}.")
    elif revision.withdraws_earlier:
        log_study_event(
            session, study, f"Revision {revision.number} withdraws the results: {revision.reason}."
        )
    else:
        log_study_event(session, study, f"Nothing to report: {revision.reason}.")
    log.info("result ready", extra={"study": study.id, "revision": revision.number, "state": study.state})


def _queue_new_destinations(
    session: Session, settings: Settings, study: Study, current_revision: Revision | None
) -> None:
    """Queue `current_revision` for destinations that a change of route has added."""
    if (
        current_revision
        and current_revision.reportable
        and current_revision.send
        and all(output.path for output in current_revision.outputs)
    ):
        queued_destinations = session.scalars(
            select(Delivery.destination).where(Delivery.study_id == study.id)
        ).all()
        for destination in get_destinations(settings, study.plan):
            if destination.name not in queued_destinations:
                queue_delivery(session, study, current_revision, destination)
