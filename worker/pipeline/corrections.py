"""A reviewer's changes to a study's result.

Each function returns a new result, concluded by the same rules as the automatic one, or raises
`ValueError` with a message for the reviewer.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from models.conclusion import Conclusion
from models.findings import Findings, ModelIdentity, Outline, Point
from models.tasks.definitions import (
    AXIAL,
    BPD,
    CSP_WIDTH,
    OFD,
    SAGITTAL,
    VENTRICLE_WIDTH,
    get_measurement,
    update_measurements,
)
from worker.pipeline.image_result import ImageResult
from worker.pipeline.study_result import Review, StudyResult, conclude_images, is_csp_image

Caliper = tuple[Point, Point]
AXIAL_CALIPERS = (CSP_WIDTH, VENTRICLE_WIDTH, BPD, OFD)
"""The calipers that a reviewer may place on an axial image where the model placed none."""
ELLIPSE_POINT_COUNT = 96


def correct_caliper(
    study: StudyResult, image_index: int, measurement: str, endpoints: Caliper
) -> StudyResult:
    """Measure between `endpoints`, on any calibrated image: also one in which the model found nothing."""
    return _replace_image(study, image_index, _place_calipers(study, image_index, {measurement: endpoints}))


def correct_head_ellipse(
    study: StudyResult, image_index: int, bpd_endpoints: Caliper, ofd_endpoints: Caliper
) -> StudyResult:
    """Replace the head's ellipse with the one that has these two axes."""
    image = _place_calipers(study, image_index, {BPD: bpd_endpoints, OFD: ofd_endpoints})
    return _replace_image(study, image_index, image)


def discard_measurement(study: StudyResult, image_index: int, measurement: str) -> StudyResult:
    """Remove one image's measurement, with those derived from it."""
    image = _get_image(study, image_index)
    if measurement not in image.findings.measurements:
        raise ValueError(f"image {image_index} has no measurement {measurement}")
    if measurement == CSP_WIDTH:
        reason = "the reviewer discarded the CSP width"
        image = _remove_csp(image)
        image = replace(image, findings=replace(image.findings, reason=reason, adequate=False))
    else:
        image = _remove_measurements(image, [measurement])
    return _replace_image(study, image_index, replace(image, discarded=(*image.discarded, measurement)))


def choose_deciding_image(study: StudyResult, image_index: int) -> StudyResult:
    """Make this image the deciding image of its task and fetus."""
    selected_image = _get_image(study, image_index)
    if not selected_image.recognised:
        raise ValueError(f"image {image_index} has no findings on which the result could rest")
    images = [
        replace(
            image, deciding=image is selected_image, csp_absent=image.csp_absent and image is selected_image
        )
        if (image.task, image.fetus) == (selected_image.task, selected_image.fetus)
        else image
        for image in study.images
    ]
    return reconclude_study(study, images)


def assert_csp_absent(study: StudyResult, image_index: int) -> StudyResult:
    """Record that the fetus in this image has no CSP. Its CSP outlines and widths are removed."""
    selected_image = _get_image(study, image_index)
    if not selected_image.recognised:
        selected_image = _convert_to_axial(study, selected_image)
    if not is_csp_image(selected_image):
        raise ValueError(f"image {image_index} does not show a fetal head")
    is_singleton = study.context.fetus_count == 1 and not study.conclusion.fetuses
    images = [
        _remove_csp(image)
        if is_singleton or (selected_image.fetus and image.fetus == selected_image.fetus)
        else image
        for image in study.images
    ]
    selected_image = _remove_csp(selected_image)
    images[image_index] = replace(
        selected_image, findings=replace(selected_image.findings, reason=None), csp_absent=True
    )
    return reconclude_study(study, images)


def sign_result(study: StudyResult, review: Review) -> StudyResult:
    """Return the result with `review` attached. A rejected result has no flag and no measurement."""
    if review.verdict == "rejected":
        reason = "a reviewer rejected the automatic result"
        study = replace(study, conclusion=Conclusion("not-assessed", reason, best=study.conclusion.best))
    elif study.rejected:
        study = reconclude_study(study, study.images)
    return replace(study, review=review)


def _get_image(study: StudyResult, image_index: int) -> ImageResult:
    if not 0 <= image_index < len(study.images):
        raise ValueError(f"the study has no image {image_index}")
    return study.images[image_index]


def _replace_image(study: StudyResult, image_index: int, image: ImageResult) -> StudyResult:
    images = list(study.images)
    if CSP_WIDTH in image.corrected:
        # A width placed later retracts an assertion that this fetus has no CSP.
        images = [
            replace(other, csp_absent=False) if other.fetus == image.fetus else other for other in images
        ]
        image = replace(image, csp_absent=False)
    images[image_index] = image
    return reconclude_study(study, images)


def reconclude_study(study: StudyResult, images: Sequence[ImageResult]) -> StudyResult:
    """Return the unsigned result of `images`, under the context and standards of `study`."""
    conclusion = conclude_images(images, study.context, study.standards)
    return replace(study, images=tuple(images), conclusion=conclusion, review=None)


