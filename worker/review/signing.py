"""Validates a reviewer's decision, encodes it as DICOM objects, and saves and queues the revision."""

from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from worker.auth import audit
from worker.auth.roles import Actor
from worker.config import Settings
from worker.db import Database, Revision, Study, now
from worker.db.states import ImageState, RevisionState
from worker.errors import ConflictError, RequestError
from worker.pipeline.corrections import sign_result
from worker.pipeline.report_text import format_headline
from worker.pipeline.study_result import Review, StudyResult
from worker.review import worklist
from worker.review.decision import Decision, apply_edits
from worker.review.preview import list_result_changes
from worker.spool import Spool
from worker.studies import revisions, state
from worker.studies.conflicts import get_obsolete_reason
from worker.studies.late_images import get_unpublished_revision, load_reviewable_result
from worker.studies.outputs import RenderedOutput, save_outputs
from worker.studies.queries import get_current_revision, load_result


class OutdatedReviewError(ConflictError):
    """The study changed between the reviewer's viewing it and signing it."""


@dataclass(frozen=True)
class PreparedReview:
    """What a decision would sign."""

    reviewed_result: StudyResult
    """The result before the decision."""
    signed_result: StudyResult
    overruled_revision: Revision | None
    """The withheld result of later images, which `signed_result` leaves out."""


def prepare_review(
    session: Session, settings: Settings, actor: Actor, study: Study, decision: Decision
) -> PreparedReview:
    """Validate and apply `decision`, without saving anything."""
    if actor.full_name is None:
        raise RequestError("A review is signed by a person, and this token acts as no user.")
    revision = _get_reviewed_revision(session, study, decision)
    reviewed_result = load_reviewable_result(session, study, revision)
    try:
        result = apply_edits(reviewed_result, decision)
    except ValueError as error:
        raise RequestError(f"The correction cannot be used: {error}.") from error
    if not (reviewed_result.sendable or result.sendable):
        raise RequestError("Nothing was found in this study, so there is nothing to review.")
    comment = (
        decision.comment if "comment" in decision.model_fields_set else get_signed_comment(session, study)
    )
    organisation = settings.web.organisation
    review = Review(decision.verdict, actor.full_name, now(), organisation, " ".join(comment.split()))
    return PreparedReview(
        reviewed_result, sign_result(result, review), _get_overruled_revision(study, decision)
    )


def get_signed_comment(session: Session, study: Study) -> str:
    """Return the comment of the study's current review, unless that is a rejection."""
    if study.review in (None, "rejected"):
        return ""
    review = load_result(session.get_one(Revision, study.revision_id)).review
    return review.comment if review else ""


def _get_reviewed_revision(session: Session, study: Study, decision: Decision) -> Revision:
    if obsolete_reason := get_obsolete_reason(session, study):
        raise ConflictError(obsolete_reason)
    current_revision = get_current_revision(session, study)
    for revision in (current_revision, get_unpublished_revision(study)):
        if revision and revision.id == decision.revision_id:
            return revision
    if current_revision and current_revision.review and current_revision.id > decision.revision_id:
        raise OutdatedReviewError(
            "The result has changed since you opened it:"
            f" {current_revision.requested_by} has {current_revision.review} it."
        )
    raise OutdatedReviewError("The result has changed since you opened it.")


def _get_overruled_revision(study: Study, decision: Decision) -> Revision | None:
    # A draft is not overruled: its images are reported again after the review. Nor is an unsigned
    # study's withheld result, which differs only negligibly.
    revision = get_unpublished_revision(study) if study.review else None
    if revision and revision.state == RevisionState.DONE and revision.id != decision.revision_id:
        return revision
    return None


