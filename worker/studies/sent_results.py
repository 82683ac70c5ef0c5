"""The results that went to HL7, FHIR and webhook destinations, as a snapshot records them.

Unlike a DICOM result, a message has no file in the spool. Its withdrawal needs the result that it carried.
"""

from collections import defaultdict

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db import Delivery, Revision, Study
from worker.db.states import DeliveryState

_POSSIBLY_RECEIVED_STATES = DeliveryState.PENDING, DeliveryState.DELIVERED, DeliveryState.PARTIAL


class SentResult(BaseModel):
    number: int
    identity_version: int
    result: str
    """The pipeline's `StudyResult`, as its JSON."""
    destinations: list[str]


def list_sent_results(session: Session, study: Study) -> list[SentResult]:
    """Return the results that message destinations have, or may yet receive, oldest first."""
    query = (
        select(Revision, Delivery.destination)
        .join(Delivery)
        .where(Delivery.study_id == study.id, Revision.reportable, ~Delivery.receipts.any())
        .where(Delivery.state.in_(_POSSIBLY_RECEIVED_STATES) | Delivery.may_have_arrived)
        .order_by(Revision.number)
    )
    destinations_by_revision: defaultdict[Revision, set[str]] = defaultdict(set)
    for revision, destination in session.execute(query):
        destinations_by_revision[revision].add(destination)
    return [
        SentResult(
            number=revision.number,
            identity_version=revision.identity_version,
            result=revision.result,
            destinations=sorted(destinations),
        )
        for revision, destinations in destinations_by_revision.items()
        if revision.number and revision.result
    ]
