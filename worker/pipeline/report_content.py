"""A study's result in the terms of a SEG and a structured report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from pydicom import uid

from dicom_io import normalisation
from dicom_io.header import PRODUCT
from dicom_io.results.codes import Code, make_private_code
from dicom_io.results.reference import ResultReference
from dicom_io.results.segmentation import Segment
from dicom_io.results.sop_common import SourceImageReference
from dicom_io.results.sr_content import (
    ABNORMAL,
    COMMENT,
    NORMAL,
    NORMALITY,
    UNDETERMINED,
    Algorithm,
    ChartScore,
    Evaluation,
    Measurement,
    MeasurementGroup,
    Report,
    Verification,
)
from models.conclusion import FLAG_LABELS, NOT_FOUND_FLAGS, Interpretation, ReportedMeasurement
from models.diagnosis import CATEGORY_LABELS, FLAGGED_CATEGORIES, Category
from models.tasks.definitions import CSP_WIDTH, get_measurement, get_structure, sort_measurement_names
from worker.pipeline import report_text
from worker.pipeline.annotation import select_calipers
from worker.pipeline.codes import (
    build_structure,
    get_flag_code,
    get_measurement_code,
    get_structure_code,
    get_unit_code,
)
from worker.pipeline.image_result import ImageResult
from worker.pipeline.study_result import StudyResult

CSP_CATEGORY = make_private_code("csp-category", "CSP category")
CATEGORIES: dict[Category, Code] = {
    # Not SNOMED's "normal", which would be taken for the brain or the study.
    "normal": make_private_code("within-range", CATEGORY_LABELS["normal"]),
    "narrow": Code("134223000", "SCT", "Narrow"),
    "enlarged": Code("260376009", "SCT", "Enlarged"),
    "not-visualised": make_private_code("not-visualised", "Not visualised"),
    "absent": Code("2667000", "SCT", "Absent"),
    "not-assessed": make_private_code("not-assessed", "Not assessed"),
}
NORMALITIES: dict[Interpretation, Code] = {
    "normal": NORMAL,
    "borderline": UNDETERMINED,
    "low": ABNORMAL,
    "high": ABNORMAL,
}
INCONCLUSIVE_FLAGS = (*NOT_FOUND_FLAGS, "differs-from-scanner")
FLAG = make_private_code("flag", "Flagged for review")
NO_ADEQUATE_VIEW = make_private_code("incomplete", "No adequate view")
VISUALISATION = make_private_code("visualisation", "Visualisation")
GRADE = make_private_code("grade", "Grade")
ON_VALSALVA = make_private_code("manoeuvre", "Manoeuvre"), Code("261039008", "SCT", "Valsalva maneuver")
VISUALISED = make_private_code("visualised", "Visualised")


def build_image_reference(image: ImageResult) -> SourceImageReference:
    is_multiframe = image.frames > 1 or image.sop_class_uid == uid.UltrasoundMultiFrameImageStorage
    return SourceImageReference(
        image.series_uid, image.sop_class_uid, image.sop_instance_uid, image.frame if is_multiframe else None
    )


def build_segments(images: Sequence[ImageResult]) -> list[Segment]:
    """Return the segments of one instance, the CSP first: a viewer opens at segment 1."""
    segments = []
    for image in images:
        for name in dict.fromkeys(outline.structure for outline in image.findings.outlines):
            outlines = [outline for outline in image.findings.outlines if outline.structure == name]
            is_validated = outlines[0].validated and image.model is not None and image.model.validated
            caveat = "" if is_validated else f"{report_text.NOT_VALIDATED.capitalize()}."
            description = " ".join(filter(None, [outlines[0].description, caveat]))
            polygons = [outline.points for outline in outlines]
            segments.append(
                Segment(
                    build_structure(name),
                    build_image_reference(image),
                    polygons,
                    _get_algorithm(image),
                    _derive_tracking_uid(image, name),
                    description,
                )
            )
    return sorted(segments, key=lambda segment: (segment.structure.name != "csp", segment.structure.hollow))


def build_report(
    study: StudyResult, timestamp: datetime, revision: int, previous: Sequence[ResultReference]
) -> Report:
    # A viewer opens at the first group, which should be that of the deciding image.
    images = study.key_images
    images += [image for image in study.reported if not any(image is other for other in images)]
    review = study.review
    return Report(
        title=_format_title(study, revision),
        images=[build_image_reference(image) for image in images],
        groups=[] if study.rejected else [group for image in images for group in _build_groups(study, image)],
        evaluations=_list_study_evaluations(study),
        statements=report_text.list_statements(study),
        timestamp=timestamp,
        revision=revision,
        previous=previous,
        verification=Verification(review.reviewer, review.organisation, review.at) if review else None,
    )


def _list_study_evaluations(study: StudyResult) -> list[Evaluation]:
    if not study.concerns_csp:
        return []
    category = study.conclusion.category
    evaluations: list[Evaluation] = [(CSP_CATEGORY, CATEGORIES[category])]
    # The study as a whole is never coded as normal.
    if any(flag not in INCONCLUSIVE_FLAGS for flag in study.flags) or category == "absent":
        evaluations.append((NORMALITY, ABNORMAL))
    elif not study.conclusion.is_normal:
        evaluations.append((NORMALITY, UNDETERMINED))
    evaluations += [(FLAG, get_flag_code(flag)) for flag in study.flags]
    return evaluations + [(NO_ADEQUATE_VIEW, get_structure_code(name)) for name in study.incomplete]


def _format_title(study: StudyResult, revision: int) -> str:
    conclusion = study.conclusion
    if study.rejected:
        title = "rejected"
    elif not study.concerns_csp:
        title = study.models[0].task.replace("-", " ")
    elif study.flagged and conclusion.category not in FLAGGED_CATEGORIES:
        title = FLAG_LABELS[study.flags[0]]
    elif conclusion.width_mm is None:
        title = f"CSP {conclusion.category.replace('-', ' ')}"
    else:
        title = f"CSP {report_text.format_value(CSP_WIDTH, conclusion.width_mm)}"
        title += f", {conclusion.category}" if study.flagged else ""
    return (
        title
        + (", borderline" if conclusion.is_borderline and not study.flagged else "")
        + (", incomplete" if study.incomplete and not study.flagged else "")
        + (", reviewed" if study.review and not study.rejected else "")
        + (f", rev. {revision}" if revision > 1 else "")
    )


def _build_groups(study: StudyResult, image: ImageResult) -> Iterator[MeasurementGroup]:
    findings = image.findings
    measurements: dict[str | None, list[Measurement]] = {}
    for measurement in _build_measurements(study, image):
        measurements.setdefault(get_measurement(measurement.name).structure, []).append(measurement)

    evaluations_by_site: dict[str | None, list[Evaluation]] = {name: [] for name in measurements}
    for outline in findings.outlines:
        evaluations_by_site.setdefault(outline.structure, [(VISUALISATION, VISUALISED)])
    for name in findings.missing:
        evaluations_by_site.setdefault(name, []).extend(
            [(VISUALISATION, CATEGORIES["not-visualised"]), (NORMALITY, UNDETERMINED)]
        )
    if image.csp_absent:
        evaluations_by_site["csp"] = [(VISUALISATION, CATEGORIES["absent"]), (NORMALITY, ABNORMAL)]
    image_evaluations: list[Evaluation] = [ON_VALSALVA] if image.valsalva else []
    if findings.grade:
        image_evaluations.append((GRADE, findings.grade))
    image_evaluations += [
        (COMMENT, comment) for comment in (findings.reason, report_text.format_stability(image)) if comment
    ]
    evaluations_by_site.setdefault(next(iter(evaluations_by_site), None), []).extend(image_evaluations)

    for site, evaluations in evaluations_by_site.items():
        is_cranial = site is not None and get_structure(site).cranial
        yield MeasurementGroup(
            build_structure(site) if site else None,
            build_image_reference(image),
            _get_algorithm(image),
            _derive_tracking_uid(image, site or ""),
            measurements.get(site, []),
            evaluations,
            "biometry" if site == "head" else "cranium" if is_cranial else "findings",
            findings.plane if findings.brain_recognised else None,
            study.get_conclusion(image).fetus if study.conclusion.fetuses else None,
        )


def _build_measurements(study: StudyResult, image: ImageResult) -> Iterator[Measurement]:
    """Yield the image's measurements, except those that are not reported and belong to another plane."""
    findings, calipers = image.findings, select_calipers(image)
    reported_by_name = {measurement.name: measurement for measurement in study.list_measurements_from(image)}
    for name in sort_measurement_names(findings.measurements):
        definition = get_measurement(name)
        measurement = Measurement(
            name,
            get_measurement_code(name),
            get_unit_code(name),
            findings.measurements[name],
            calipers.get(name),
        )
        if name in reported_by_name:
            yield _add_report_details(study, measurement, reported_by_name[name])
        elif name == CSP_WIDTH and study.categorise_image(image) in FLAGGED_CATEGORIES:
            yield replace(measurement, normality=ABNORMAL)
        elif definition.accepts_plane(findings.plane) or name in image.corrected:
            yield measurement


