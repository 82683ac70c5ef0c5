"""API routes for replays."""

from typing import Annotated

from fastapi import APIRouter, Query

from worker.replay import comparison, preview, progress, requests
from worker.web.dependencies import MAX_ID, Admin, Id

router = APIRouter(prefix="/replays", tags=["Replay"])
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=MAX_ID)]


@router.get("")
def list_replays(context: Admin) -> list[progress.Progress]:
    with context.database.read() as session:
        return progress.list_recent_replays(session)


@router.post("", status_code=202)
def start_replay(context: Admin, request: requests.ReplayRequest) -> progress.Progress:
    replay_id = requests.start_replay(context.database, context.settings, context.actor, request)
    with context.database.read() as session:
        return progress.get_progress(session, replay_id)


@router.post("/dry-run", name="dry_run")
def preview_replay(
    context: Admin, request: requests.ReplayRequest, limit: Limit = 50
) -> preview.ReplayPreview:
    """What starting the replay would do."""
    context.record_access("listed studies", detail=request.scope)
    with context.database.read() as session:
        return preview.preview_replay(session, context.settings, context.actor, request, limit)


@router.get("/{replay_id}")
def get_replay(context: Admin, replay_id: Id, limit: Limit = 50, offset: Offset = 0) -> comparison.Outcome:
    """Its progress, and each study's old and new measurements."""
    with context.database.read() as session:
        outcome = comparison.get_outcome(session, replay_id, limit, offset)
    context.record_access("viewed replay", detail=str(replay_id))
    return outcome


@router.post("/{replay_id}/cancel", status_code=204)
def cancel_replay(context: Admin, replay_id: Id) -> None:
    requests.cancel_replay(context.database, context.actor, replay_id)
