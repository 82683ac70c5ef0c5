"""Issuing a signed result again, after the identity was corrected or its images moved to another study."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Revision, Study
from worker.db.states import RevisionState
from worker.pipeline.study_result import StudyResult
from worker.studies.changes import Change, classify_change, get_image_uids
from worker.studies.queries import get_current_revision, load_result
from worker.studies.revisions import publish_revision
from worker.studies.state import log_study_event


def load_carried_result(session: Session, study: Study, automatic_result: StudyResult) -> StudyResult | None:
    """Return the signed result to publish in place of `automatic_result`, or None if none applies."""
    signed_revision = session.get(Revision, study.carried_review_id) if study.carried_review_id else None
    if (
        signed_revision is None
        or classify_change(study, get_current_revision(session, study), automatic_result) == Change.WITHDRAWAL
    ):
        return None
    result = load_result(signed_revision)
    if signed_revision.study_id == study.id:
        return result
    # Another record's review must cover this study: it may not hide a flagged image that nobody has seen.
    if _get_reported_uids(result) - get_image_uids(automatic_result):
        return None
    if automatic_result.flagged and _get_reported_uids(automatic_result) - get_image_uids(result):
        return None
    series_uids = {image.sop_instance_uid: image.series_uid for image in automatic_result.images}
    images = tuple(
        replace(
            image,
            study_uid=study.study_uid,
            series_uid=series_uids.get(image.sop_instance_uid, image.series_uid),
        )
        for image in result.images
    )
    return replace(result, study_uid=study.study_uid, images=images)


def publish_carried_result(
    session: Session,
    settings: Settings,
    study: Study,
    revision: Revision,
    signed_result: StudyResult,
    automatic_result: StudyResult,
) -> None:
    """Publish `revision`, which records `signed_result`, as a review. An automatic revision follows it."""
    assert signed_result.review
    original_revision = session.get_one(Revision, study.carried_review_id)
    revision.origin, revision.review, revision.requested_by = (
        "review",
        original_revision.review,
        original_revision.requested_by,
    )
    revision.withdraws_earlier = original_revision.review != "accepted"
    if original_revision.study_id != study.id:
        study.read_at = original_revision.finished_at
    # With no fingerprint to match, the next automatic revision is offered to the reviewers as late images.
    if (
        _get_reported_uids(automatic_result) - get_image_uids(signed_result)
        or _get_reported_uids(signed_result) - get_image_uids(automatic_result)
        or automatic_result.context != signed_result.context
    ):
        query = select(Revision).filter_by(study_id=study.id, state=RevisionState.DONE)
        for earlier_revision in session.scalars(query.where(Revision.origin != "review")):
            earlier_revision.fingerprint = None
    publish_revision(session, settings, study, revision)
    text = f"Revision {revision.number}: the review by {revision.requested_by} was carried over."
    log_study_event(session, study, text)


def _get_reported_uids(result: StudyResult) -> set[str]:
    return {image.sop_instance_uid for image in result.reported}
