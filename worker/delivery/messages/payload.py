"""The format-independent content of a message about one revision of a study's result."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.results.codes import PRIVATE_SCHEME, Code
from worker.config import Settings
from worker.db import Delivery, Revision
from worker.db.states import DeliveryState
from worker.delivery.messages.errors import MessageError
from worker.delivery.messages.observations import Observation, get_conclusion_code, list_observations
from worker.formatting.text import parse_dicom_date
from worker.pipeline import report_text
from worker.pipeline.study_result import StudyResult, conclude_study
from worker.studies.identity import list_accessions
from worker.studies.queries import load_result

UUID_NAMESPACE = uuid.UUID("5d0c6f0e-8a53-4c0b-9a67-3f1de2b7c941")
# A private code, so that no receiver files the message as the radiologist's report.
REPORT_CODE = Code("CAVUM", PRIVATE_SCHEME, "Automated ultrasound measurement")
CANCELLATION_REASON = "the PACS corrected the accession number, so this result belongs to another order"
_RECEIVED_STATES = DeliveryState.DELIVERED, DeliveryState.PARTIAL


@dataclass(frozen=True)
class Patient:
    id: str
    issuer: str
    name: str
    """A DICOM person name."""
    birth_date: date | None
    sex: str


@dataclass(frozen=True)
class ResultPayload:
    study_uid: str
    patient_key: str
    """Distinguishes patients who share the study UID. Later images do not change it."""
    accession: str
    order_index: int
    """How often the accession number had been replaced. Each order has a report of its own."""
    study_date: date | None
    patient: Patient
    revision: int
    issued_at: datetime
    result: StudyResult
    headline: str
    notes: tuple[str, ...]
    observations: tuple[Observation, ...]
    url: str
    replaces: bool
    """Whether the destination may have received an earlier revision."""
    replaces_reviewed: bool

    def get_uuid(self, resource_name: str = "") -> uuid.UUID:
        """Return an identifier that is equal in all revisions of an order, so receivers update in place."""
        key = self.study_uid, self.patient_key, resource_name
        return uuid.uuid5(UUID_NAMESPACE, repr((*key, self.order_index) if self.order_index else key))

    @property
    def message_id(self) -> str:
        """An identifier that is equal each time this revision is sent. MSH-10 allows 20 characters."""
        return self.get_uuid(f"{self.revision} {self.issued_at.isoformat()}").hex[:20]

    @property
    def reviewer(self) -> str | None:
        return self.result.review.reviewer if self.result.review else None

    @property
    def status(self) -> Literal["preliminary", "final", "corrected", "withdrawn"]:
        review = self.result.review
        if self.result.rejected or not self.result.sendable:
            return "withdrawn"
        if review is None:
            return "preliminary"
        return "corrected" if review.verdict == "corrected" or self.replaces_reviewed else "final"

    @property
    def has_csp_conclusion(self) -> bool:
        return self.result.concerns_csp and self.status != "withdrawn"

    @property
    def conclusion(self) -> Code:
        result = self.result
        if self.has_csp_conclusion:
            value = get_conclusion_code(result.conclusion)
        else:
            value = result.review.verdict if result.review else "measured" if result.sendable else "withdrawn"
        return Code(value, PRIVATE_SCHEME, self.headline)


def build_payload(
    session: Session, settings: Settings, destination_name: str, revision_id: int
) -> ResultPayload:
    revision = session.get_one(Revision, revision_id)
    earlier_revisions = [
        delivery.revision
        for delivery in _list_earlier_deliveries(session, revision, destination_name)
        if _get_order_index(delivery.revision) == _get_order_index(revision)
    ]
    return _build_payload(
        settings, revision, revision, load_result(revision), revision.reason, earlier_revisions
    )


def build_cancellations(
    session: Session, settings: Settings, destination_name: str, revision_id: int
) -> list[ResultPayload]:
    """Return a withdrawal for each former accession number under which the destination may have a result."""
    revision = session.get_one(Revision, revision_id)
    deliveries_by_order: dict[int, list[Delivery]] = {}
    first_open_index = 0
    for delivery in _list_deliveries(session, revision, destination_name):
        order_index = _get_order_index(delivery.revision)
        if delivery.state in _RECEIVED_STATES:
            # That delivery cancelled the orders before its own.
            first_open_index = max(first_open_index, order_index)
        deliveries_by_order.setdefault(order_index, []).append(delivery)
    cancellations = []
    for order_index in range(first_open_index, _get_order_index(revision)):
        revisions = [delivery.revision for delivery in deliveries_by_order.get(order_index, ())]
        if revisions and not _is_confirmed_withdrawal(deliveries_by_order[order_index][-1]):
            cancellations.append(
                _build_payload(
                    settings, revision, revisions[-1], conclude_study([]), CANCELLATION_REASON, revisions
                )
            )
    return cancellations


def _is_confirmed_withdrawal(delivery: Delivery) -> bool:
    revision = delivery.revision
    return delivery.state in _RECEIVED_STATES and (not revision.reportable or revision.review == "rejected")


def _get_order_index(revision: Revision) -> int:
    """Count the changes of accession number up to `revision`. Filling an empty one is not a change."""
    accessions = list_accessions(revision.study)[: revision.identity_version + 1]
    return sum(
        bool(old_accession) and old_accession != new_accession
        for old_accession, new_accession in pairwise(accessions)
    )


def _build_payload(
    settings: Settings,
    revision: Revision,
    order_revision: Revision,
    result: StudyResult,
    withdrawal_reason: str | None,
    earlier_revisions: Sequence[Revision],
) -> ResultPayload:
    """Return the message that `revision` sends for the order that `order_revision` was filed under."""
    study = revision.study
    headline, *notes = (
        report_text.list_statements(result)
        if result.sendable
        else [f"Withdrawn: {withdrawal_reason}.", report_text.NOT_A_DEVICE]
    )
    return ResultPayload(
        study_uid=study.study_uid,
        patient_key=study.patient_key,
        accession=list_accessions(study)[order_revision.identity_version],
        order_index=_get_order_index(order_revision),
        study_date=parse_dicom_date(study.study_date),
        patient=Patient(
            study.patient_id, study.issuer, study.patient_name, parse_dicom_date(study.birth_date), study.sex
        ),
        revision=revision.number or 0,
        issued_at=revision.finished_at or revision.created_at,
        result=result,
        headline=headline,
        notes=tuple(notes),
        observations=tuple(list_observations(result, map(load_result, earlier_revisions))),
        url=f"{settings.web.url}/studies/{study.id}",
        replaces=bool(earlier_revisions),
        replaces_reviewed=any(earlier_revision.review for earlier_revision in earlier_revisions),
    )


def _list_deliveries(session: Session, revision: Revision, destination_name: str) -> Sequence[Delivery]:
    """Return the deliveries of the revision's study that the destination has, or may have, received."""
    query = select(Delivery).filter_by(study_id=revision.study_id, destination=destination_name)
    query = query.where(Delivery.state.in_(_RECEIVED_STATES) | Delivery.may_have_arrived)
    return session.scalars(query.order_by(Delivery.id)).all()


def _list_earlier_deliveries(session: Session, revision: Revision, destination_name: str) -> list[Delivery]:
    """Return the deliveries of earlier revisions. Raise `MessageError` if a later revision was sent."""
    deliveries, number = _list_deliveries(session, revision, destination_name), revision.number or 0
    # A receiver keeps the last message that it got, whatever its revision.
    if any(
        (delivery.revision.number or 0) > number and delivery.state in _RECEIVED_STATES
        for delivery in deliveries
    ):
        raise MessageError(
            "a later result has been delivered, which this one would overwrite", permanent=True
        )
    return [delivery for delivery in deliveries if (delivery.revision.number or 0) < number]
