"""Each destination's condition, derived from its deliveries and from the last attempt to reach it."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker import config
from worker.db import Delivery, DestinationState
from worker.db.states import DeliveryState


class DestinationCondition(StrEnum):
    UNTRIED = "untried"
    UP = "up"
    PARTIAL = "partial"
    """It refused some objects of the latest delivery."""
    UNDELIVERED = "undelivered"
    """A delivery to it has failed, and has been neither retried nor dismissed."""
    FAILING = "failing"
    """It can be reached, but did not store a result, which is being retried."""
    DOWN = "down"
    """The last delivery or echo could not reach it."""


@dataclass(frozen=True)
class Destination:
    name: str
    kind: str
    address: str
    pending: int
    error: str | None
    """The cause of any condition but `untried` and `up`."""
    down_since: datetime | None
    reached_at: datetime | None
    condition: DestinationCondition
    failed: int
    """The number of deliveries that have failed, and are not retried automatically."""
    delivered_at: datetime | None


def list_destinations(session: Session, settings: config.Settings) -> list[Destination]:
    return [_get_destination(session, destination) for destination in settings.destinations]


def describe_warnings(destination: Destination) -> list[str]:
    """Return the Operations page's warnings for `destination`: none if it accepts every result."""
    name, warnings = destination.name, []
    is_down = destination.condition == DestinationCondition.DOWN
    retry_text = f" Results waiting, and retried automatically: {destination.pending:,}."
    if is_down:
        warnings.append(
            f"{name} is not answering: {destination.error}.{retry_text if destination.pending else ''}"
        )
    elif destination.condition == DestinationCondition.FAILING:
        warnings.append(f"{name} answers, but does not store results: {destination.error}.{retry_text}")
    elif destination.condition == DestinationCondition.PARTIAL:
        warnings.append(f"{name} refused part of the latest result: {destination.error}.")
    if destination.failed:
        warnings.append(
            f"Failed deliveries to {name}, which are not sent again until retried: {destination.failed:,}."
        )
    return warnings


def _get_destination(session: Session, destination: config.Destination) -> Destination:
    destination_deliveries = select(Delivery).filter_by(destination=destination.name)

    def count_deliveries(state: DeliveryState) -> int:
        query = destination_deliveries.filter_by(state=state).with_only_columns(func.count(Delivery.id))
        return session.scalar(query) or 0

    def find_latest(state: DeliveryState, min_attempts: int = 0) -> Delivery | None:
        query = destination_deliveries.filter_by(state=state).where(Delivery.attempts >= min_attempts)
        return session.scalar(query.order_by(Delivery.id.desc()).limit(1))

    reachability = (
        session.scalar(select(DestinationState).filter_by(name=destination.name)) or DestinationState()
    )
    # `attempts` counts only those that reached the destination.
    last_retried, last_failed = (
        find_latest(DeliveryState.PENDING, min_attempts=1),
        find_latest(DeliveryState.FAILED),
    )
    last_partial, last_delivered = find_latest(DeliveryState.PARTIAL), find_latest(DeliveryState.DELIVERED)
    if reachability.down_since:
        condition, error = DestinationCondition.DOWN, reachability.error
    elif last_retried:
        condition, error = DestinationCondition.FAILING, last_retried.reason
    elif last_failed:
        condition, error = DestinationCondition.UNDELIVERED, last_failed.reason
    elif last_partial and not (last_delivered and last_delivered.id > last_partial.id):
        condition, error = DestinationCondition.PARTIAL, last_partial.reason
    else:
        condition = DestinationCondition.UP if reachability.reached_at else DestinationCondition.UNTRIED
        error = None
    return Destination(
        name=destination.name,
        kind=destination.kind,
        address=destination.address,
        pending=count_deliveries(DeliveryState.PENDING),
        error=error,
        down_since=reachability.down_since,
        reached_at=reachability.reached_at,
        condition=condition,
        failed=count_deliveries(DeliveryState.FAILED),
        delivered_at=last_delivered.finished_at if last_delivered else None,
    )
