"""A result as text, the same in every report, capture, message and page."""

from collections.abc import Sequence

from models.conclusion import (
    CATEGORY_FLAGS,
    CHECKLIST_LABELS,
    CSP_SIZE_FLAGS,
    FLAG_LABELS,
    Conclusion,
    Flag,
    ReportedMeasurement,
)
from models.diagnosis import CATEGORY_LABELS, round_away_from_limits
from models.exam import GestationalAge, Standards
from models.fetus_rules import BRAIN_NOT_RECOGNISED
from models.tasks.definitions import AXIAL, CSP_WIDTH, HC, VENTRICLE_WIDTH, get_measurement, get_structure
from worker.pipeline.image_result import ImageResult
from worker.pipeline.study_result import StudyResult, is_csp_image

NOT_A_DEVICE = "Not from a certified medical device."
NOT_VALIDATED = "not validated on real, human-labelled images"
OTHER_STRUCTURES_NOT_ASSESSED = "Structures that are not named here were not assessed."
REJECTION_NOTICE = "Automatic result rejected by a reviewer: do not use its measurements"
AGE_SOURCE_LABELS = {"scanner-report": "the scanner's report", "image-header": "the LMP in the image header"}
FLAG_MEASUREMENTS: dict[Flag, str] = {
    "csp-enlarged": CSP_WIDTH,
    "csp-narrow": CSP_WIDTH,
    "csp-wide-for-size": CSP_WIDTH,
    "csp-narrow-for-size": CSP_WIDTH,
    "ventricle-wide": VENTRICLE_WIDTH,
    "head-small": HC,
    "head-large": HC,
}
LOW_VALUE_FLAGS: tuple[Flag, ...] = ("csp-narrow", "csp-narrow-for-size", "head-small")


def format_age(days: int) -> str:
    return f"{days // 7}+{days % 7} weeks"


def format_value(name: str, value: float) -> str:
    """Format a value with its unit: lengths to 0.1 mm, and ages as weeks + days."""
    unit = get_measurement(name).unit
    if unit.ucum == "wk":
        return format_age(round(value * 7))
    return f"{round_away_from_limits(name, value):.{unit.precision}f} {unit.symbol}".strip()


def format_measurement(name: str, value: float) -> str:
    return f"{get_measurement(name).label} {format_value(name, value)}"


def format_reported_value(measurement: ReportedMeasurement) -> str:
    """Format the value, followed by its 90% interval if it has one."""
    text = format_value(measurement.name, measurement.value)
    if measurement.interval is None:
        return text
    return f"{text} ({format_interval(measurement)})"


def format_interval(measurement: ReportedMeasurement) -> str | None:
    bounds = [format_value(measurement.name, bound).split()[0] for bound in measurement.interval or ()]
    return f"90% interval {' to '.join(bounds)}" if bounds else None


def format_interpretation(measurement: ReportedMeasurement) -> str | None:
    """Return the interpretation, if it needs the reader's attention."""
    return None if measurement.interpretation == "normal" else measurement.interpretation


def format_centile(centile: float) -> str:
    return "centile <1" if centile < 1 else "centile >99" if centile > 99 else f"centile {centile:.0f}"


def format_score(measurement: ReportedMeasurement) -> str | None:
    if (score := measurement.score) is None:
        return None
    expected = format_value(measurement.name, score.expected)
    return f"z {score.z:+.1f}, {format_centile(score.centile)}, expected {expected} ({score.chart})"


def has_details(measurement: ReportedMeasurement) -> bool:
    """Return whether a report describes the measurement in full, and does not just list its value."""
    definition = get_measurement(measurement.name)
    return bool(measurement.score or measurement.interval or definition.convention)


def list_measurement_details(study: StudyResult, measurement: ReportedMeasurement) -> list[str]:
    """Return the measurement's score, convention, plane and image location, where known."""
    details = [
        format_score(measurement),
        get_measurement(measurement.name).convention,
        measurement.plane and f"{measurement.plane} plane",
        format_image_location(study.images[measurement.image]),
    ]
    return [detail for detail in details if detail]


def describe_measurement(study: StudyResult, measurement: ReportedMeasurement) -> str:
    """Return a sentence with the measurement's fetus, value and details."""
    label, details = get_measurement(measurement.name).label, list_measurement_details(study, measurement)
    text = f"{label} {format_reported_value(measurement)}: {'; '.join(details)}."
    if study.conclusion.fetuses:
        return f"{format_fetus(study.get_conclusion(study.images[measurement.image]))}: {text}"
    return text


def format_clinical_age(age: GestationalAge) -> str:
    return f"Clinical age {format_age(age.days)}, from {AGE_SOURCE_LABELS[age.source]}."


def format_damaged_frames(numbers: Sequence[int], max_listed: int = 10) -> str:
    if len(numbers) == 1:
        return f"frame {numbers[0]} is damaged"
    omitted_text = f" and {len(numbers) - max_listed} more" if len(numbers) > max_listed else ""
    return f"frames {', '.join(map(str, numbers[:max_listed]))}{omitted_text} are damaged"


