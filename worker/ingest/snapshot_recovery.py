"""Restores corrections, moves, merges and sent messages from the snapshots in the spool."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Analysis, Delivery, Image, Revision, Study, now
from worker.db.states import DeliveryState, ImageState, RevisionState, StudyState
from worker.db.tables.studies import Snapshot
from worker.ingest.routing import select_study_plan
from worker.pipeline.study_result import StudyResult
from worker.spool import Spool
from worker.studies.conflicts import make_obsolete, schedule_target_report
from worker.studies.identity import get_identity, invalidate_results, set_study_attributes
from worker.studies.revisions import finish_revision, record_result
from worker.studies.sent_results import SentResult
from worker.studies.snapshots import ImageColumns, StudyKey, StudySnapshot, save_snapshots
from worker.studies.state import log_study_event, queue_analyses, reopen_study, update_study_state

SENT_RESULT_REASON = "it may have been sent as a message before the database was lost"
_NON_TEXT_COLUMNS = {"conflict", "identity_version", "former_identities"}


def restore_snapshots(session: Session, settings: Settings, snapshots: Sequence[StudySnapshot]) -> int:
    """Make the database agree with `snapshots`, given oldest first. Return the number of records restored."""
    spool = Spool(settings)
    latest_by_key = {
        (snapshot.study.study_uid, snapshot.study.patient_key): snapshot for snapshot in snapshots
    }
    restored_studies = [
        (_restore_study(session, snapshot), snapshot)
        for snapshot in latest_by_key.values()
        if not _has_current_snapshot(session, spool, snapshot.study)
    ]
    for study, snapshot in restored_studies:
        study.plan = study.plan or select_study_plan(session, settings, study)
        study.replaced_by_id = study.replaced_by_id if snapshot.replaced_by else None
    for study, snapshot in restored_studies:
        # If retention has purged the target, the record has only withdrawn images and reports nothing.
        target = _find_study(session, snapshot.replaced_by) if snapshot.replaced_by else None
        if target and study.replaced_by_id != target.id:
            make_obsolete(session, study, target)
            schedule_target_report(session, study, target)
        elif study.plan:
            queue_analyses(session, study)
            reopen_study(session, study)
        else:
            update_study_state(session, study)
    save_snapshots(session, spool, [study for study, _ in restored_studies])
    return len(restored_studies)


def _find_study(session: Session, key: StudyKey) -> Study | None:
    return session.scalar(select(Study).filter_by(study_uid=key.study_uid, patient_key=key.patient_key))


def _has_current_snapshot(session: Session, spool: Spool, key: StudyKey) -> bool:
    """Return whether the study's recorded snapshot exists. Any other snapshot was left by a crash."""
    study = _find_study(session, key)
    row = session.get(Snapshot, study.id) if study else None
    return row is not None and spool.get_path(row.path).exists()


def _restore_study(session: Session, snapshot: StudySnapshot) -> Study:
    columns = snapshot.study
    study = _find_study(session, columns)
    if study is None:
        session.add(study := Study(state=StudyState.NOT_ROUTED))
    previous_identity = get_identity(study)
    set_study_attributes(study, columns.model_dump(exclude=_NON_TEXT_COLUMNS))
    study.conflict, study.identity_version, study.purged_at = columns.conflict, columns.identity_version, None
    # An `image_id` is a row id of the lost database.
    study.former_identities = [
        {name: value for name, value in former_identity.items() if name != "image_id"}
        for former_identity in columns.former_identities or ()
    ] or None
    session.flush()
    if get_identity(study) != previous_identity:
        invalidate_results(session, study)
    for image_columns in snapshot.images:
        _restore_image(session, study, image_columns)
    for sent_result in snapshot.sent_results:
        _restore_sent_result(session, study, sent_result)
    log_study_event(session, study, "Its identity and images were restored from its snapshot in the spool.")
    return study


def _restore_sent_result(session: Session, study: Study, sent_result: SentResult) -> None:
    """Record that the destinations may have `sent_result`, so that the next report can withdraw it."""
    revision = session.scalar(
        select(Revision).filter_by(study_id=study.id, number=sent_result.number, reportable=True)
    )
    if revision is None:
        revision = Revision(
            study_id=study.id,
            origin="recovery",
            number=sent_result.number,
            identity_version=sent_result.identity_version,
        )
        record_result(revision, StudyResult.from_json(sent_result.result), [])
        # With its fingerprint, an equal result would count as unchanged and never become current.
        revision.fingerprint = None
        session.add(revision)
        finish_revision(session, revision, RevisionState.DONE, SENT_RESULT_REASON)
    known_destinations = {
        delivery.destination for delivery in revision.deliveries if delivery.may_have_arrived
    }
    session.add_all(
        Delivery(
            study_id=study.id,
            revision=revision,
            destination=destination,
            state=DeliveryState.SUPERSEDED,
            may_have_arrived=True,
            finished_at=now(),
        )
        for destination in sent_result.destinations
        if destination not in known_destinations
    )


def _restore_image(session: Session, study: Study, columns: ImageColumns) -> None:
    same_uid_images = session.scalars(
        select(Image).filter_by(sop_instance_uid=columns.sop_instance_uid)
    ).all()
    # A database from a backup may have the file in another record, or the image with an earlier file.
    matches = [image for image in same_uid_images if columns.path and image.path == columns.path]
    matches += [
        image
        for image in same_uid_images
        if image.study_id == study.id
        and {image.state, columns.state} <= {ImageState.STORED, ImageState.WITHDRAWN}
    ]
    if matches:
        image = matches[0]
        if (image.study_id, image.state, image.path) != (study.id, columns.state, columns.path):
            session.execute(delete(Analysis).filter_by(image_id=image.id))
    elif columns.path or columns.state == ImageState.WITHDRAWN:
        session.add(image := Image())
    else:
        # Retention had purged it. If it came again later, its file is received like any other.
        return
    for name, value in (*columns, ("study_id", study.id)):
        setattr(image, name, value)
    session.flush()
