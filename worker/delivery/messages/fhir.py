"""A result as a FHIR R4 transaction: a DiagnosticReport and its Observations."""

import json
import re
from typing import Any
from urllib.parse import quote, urlencode

from dicom_io.results.codes import PRIVATE_SCHEME, Code
from models.conclusion import FLAG_LABELS
from worker.config.message_destinations import FhirDestination
from worker.delivery.messages.errors import MessageError
from worker.delivery.messages.observations import FLAGGED, Observation
from worker.delivery.messages.payload import REPORT_CODE, UUID_NAMESPACE, Patient, ResultPayload
from worker.formatting.text import format_person_name

Json = dict[str, Any]

TERMINOLOGY_URL = "http://terminology.hl7.org/CodeSystem"
CODE_SYSTEMS = {
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    PRIVATE_SCHEME: UUID_NAMESPACE.urn,
}
URI_SYSTEM = "urn:ietf:rfc:3986"


def build_bundle(destination: FhirDestination, payload: ResultPayload) -> bytes:
    if not payload.patient.id:
        raise MessageError("the images have no Patient ID, which FHIR needs", permanent=True)
    common_elements = _build_common_elements(destination, payload)
    is_flagged = payload.result.flagged
    flagged_elements = {"code": _build_codeable_concept(FLAGGED), "valueBoolean": is_flagged}
    observations = {
        FLAGGED.value: common_elements | flagged_elements | _build_interpretation("A" if is_flagged else "")
    }
    for observation in payload.observations:
        observations[observation.key] = common_elements | _build_observation(payload, observation)
    valid_names = [
        name for name, resource in observations.items() if resource["status"] != "entered-in-error"
    ]
    conclusion_codes = [payload.conclusion]
    conclusion_codes += [
        Code(flag, PRIVATE_SCHEME, FLAG_LABELS[flag])
        for flag in payload.result.flags
        if flag != payload.conclusion.value
    ]
    study_identifier = {"system": "urn:dicom:uid", "value": f"urn:oid:{payload.study_uid}"}
    diagnostic_report = common_elements | {
        "category": [{"coding": [{"system": f"{TERMINOLOGY_URL}/v2-0074", "code": "OUS"}]}],
        "code": _build_codeable_concept(REPORT_CODE),
        "resultsInterpreter": [{"display": payload.reviewer}] if payload.reviewer else None,
        "result": [{"reference": payload.get_uuid(name).urn} for name in valid_names],
        "imagingStudy": [{"type": "ImagingStudy", "identifier": study_identifier}],
        "conclusion": "\n".join((payload.headline, *payload.notes)),
        "conclusionCode": list(map(_build_codeable_concept, conclusion_codes)),
    }
    entries = [_build_entry(payload, "DiagnosticReport", "", diagnostic_report)]
    entries += [
        _build_entry(payload, "Observation", name, resource) for name, resource in observations.items()
    ]
    bundle = {"resourceType": "Bundle", "type": "transaction", "entry": entries}
    return json.dumps(bundle, ensure_ascii=False).encode()


def _build_entry(payload: ResultPayload, resource_type: str, resource_name: str, resource: Json) -> Json:
    """Return a conditional update, so that a resent message or a later revision creates no duplicate."""
    urn = payload.get_uuid(resource_name).urn
    return {
        "fullUrl": urn,
        "resource": _remove_empty_values(
            {"resourceType": resource_type, "identifier": [{"system": URI_SYSTEM, "value": urn}]} | resource
        ),
        "request": {"method": "PUT", "url": f"{resource_type}?identifier={URI_SYSTEM}%7C{urn}"},
    }


