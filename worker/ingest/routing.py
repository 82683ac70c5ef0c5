"""Applying the current routes to studies that were received under other settings."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from dicom_io.errors import UnreadableError
from dicom_io.header import read_header
from worker.config import ProcessingPlan, Settings
from worker.config.router import Router
from worker.db import Database, Delivery, Image, Revision, Study
from worker.db.states import DeliveryState, ImageState, StudyState
from worker.spool import Spool
from worker.studies.deliveries import MISSING_DESTINATION_REASON, get_destinations, queue_delivery
from worker.studies.revisions import list_purged_images
from worker.studies.state import (
    OPEN_STATES,
    delete_analyses,
    lock_study,
    log_study_event,
    queue_analyses,
    reopen_study,
    update_study_state,
)

_UNFINISHED_STATES = (*OPEN_STATES, StudyState.SENDING, StudyState.FAILED)


def update_pending_studies(database: Database, settings: Settings) -> None:
    """Give each unfinished study its route's current plan, and redirect results whose destination is gone."""
    router = Router(settings.routes)
    current_plans = [None, *router.plans]
    with database.read() as session:
        query = select(Study.id, Study.plan).where(Study.state.in_(_UNFINISHED_STATES))
        outdated_ids = {study_id for study_id, plan in session.execute(query) if plan not in current_plans}
        outdated_ids |= {delivery.study_id for delivery in _list_stranded_deliveries(session, settings)}
    for study_id in sorted(outdated_ids):
        with database.write() as session:
            study = lock_study(session, study_id)
            if study.plan:
                plan = router.get_plan(study.plan.route) or select_study_plan(session, settings, study)
                update_plan(session, study, plan or study.plan)
            _redirect_deliveries(session, settings, study)


def update_plan(session: Session, study: Study, plan: ProcessingPlan) -> None:
    """Replace the locked study's plan, and repeat the analyses or the draft that depend on the change."""
    assert study.plan
    plan = _keep_fixed_models(session, study, plan)
    if plan == study.plan:
        return
    has_new_models = plan.choices != study.plan.choices
    study.plan = plan
    log_study_event(session, study, f"The settings changed. It follows the route {plan.route} as it is now.")
    if has_new_models:
        delete_analyses(session, study)
        queue_analyses(session, study)
    if has_new_models or study.state in OPEN_STATES:
        reopen_study(session, study)


def select_study_plan(session: Session, settings: Settings, study: Study) -> ProcessingPlan | None:
    """Return the plan of the first route that any of the study's spooled images matches."""
    router, spool, selected_plan = Router(settings.routes), Spool(settings), None
    for image in session.scalars(select(Image).filter_by(study_id=study.id)):
        with suppress(UnreadableError, OSError):
            if image.path:
                values = read_header(spool.get_path(image.path), router.keywords).values
                called_ae = image.called_ae or settings.listener.ae_title
                plan = router.select_plan(image.calling_ae, called_ae, values)
                if plan and router.has_precedence(plan, selected_plan):
                    selected_plan = plan
    return selected_plan


def accept_unrouted_images(session: Session, study: Study) -> None:
    """Make the study's unrouted images available for analysis, except those whose UID is already in use."""
    other = aliased(Image)
    is_known = select(other.id).where(
        other.sop_instance_uid == Image.sop_instance_uid, other.state != ImageState.NOT_ROUTED
    )
    query = select(Image).filter_by(study_id=study.id, state=ImageState.NOT_ROUTED).where(~is_known.exists())
    latest_by_uid = {image.sop_instance_uid: image for image in session.scalars(query.order_by(Image.id))}
    for image in latest_by_uid.values():
        image.state = ImageState.STORED


def _keep_fixed_models(session: Session, study: Study, plan: ProcessingPlan) -> ProcessingPlan:
    """Return `plan`, with the study's models if it is analysed, a replay chose them or images are purged."""
    assert study.plan
    if plan.choices == study.plan.choices:
        return plan
    revisions = select(Revision.id).filter_by(study_id=study.id).limit(1)
    has_failed_delivery = select(Delivery.id).filter_by(study_id=study.id, state=DeliveryState.FAILED)
    is_analysing = study.state in OPEN_STATES or (
        study.state == StudyState.FAILED and not session.scalar(has_failed_delivery.limit(1))
    )
    was_replayed = session.scalar(revisions.where(Revision.origin == "replay", Revision.number.is_not(None)))
    if is_analysing and not was_replayed and not list_purged_images(session, study.id):
        return plan
    return plan.model_copy(update={"choices": study.plan.choices})


def _list_stranded_deliveries(
    session: Session, settings: Settings, study_id: int | None = None
) -> Sequence[Delivery]:
    """List the unsent deliveries whose destination is, or was at their last attempt, not in the settings."""
    query = select(Delivery).where(
        Delivery.state.in_((DeliveryState.PENDING, DeliveryState.FAILED)),
        Delivery.destination.not_in([destination.name for destination in settings.destinations])
        | (Delivery.reason == MISSING_DESTINATION_REASON),
    )
    return session.scalars(query.filter_by(study_id=study_id) if study_id else query).all()


def _redirect_deliveries(session: Session, settings: Settings, study: Study) -> None:
    """Queue the current result for the route's new destinations, in place of those that are gone."""
    stranded_deliveries = _list_stranded_deliveries(session, settings, study.id)
    revision = session.get(Revision, study.revision_id) if study.revision_id else None
    if not (stranded_deliveries and revision and revision.reportable and revision.send):
        return
    queued_names = [
        delivery.destination for delivery in revision.deliveries if delivery not in stranded_deliveries
    ]
    new_names = [
        destination.name
        for destination in get_destinations(settings, study.plan)
        if destination.name not in queued_names and queue_delivery(session, study, revision, destination)
    ]
    if new_names:
        for delivery in stranded_deliveries:
            delivery.state = DeliveryState.SUPERSEDED
        old_names = ", ".join(sorted({delivery.destination for delivery in stranded_deliveries}))
        text = f"Revision {revision.number} is queued for {', '.join(new_names)} in place of {old_names}."
        log_study_event(session, study, text)
        update_study_state(session, study)
