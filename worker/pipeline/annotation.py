"""What is drawn on an image, and the caption below it."""

from collections.abc import Collection, Iterable, Sequence

from dicom_io.results.overlay import Annotation, Shape
from models.conclusion import ReportedMeasurement
from models.exam import Standards
from models.findings import Point
from models.tasks.definitions import CSP_EXPECTED_WIDTH, CSP_WIDTH, get_measurement, sort_measurement_names
from worker.pipeline import report_text
from worker.pipeline.codes import build_structure
from worker.pipeline.image_result import ImageResult, InstanceResult
from worker.pipeline.study_result import StudyResult, conclude_study


def select_calipers(image: ImageResult) -> dict[str, tuple[Point, Point]]:
    """Return the calipers to draw, the CSP width first, except automatic ones that would cover the CSP."""
    findings = image.findings
    names = [name for name in sort_measurement_names(findings.measurements) if name in findings.calipers]
    covering_names = [
        name for name in names if get_measurement(name).covers_csp and name not in image.corrected
    ]
    # Each structure keeps a caliper, without which OHIF cannot load the report.
    structures = {get_measurement(name).structure for name in names if name not in covering_names}
    hidden_names = [
        name
        for name in covering_names
        if CSP_WIDTH in names and get_measurement(name).structure in structures
    ]
    return {name: findings.calipers[name] for name in names if name not in hidden_names}


def build_annotation(study: StudyResult, image: ImageResult | None) -> Annotation:
    """Annotate one of the study's `capture_images`, or only caption a study that has none."""
    warnings, footnotes = _list_provenance(study, image)
    aspect = image.aspect if image else 1.0
    if study.rejected:
        return Annotation([], [], report_text.format_headline(study), True, [], [], footnotes, aspect)
    age = study.conclusion.gestational_age
    other_image_count = len(study.reported) - 1
    notes = [
        *report_text.list_notes(study),
        image and report_text.format_stability(image),
        age and report_text.format_clinical_age(age),
        *report_text.list_checklist(study),
        other_image_count > 0
        and f"{other_image_count} more image{'s' if other_image_count > 1 else ''} in the structured report.",
        study.unreadable and f"{len(study.unreadable)} of the study's files could not be read.",
        *warnings,
    ]
    headline, is_flagged = report_text.format_headline(study), study.flagged
    if study.incomplete and not is_flagged:
        headline = f"Incomplete. {headline}"
    measurements: Sequence[ReportedMeasurement] = []
    if image and image is not study.best and image in study.task_images:
        headline, is_flagged = report_text.format_image_summary(image), False
        measurements = study.list_measurements_from(image)
    elif image:
        conclusion = study.get_conclusion(image)
        measurements = conclusion.measurements or study.list_measurements_from(image)
        if study.conclusion.fetuses:
            notes.insert(0, f"This image and these measurements: {report_text.format_fetus(conclusion)}.")
    drawn_names = [measurement.name for measurement in study.list_measurements_from(image)] if image else []
    return Annotation(
        outlines=list_source_outlines(study, image) if image else [],
        calipers=list_calipers(image, drawn_names) if image else [],
        headline=headline,
        flagged=is_flagged,
        measurements=[
            _format_row(study, measurement)
            for measurement in measurements
            if measurement.name != CSP_EXPECTED_WIDTH
        ],
        notes=[note for note in notes if isinstance(note, str)],
        footnotes=footnotes,
        aspect=aspect,
    )


def build_image_annotation(image: ImageResult, standards: Standards | None = None) -> Annotation:
    """Annotate any image by itself."""
    study, values = conclude_study([InstanceResult((image,))], standards), image.findings.measurements
    warnings, footnotes = _list_provenance(study, image)
    headline, is_flagged = _summarise_single_image(study)
    return Annotation(
        outlines=list_outlines(image),
        calipers=list_calipers(image, values),
        headline=f"This image: {headline}",
        flagged=is_flagged,
        measurements=[
            (get_measurement(name).label, report_text.format_value(name, values[name]), "")
            for name in sort_measurement_names(values)
        ],
        notes=[*filter(None, [report_text.format_stability(image)]), *warnings],
        footnotes=footnotes,
        aspect=image.aspect,
    )


def _summarise_single_image(study: StudyResult) -> tuple[str, bool]:
    """Return the headline of a study of one image, and whether it is flagged.

    It never calls a CSP possibly absent, which another image may show.
    """
    (image,), conclusion = study.images, study.conclusion
    if study.concerns_csp and conclusion.width_mm is None:
        flags = [flag for flag in study.flags if flag != "csp-not-visualised"]
        parts = [report_text.format_flag(conclusion, flag) for flag in flags]
        return "; ".join([*parts, image.findings.reason or report_text.format_image_summary(image)]), bool(
            flags
        )
    headline, width = report_text.format_headline(study), conclusion.get_measurement(CSP_WIDTH)
    if width and width.interpretation is None:
        headline += "; not compared with the head's size"
    return headline, study.flagged


def _list_provenance(study: StudyResult, image: ImageResult | None) -> tuple[list[str], list[str]]:
    """Return warnings and footnotes. An unvalidated model is a warning."""
    location = [f"Shown: {report_text.format_image_location(image)}."] if image else []
    provenance = " ".join([*location, *report_text.list_provenance(study)])
    status = report_text.format_verification_status(study, include_reviewer_name=False)
    if report_text.NOT_VALIDATED in provenance and not study.rejected:
        return [provenance], [status]
    return [], [provenance, status]


def _format_row(study: StudyResult, measurement: ReportedMeasurement) -> tuple[str, str, str]:
    details = []
    if report_text.has_details(measurement):
        details = [
            (report_text.format_interpretation(measurement) or "").upper(),
            report_text.format_interval(measurement),
            *report_text.list_measurement_details(study, measurement),
        ]
    value = report_text.format_value(measurement.name, measurement.value)
    return get_measurement(measurement.name).label, value, "; ".join(filter(None, details))


def list_source_outlines(study: StudyResult, image: ImageResult) -> list[Shape]:
    """Omit an outline that would be taken for the source of a value that comes from another image."""
    own_names = {measurement.name for measurement in study.list_measurements_from(image)}
    reported_names = {measurement.name for measurement in study.get_conclusion(image).measurements}
    is_other_task = image is not study.best and image in study.task_images
    return list_outlines(image, () if is_other_task else reported_names - own_names)


def list_outlines(image: ImageResult, hidden_measurements: Iterable[str] = ()) -> list[Shape]:
    # The model's outline would contradict a reviewer's caliper. The head's is redrawn from the calipers.
    hidden_structures = {get_measurement(name).structure for name in image.corrected} - {"head"}
    hidden_structures |= {get_measurement(name).structure for name in hidden_measurements}
    return [
        (build_structure(outline.structure), outline.points)
        for outline in image.findings.outlines
        if outline.points and outline.structure not in hidden_structures
    ]


def list_calipers(image: ImageResult, names: Collection[str]) -> list[Shape]:
    return [
        (build_structure(get_measurement(name).structure), ends)
        for name, ends in select_calipers(image).items()
        if name in names
    ]