def _build_common_elements(destination: FhirDestination, payload: ResultPayload) -> Json:
    """Return the elements that all resources share. The patient and the order are referenced by identifier,
    because the site creates them.
    """
    patient = payload.patient
    identifier = _build_identifier("MR", destination.patient_system, patient.id)
    accession = _build_identifier("ACSN", destination.accession_system, payload.accession)
    return {
        "status": "entered-in-error" if payload.status == "withdrawn" else payload.status,
        "basedOn": [{"type": "ServiceRequest", "identifier": accession}] if payload.accession else None,
        "subject": _remove_empty_values(
            {
                "reference": _build_patient_reference(destination, patient),
                "type": "Patient",
                "identifier": identifier
                | ({"assigner": {"display": patient.issuer}} if patient.issuer else {}),
                "display": format_person_name(patient.name),
            }
        ),
        "effectiveDateTime": payload.study_date and payload.study_date.isoformat(),
        "issued": payload.issued_at.isoformat(timespec="seconds"),
    }


def _build_patient_reference(destination: FhirDestination, patient: Patient) -> str:
    """Return a conditional reference, which the server resolves to exactly one Patient or rejects.

    An ID alone could match another patient: one from another issuer or, without `patient_system`, one with
    that value in any identifier. The birth date, or else the family name, guards against that.
    """
    token_parts = filter(None, (destination.patient_system, patient.id))
    parameters = {"identifier": "|".join(map(_escape_search_value, token_parts))}
    if patient.birth_date:
        parameters["birthdate"] = patient.birth_date.isoformat()
    elif not destination.patient_system and (family_name := re.split(r"[\^=]", patient.name)[0]):
        parameters["family"] = _escape_search_value(family_name)
    return f"Patient?{urlencode(parameters, safe=':/|', quote_via=quote)}"


def _escape_search_value(value: str) -> str:
    return re.sub(r"[\\,$|]", r"\\\g<0>", value)


def _build_observation(payload: ResultPayload, observation: Observation) -> Json:
    concept, value = observation.concept, observation.value
    resource: Json = {"code": _build_codeable_concept(concept)}
    if observation.fetus:
        resource["focus"] = [{"display": observation.fetus}]
        resource["code"]["text"] = f"{concept.meaning} ({observation.fetus})"
    if observation.is_withdrawn:
        return resource | {"status": "entered-in-error"}
    resource |= {"device": {"display": "cavum"}} | _build_interpretation(observation.abnormal_flag)
    if not isinstance(value, tuple):
        resource["valueQuantity"] = _build_quantity(value, observation.unit)
    elif len(value) == 1:
        resource["valueCodeableConcept"] = _build_codeable_concept(value[0])
    else:
        # The codings of one CodeableConcept must be synonyms, so several values need components.
        resource["valueCodeableConcept"] = {"text": "; ".join(code.meaning for code in value)}
        resource["component"] = [
            {"code": resource["code"], "valueCodeableConcept": _build_codeable_concept(code)}
            for code in value
        ]
    if observation.reference_range:
        low, high = (_build_quantity(limit, observation.unit) for limit in observation.reference_range)
        resource["referenceRange"] = [{"low": low, "high": high}]
    # The report's notes are repeated, because clients often display an Observation without its report.
    return resource | {"note": [{"text": note} for note in (observation.comment, *payload.notes) if note]}


def _build_identifier(type_code: str, system: str | None, value: str) -> Json:
    identifier_type = {"coding": [{"system": f"{TERMINOLOGY_URL}/v2-0203", "code": type_code}]}
    return _remove_empty_values({"type": identifier_type, "system": system, "value": value})


def _build_codeable_concept(concept: Code) -> Json:
    return {
        "coding": [{"system": CODE_SYSTEMS[concept.scheme_designator], "code": concept.value}],
        "text": concept.meaning,
    }


def _build_quantity(number: float, unit: str) -> Json:
    return {"value": number, "unit": unit, "system": "http://unitsofmeasure.org", "code": unit}


def _build_interpretation(code: str) -> Json:
    coding = {"system": f"{TERMINOLOGY_URL}/v3-ObservationInterpretation", "code": code}
    return {"interpretation": [{"coding": [coding]}]} if code else {}


def _remove_empty_values(element: Json) -> Json:
    """Remove nulls, empty strings and empty lists, which FHIR forbids."""
    return {key: value for key, value in element.items() if value not in (None, "", [])}
