"""Selects the record that a received instance belongs to, among those with its Study Instance UID."""

from collections.abc import Collection, Sequence

from worker.db import Study
from worker.pipeline.patient_identity import PatientIdentity, is_same_patient
from worker.studies.identity import StudyIdentity, get_identity


def select_study(
    candidates: Sequence[Study],
    identity: StudyIdentity,
    owner_study_ids: Collection[int],
    *,
    is_rejection_note: bool = False,
) -> Study | None:
    """Return the record for an instance with `identity`, or None if it needs a new one.

    `owner_study_ids` are the records that have the instance or, for a rejection note, its instances.
    """
    matches = list_matching_studies(candidates, identity)
    owner_studies = [study for study in candidates if study.id in owner_study_ids]
    preferred_studies = [study for study in matches if study in owner_studies]
    preferred_studies += [study for study in owner_studies if is_correctable(study, identity)]
    if is_rejection_note:
        # A note may have no patient details, or already the corrected ones.
        preferred_studies += owner_studies
    if preferred_studies:
        return preferred_studies[0]
    study = next(iter(matches), None)
    candidates_by_id = {candidate.id: candidate for candidate in candidates}
    # An administrator has decided where the exam of an obsolete record belongs.
    while study and study.replaced_by_id in candidates_by_id:
        study = candidates_by_id.pop(study.replaced_by_id)
    return study


def list_matching_studies(candidates: Sequence[Study], identity: StudyIdentity) -> list[Study]:
    """Return the records of the patient `identity`, then those that were formerly filed under it."""
    return [study for study in candidates if do_identities_match(get_identity(study), identity)] + [
        study
        for study in candidates
        if any(
            do_identities_match(former_identity, identity)
            for former_identity in study.former_identities or ()
        )
    ]


def is_correctable(study: Study, identity: StudyIdentity) -> bool:
    """Return whether a known image that arrives with `identity` may correct `study` with no administrator."""
    if study.replaced_by_id or study.patient_id != identity["patient_id"]:
        return False
    if not study.patient_id:
        return do_identities_match(get_identity(study), identity)
    return not (study.issuer and identity["issuer"]) or study.issuer == identity["issuer"]


def do_identities_match(first: StudyIdentity, second: StudyIdentity) -> bool:
    patients = (
        PatientIdentity(
            identity["patient_name"], identity["patient_id"], identity["issuer"], identity["birth_date"]
        )
        for identity in (first, second)
    )
    return is_same_patient(*patients)
