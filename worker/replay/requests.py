"""Validating, starting and cancelling replays."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from sqlalchemy import ColumnElement, insert, literal, select, update
from sqlalchemy.orm import Session

from models.registry import lookup
from worker.auth import audit
from worker.auth.roles import Actor
from worker.config import Settings
from worker.db import Database, Revision, Study, now
from worker.db.states import ReplayItemState, RevisionState
from worker.db.tables.replays import Replay, ReplayItem
from worker.errors import ConflictError, NotFoundError, RequestError
from worker.formatting.text import normalise_search_text
from worker.replay.dispatch import find_task_mismatch
from worker.replay.progress import get_replay
from worker.review.filters import StudyFilter
from worker.studies import revisions
from worker.studies.queries import find_study


class ReplayRequest(BaseModel):
    # The released name of its OpenAPI schema.
    __qualname__ = "Order"
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    studies: list[str] = Field([], max_length=10_000)
    """Named studies, by UID or by number."""
    selection: StudyFilter | None = None
    """In place of named studies. An empty one selects every study."""
    action: Literal["analyse", "compare", "resend"] = "analyse"
    """Analyse again as a new revision; analyse only to compare; or resend the same bytes."""
    task: str | None = None
    engine: str | None = None
    model: str | None = None
    send: bool | None = None
    """If omitted, named studies are sent, and a selection is not."""
    destination: str | None = None
    """Resend to this destination only."""
    replace_reviewed: bool = False
    """Without this, analysing again skips studies that a reviewer has signed."""
    preview: str | None = Field(None, pattern=r"^[0-9]{1,9}-[0-9a-f]{8}$")
    """From a dry run. Later studies are then excluded, and any other change of the selection is an error."""

    @field_validator("selection", mode="before")
    @classmethod
    def _reject_blank_filters(cls, filters: Any) -> Any:
        """Reject blank values, so that an unset variable in a script does not select every study."""
        for name, value in filters.items() if isinstance(filters, dict) else ():
            if isinstance(value, str) and not normalise_search_text(value):
                raise ValueError(f"{name} is blank: give it a value, or leave it out")
        return filters

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if bool(self.studies) == (self.selection is not None):
            raise ValueError("name studies or select them: one or the other")
        if self.action == "compare" and self.send:
            raise ValueError("a comparison is never sent")
        if self.action == "resend" and (self.task or self.engine or self.model):
            raise ValueError("resending analyses nothing, so it takes no task, engine or model")
        if self.action != "resend" and self.destination:
            raise ValueError("a destination can be chosen only for resending")
        return self

    @property
    def scope(self) -> str:
        count = len(self.studies)
        return (
            f"{count} named {'study' if count == 1 else 'studies'}"
            if count
            else f"selection: {self.selection}"
        )

    @property
    def sends(self) -> bool:
        return self.action != "compare" and (bool(self.studies) if self.send is None else self.send)


def prepare_replay(
    session: Session, settings: Settings, actor: Actor, request: ReplayRequest
) -> tuple[Replay, list[ColumnElement[bool]]]:
    """Validate `request`, and return its unsaved row with the conditions that select its studies."""
    replay, conditions = _build_replay(settings, actor, request), _build_study_conditions(session, request)
    if replay.task:
        plans = session.scalars(select(Study.plan).where(*conditions).distinct())
        mismatches = [find_task_mismatch(replay, plan) for plan in plans]
        if mismatches and all(mismatches):
            raise RequestError(f"That cannot be run: {mismatches[0]}.")
    return replay, conditions


def list_study_ids(session: Session, conditions: Sequence[ColumnElement[bool]]) -> list[int]:
    return sorted(session.connection().scalars(select(Study.id).where(*conditions)).all())


def compute_preview_token(study_ids: Sequence[int]) -> str:
    """Identify the sorted `study_ids` by the largest one and a checksum of all."""
    return f"{max(study_ids, default=0)}-{zlib.crc32(repr(study_ids).encode()):08x}"


def start_replay(database: Database, settings: Settings, actor: Actor, request: ReplayRequest) -> int:
    """Store the replay and its items for the running service to dispatch, and return its id."""
    with database.read() as session:
        replay, conditions = prepare_replay(session, settings, actor, request)
    if request.action == "resend" and not request.sends:
        raise RequestError(
            "Nothing was sent: a selection is resent only with `--send`, or `send` in the API."
        )
    with database.write() as session:
        session.add(replay)
        session.flush()
        items = select(literal(replay.id), Study.id, literal(ReplayItemState.WAITING)).where(*conditions)
        session.execute(insert(ReplayItem).from_select(["replay_id", "study_id", "state"], items))
        study_ids = sorted(session.scalars(select(ReplayItem.study_id).filter_by(replay_id=replay.id)))
        if request.preview not in (None, compute_preview_token(study_ids)):
            raise ConflictError("The studies that match have changed since the preview. Preview it again.")
        if not study_ids:
            raise NotFoundError("No study matches.")
        replay.total = len(study_ids)
        audit.record_action(
            session, actor, "started replay", detail=f"{replay.id}: {replay.purpose}; {replay.selection}"
        )
    return replay.id


def cancel_replay(database: Database, actor: Actor, replay_id: int) -> None:
    """Cancel the items that have no result yet. Finished analyses and queued deliveries are kept."""
    with database.write() as session:
        replay = get_replay(session, replay_id, lock=True)
        if replay.finished_at:
            raise ConflictError(f"Replay {replay_id} has already ended.")
        replay.cancelled_at = now()
        session.execute(
            update(ReplayItem)
            .filter_by(replay_id=replay_id, state=ReplayItemState.WAITING)
            .values(state=ReplayItemState.CANCELLED)
        )
        unfinished_query = select(Revision).where(
            Revision.replay_id == replay_id,
            Revision.state.in_((RevisionState.FETCHING, RevisionState.PENDING)),
        )
        for revision in session.scalars(unfinished_query).all():
            revisions.cancel_replay(session, revision, actor.name)
        audit.record_action(session, actor, "cancelled replay", detail=str(replay_id))


def _build_replay(settings: Settings, actor: Actor, request: ReplayRequest) -> Replay:
    """Validate `request` and build its row, so that an unknown model fails once and not per study."""
    task, model = request.task, request.model
    if request.destination and settings.get_destination(request.destination) is None:
        raise RequestError(f"No destination is named {request.destination}.")
    if task or model or request.engine:
        try:
            bundle = lookup.find_bundle(task, request.engine, model, settings.model_directories)
        except lookup.BundleError as error:
            raise RequestError(f"That cannot be run: {error}.") from error
        if model and task not in (None, bundle.manifest.task):
            raise RequestError(f"The model {model} is for the task {bundle.manifest.task}, not {task}.")
        if model:
            task = bundle.manifest.task
            model = (
                model
                if model == bundle.manifest.name and not Path(model).is_dir()
                else str(bundle.path.absolute())
            )
    return Replay(
        requested_by=actor.name,
        selection=request.scope,
        action=request.action,
        task=task,
        engine=request.engine,
        model=model,
        send=request.sends,
        destination=request.destination,
        replace_reviewed=request.replace_reviewed,
    )


def _build_study_conditions(session: Session, request: ReplayRequest) -> list[ColumnElement[bool]]:
    if request.selection is not None:
        preview_conditions = [Study.id <= int(request.preview.partition("-")[0])] if request.preview else []
        return [*request.selection.build_conditions(), *preview_conditions]
    study_ids = []
    for name in request.studies:
        try:
            study_ids.append(find_study(session, name).id)
        except NotFoundError:
            raise NotFoundError(
                f"There is no study {name}. `cavum fetch` gets a new one from the PACS."
            ) from None
    return [Study.id.in_(study_ids)]