def _add_report_details(
    study: StudyResult, measurement: Measurement, reported_measurement: ReportedMeasurement
) -> Measurement:
    definition, score = get_measurement(measurement.name), reported_measurement.score
    normality = UNDETERMINED if measurement.name == CSP_WIDTH else None
    if reported_measurement.interpretation:
        normality = NORMALITIES[reported_measurement.interpretation]
    return replace(
        measurement,
        value=reported_measurement.value,
        normality=normality,
        is_reported=True,
        description=report_text.describe_measurement(study, reported_measurement)
        * report_text.has_details(reported_measurement),
        method=definition.convention,
        interval=reported_measurement.interval,
        score=ChartScore(score.z, score.centile, score.chart) if score else None,
        age_basis=definition.inputs[0] if definition.unit.ucum == "wk" and definition.inputs else None,
    )


def _get_algorithm(image: ImageResult) -> Algorithm:
    model = image.model
    assert model, "a recognised image names its model"
    return Algorithm(f"{PRODUCT} {model.engine} {model.name}", model.version)


def _derive_tracking_uid(image: ImageResult, structure: str) -> str:
    algorithm = _get_algorithm(image)
    return normalisation.derive_uid(
        image.sop_instance_uid, f"{image.frame} {image.pane}", structure, algorithm.name, algorithm.version
    )
