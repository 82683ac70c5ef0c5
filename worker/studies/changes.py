"""Classifies how a new result differs from the study's current one, which decides when it is sent."""

from enum import Enum, auto

from models.tasks.definitions import get_measurement
from worker.db import Revision, Study
from worker.pipeline.study_result import StudyResult
from worker.studies.queries import load_result


class Change(Enum):
    WITHDRAWAL = auto()
    """No image of the current result is left. It is withdrawn at once, even if it is signed."""
    CORRECTION = auto()
    """The PACS corrected the identity, or withdrew a reported image. Sent at once."""
    CONCLUSION = auto()
    """The first report, or another category or other flags. Sent after the quiet period."""
    MEASUREMENTS = auto()
    """A measurement is new, moved by more than its repeatability, or no longer interpreted as normal.

    Or a structure is newly `incomplete`. Sent after `revision_s`.
    """
    NEGLIGIBLE = auto()
    """Not sent."""


def classify_change(study: Study, current_revision: Revision | None, result: StudyResult) -> Change:
    """Return how `result` differs from `current_revision`, the study's published revision."""
    if current_revision is None or not current_revision.reportable:
        return Change.CONCLUSION
    previous_result = load_result(current_revision)
    lost_uids = get_image_uids(previous_result) - get_image_uids(result)
    reported_uids = {image.sop_instance_uid for image in previous_result.reported}
    if not result.sendable and lost_uids and reported_uids <= lost_uids:
        return Change.WITHDRAWAL
    is_identity_corrected = current_revision.identity_version != study.identity_version
    if study.review and is_identity_corrected and reported_uids and reported_uids <= lost_uids:
        # A review of withdrawn images must not be issued again under the corrected identity.
        return Change.WITHDRAWAL
    if is_identity_corrected or reported_uids & lost_uids:
        return Change.CORRECTION if result.sendable or study.review else Change.WITHDRAWAL
    if not current_revision.send or _summarise_conclusion(previous_result) != _summarise_conclusion(result):
        return Change.CONCLUSION
    old_values, new_values = _get_measured_values(previous_result), _get_measured_values(result)
    # A scanner's report of twins can show that a result which read as complete covers only one fetus.
    if old_values.keys() != new_values.keys() or set(result.incomplete) - set(previous_result.incomplete):
        return Change.MEASUREMENTS
    if _get_normal_names(previous_result) - _get_normal_names(result):
        return Change.MEASUREMENTS
    for (fetus, name), value in new_values.items():
        # Rounded, because 4.4 - 3.9 exceeds 0.5 in floating point.
        if round(abs(value - old_values[fetus, name]), 6) > (get_measurement(name).repeatability or 0):
            return Change.MEASUREMENTS
    return Change.NEGLIGIBLE


def get_image_uids(result: StudyResult) -> set[str]:
    return {image.sop_instance_uid for image in result.images}


def _summarise_conclusion(result: StudyResult) -> object:
    """Return the categories and flags of each fetus, and the grade of each other task."""
    conclusions = result.conclusion, *result.conclusion.fetuses
    grades = {image.task: image.findings.grade for image in result.task_images}
    return [(conclusion.category, conclusion.flags) for conclusion in conclusions], grades


def _get_normal_names(result: StudyResult) -> set[tuple[str | None, str]]:
    """Return the fetus and name of each measurement that is coded as normal."""
    return {
        (fetus.fetus, measurement.name)
        for fetus in result.conclusion.per_fetus
        for measurement in fetus.measurements
        if measurement.interpretation == "normal"
    }


def _get_measured_values(result: StudyResult) -> dict[tuple[str | None, str], float]:
    """Return the reported values by fetus and name, without those that are computed from others."""
    measurements_by_fetus = {fetus.fetus: fetus.measurements for fetus in result.conclusion.fetuses}
    return {
        (fetus, measurement.name): measurement.value
        for fetus, measurements in (*measurements_by_fetus.items(), (None, result.measurements))
        for measurement in measurements
        if get_measurement(measurement.name).repeatability or not get_measurement(measurement.name).derive
    }