def submit_review(
    database: Database, settings: Settings, actor: Actor, study_id: int, decision: Decision
) -> tuple[PreparedReview, Revision]:
    """Sign and publish `decision`. If the study has changed meanwhile, only record the attempt, and raise."""
    try:
        return _save_review(database, settings, actor, study_id, decision)
    except OutdatedReviewError as error:
        with database.write() as session:
            study = state.lock_study(session, study_id)
            text = f"A review was not applied ({_describe_decision(session, study, decision)}). {error}"
            state.log_study_event(session, study, text, actor.full_name)
            audit.record_action(session, actor, "review not applied", study_id, decision.verdict)
        raise ConflictError(
            f"{error} Your review was not applied, and is recorded in the journal."
        ) from error


def _describe_decision(session: Session, study: Study, decision: Decision) -> str:
    parts: list[str] = [decision.verdict]
    revision = session.get(Revision, decision.revision_id)
    if decision.has_edits and revision and revision.study_id == study.id and revision.result:
        result = load_result(revision)
        with suppress(ValueError):
            edited_result = apply_edits(result, decision)
            parts += [format_headline(edited_result), *list_result_changes(result, edited_result)]
    if comment := " ".join(decision.comment.split()):
        parts.append(f"comment: {comment}")
    return "; ".join(part.removesuffix(".") for part in parts)


def _save_review(
    database: Database, settings: Settings, actor: Actor, study_id: int, decision: Decision
) -> tuple[PreparedReview, Revision]:
    with database.read() as session:
        study = session.get_one(Study, study_id)
        prepared_review = prepare_review(session, settings, actor, study, decision)
        try:
            rendered_outputs = _build_outputs(session, settings, study, prepared_review.signed_result)
        except UnreadableError as error:
            raise ConflictError(f"An image can no longer be read: {error}.") from error
        current_revision_id, identity_version = study.revision_id, study.identity_version
    with (
        save_outputs(database, Spool(settings), study_id, rendered_outputs) as outputs,
        database.write() as session,
    ):
        study = state.lock_study(session, study_id)
        reviewed_revision = _get_reviewed_revision(session, study, decision)
        if study.revision_id != current_revision_id:
            raise OutdatedReviewError("The result was sent while it was being signed.")
        if study.identity_version != identity_version:
            raise OutdatedReviewError("The patient's details were corrected while it was being signed.")
        _record_overruling(session, actor, study, decision)
        if reviewed_revision.state == RevisionState.DRAFT:
            revisions.finish_revision(session, reviewed_revision, RevisionState.DONE, "reviewed while held")
            state.update_study_state(session, study)
        worklist.set_read_status(study, read=True)
        revision = revisions.add_reviewed_revision(
            session, settings, study, prepared_review.signed_result, outputs
        )
        detail = f"{decision.verdict}, revision {revision.number}"
        audit.record_action(session, actor, "reviewed", study_id, detail)
        return prepared_review, revision


def _record_overruling(session: Session, actor: Actor, study: Study, decision: Decision) -> None:
    """Log that later images are left out. If they are flagged, the reviewer must have named them."""
    if (overruled_revision := _get_overruled_revision(study, decision)) is None:
        return
    if study.review_outdated and decision.overruled_revision_id != overruled_revision.id:
        raise OutdatedReviewError(
            f"It leaves out a later result ({overruled_revision.reason}):"
            f" review revision_id {overruled_revision.id},"
            " or name it as overruled_revision_id."
        )
    text = f"Signed without a later result ({overruled_revision.reason})."
    state.log_study_event(session, study, text, actor.full_name)


def _build_outputs(
    session: Session, settings: Settings, study: Study, result: StudyResult
) -> list[RenderedOutput]:
    # Imported lazily, so that the web process loads highdicom only on the first review.
    from worker.studies.rendering import load_render_context, render_outputs

    reported_uids = {image.sop_instance_uid for image in result.reported}
    if not result.rejected and any(
        image.state == ImageState.WITHDRAWN and image.sop_instance_uid in reported_uids
        for image in study.images
    ):
        raise ConflictError("An image of this result has been withdrawn. Review the result without it.")
    context = load_render_context(session, settings, study)
    if not reported_uids <= context.sources.keys():
        raise ConflictError("Retention has removed the images. A replay fetches them from the PACS again.")
    return render_outputs(result, replace(context, kinds={"sr", "capture", *context.kinds}))
