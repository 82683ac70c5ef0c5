"""A result as an HL7 v2.5.1 ORU^R01."""

import textwrap
from collections.abc import Iterable, Iterator
from datetime import date

from pydicom.valuerep import PersonName

from dicom_io.results.codes import PRIVATE_SCHEME, Code
from worker.config.message_destinations import Hl7Destination
from worker.delivery.messages.errors import MessageError
from worker.delivery.messages.observations import CONCLUSION, FLAGGED, Observation, get_conclusion_flag
from worker.delivery.messages.payload import REPORT_CODE, ResultPayload

# The hl7 package's escape() corrupts characters outside Latin-1.
ESCAPES = str.maketrans(
    {"|": "\\F\\", "^": "\\S\\", "~": "\\R\\", "&": "\\T\\", "\\": "\\E\\"}
    | dict.fromkeys(map(chr, [*range(32), 127, 0x85, 0x2028, 0x2029]), " ")
)
RESULT_STATUSES = {"preliminary": "P", "final": "F", "corrected": "C", "withdrawn": "C"}
STUDY_UID = Code("110180", "DCM", "Study Instance UID")
LINK = Code("link", PRIVATE_SCHEME, "Link to the study")
MAX_TEXT_LENGTH = 199
"""The limit of CWE.2. A longer headline is repeated in full in an NTE."""

Fields = dict[int, str]


def build_message(destination: Hl7Destination, payload: ResultPayload) -> bytes:
    patient = payload.patient
    if not patient.id:
        raise MessageError("the images have no Patient ID, which HL7 needs", permanent=True)
    issued_at = payload.issued_at.strftime("%Y%m%d%H%M%S%z")
    filler_order_number = _encode_components(f"CV{payload.get_uuid().hex[:18].upper()}", "CAVUM")
    segments = [
        # MSH-1 is the field separator itself, so the other fields' indices are one lower.
        _encode_segment(
            "MSH",
            {number - 1: value for number, value in _build_header(destination, payload, issued_at).items()},
        ),
        _encode_segment(
            "PID",
            {
                1: "1",
                3: _encode_components(
                    patient.id, "", "", patient.issuer or destination.assigning_authority, "MR"
                ),
                5: _encode_person_name(patient.name),
                7: _encode_date(patient.birth_date),
                8: patient.sex if patient.sex in ("F", "M", "O") else "U",
            },
        ),
        # No placer number: with one, a RIS could file this as the report of the radiologist's order.
        _encode_segment(
            "OBR",
            {
                1: "1",
                3: filler_order_number,
                4: _encode_concept(REPORT_CODE),
                7: _encode_date(payload.study_date),
                18: _encode_components(payload.accession),
                22: issued_at,
                24: "OUS",
                25: RESULT_STATUSES[payload.status],
                32: f"&{_encode_components(payload.reviewer)}" if payload.reviewer else "",
            },
        ),
        *_encode_notes(
            ([payload.headline] if len(payload.headline) > MAX_TEXT_LENGTH else []) + list(payload.notes)
        ),
        _encode_segment(
            "TQ1", {1: "1", 9: "A^ASAP^HL70485" if payload.result.flagged else "R^Routine^HL70485"}
        ),
    ]
    for number, (fields, comment) in enumerate(_build_observations(payload), 1):
        segments += [
            _encode_segment("OBX", {1: str(number)} | fields),
            *_encode_notes(filter(None, [comment])),
        ]
    return "".join(segments).encode()


def _build_header(destination: Hl7Destination, payload: ResultPayload, issued_at: str) -> Fields:
    return {
        2: "^~\\&",
        3: _encode_components(*destination.sending_application.split("^")),
        4: _encode_components(*destination.sending_facility.split("^")),
        5: _encode_components(*destination.receiving_application.split("^")),
        6: _encode_components(*destination.receiving_facility.split("^")),
        7: issued_at,
        9: "ORU^R01^ORU_R01",
        10: payload.message_id,
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }


def _build_observations(payload: ResultPayload) -> Iterator[tuple[Fields, str]]:
    """Yield each OBX's fields, and its comment."""
    result = payload.result
    # v2.5.1 has no status "corrected, not final": OBR-25 stays P, and only OBX-11 becomes C.
    status = "C" if payload.replaces and payload.status == "preliminary" else RESULT_STATUSES[payload.status]
    conclusion_flag = get_conclusion_flag(result.conclusion) if payload.has_csp_conclusion else ""
    flagged_value = Code("Y", "HL70136", "Yes") if result.flagged else Code("N", "HL70136", "No")
    for observation in (
        Observation(CONCLUSION.value, CONCLUSION, (payload.conclusion,), abnormal_flag=conclusion_flag),
        Observation(FLAGGED.value, FLAGGED, (flagged_value,), abnormal_flag="A" if result.flagged else ""),
        *payload.observations,
    ):
        fields = {
            2: "CWE" if isinstance(observation.value, tuple) else "NM",
            3: _encode_concept(observation.concept),
            4: _encode_components(observation.fetus),
        }
        if observation.is_withdrawn:
            yield fields | {11: "W" if payload.status == "withdrawn" else "D"}, ""
        else:
            comment = ": ".join(filter(None, (observation.fetus, observation.comment)))
            yield fields | _encode_value(observation) | {11: status}, comment
    for concept, text in ((STUDY_UID, payload.study_uid), (LINK, payload.url)):
        yield {2: "ST", 3: _encode_concept(concept), 5: _encode_components(text), 11: status}, ""


def _encode_value(observation: Observation) -> Fields:
    if isinstance(observation.value, tuple):
        return {5: "~".join(map(_encode_concept, observation.value)), 8: observation.abnormal_flag}
    return {
        5: f"{observation.value:g}",
        6: _encode_components(observation.unit, "", "UCUM"),
        7: "{:g}-{:g}".format(*observation.reference_range) if observation.reference_range else "",
        8: observation.abnormal_flag,
    }


def _encode_notes(notes: Iterable[str]) -> Iterator[str]:
    for number, note in enumerate(notes, 1):
        yield _encode_segment("NTE", {1: str(number), 2: "L", 3: _encode_components(note)})


def _encode_segment(name: str, fields: Fields) -> str:
    return (
        "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))]).rstrip("|") + "\r"
    )


def _encode_components(*components: str) -> str:
    # A field of two quotation marks is HL7's null, which deletes the receiver's value.
    escaped_components = (
        "\\X22\\\\X22\\" if text == '""' else text.translate(ESCAPES) for text in components
    )
    return "^".join(escaped_components).rstrip("^")


def _encode_concept(concept: Code) -> str:
    text = textwrap.shorten(concept.meaning, MAX_TEXT_LENGTH, placeholder="...")
    return _encode_components(concept.value, text, concept.scheme_designator)


def _encode_date(value: date | None) -> str:
    return f"{value.year:04}{value:%m%d}" if value else ""


def _encode_person_name(name: str) -> str:
    """Return one repetition for each DICOM component group: alphabetic, ideographic and phonetic."""
    component_groups = [
        (PersonName(group), code) for group, code in zip(name.split("=", 2), "AIP", strict=False) if group
    ]
    repetitions = (
        _encode_components(
            parts.family_name,
            parts.given_name,
            parts.middle_name,
            parts.name_suffix,
            parts.name_prefix,
            "",
            "L",
            code,
        )
        for parts, code in component_groups
    )
    return "~".join(repetitions) or "^^^^^^U"
