"""The delivery status of a replay's results, read from deliveries that change after the replay ends."""

from collections.abc import Sequence

from sqlalchemy import Select, Subquery, case, func, select
from sqlalchemy.orm import Session, aliased

from worker.db import Delivery, DestinationState
from worker.db.states import DeliveryState, ReplayItemState
from worker.db.tables.replays import Replay, ReplayItem

_ITEM_STATES_BY_DELIVERY_STATE = {
    DeliveryState.FAILED: ReplayItemState.FAILED,
    DeliveryState.DISMISSED: ReplayItemState.FAILED,
    DeliveryState.PENDING: ReplayItemState.SENDING,
    DeliveryState.SUPERSEDED: ReplayItemState.SUPERSEDED,
    DeliveryState.PARTIAL: ReplayItemState.PARTIAL,
}
"""Most severe first. An item with several destinations takes the most severe state."""


def list_item_deliveries(session: Session, replay: Replay, study_id: int) -> Sequence[Delivery]:
    query = _select_deliveries(replay).where(ReplayItem.study_id == study_id)
    return session.scalars(query.order_by(Delivery.destination)).all()


def select_undelivered_items(replay: Replay) -> Subquery:
    """Select `study_id` and `state` of the items that are done but whose result has not arrived in full."""
    severities = {state: rank for rank, state in enumerate(_ITEM_STATES_BY_DELIVERY_STATE)}
    severity = func.min(case(severities, value=Delivery.state))
    state = case(dict(enumerate(_ITEM_STATES_BY_DELIVERY_STATE.values())), value=severity)
    return (
        _select_deliveries(replay)
        .where(ReplayItem.state == ReplayItemState.DONE, Delivery.state != DeliveryState.DELIVERED)
        .with_only_columns(Delivery.study_id, state.label("state"))
        .group_by(Delivery.study_id)
        .subquery()
    )


def describe_deliveries(session: Session, deliveries: Sequence[Delivery]) -> str:
    descriptions = "; ".join(_describe_delivery(session, delivery) for delivery in deliveries)
    return f"revision {deliveries[0].revision.number}: {descriptions}"


def find_delay_cause(session: Session, delivery: Delivery) -> str | None:
    """Return the error that delays the pending `delivery`: its destination's, its own or a predecessor's."""
    name = delivery.destination
    reasons = select(Delivery.reason).filter_by(
        study_id=delivery.study_id, destination=name, state=DeliveryState.PENDING
    )
    destination_error = session.scalar(select(DestinationState.error).filter_by(name=name))
    return destination_error or next(filter(None, session.scalars(reasons).all()), None)


def _select_deliveries(replay: Replay) -> Select[Delivery]:
    """Select one delivery per item and destination: a successful one if there is any, else the latest."""
    revision_id = ReplayItem.old_revision_id if replay.action == "resend" else ReplayItem.new_revision_id
    other = aliased(Delivery)
    is_delivered, other_is_delivered = (row.state == DeliveryState.DELIVERED for row in (Delivery, other))
    preferred_deliveries = select(other.id).where(
        other.revision_id == Delivery.revision_id,
        # Concatenated, so that SQLite uses the index on the revision and not the one on the destination.
        other.destination + "" == Delivery.destination,
        other.created_at >= replay.created_at,
        case((is_delivered == other_is_delivered, other.id > Delivery.id), else_=other_is_delivered),
    )
    query = select(Delivery).join(ReplayItem, revision_id == Delivery.revision_id)
    query = query.where(ReplayItem.replay_id == replay.id, Delivery.created_at >= replay.created_at)
    if replay.destination:
        query = query.where(Delivery.destination == replay.destination)
    return query.where(~preferred_deliveries.exists())


def _describe_delivery(session: Session, delivery: Delivery) -> str:
    name = delivery.destination
    match delivery.state:
        case DeliveryState.DELIVERED:
            return f"sent to {name}"
        case DeliveryState.PARTIAL:
            return f"sent to {name} in part ({delivery.reason})"
        case DeliveryState.PENDING:
            cause = find_delay_cause(session, delivery)
            return f"queued for {name}" + (f", which has not taken it yet ({cause})" if cause else "")
        case DeliveryState.SUPERSEDED:
            return f"not sent to {name}, because a later revision replaced it"
    return f"not sent to {name} ({delivery.reason})"
