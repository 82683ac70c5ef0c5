"""Creation of deliveries, and the administrator's actions on them."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.config import ArchiveDestination, Destination, ProcessingPlan, Settings
from worker.config.base import DEFAULT_OUTPUTS
from worker.config.router import Router
from worker.db.states import DeliveryState, ReceiptState
from worker.db.tables.studies import Delivery, Output, Receipt, Revision, Study
from worker.db.types import now
from worker.studies.outputs import REPORT_KINDS, STORED_STATES, list_receipts
from worker.studies.queries import get_current_revision
from worker.studies.state import lock_study, log_study_event, update_study_state

MISSING_DESTINATION_REASON = "it is no longer in the settings"


def get_destinations(settings: Settings, plan: ProcessingPlan | None) -> list[Destination]:
    names = _get_destination_names(settings, plan)
    return [
        destination for destination in settings.destinations if names is None or destination.name in names
    ]


def record_missing_destinations(
    session: Session, settings: Settings, study: Study, revision: Revision
) -> None:
    """Add a failed delivery for each destination that the study's plan names and `settings` lack."""
    session.add_all(
        Delivery(
            study_id=study.id,
            revision=revision,
            destination=name,
            state=DeliveryState.FAILED,
            reason=MISSING_DESTINATION_REASON,
            finished_at=now(),
        )
        for name in _get_destination_names(settings, study.plan) or ()
        if settings.get_destination(name) is None
    )


def _get_destination_names(settings: Settings, plan: ProcessingPlan | None) -> Sequence[str] | None:
    """Return the plan's names (None: all). A plan that names a removed one follows its route's list."""
    if plan and not all(map(settings.get_destination, plan.destinations or ())):
        plan = Router(settings.routes).get_plan(plan.route) or plan
    return plan.destinations if plan else None


def get_destination_output_kinds(destination: ArchiveDestination, plan: ProcessingPlan | None) -> list[str]:
    """Return the output kinds of `plan` that `destination` accepts."""
    requested_kinds = (plan and plan.outputs) or destination.outputs or DEFAULT_OUTPUTS
    return [kind for kind in requested_kinds if kind in (destination.outputs or requested_kinds)]


def get_required_output_kinds(settings: Settings, plan: ProcessingPlan | None) -> list[str]:
    """Return the output kinds to write. The defaults are always included, for console downloads."""
    archives = [
        destination
        for destination in get_destinations(settings, plan)
        if isinstance(destination, ArchiveDestination)
    ]
    kinds = {*((plan and plan.outputs) or DEFAULT_OUTPUTS)}.union(
        *(get_destination_output_kinds(destination, plan) for destination in archives)
    )
    return sorted(kinds)


def queue_revision(session: Session, settings: Settings, study: Study, revision: Revision) -> None:
    """Queue a newly published revision. One that withdraws earlier results also goes wherever those went."""
    destinations = get_destinations(settings, study.plan) if revision.reportable else []
    if revision.withdraws_earlier:
        names = session.scalars(select(Delivery.destination).where(Delivery.study_id == study.id)).all()
        destinations += [
            destination
            for destination in settings.destinations
            if destination.name in names and destination not in destinations
        ]
    if revision.reportable:
        record_missing_destinations(session, settings, study, revision)
    for destination in destinations:
        queue_delivery(session, study, revision, destination)


def queue_delivery(
    session: Session, study: Study, revision: Revision, destination: Destination, *, force: bool = False
) -> Delivery | None:
    """Queue `revision` for `destination` in place of any unsent delivery. Return None if it needs none.

    Instances that the destination has already stored are omitted, unless `force` is true.
    """
    earlier_deliveries = session.scalars(
        select(Delivery).where(Delivery.study_id == study.id, Delivery.destination == destination.name)
    ).all()
    outputs: list[Output] = []
    if isinstance(destination, ArchiveDestination):
        outputs = _select_outputs(session, study, revision, destination, force=force)
        # The delivery job writes the note, for the results that the archive has by then.
        is_needed = bool(outputs) or (
            destination.rejection_notes
            and bool(earlier_deliveries)
            and any(
                other.withdraws_earlier
                for other in (revision, *(delivery.revision for delivery in earlier_deliveries))
            )
        )
    else:
        is_needed = revision.reportable or any(
            delivery.state == DeliveryState.DELIVERED or delivery.may_have_arrived
            for delivery in earlier_deliveries
        )
    if is_needed or not force:
        _supersede_unsent(earlier_deliveries)
    if not is_needed:
        return None
    delivery = Delivery(
        study_id=study.id,
        revision=revision,
        destination=destination.name,
        priority=revision.priority,
        is_resend=force,
        receipts=[Receipt(output=output) for output in outputs],
    )
    session.add(delivery)
    return delivery


def list_archives_without_notes(session: Session, settings: Settings, study: Study) -> list[str]:
    """Return the names of the archives that have results of `study`, and accept no rejection notes."""
    names = {
        receipt.delivery.destination
        for receipt in list_receipts(session, study.id)
        if receipt.state in STORED_STATES
    }
    return [
        destination.name
        for destination in settings.destinations
        if destination.name in names
        and isinstance(destination, ArchiveDestination)
        and not destination.rejection_notes
    ]


