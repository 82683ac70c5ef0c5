"""Automatic results that are newer than a study's current one, and wait for a reviewer."""

from sqlalchemy.orm import Session

from models.conclusion import sort_flags
from worker.db import Revision, Study
from worker.db.states import RevisionState
from worker.pipeline.report_text import format_headline
from worker.pipeline.review_merge import MergedResult, merge_review
from worker.pipeline.study_result import StudyResult
from worker.studies.changes import Change, classify_change
from worker.studies.queries import load_result
from worker.studies.revisions import finish_revision, record_result


def get_unpublished_revision(study: Study) -> Revision | None:
    """Return the latest automatic result that is held or withheld, if it is newer than the current one."""
    revisions = [
        revision
        for revision in study.revisions
        if revision.origin == "automatic"
        and revision.state in (RevisionState.DRAFT, RevisionState.DONE)
        and revision.id > (study.revision_id or 0)
    ]
    return revisions[-1] if revisions else None


def load_reviewable_result(session: Session, study: Study, revision: Revision) -> StudyResult:
    """Return the revision's result. If it is the unpublished one, it includes the study's signed review."""
    if study.review and revision is get_unpublished_revision(study):
        return _merge_current_review(session, study, revision).result
    return load_result(revision)


def record_late_findings(session: Session, study: Study, revision: Revision) -> None:
    """Finish an automatic revision of a signed study without publishing it, and alert the reviewers."""
    merged_result = _merge_current_review(session, study, revision)
    signed_revision = session.get_one(Revision, study.revision_id)
    has_lost_images = classify_change(study, signed_revision, load_result(revision)) == Change.CORRECTION
    # The fingerprint remains the model's: the next automatic result is compared with it.
    fingerprint = revision.fingerprint
    record_result(revision, merged_result.result, revision.outputs)
    revision.fingerprint = fingerprint
    reason = f"images that came after the review show: {merged_result.summary}"
    if has_lost_images:
        headline = format_headline(merged_result.result)
        reason = f"the PACS withdrew an image of the signed result, and the others show: {headline}"
    finish_revision(session, revision, RevisionState.DONE, reason)
    study.flags = sort_flags([*signed_revision.flags, *merged_result.result.flags])  # type: ignore[list-item]
    study.flagged, study.read_at = bool(study.flags), None
    study.review_outdated = has_lost_images or study.flagged or study.review == "rejected"


def _merge_current_review(session: Session, study: Study, revision: Revision) -> MergedResult:
    return merge_review(load_result(session.get_one(Revision, study.revision_id)), load_result(revision))
