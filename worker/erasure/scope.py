"""Which studies an erasure covers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db import Study
from worker.errors import ConflictError
from worker.studies.queries import find_study


class ErasureRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    patient_id: str | None = Field(None, min_length=1, max_length=200)
    """The whole Patient ID, with its letter case."""
    issuer: str | None = None
    """The Issuer of Patient ID. Required if several issuers use `patient_id`."""
    study: str | None = Field(None, min_length=1)
    """In place of `patient_id`: one study, by UID or by number."""
    expected_studies: list[int] | None = None
    """The ids that a dry run listed. If other studies match by now, nothing is erased."""

    @model_validator(mode="after")
    def _validate_subject(self) -> Self:
        if (self.patient_id is None) == (self.study is None):
            raise ValueError("give a patient ID or a study: one or the other")
        if self.study and self.issuer is not None:
            raise ValueError("an issuer applies only to a patient ID")
        return self

    def matches_patient(self, patient_id: str | None, issuer: str | None) -> bool:
        return self.study is None and patient_id == self.patient_id and self.issuer in (None, issuer or "")

    def matches_identity(self, identity: Mapping[str, str]) -> bool:
        return self.matches_patient(identity.get("patient_id"), identity.get("issuer"))


@dataclass(frozen=True)
class ErasureScope:
    study_ids: list[int]
    """To be deleted: the requested studies, and the obsolete records that they replaced."""
    reassigned_study_ids: list[int]
    """Studies that a PACS correction gave to another patient. They lose only the former identity's data."""


def find_scope(session: Session, request: ErasureRequest) -> ErasureScope:
    # One table scan: no index covers the Patient ID or the former identities.
    candidates = session.execute(
        select(Study.id, Study.patient_id, Study.issuer, Study.former_identities, Study.replaced_by_id).where(
            (Study.patient_id == request.patient_id)
            | Study.former_identities.is_not(None)
            | Study.replaced_by_id.is_not(None)
        )
    ).all()
    matches = [row for row in candidates if request.matches_patient(row.patient_id, row.issuer)]
    if len(issuers := {row.issuer for row in matches} - {""}) > 1:
        raise ConflictError(
            f"That patient ID is used by the issuers {', '.join(sorted(issuers))}: give the issuer too."
        )
    study_ids = {find_study(session, request.study).id} if request.study else {row.id for row in matches}
    while replaced_ids := {row.id for row in candidates if row.replaced_by_id in study_ids} - study_ids:
        study_ids |= replaced_ids
    reassigned_ids = {
        row.id for row in candidates if any(map(request.matches_identity, row.former_identities or ()))
    }
    return ErasureScope(sorted(study_ids), sorted(reassigned_ids - study_ids))