def _select_outputs(
    session: Session, study: Study, revision: Revision, destination: ArchiveDestination, *, force: bool
) -> list[Output]:
    kinds = get_destination_output_kinds(destination, study.plan)
    receipts = [] if force else list_receipts(session, study.id, destination.name)
    stored_uids = {receipt.output.sop_instance_uid for receipt in receipts if receipt.state in STORED_STATES}
    outputs: dict[str, Output] = {}
    for output in revision.outputs:
        if output.kind in kinds and (destination.all_segmentations or not output.is_optional):
            # Further reports of one kind are variants with another destination's predecessor.
            outputs.setdefault(
                output.kind if output.kind in REPORT_KINDS else output.sop_instance_uid, output
            )
    return [output for output in outputs.values() if output.sop_instance_uid not in stored_uids]


def supersede_results(session: Session, study_id: int) -> None:
    """Stop sending the study's results, whose identity is obsolete. Withdrawals are still sent."""
    query = select(Delivery).join(Revision).where(Delivery.study_id == study_id, Revision.reportable)
    _supersede_unsent(session.scalars(query).all())


def _supersede_unsent(deliveries: Sequence[Delivery]) -> None:
    for delivery in deliveries:
        if delivery.state in (DeliveryState.PENDING, DeliveryState.FAILED):
            delivery.state, delivery.finished_at = DeliveryState.SUPERSEDED, now()


def validate_resend(
    session: Session, settings: Settings, study: Study, destinations: Sequence[str] | None
) -> tuple[Revision, list[Destination]]:
    """Return the revision and the destinations of a resend, or raise `ValueError` if it is impossible."""
    revision = get_current_revision(session, study)
    if revision is None or not revision.reportable:
        raise ValueError("the study has no result to send")
    _validate_identity(study, revision)
    if unknown_names := [name for name in destinations or () if settings.get_destination(name) is None]:
        raise ValueError(f"no destination is named {unknown_names[0]}")
    selected_destinations = get_destinations(
        settings, ProcessingPlan(destinations=tuple(destinations)) if destinations else study.plan
    )
    if any(isinstance(destination, ArchiveDestination) for destination in selected_destinations) and not all(
        output.path for output in revision.outputs
    ):
        raise ValueError("retention has removed its result: analyse it again")
    if not selected_destinations:
        raise ValueError("no destination takes its result")
    return revision, selected_destinations


def resend_result(
    session: Session,
    settings: Settings,
    study: Study,
    destinations: Sequence[str] | None = None,
    actor: str | None = None,
    priority: int | None = None,
) -> list[Delivery]:
    """Queue the current result again, as the same bytes. Raise ValueError if that is impossible."""
    study = lock_study(session, study.id)
    revision, selected_destinations = validate_resend(session, settings, study, destinations)
    deliveries = [
        queue_delivery(session, study, revision, destination, force=True)
        for destination in selected_destinations
    ]
    queued_deliveries = [delivery for delivery in deliveries if delivery]
    if not queued_deliveries:
        raise ValueError("no destination takes its result")
    for delivery in queued_deliveries:
        delivery.priority = delivery.priority if priority is None else priority
    names = ", ".join(delivery.destination for delivery in queued_deliveries)
    log_study_event(session, study, f"Revision {revision.number} queued again for {names}.", actor)
    update_study_state(session, study)
    return queued_deliveries


def retry_delivery(session: Session, delivery: Delivery, actor: str | None = None) -> None:
    """Make a pending, partial or failed delivery due now. Raise ValueError for any other."""
    study = lock_study(session, delivery.study_id)
    session.refresh(delivery)
    if delivery.state not in (DeliveryState.PENDING, DeliveryState.PARTIAL, DeliveryState.FAILED):
        raise ValueError(f"the delivery is already {delivery.state}")
    if delivery.state == DeliveryState.PARTIAL and delivery.revision_id != study.revision_id:
        raise ValueError("a later revision has replaced it")
    _validate_identity(study, delivery.revision)
    for receipt in delivery.receipts:
        if receipt.state == ReceiptState.REFUSED:
            receipt.state, receipt.reason = ReceiptState.PENDING, None
    delivery.state, delivery.attempts, delivery.finished_at = DeliveryState.PENDING, 0, None
    delivery.created_at = delivery.due_at = now()
    log_study_event(session, study, f"Asked to try {delivery.destination} again.", actor)
    update_study_state(session, study)


def _validate_identity(study: Study, revision: Revision) -> None:
    if revision.reportable and (study.replaced_by_id or revision.identity_version != study.identity_version):
        raise ValueError("its result was written under a patient identity that has since been corrected")


def dismiss_delivery(session: Session, delivery: Delivery, actor: str | None = None) -> None:
    """Mark a failed delivery as dismissed, so that its study can finish. Raise ValueError for any other."""
    study = lock_study(session, delivery.study_id)
    session.refresh(delivery)
    if delivery.state != DeliveryState.FAILED:
        raise ValueError(f"the delivery is {delivery.state}, and has not failed")
    delivery.state = DeliveryState.DISMISSED
    log_study_event(session, study, f"The failure to send to {delivery.destination} was dismissed.", actor)
    update_study_state(session, study)
