"""The dry run of a replay."""

from pydantic import BaseModel, ConfigDict
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.auth.roles import Actor
from worker.config import Settings
from worker.db import Output, Study
from worker.db.tables.replays import Replay
from worker.replay import requests
from worker.replay.dispatch import get_replay_plan, get_skip_reason
from worker.review import worklist
from worker.studies import deliveries, revisions


class PreviewStep(BaseModel):
    # The released name of its OpenAPI schema.
    __qualname__ = "Step"

    study: worklist.Entry
    would: str


class ReplayPreview(BaseModel):
    # The released name of its OpenAPI schema.
    __qualname__ = "DryRun"
    model_config = ConfigDict(use_attribute_docstrings=True)

    total: int
    reviewed: int
    """How many of them a reviewer has signed."""
    results_removed: int
    """For a resend: how many of them have lost their DICOM results to retention."""
    sends: bool
    steps: list[PreviewStep]
    """One for each of the newest studies, up to `limit`."""
    preview: str
    """Pass it as `preview` when starting the replay, to replay exactly these studies."""


def preview_replay(
    session: Session, settings: Settings, actor: Actor, request: requests.ReplayRequest, limit: int
) -> ReplayPreview:
    replay, conditions = requests.prepare_replay(session, settings, actor, request)
    study_ids = requests.list_study_ids(session, conditions)
    count_query = select(func.count(Study.id)).where(*conditions)
    reviewed_count = session.scalar(count_query.where(Study.review.is_not(None))) or 0
    removed_count = 0
    if replay.action == "resend":
        # `+ ""`, so that SQLite uses the index on the revision and not the one on the path.
        removed_outputs = select(Output.id).where(
            Output.revision_id == Study.revision_id, (Output.path + "").is_(None)
        )
        removed_count = session.scalar(count_query.where(removed_outputs.exists())) or 0
    listed_studies = session.scalars(
        select(Study).where(Study.id.in_(study_ids[-limit:])).order_by(Study.id.desc())
    )
    exclusions = {
        study: _describe_exclusion(session, settings, replay, study) for study in listed_studies.all()
    }
    steps = [
        PreviewStep(
            study=worklist.get_entry(session, study.id),
            would=exclusion or _describe_action(session, replay, study),
        )
        for study, exclusion in exclusions.items()
    ]
    has_unlisted_results = len(study_ids) > max(len(steps), removed_count)
    return ReplayPreview(
        total=len(study_ids),
        reviewed=reviewed_count,
        results_removed=removed_count,
        sends=request.sends and (None in exclusions.values() or has_unlisted_results),
        steps=steps,
        preview=requests.compute_preview_token(study_ids),
    )


def _describe_exclusion(session: Session, settings: Settings, replay: Replay, study: Study) -> str | None:
    """Return why nothing would be done with `study`, or None if the replay applies to it."""
    if reason := get_skip_reason(replay, study, get_replay_plan(session, settings, replay, study)):
        return f"pass over: {reason}"
    if replay.action == "resend":
        try:
            deliveries.validate_resend(session, settings, study, replay.destination_names)
        except ValueError as error:
            return f"fail: {error}"
    return None


def _describe_action(session: Session, replay: Replay, study: Study) -> str:
    needs_retrieval = replay.action != "resend" and revisions.list_purged_images(session, study.id)
    return f"fetch from the PACS, {replay.purpose}" if needs_retrieval else replay.purpose
