"""Queues a replay's studies, at most `MAX_IN_FLIGHT` at a time, so that live studies are not delayed."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.tasks.definitions import DEFAULT_TASK
from worker.auth import audit
from worker.auth.roles import Actor, Role
from worker.config import ModelSelection, ProcessingPlan, Settings
from worker.db import Database, Revision, Study, now
from worker.db.states import DeliveryState, ReplayItemState, RevisionState, StudyState
from worker.db.tables.replays import Replay, ReplayItem
from worker.ingest.routing import accept_unrouted_images, select_study_plan
from worker.replay.deliveries import describe_deliveries, find_delay_cause, list_item_deliveries
from worker.studies import deliveries, revisions, state

MAX_IN_FLIGHT = 16


def dispatch_replays(database: Database, settings: Settings) -> bool:
    """Advance every unfinished replay and return whether work was queued. Safe to call concurrently."""
    with database.read() as session:
        unfinished_ids = session.scalars(select(Replay.id).where(Replay.finished_at.is_(None))).all()
    has_queued = False
    for replay_id in unfinished_ids:
        for _ in range(_record_finished_items(database, replay_id)):
            if not _dispatch_next_item(database, settings, replay_id):
                break
            has_queued = True
    return has_queued


def get_replay_plan(
    session: Session, settings: Settings, replay: Replay, study: Study
) -> ProcessingPlan | None:
    """Return the study's plan, or for an unrouted study that of the route which matches it now.

    If none does, a study that was named gets the default plan. A selection does not include studies that
    the routes exclude, unless it names a task.
    """
    if plan := study.plan or select_study_plan(session, settings, study):
        return plan
    if replay.task or not replay.selection.startswith("selection:"):
        return ProcessingPlan(choices=(ModelSelection(task=replay.task or DEFAULT_TASK),))
    return None


def get_skip_reason(replay: Replay, study: Study, plan: ProcessingPlan | None) -> str | None:
    """Return why `replay` skips `study`, or None if it applies. `plan` is from `get_replay_plan`."""
    if plan is None:
        return "no route matches it: add one and reload the settings, or name the study or a task"
    if study.state == StudyState.NOT_ROUTED and replay.action == "compare":
        return "no route matched it, so it has no result to compare with"
    if replay.action == "resend":
        return (
            "it has no result to send"
            if study.revision_id is None or study.state == StudyState.NOTHING_TO_REPORT
            else None
        )
    if reason := find_task_mismatch(replay, plan):
        return reason
    if replay.action == "analyse" and study.review and not replay.replace_reviewed:
        return f"a reviewer has {study.review} its result"
    if replay.action == "analyse" and not replay.send and study.state in state.OPEN_STATES:
        return state.LIVE_RESULT_PENDING_REASON
    return None


def find_task_mismatch(replay: Replay, plan: ProcessingPlan | None) -> str | None:
    """Return a reason if `plan` lacks the replay's task: the plan's own models would then make the result."""
    tasks = [selection.task for selection in plan.choices] if plan else []
    if replay.task is None or not tasks or replay.task in tasks:
        return None
    model = Path(replay.model).name if replay.model else "the requested model"
    return f"{model} is for the task {replay.task}, and the study's route runs {', '.join(tasks)}"


def _record_finished_items(database: Database, replay_id: int) -> int:
    """Store the outcome of finished items, and return how many more may be dispatched."""
    items = select(ReplayItem).filter_by(replay_id=replay_id)
    with database.read() as session:
        working_items = session.scalars(items.filter_by(state=ReplayItemState.WORKING)).all()
        outcomes = {
            item.study_id: outcome for item in working_items if (outcome := _get_item_outcome(session, item))
        }
        has_waiting_items = (
            session.scalar(items.filter_by(state=ReplayItemState.WAITING).limit(1)) is not None
        )
    is_finished = not has_waiting_items and len(outcomes) == len(working_items)
    if outcomes or is_finished:
        with database.write() as session:
            replay = session.get_one(Replay, replay_id, with_for_update=True)
            for study_id, outcome in outcomes.items():
                _finish_item(session, replay, study_id, *outcome)
            if (
                is_finished
                and session.scalar(items.filter_by(state=ReplayItemState.WORKING).limit(1)) is None
            ):
                replay.finished_at = now()
    return MAX_IN_FLIGHT - len(working_items) + len(outcomes) if has_waiting_items else 0


def _dispatch_next_item(database: Database, settings: Settings, replay_id: int) -> bool:
    with database.write() as session:
        replay = session.get_one(Replay, replay_id, with_for_update=True)
        waiting_query = select(ReplayItem).filter_by(replay_id=replay_id, state=ReplayItemState.WAITING)
        item = session.scalar(waiting_query.order_by(ReplayItem.study_id.desc()).limit(1))
        if item is None:
            return False
        study = state.lock_study(session, item.study_id)
        item.old_revision_id = study.revision_id
        plan = get_replay_plan(session, settings, replay, study)
        if reason := get_skip_reason(replay, study, plan):
            item.state, item.outcome = ReplayItemState.SKIPPED, reason
            return True
        # A small, interactive replay has a higher priority than a bulk one; both are below live studies.
        priority = revisions.BULK_PRIORITY + (replay.total <= MAX_IN_FLIGHT)
        if replay.action == "resend":
            try:
                deliveries.resend_result(
                    session, settings, study, replay.destination_names, replay.requested_by, priority
                )
            except ValueError as error:
                item.state, item.outcome = ReplayItemState.FAILED, str(error)
                return True
        else:
            assert plan
            if study.plan is None:
                accept_unrouted_images(session, study)
            revision = revisions.request_revision(
                session,
                study,
                engine=replay.engine,
                model=replay.model,
                task=replay.task,
                send=replay.send,
                compare=replay.action == "compare",
                priority=priority,
                requested_by=replay.requested_by,
                replay_id=replay.id,
                override_review=replay.replace_reviewed,
            )
            revision.plan = plan.replace_model(replay.engine, replay.model, replay.task)
            item.new_revision_id = revision.id
        item.state = ReplayItemState.WORKING
        return True


def _get_item_outcome(session: Session, item: ReplayItem) -> tuple[str, str | None] | None:
    """Return the item's final state and outcome, or None while it is in progress.

    A delivery that an error delays counts as finished, so that a destination cannot block the replay.
    """
    revision = session.get_one(Revision, item.new_revision_id or item.old_revision_id)
    if revision.state in (RevisionState.FETCHING, RevisionState.PENDING):
        return None
    if revision.state != RevisionState.DONE:
        return revision.state, revision.reason
    if revision.compare:
        return ReplayItemState.DONE, "compared"
    if revision.number is None:
        return (ReplayItemState.SKIPPED if revision.reportable else ReplayItemState.DONE), revision.reason
    item_deliveries = list_item_deliveries(session, session.get_one(Replay, item.replay_id), item.study_id)
    if not item_deliveries:
        return ReplayItemState.DONE, f"revision {revision.number}: not sent"
    pending_deliveries = (delivery for delivery in item_deliveries if delivery.state == DeliveryState.PENDING)
    if not all(find_delay_cause(session, delivery) for delivery in pending_deliveries):
        return None
    return ReplayItemState.DONE, describe_deliveries(session, item_deliveries)


def _finish_item(
    session: Session, replay: Replay, study_id: int, item_state: str, outcome: str | None
) -> None:
    """Store the outcome, and only now audit it: until then the item may be cancelled or may fail."""
    item = session.get(ReplayItem, (replay.id, study_id))
    # Another process may have finished it, or its study may have been erased.
    if item is None or item.state != ReplayItemState.WORKING:
        return
    item.state, item.outcome = item_state, outcome
    action = "replayed" if item_state == ReplayItemState.DONE else f"replay {item_state}"
    detail = f"replay {replay.id}: {outcome}" if outcome else f"replay {replay.id}"
    audit.record_action(session, Actor(replay.requested_by, Role.ADMIN), action, study_id, detail)
