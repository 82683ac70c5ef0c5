"""The service's health, derived from the database."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Analysis, Delivery, DestinationState, Receipt, Revision, Study, now
from worker.db.heartbeats import list_live_processes
from worker.db.states import AnalysisState, DeliveryState, ReceiptState, RevisionState
from worker.diagnostics.settings_conflicts import find_running_conflicts
from worker.spool import Spool

ROLES = ("listener", "worker", "delivery", "web")
COMMITMENT_TIMEOUT = timedelta(days=1)


def get_queue_depths(session: Session) -> dict[str, int]:
    queues = {
        "analyse": Analysis.state == AnalysisState.PENDING,
        "report": Revision.state == RevisionState.PENDING,
        "held": Revision.state == RevisionState.DRAFT,
        "fetch": Revision.state == RevisionState.FETCHING,
        "deliver": Delivery.state == DeliveryState.PENDING,
        "commit": Receipt.state == ReceiptState.UNCOMMITTED,
    }
    return {
        name: session.scalar(select(func.count()).where(condition)) or 0 for name, condition in queues.items()
    }


def find_problems(
    session: Session, settings: Settings, roles: Collection[str] = ROLES[:3], host: str | None = None
) -> list[str]:
    """Describe each problem of `roles`. With `host`, each role must be running on that host."""
    running_roles = {
        heartbeat.role for heartbeat in list_live_processes(session) if host in (None, heartbeat.host)
    }
    problems = [f"no {role} process is running" for role in roles if role not in running_roles]
    problems += find_running_conflicts(session)
    stall_cutoff = now() - timedelta(seconds=settings.stalled_after_s)
    if "listener" in roles and Spool(settings).get_free_gb() < settings.retention.refuse_below_gb:
        problems.append("the disk is nearly full, so images are being refused")
    if "worker" in roles and _are_workers_stalled(session, settings):
        problems.append(f"work is waiting, and no worker has finished any in {settings.stalled_after_s:g} s")
    if "delivery" in roles:
        if session.scalar(
            select(Revision.id)
            .where(Revision.state == RevisionState.DRAFT, Revision.due_at < stall_cutoff)
            .limit(1)
        ):
            problems.append("reports are ready and are not being released")
        overdue_query = select(Delivery.destination).where(
            Delivery.state == DeliveryState.PENDING, Delivery.created_at < stall_cutoff
        )
        for name in session.scalars(overdue_query.distinct()).all():
            state = session.scalar(select(DestinationState).filter_by(name=name))
            last_delivered_at = select(func.max(Delivery.finished_at)).filter_by(
                state=DeliveryState.DELIVERED, destination=name
            )
            if state and state.error:
                problems.append(f"{name} cannot be reached: {state.error}")
            elif (session.scalar(last_delivered_at) or stall_cutoff) <= stall_cutoff:
                problems.append(
                    f"results are waiting for {name}, which has accepted none within stalled_after_s"
                )
        uncommitted_query = select(Delivery.destination, func.max(Receipt.reason)).join(Receipt)
        uncommitted_query = uncommitted_query.where(
            Receipt.state == ReceiptState.UNCOMMITTED, Delivery.finished_at < now() - COMMITMENT_TIMEOUT
        )
        for name, reason in session.execute(uncommitted_query.group_by(Delivery.destination)):
            cause = reason or "it has sent no commitment report"
            problems.append(f"{name} has not committed to results in a day, so retention keeps them: {cause}")
    return problems


def _are_workers_stalled(session: Session, settings: Settings) -> bool:
    stall_cutoff = now() - timedelta(seconds=settings.stalled_after_s)
    if session.scalar(
        select(Analysis.id)
        .where(Analysis.state == AnalysisState.PENDING, Analysis.due_at < stall_cutoff)
        .limit(1)
    ):
        return (session.scalar(select(func.max(Analysis.finished_at))) or stall_cutoff) <= stall_cutoff
    active_analyses = select(Analysis.id).where(Analysis.study_id == Study.id)
    active_analyses = active_analyses.where(
        (Analysis.state == AnalysisState.PENDING) | (Analysis.finished_at > stall_cutoff)
    )
    overdue_conditions = (
        Revision.state == RevisionState.PENDING,
        Revision.due_at < stall_cutoff,
        Study.quiet_at < stall_cutoff,
    )
    return bool(
        session.scalar(
            select(Revision.id).join(Study).where(*overdue_conditions, ~active_analyses.exists()).limit(1)
        )
    )