def _convert_to_axial(study: StudyResult, image: ImageResult) -> ImageResult:
    """Return a skipped image as an axial head with no findings."""
    model: ModelIdentity | None = next(
        (other.model for other in (image, *study.images) if other.model and other.task == AXIAL), None
    )
    if image.status == "unreadable" or not image.rows or model is None:
        raise ValueError("this image cannot be measured as an axial fetal head")
    findings = Findings("measured" if image.spacing_mm else "uncalibrated", assessed=())
    return replace(image, findings=findings, model=model)


def _place_calipers(study: StudyResult, image_index: int, calipers: Mapping[str, Caliper]) -> ImageResult:
    image = _get_image(study, image_index)
    if image.spacing_mm is None:
        raise ValueError("this image has no trustworthy scale, so it cannot be measured")
    if not image.recognised:
        image = _convert_to_axial(study, image)
    findings = image.findings
    for name in calipers:
        is_new_width = name == CSP_WIDTH and is_csp_image(image) and image.task != SAGITTAL
        if not (
            name in findings.calipers or is_new_width or (image.task == AXIAL and name in AXIAL_CALIPERS)
        ):
            raise ValueError(f"this image has no caliper for {name}")
    lengths_mm = {name: _measure_caliper(image, name, endpoints) for name, endpoints in calipers.items()}
    placed_calipers = {
        name: ((float(x0), float(y0)), (float(x1), float(y1)))
        for name, ((x0, y0), (x1, y1)) in calipers.items()
    }
    image = _change_measurements(image, lengths_mm)
    findings = replace(image.findings, calipers={**findings.calipers, **placed_calipers})
    if CSP_WIDTH in calipers:
        missing_structures = tuple(name for name in findings.missing if name != "csp")
        findings = replace(
            findings, confidence=1.0, missing=missing_structures, reason=None, brain_recognised=True
        )
    if {BPD, OFD} & calipers.keys() and {BPD, OFD} <= findings.calipers.keys():
        ellipse = _build_ellipse(findings.calipers[BPD], findings.calipers[OFD])
        outlines = [outline for outline in findings.outlines if outline.structure != "head"]
        findings = replace(findings, outlines=(*outlines, ellipse))
    return replace(
        image,
        findings=findings,
        corrected=tuple(dict.fromkeys((*image.corrected, *calipers))),
        discarded=tuple(name for name in image.discarded if name not in findings.measurements),
    )


def _measure_caliper(image: ImageResult, name: str, endpoints: Caliper) -> float:
    assert image.spacing_mm
    left, top, right, bottom = image.box or (0, 0, image.columns, image.rows)
    if not all(left <= x + 0.5 <= right and top <= y + 0.5 <= bottom for x, y in endpoints):
        raise ValueError("both endpoints of the caliper must lie in the calibrated part of the image")
    (x0, y0), (x1, y1) = endpoints
    length_mm = math.hypot((x1 - x0) * image.spacing_mm[0], (y1 - y0) * image.spacing_mm[1])
    if round(length_mm, get_measurement(name).precision) == 0:
        raise ValueError("the caliper's two endpoints coincide")
    return length_mm


def _build_ellipse(bpd_endpoints: Caliper, ofd_endpoints: Caliper) -> Outline:
    (bpd_start, bpd_end), (ofd_start, ofd_end) = (
        [complex(*end) for end in endpoints] for endpoints in (bpd_endpoints, ofd_endpoints)
    )
    centre = (ofd_start + ofd_end) / 2
    angles = (math.tau * index / ELLIPSE_POINT_COUNT for index in range(ELLIPSE_POINT_COUNT))
    points = (
        centre + (math.cos(angle) * (ofd_end - ofd_start) + math.sin(angle) * (bpd_end - bpd_start)) / 2
        for angle in angles
    )
    return Outline("head", tuple((round(point.real, 2), round(point.imag, 2)) for point in points))


def _change_measurements(image: ImageResult, changes: Mapping[str, float | None]) -> ImageResult:
    """Apply `changes`, and drop the model's calipers, intervals and stability that no longer apply."""
    findings = image.findings
    measurements = update_measurements(findings.measurements, changes)
    unchanged_names = {
        name for name, _ in measurements.items() & findings.measurements.items()
    } - changes.keys()
    findings = replace(
        findings,
        measurements=measurements,
        calipers={name: endpoints for name, endpoints in findings.calipers.items() if name in measurements},
        intervals={name: bounds for name, bounds in findings.intervals.items() if name in unchanged_names},
    )
    return replace(
        image,
        findings=findings,
        stability=image.stability
        if image.stability and image.stability.measurement in unchanged_names
        else None,
        corrected=tuple(name for name in image.corrected if name in measurements),
    )


def _remove_measurements(image: ImageResult, names: Sequence[str]) -> ImageResult:
    """Remove the measurements, and the outline of any structure that has none left."""
    image = _change_measurements(image, dict.fromkeys(names))
    unmeasured_structures = {get_measurement(name).structure for name in names}
    unmeasured_structures -= {get_measurement(name).structure for name in image.findings.measurements}
    outlines = tuple(
        outline for outline in image.findings.outlines if outline.structure not in unmeasured_structures
    )
    return replace(image, findings=replace(image.findings, outlines=outlines))


def _remove_csp(image: ImageResult) -> ImageResult:
    names = [name for name in image.findings.measurements if get_measurement(name).structure == "csp"]
    return (
        _remove_measurements(image, [CSP_WIDTH, *names])
        if image.findings.get_outline("csp") or names
        else image
    )
