"""API routes for the service's status, its destinations and failed deliveries."""

import time
from collections.abc import Callable

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy.orm import Session

from worker.auth import audit
from worker.db import Delivery
from worker.diagnostics import status
from worker.errors import ConflictError, NotFoundError
from worker.studies import deliveries
from worker.web.dependencies import Admin, Id, RequestContext

router = APIRouter(tags=["Operations"])


class Echo(BaseModel):
    answered: bool
    detail: str


@router.get("/live", name="live")
async def get_liveness() -> dict[str, bool]:
    """Liveness probe of the web process. Needs no token."""
    return {"live": True}


@router.get("/status")
def get_status(context: Admin) -> status.Overview:
    """Queues, processes, destinations and failures. It names no patient."""
    with context.database.read() as session:
        return status.get_overview(session, context.settings)


@router.post("/destinations/{name:path}/echo")
def echo(context: Admin, name: str) -> Echo:
    # Imported lazily, so that the web process loads pynetdicom only when it is needed.
    from worker.delivery.echo import echo_and_record

    if (destination := context.settings.get_destination(name)) is None:
        raise NotFoundError(f"No destination is named {name}.")
    started_at = time.monotonic()
    if cause := echo_and_record(context.database, context.settings, destination):
        return Echo(answered=False, detail=cause)
    return Echo(answered=True, detail=f"Answered in {(time.monotonic() - started_at) * 1000:.0f} ms")


@router.post("/deliveries/{delivery_id}/retry", status_code=204)
def retry_delivery(context: Admin, delivery_id: Id) -> None:
    _change_delivery(context, delivery_id, deliveries.retry_delivery, "retried")


@router.post("/deliveries/{delivery_id}/dismiss", status_code=204)
def dismiss_delivery(context: Admin, delivery_id: Id) -> None:
    """Dismiss a failed delivery. Retention may then remove its study's files."""
    _change_delivery(context, delivery_id, deliveries.dismiss_delivery, "dismissed")


def _change_delivery(
    context: RequestContext,
    delivery_id: int,
    change: Callable[[Session, Delivery, str], None],
    action: str,
) -> None:
    with context.database.write() as session:
        if (delivery := session.get(Delivery, delivery_id)) is None:
            raise NotFoundError("There is no such delivery.")
        try:
            change(session, delivery, context.actor.name)
        except ValueError as error:
            raise ConflictError(f"It cannot be {action}: {error}.") from error
        audit.record_action(
            session, context.actor, f"{action} delivery", delivery.study_id, delivery.destination
        )
