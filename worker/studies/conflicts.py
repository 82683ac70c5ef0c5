"""Resolution of two records that share a Study Instance UID or images: move, merge, or keep apart."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session, aliased

from worker.db import Analysis, Image, Revision, Study, now
from worker.db.states import ImageState
from worker.errors import ConflictError
from worker.pipeline.image_result import InstanceResult
from worker.studies.deliveries import supersede_results
from worker.studies.identity import add_former_identity, get_identity
from worker.studies.revisions import cancel_replay
from worker.studies.state import (
    PATIENT_CONFLICT_REASON,
    lock_studies,
    log_study_event,
    queue_analyses,
    reopen_study,
    update_study_state,
    withdraw_image,
)

Action = Literal["move", "merge", "keep-apart"]

SHARED_IMAGES_REASON = "Some of its images also came as part of another study, or another patient's."
MOVED_REASON = "an administrator moved it to another study"

_OTHER_IMAGE = aliased(Image)


def select_image_sharing_ids(study: Study) -> Select[int]:
    """Select the ids of the records that have an image of `study`, which is one of them."""
    return (
        select(_OTHER_IMAGE.study_id)
        .join(Image, Image.sop_instance_uid == _OTHER_IMAGE.sop_instance_uid)
        .where(Image.study_id == study.id)
    )


def list_conflicting_studies(session: Session, study: Study) -> Sequence[Study]:
    """Return the other records that have the UID of `study` or one of its images."""
    study_ids = select_image_sharing_ids(study).union(
        select(Study.id).where(Study.study_uid == study.study_uid)
    )
    query = select(Study).where(Study.id.in_(study_ids), Study.id != study.id).order_by(Study.id)
    return session.scalars(query.where(Study.replaced_by_id.is_(None) | Study.conflict.is_not(None))).all()


def get_obsolete_reason(session: Session, study: Study) -> str | None:
    """Return why `study` may be filed under the wrong patient and must not be signed, or None."""
    if study.replaced_by_id:
        return f"This record is obsolete: its images now belong to study {study.replaced_by_id}."
    if not study.conflict:
        return None
    later_study_id = session.scalar(
        select_image_sharing_ids(study)
        .where(_OTHER_IMAGE.study_id != study.id, _OTHER_IMAGE.id > Image.id)
        .where(Image.state == ImageState.STORED, _OTHER_IMAGE.state == ImageState.STORED)
        .limit(1)
    )
    if later_study_id is None:
        return None
    return (
        f"Its images were sent again as study {later_study_id}, so this record may be obsolete."
        " An administrator must resolve the conflict first."
    )


def resolve_conflict(
    session: Session, study: Study, action: Action, target_id: int | None, actor: str | None = None
) -> Study:
    """Resolve the conflict between `study` and the record `target_id`, and return that record.

    `target_id` may be None if there is only one. Raise `ConflictError` if `action` is not possible.
    """
    other_studies = list_conflicting_studies(session, study)
    candidates = [other for other in other_studies if target_id in (None, other.id)]
    if not candidates:
        subject = "No other record" if target_id is None else f"Study {target_id} is not a record that"
        raise ConflictError(f"{subject} shares the study UID or images of study {study.id}.")
    if len(candidates) > 1:
        study_ids = ", ".join(str(other.id) for other in candidates)
        raise ConflictError(f"Study {study.id} conflicts with studies {study_ids}: give one as `target`.")
    target = candidates[0]
    lock_studies(session, (study.id, target.id))
    if action == "keep-apart":
        for record, other in ((study, target), (target, study)):
            log_study_event(session, record, f"Confirmed as distinct from study {other.id}.", actor)
    elif study.replaced_by_id:
        raise ConflictError(f"Study {study.id} is already obsolete.")
    elif action == "move":
        _move_shared_images(session, study, target, actor)
    elif study.study_uid != target.study_uid:
        raise ConflictError(
            "Records with different study UIDs cannot be merged. Move the shared images instead."
        )
    else:
        merge_studies(session, study, target, actor)
    clear_conflict(session, study, target)
    return target


def clear_conflict(session: Session, first: Study, second: Study) -> None:
    """Clear the conflict of two records, except where it concerns a third record or a quarantined image."""
    for record, other in ((first, second), (second, first)):
        is_between_records = record.conflict in (PATIENT_CONFLICT_REASON, SHARED_IMAGES_REASON)
        has_other_conflict = any(
            candidate.conflict and candidate.id != other.id
            for candidate in list_conflicting_studies(session, record)
        )
        if is_between_records and (record.replaced_by_id or not has_other_conflict):
            record.conflict = None


def merge_studies(session: Session, source: Study, target: Study, actor: str | None = None) -> None:
    """Give all images of `source` to `target`, whose identity they take, and make `source` obsolete."""
    _reinstate_moved_images(session, target, source)
    target_uids = {
        image.sop_instance_uid
        for image in _list_images(session, target)
        if image.state != ImageState.REPEATED
    }
    target.plan = target.plan or source.plan
    has_same_models = bool(source.plan and target.plan and source.plan.choices == target.plan.choices)
    _cancel_replays(session, source, actor)
    for image in _list_images(session, source):
        if image.sop_instance_uid in target_uids and image.state != ImageState.REPEATED:
            continue
        image.study_id = target.id
        if has_same_models or image.state == ImageState.REPEATED:
            session.execute(update(Analysis).filter_by(image_id=image.id).values(study_id=target.id))
        else:
            session.execute(delete(Analysis).filter_by(image_id=image.id))
    log_study_event(session, target, f"Study {source.id} was merged into this one.", actor)
    log_study_event(session, source, f"Merged into study {target.id}.", actor)
    make_obsolete(session, source, target)
    schedule_target_report(session, source, target)


def _move_shared_images(session: Session, source: Study, target: Study, actor: str | None) -> None:
    """Withdraw from `source` the images that `target` has. `source` is obsolete if no head remains."""
    _reinstate_moved_images(session, target, source)
    usable_states = ImageState.STORED, ImageState.REPEATED
    target_uids = {
        image.sop_instance_uid for image in _list_images(session, target) if image.state in usable_states
    }
    images = _list_images(session, source)
    shared_images = [image for image in images if image.sop_instance_uid in target_uids]
    if not shared_images:
        raise ConflictError(
            f"Study {target.id} has none of the images of study {source.id}, so none can be moved."
            " If they are one patient, merge them."
        )
    for image in shared_images:
        if image.state in usable_states:
            withdraw_image(session, image, MOVED_REASON)
    log_study_event(
        session, target, f"{len(shared_images)} images were moved here from study {source.id}.", actor
    )
    log_study_event(session, source, f"{len(shared_images)} images were moved to study {target.id}.", actor)
    if not _may_show_findings(session, source):
        _cancel_replays(session, source, actor)
        make_obsolete(session, source, target)
    elif source.plan:
        reopen_study(session, source)
    schedule_target_report(session, source, target)


def _may_show_findings(session: Session, study: Study) -> bool:
    """Return whether an image of `study` is recognised by a model, or has not been analysed yet."""
    query = select(Analysis.findings).filter_by(study_id=study.id, revision_id=None)
    return any(
        not findings or any(image.recognised for image in InstanceResult.from_json(findings).images)
        for findings in session.scalars(query)
    )


def _reinstate_moved_images(session: Session, target: Study, source: Study) -> None:
    """Undo an earlier move in the opposite direction."""
    source_uids = {image.sop_instance_uid for image in _list_images(session, source)}
    for image in _list_images(session, target):
        if image.reason == MOVED_REASON and (target.replaced_by_id or image.sop_instance_uid in source_uids):
            image.state, image.reason = ImageState.STORED, None
    target.replaced_by_id = None


def make_obsolete(session: Session, source: Study, target: Study) -> None:
    """Replace `source` by `target`. The next report of `source` has no images and withdraws its results."""
    for image in _list_images(session, source):
        if image.state in (ImageState.STORED, ImageState.REPEATED):
            withdraw_image(session, image, MOVED_REASON)
    source.replaced_by_id, source.read_at, source.quiet_at = target.id, now(), now()
    supersede_results(session, source.id)
    if source.study_uid == target.study_uid:
        add_former_identity(target, get_identity(source))
    if source.plan:
        reopen_study(session, source)
    else:
        update_study_state(session, source)


def schedule_target_report(session: Session, source: Study, target: Study) -> None:
    """Report `target` again, with the review of `source` if it has one."""
    last_result_query = select(Revision).filter_by(study_id=source.id, reportable=True)
    last_result = session.scalar(
        last_result_query.where(Revision.number.is_not(None)).order_by(Revision.number.desc()).limit(1)
    )
    if last_result and last_result.review and target.review:
        log_study_event(
            session, target, f"The review of study {source.id} was not carried over: this study is signed."
        )
    elif last_result and last_result.review:
        target.carried_review_id = last_result.id
    if target.plan:
        queue_analyses(session, target)
        reopen_study(session, target)


def _cancel_replays(session: Session, study: Study, actor: str | None) -> None:
    for revision in session.scalars(select(Revision).filter_by(study_id=study.id, origin="replay")).all():
        cancel_replay(session, revision, actor)


def _list_images(session: Session, study: Study) -> Sequence[Image]:
    return session.scalars(select(Image).filter_by(study_id=study.id)).all()