def format_image_location(image: ImageResult) -> str:
    """Return the image, frame and pane numbers by which a clinician finds the image in a viewer."""
    parts = [f"image {image.sop_instance_uid if image.instance_number is None else image.instance_number}"]
    if image.frames > 1:
        parts.append(f"frame {image.frame}")
    if image.panes > 1:
        parts.append(f"pane {image.pane}")
    return ", ".join(parts)


def format_fetus(conclusion: Conclusion) -> str:
    return f"Fetus {conclusion.fetus}" if conclusion.fetus else "Unidentified fetus"


def format_flag(conclusion: Conclusion, flag: Flag) -> str:
    """Format the flag's label, with the value that raised it."""
    measurement = conclusion.get_measurement(FLAG_MEASUREMENTS.get(flag, ""))
    # Where fetuses are not distinguished, the flag may come from a value other than the reported one.
    if measurement is None or measurement.interpretation != ("low" if flag in LOW_VALUE_FLAGS else "high"):
        return FLAG_LABELS[flag]
    return _format_finding(FLAG_LABELS[flag], measurement)


def _format_finding(label: str, measurement: ReportedMeasurement) -> str:
    format_text = format_measurement if measurement.name == HC else format_value
    z_score = f", z {measurement.score.z:+.1f}" if measurement.score else ""
    return f"{label} ({format_text(measurement.name, measurement.value)}{z_score})"


def list_flags(study: StudyResult) -> list[str]:
    """Return one line per flag and fetus."""
    return [
        (f"{format_fetus(fetus)}: " if study.conclusion.fetuses else "") + format_flag(fetus, flag)
        for fetus in study.conclusion.per_fetus
        for flag in fetus.flags
    ]


def format_conclusion(conclusion: Conclusion) -> str:
    """Format one fetus's conclusion. A flag always comes before a reassuring category."""
    category_flag = CATEGORY_FLAGS.get(conclusion.category)
    category_text = CATEGORY_LABELS[conclusion.category]
    if conclusion.width_mm is not None:
        category_text += f" ({format_value(CSP_WIDTH, conclusion.width_mm)})"
    flags = [flag for flag in conclusion.flags if flag != category_flag]
    borderline_texts = {
        measurement.name: _format_finding(
            f"{get_measurement(measurement.name).label} borderline", measurement
        )
        for measurement in conclusion.borderline_measurements
    }
    if category_flag:
        parts = [format_flag(conclusion, flag) for flag in flags if flag not in CSP_SIZE_FLAGS.values()]
        return "; ".join([category_text, *parts, *borderline_texts.values()])
    parts = [*(format_flag(conclusion, flag) for flag in flags), *borderline_texts.values()]
    if flags[:1] == ["head-not-found"] or (flags and conclusion.reason == BRAIN_NOT_RECOGNISED):
        parts[0] += f": {conclusion.reason}"
    elif CSP_WIDTH not in borderline_texts and not set(flags).intersection(CSP_SIZE_FLAGS.values()):
        parts.append(f"{category_text}: {conclusion.reason}" if conclusion.reason else category_text)
    return "; ".join(parts)


def format_headline(study: StudyResult) -> str:
    if study.rejected:
        return REJECTION_NOTICE
    if study.best and not study.concerns_csp:
        return format_image_summary(study.best)
    if not study.conclusion.fetuses:
        return format_conclusion(study.conclusion)
    fetuses = sorted(study.conclusion.fetuses, key=lambda fetus: not fetus.flagged)
    return ". ".join(f"{format_fetus(fetus)}: {format_conclusion(fetus)}" for fetus in fetuses)


def format_image_summary(image: ImageResult) -> str:
    """Format an image's findings in one line, for a task that has no conclusion of its own."""
    findings = image.findings
    if is_csp_image(image) or not findings.measurements:
        parts = [f"{get_structure(outline.structure).label} seen" for outline in findings.outlines]
    else:
        parts = [format_measurement(*next(iter(findings.measurements.items())))]
    if findings.grade:
        parts.append(f"on Valsalva: {findings.grade}" if image.valsalva else findings.grade)
    parts += [f"{get_structure(name).label} not visualised" for name in findings.missing]
    return "; ".join(filter(None, [*parts, findings.reason])) or "Nothing measurable"


def format_stability(image: ImageResult) -> str | None:
    if (stability := image.stability) is None:
        return None
    name, measured_count = stability.measurement, stability.frames_measured
    label = get_measurement(name).label
    if measured_count == 1:
        return f"{label} could not be measured in the neighbouring frames."
    span = f"{format_value(name, stability.lowest)} to {format_value(name, stability.highest)}"
    return f"{label} {span} in {measured_count} of {stability.frames_examined} adjacent frames."


def format_checklist(conclusion: Conclusion) -> str:
    return "; ".join(
        f"{get_structure(item.structure).label}: {CHECKLIST_LABELS[item.status]}"
        for item in conclusion.checklist
    )


