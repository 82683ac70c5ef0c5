"""Failures that need an administrator, with the API paths that resolve them. No patient details."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from worker.db import Analysis, Delivery, Study
from worker.db.states import AnalysisState, DeliveryState, StudyState

MAX_LISTED_FAILURES = 50


@dataclass(frozen=True)
class Failure:
    study_id: int
    at: datetime
    what: str
    cause: str
    retry: str | None
    """The API path that retries it."""
    dismiss: str | None
    """The API path that dismisses it."""
    is_retrying: bool = False
    """Whether it is retried automatically."""


def list_failures(session: Session) -> list[Failure]:
    """Return the newest failures. Retried and partial deliveries come last, as there may be one per study."""
    failed_query = select(Delivery).filter_by(state=DeliveryState.FAILED)
    refused_query = (
        select(Delivery).filter_by(state=DeliveryState.PARTIAL).join(Study, Study.id == Delivery.study_id)
    )
    refused_query = refused_query.where(Delivery.revision_id == Study.revision_id)
    retried_query = select(Delivery).where(Delivery.state == DeliveryState.PENDING, Delivery.attempts > 0)
    severe_failures = sorted(
        [*_iterate_delivery_failures(session, failed_query), *_iterate_study_failures(session)],
        key=lambda failure: failure.at,
        reverse=True,
    )
    minor_failures = [
        *_iterate_delivery_failures(session, retried_query),
        *_iterate_delivery_failures(session, refused_query),
    ]
    return [*severe_failures, *minor_failures][:MAX_LISTED_FAILURES]


def _iterate_delivery_failures(session: Session, deliveries: Select[Delivery]) -> Iterator[Failure]:
    for delivery in session.scalars(deliveries.order_by(Delivery.id.desc()).limit(MAX_LISTED_FAILURES)):
        failed_at, path = delivery.finished_at or delivery.created_at, f"/api/deliveries/{delivery.id}"
        dismiss_path = f"{path}/dismiss" if delivery.state == DeliveryState.FAILED else None
        yield Failure(
            delivery.study_id,
            failed_at,
            f"Sending to {delivery.destination}",
            delivery.reason or "",
            f"{path}/retry",
            dismiss_path,
            is_retrying=delivery.state == DeliveryState.PENDING,
        )


def _iterate_study_failures(session: Session) -> Iterator[Failure]:
    latest_query = select(Study).order_by(Study.id.desc()).limit(MAX_LISTED_FAILURES)
    for study in session.scalars(
        latest_query.where(Study.id.in_(select(Study.id).where(Study.conflict > "")))
    ):
        yield Failure(
            study.id,
            study.updated_at,
            "Kept apart",
            study.conflict or "",
            None,
            f"/api/studies/{study.id}/dismiss",
        )
    failed_deliveries = select(Delivery.study_id).filter_by(state=DeliveryState.FAILED)
    failed_studies = select(Study.id).where(
        Study.state == StudyState.FAILED, Study.id.not_in(failed_deliveries)
    )
    failed_analyses = select(Analysis.study_id).filter_by(state=AnalysisState.FAILED, revision_id=None)
    for study in session.scalars(latest_query.where(Study.id.in_(failed_studies.union_all(failed_analyses)))):
        yield Failure(
            study.id, study.updated_at, "Analysis", study.reason or "", f"/api/studies/{study.id}/retry", None
        )
