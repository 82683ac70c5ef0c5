"""The attributes under which a study's results are filed, and their correction by the PACS."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from worker.db import Image, Study
from worker.formatting.text import normalise_search_text
from worker.studies.deliveries import supersede_results
from worker.studies.state import log_study_event, reopen_study

if TYPE_CHECKING:
    from dicom_io.header import Header

StudyIdentity = Mapping[str, str]
"""Values by `Study` column name."""

IDENTITY_KEYWORDS = {
    "patient_name": "PatientName",
    "patient_id": "PatientID",
    "issuer": "IssuerOfPatientID",
    "birth_date": "PatientBirthDate",
    "sex": "PatientSex",
    "accession": "AccessionNumber",
}
VERSION_KEY = "identity_version"
"""In a former identity that a correction replaced: the study's `identity_version` at that time."""


def get_identity(study: Study) -> dict[str, str]:
    return {column: getattr(study, column) for column in IDENTITY_KEYWORDS}


def read_identity(header: Header) -> dict[str, str]:
    return {
        "patient_name": header.patient_name,
        "patient_id": header.patient_id,
        "issuer": header.patient_issuer,
        "birth_date": header.patient_birth_date,
        "sex": header.patient_sex,
        "accession": header.accession_number,
    }


def compute_identity_key(identity: StudyIdentity) -> str:
    return hashlib.sha256(repr([identity[column] for column in IDENTITY_KEYWORDS]).encode()).hexdigest()[:32]


def set_study_attributes(study: Study, attributes: Mapping[str, str]) -> None:
    for column, value in attributes.items():
        setattr(study, column, value)
    if attributes:
        study.search_text = normalise_search_text(study.patient_name, study.patient_id, study.accession)


def add_former_identity(study: Study, identity: StudyIdentity, source: Image | None = None) -> None:
    """Record `identity`, so that images which still carry it join `study` and do not revert a correction.

    `source` is the duplicate that carried the correction, if one did.
    """
    origin = {"calling_ae": source.calling_ae, "image_id": str(source.id)} if source else {}
    if (former_identity := {**identity, **origin}) not in (study.former_identities or ()):
        study.former_identities = [*(study.former_identities or ()), former_identity]


def find_changed_values(study: Study, identity: StudyIdentity) -> dict[str, str]:
    """Return the non-empty values of `identity` that differ from the study's by more than letter case."""
    return {
        column: value
        for column, value in identity.items()
        if value and value.casefold() != getattr(study, column).casefold()
    }


def find_corrections(study: Study, identity: StudyIdentity, source: Image) -> dict[str, str]:
    """Return the values of `identity`, from the duplicate `source`, that correct `study`.

    An empty value corrects nothing, and neither does an image received before the last correction. Only the
    sender that made a correction can revert it, because a scanner may resend the uncorrected original.
    """
    corrections = find_changed_values(study, identity)
    is_outdated = any(
        source.id < int(former_identity.get("image_id", 0))
        or (
            former_identity.get("calling_ae") != source.calling_ae
            and corrections.items() <= former_identity.items()
        )
        for former_identity in study.former_identities or ()
    )
    return {} if is_outdated else corrections


def correct_identity(
    session: Session, study: Study, corrections: StudyIdentity, source: Image | None = None
) -> None:
    """Apply `corrections`, stop sending results under the old identity, and schedule a new revision.

    `source` is the duplicate that carried them. Without one, they come from a new image.
    """
    add_former_identity(study, get_identity(study) | {VERSION_KEY: str(study.identity_version)}, source)
    set_study_attributes(study, corrections)
    study.identity_version += 1
    invalidate_results(session, study)
    keywords = ", ".join(IDENTITY_KEYWORDS[column] for column in corrections)
    log_study_event(session, study, f"{source.calling_ae if source else 'A new image'} corrected {keywords}.")
    reopen_study(session, study)


def invalidate_results(session: Session, study: Study) -> None:
    """Stop sending the results under the study's previous identity. A review is to be issued again."""
    if study.review:
        study.carried_review_id = study.revision_id
    supersede_results(session, study.id)


def list_accessions(study: Study) -> list[str]:
    """Return the study's accession number at each `identity_version`, from 0 to the current one."""
    accessions_by_version = {
        int(former_identity[VERSION_KEY]): former_identity["accession"]
        for former_identity in study.former_identities or ()
        if VERSION_KEY in former_identity
    }
    return [
        accessions_by_version.get(version, study.accession) for version in range(study.identity_version + 1)
    ]