def list_checklist(study: StudyResult) -> list[str]:
    """Return one line per fetus."""
    lines = []
    for fetus in study.conclusion.per_fetus:
        title = f"Checklist ({format_fetus(fetus)})" if study.conclusion.fetuses else "Checklist"
        if fetus.checklist:
            lines.append(f"{title}. {format_checklist(fetus)}.")
    return lines


def _format_structures(names: list[str] | tuple[str, ...]) -> str:
    labels = (get_structure(name).label for name in names)
    *leading_labels, last_label = (label if label.isupper() else label.lower() for label in labels)
    return f"{', '.join(leading_labels)} or {last_label}" if leading_labels else last_label


def _list_borderline_notes(study: StudyResult) -> list[str]:
    notes = []
    for fetus in study.conclusion.per_fetus:
        for measurement in fetus.borderline_measurements:
            if measurement.name != VENTRICLE_WIDTH:
                cause = "its 90% interval reaches the limit for the head's size"
            elif measurement.value < Standards.ventricle_wide_mm:
                cause = f"its 90% interval reaches {study.standards.ventricle_wide_mm:g} mm"
            else:
                cause = f"this site flags it only from {study.standards.ventricle_wide_mm:g} mm"
            notes.append(f"{get_measurement(measurement.name).label} is neither normal nor flagged: {cause}.")
    return list(dict.fromkeys(notes))


def list_notes(study: StudyResult) -> list[str]:
    """Return the statements that qualify the headline."""
    if study.rejected:
        return []
    conclusion = study.conclusion
    lines = []
    if study.incomplete:
        lines.append(f"Incomplete: no adequate view of the {_format_structures(study.incomplete)}.")
    lines += conclusion.notes
    lines += [f"{format_fetus(fetus)}: {note}" for fetus in conclusion.fetuses for note in fetus.notes]
    lines += _list_borderline_notes(study)
    if study.concerns_csp and {image.status for image in study.reported} == {"uncalibrated"}:
        lines.append("No size was checked: no image has a trustworthy scale.")
    unrecognised_images = [image for image in study.reported if not image.findings.brain_recognised]
    if 0 < len(unrecognised_images) < len(study.reported):
        locations = "; ".join(map(format_image_location, unrecognised_images))
        lines.append(f"Not recognised as a normal brain, unlike the other images: {locations}.")
    for image in study.key_images:
        location = format_image_location(image)
        if image.task != AXIAL and (study.concerns_csp or image is not study.best):
            lines.append(
                f"{image.task.replace('-', ' ').capitalize()}, {location}: {format_image_summary(image)}."
            )
        elif image.task == AXIAL and (
            missing_structures := [name for name in image.findings.missing if name != "csp"]
        ):
            lines.append(
                f"Not visualised in {location}, by a check {NOT_VALIDATED}:"
                f" {_format_structures(missing_structures)}."
            )
    for image in study.reported:
        location = format_image_location(image)
        for action, names in (("placed", image.corrected), ("discarded", image.discarded)):
            lines += [
                f"{get_measurement(name).label} in {location} was {action} by the reviewer." for name in names
            ]
        if image.damaged_frames:
            damage_text = format_damaged_frames(image.damaged_frames)
            lines.append(
                f"In a loop, {damage_text} and could not be analysed; its result is from {location}."
            )
        if image.deciding:
            lines.append(f"The reviewer chose {location} as the deciding image.")
    return lines


def list_unreadable_images(study: StudyResult) -> list[str]:
    return [
        f"Could not read {format_image_location(image)}: {image.findings.reason}."
        for image in study.unreadable
    ]


def list_provenance(study: StudyResult) -> list[str]:
    """Return a line for each model, and one for the structures that are not validated."""
    lines = [
        f"Model {model.name} {model.version}, engine {model.engine}"
        + ("." if model.validated else f": {NOT_VALIDATED}.")
        for model in study.models
    ]
    unvalidated = {
        get_structure(outline.structure).label
        for image in study.reported
        for outline in image.findings.outlines
        if not outline.validated and image.model and image.model.validated
    }
    if unvalidated:
        lines.append(f"{', '.join(sorted(unvalidated))}: {NOT_VALIDATED}.")
    return lines


def format_verification_status(study: StudyResult, include_reviewer_name: bool = True) -> str:
    if (review := study.review) is None:
        return f"Automatic result, unverified. {NOT_A_DEVICE}"
    reviewer = review.reviewer if include_reviewer_name else "a reviewer"
    return f"{review.verdict.capitalize()} by {reviewer} on {review.at:%Y-%m-%d}. {NOT_A_DEVICE}"


def list_statements(study: StudyResult) -> list[str]:
    """Return every statement that a report must contain, the headline first."""
    age, review = study.conclusion.gestational_age, study.review
    return [
        format_headline(study),
        *list_notes(study),
        *([format_clinical_age(age)] if age else []),
        *list_checklist(study),
        *list_unreadable_images(study),
        *([OTHER_STRUCTURES_NOT_ASSESSED] if study.sendable and not study.rejected else []),
        *([f"Reviewer's comment: {review.comment}"] if review and review.comment else []),
        *list_provenance(study),
        format_verification_status(study),
    ]
