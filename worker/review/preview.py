"""Describes, before it is signed, what a review changes in the result and at each destination."""

from collections.abc import Iterator

from models.tasks.definitions import get_measurement
from worker.config import ArchiveDestination, Destination, Settings
from worker.db import Study
from worker.db.states import DeliveryState
from worker.pipeline import report_text
from worker.pipeline.study_result import StudyResult
from worker.studies.deliveries import get_destination_output_kinds, get_destinations

_SENT_STATES = (DeliveryState.PENDING, DeliveryState.DELIVERED, DeliveryState.PARTIAL)
_MESSAGE_WITHDRAWALS = {
    "hl7": "gets a corrected HL7 message that marks the measurements as wrong",
    "fhir": "has the report and its measurements marked entered-in-error",
    "webhook": "is notified that the result is withdrawn",
}


def list_result_changes(old_result: StudyResult, new_result: StudyResult) -> list[str]:
    """Return one line per reported measurement that differs, and the notes that are new."""
    old_values, new_values = _format_values(old_result), _format_values(new_result)
    changes = [
        f"{label}: {old_values.get(label, 'not reported')} → {new_values.get(label, 'not reported')}"
        for label in old_values | new_values
        if old_values.get(label) != new_values.get(label)
    ]
    old_notes = report_text.list_notes(old_result)
    return changes + [note for note in report_text.list_notes(new_result) if note not in old_notes]


def _format_values(result: StudyResult) -> dict[str, str]:
    groups = [
        (f"{report_text.format_fetus(fetus)}, ", fetus.measurements) for fetus in result.conclusion.fetuses
    ]
    return {
        prefix + get_measurement(measurement.name).label: report_text.format_value(
            measurement.name, measurement.value
        )
        for prefix, measurements in groups or [("", tuple(result.measurements))]
        for measurement in measurements
    }


def describe_rejection_effects(settings: Settings, study: Study) -> Iterator[str]:
    """Yield one sentence per destination that has a result of the study or would get the rejection."""
    recipients = dict.fromkeys(
        delivery.destination
        for revision in study.revisions
        for delivery in revision.deliveries
        if delivery.state in _SENT_STATES
    )
    destinations = {destination.name: destination for destination in get_destinations(settings, study.plan)}
    for name in destinations | recipients:
        if name in destinations:
            yield f"{name} {_describe_effect(study, destinations[name], name in recipients)}."
        else:
            yield f"{name} keeps what it was sent and is not told: it is no longer a destination."
    if not (destinations or recipients):
        yield "The study has no destination, so nothing is sent."


def _describe_effect(study: Study, destination: Destination, has_result: bool) -> str:
    if not isinstance(destination, ArchiveDestination):
        return _MESSAGE_WITHDRAWALS[destination.kind] if has_result else "is told of the rejection"
    accepts_report = bool(set(get_destination_output_kinds(destination, study.plan)) - {"seg", "rejection"})
    if not has_result:
        return f"has had no result, and gets {'a report of the rejection' if accepts_report else 'nothing'}"
    if destination.rejection_notes:
        report = ", and gets a report of the rejection" if accepts_report else ""
        return f"is asked by a rejection note to hide everything that it was sent{report}"
    report = "gets a report of the rejection" if accepts_report else "is not told of the rejection"
    return f"keeps what it was sent, where it stays visible (it takes no rejection notes), and {report}"
