"""The rule that decides whether two objects under one Study Instance UID belong to the same patient."""

from dataclasses import dataclass
from typing import Self

from dicom_io.header import Header
from worker.formatting.text import normalise_search_text


@dataclass(frozen=True)
class PatientIdentity:
    name: str
    patient_id: str
    issuer: str
    birth_date: str

    @classmethod
    def from_header(cls, header: Header) -> Self:
        return cls(header.patient_name, header.patient_id, header.patient_issuer, header.patient_birth_date)


def _split_name(name: str) -> set[str]:
    return set(normalise_search_text(name).split())


def is_fuller_name(name: str, known_name: str) -> bool:
    """Return whether `name` has every word of `known_name`, and more."""
    return _split_name(name) > _split_name(known_name)


def is_same_patient(first: PatientIdentity, second: PatientIdentity) -> bool:
    """Return whether the IDs are equal and no other attribute conflicts.

    A missing middle name, issuer or birth date is not a conflict.
    """
    first_words, second_words = _split_name(first.name), _split_name(second.name)
    optional_values = ((first.issuer, second.issuer), (first.birth_date, second.birth_date))
    return (
        first.patient_id == second.patient_id
        and (first_words <= second_words or second_words <= first_words)
        and all(value == other or not (value and other) for value, other in optional_values)
    )
