"""The metrics of an axial model, from the outcomes of its trials."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models import biometry
from models.biometry import VISIBLE_BPD_MM
from models.diagnosis import FLAGGED_CATEGORIES, categorise_image
from models.findings import Findings
from models.imaging.geometry import compute_bounding_box, compute_long_axis
from models.study_rules import conclude_exam
from training.augmentation import brain, csp_removal, csp_width, ventricle
from training.data.case import Case
from training.evaluation.metrics import (
    Estimate,
    Observations,
    Overlap,
    bootstrap_by_patient,
    compute_boundary_distances,
    compute_overlap,
    rasterise_outlines,
)
from training.evaluation.perturbations import CSP_EDIT_KINDS, EDITED_WIDTHS_MM, Outcome, Trial
from training.evaluation.study_metrics import score_exam
from training.samplers.labels import (
    PLANES,
    get_head_ellipse,
    get_ventricle_box,
    is_axial_head,
    is_non_axial_image,
)

GOOD_WIDTH_MM, GOOD_WIDTH_FRACTION = 1.0, 0.15
CONFIDENCE_BANDS = (0.0, 0.6, 0.9)


def compute_structure_overlap(case: Case, findings: Findings, structure: str) -> Overlap:
    label_outlines, predicted_outline = case.shapes[structure], findings.get_outline(structure)
    outlines = [np.array(predicted_outline.points)] if predicted_outline else []
    shape = tuple(np.vstack([*label_outlines, *outlines]).max(0).astype(int)[::-1] + 2)
    return compute_overlap(rasterise_outlines(outlines, shape), rasterise_outlines(label_outlines, shape))


def score_cavum(trial: Trial, findings: Findings) -> Observations:
    scores, scale = compute_structure_overlap(trial.case, findings, "csp"), trial.case.mm_per_pixel
    yield from {
        "csp_dice": scores.dice,
        "csp_precision": scores.precision,
        "csp_recall": scores.recall,
    }.items()
    if trial.width_mm is None or scale is None:
        return
    yield "csp_measured", "csp_width_mm" in findings.measurements
    yield "labelled_csp_flagged", categorise_image(findings)[0] in FLAGGED_CATEGORIES
    if predicted_outline := findings.get_outline("csp"):
        error_mm = findings.measurements["csp_width_mm"] - trial.width_mm
        distances = compute_boundary_distances(
            np.array(predicted_outline.points) * scale, trial.case.shapes["csp"][0] * scale
        )
        yield "csp_width_error_mm", abs(error_mm)
        yield "csp_width_bias_mm", error_mm
        yield "csp_width_within_1_mm", abs(error_mm) <= GOOD_WIDTH_MM
        yield "csp_hausdorff_mm", distances.hausdorff
        yield "csp_hausdorff_95_mm", distances.hausdorff_95
        if bpd_mm := findings.measurements.get("bpd_mm"):
            expected_mm = biometry.compute_expected_csp_width_mm(bpd_mm)
            yield "csp_width_error_of_guess_from_bpd_mm", abs(expected_mm - trial.width_mm)


def score_ventricle(case: Case, findings: Findings) -> Observations:
    yield "ventricle_dice", compute_structure_overlap(case, findings, "ventricle").dice
    if case.mm_per_pixel and (atrium := get_ventricle_box(case)):
        width_mm = findings.measurements.get("ventricle_width_mm")
        yield "ventricle_measured", width_mm is not None
        if width_mm is not None:
            yield "ventricle_width_error_mm", abs(width_mm - atrium.width * case.mm_per_pixel)
            yield "ventricle_width_bias_mm", width_mm - atrium.width * case.mm_per_pixel


def score_other_structures(case: Case, findings: Findings) -> Observations:
    for name in case.shapes.keys() & {"csp", "thalamus"}:
        if case.shapes[name]:
            yield f"{name}_reported_missing_when_there", name in findings.missing
        # Annotators omit a structure that is merely unclear: only a simulator knows that it is absent.
        elif case.labelled_by == "simulation":
            yield f"{name}_reported_missing_when_absent", name in findings.missing
    if case.shapes.get("thalamus"):
        yield "thalamus_dice", compute_structure_overlap(case, findings, "thalamus").dice
    if (midline := findings.get_outline("midline")) and (cavum := case.get_outline("csp")) is not None:
        # The cavum straddles the midline, so its label is an independent check on the line.
        band = compute_bounding_box(points := np.array(midline.points), compute_long_axis(points))
        if case.mm_per_pixel:
            yield (
                "median_midline_to_csp_centre_mm",
                abs(band.to_local_points(cavum.mean(0))[1]) * case.mm_per_pixel,
            )


def score_biometry(case: Case, findings: Findings) -> Observations:
    head, scale, sizes = get_head_ellipse(case), case.mm_per_pixel, findings.measurements
    if head is None or scale is None:
        return
    yield f"hc_measured/{case.source}", "hc_mm" in sizes
    bpd_mm = head.width * scale
    if "hc_mm" in sizes:
        yield f"hc_error_mm/{case.source}", abs(sizes["hc_mm"] - head.circumference * scale)
        yield f"bpd_error_mm/{case.source}", abs(sizes["bpd_mm"] - bpd_mm)
    if VISIBLE_BPD_MM[0] <= bpd_mm <= VISIBLE_BPD_MM[1]:
        yield f"csp_measured_at_bpd_44_to_88/{case.source}", "csp_width_mm" in sizes
        if "csp_width_mm" in sizes:
            yield (
                f"csp_width_over_abele_mm/{case.source}",
                sizes["csp_width_mm"] - biometry.compute_expected_csp_width_mm(bpd_mm),
            )
    elif bpd_mm < 38:
        yield "flagged_under_bpd_38", categorise_image(findings)[0] in FLAGGED_CATEGORIES


def score_unedited(trial: Trial, findings: Findings) -> Observations:
    case, is_accepted = trial.case, findings.status != "not-applicable"
    if is_non_axial_image(case):
        # Counts any acceptance as a head, with or without a scale, and not only a measurement.
        yield f"taken_for_a_head/{case.plane}", is_accepted
    elif is_axial_head(case):
        yield "head_accepted", is_accepted
        yield "normal_brain_not_recognised", not findings.brain_recognised
        yield f"no_csp_in_adequate_plane/{case.source}/{case.plane}", "csp" in findings.missing
        yield from score_biometry(case, findings)
        yield from score_other_structures(case, findings)
        if is_accepted and case.plane in PLANES:
            yield "plane_accuracy", findings.plane == case.plane
        if case.shapes.get("csp"):
            yield from score_cavum(trial, findings)
        if case.shapes.get("ventricle"):
            yield from score_ventricle(case, findings)


def score_edited(trial: Trial, findings: Findings) -> Observations:
    category, width_mm = categorise_image(findings)[0], findings.measurements.get("csp_width_mm")
    for group in (
        ("", "/held-out")
        if trial.method in csp_width.HELD_OUT_METHODS | csp_removal.HELD_OUT_METHODS
        else ("",)
    ):
        if trial.kind == "not-visualised":
            # A mimic can also mean a wrong plane, so either refusal is right.
            name = trial.method if trial.method in csp_removal.MIMICS else "removed"
            yield f"{name}_given_a_width{group}", width_mm is not None
            yield f"{name}_not_visualised{group}", category == "not-visualised"
            continue
        for kind in EDITED_WIDTHS_MM:
            yield f"f1_{kind}{group}", (category == kind, trial.kind == kind)
        yield f"edited_measured/{trial.kind}{group}", width_mm is not None
        if width_mm is not None and trial.width_mm is not None:
            yield f"edited_width_bias_mm/{trial.kind}{group}", width_mm - trial.width_mm


def score_confidence(trial: Trial, findings: Findings) -> Observations:
    """Yield calibration data: in each band, mean confidence should equal the fraction of good widths."""
    if trial.width_mm and (width_mm := findings.measurements.get("csp_width_mm")):
        band = max(lower_bound for lower_bound in CONFIDENCE_BANDS if findings.confidence >= lower_bound)
        allowed_mm = max(GOOD_WIDTH_MM, GOOD_WIDTH_FRACTION * trial.width_mm)
        yield f"confidence_from_{band}/mean", findings.confidence
        yield f"confidence_from_{band}/good widths", abs(width_mm - trial.width_mm) <= allowed_mm


def score_abnormality(trial: Trial, findings: Findings) -> Observations:
    """Score an edit that should flag the study, with the image as a study of its own."""
    conclusion, name = conclude_exam([findings]), trial.kind.replace("-", "_")
    is_held_out = trial.method in {
        *brain.HELD_OUT_METHODS,
        *ventricle.HELD_OUT_METHODS,
        *csp_width.HELD_OUT_METHODS,
    }
    group = "held-out" if is_held_out else trial.method or "unedited"
    yield f"{name}_flagged/{group}", conclusion.flagged
    if trial.kind in ("abnormal-brain", "degraded"):
        yield f"{name}_skipped/{group}", findings.status == "not-applicable"
    elif trial.kind == "wide-ventricle" and trial.width_mm:
        yield f"{name}_named/{group}", "ventricle-wide" in conclusion.flags
        if width_mm := findings.measurements.get("ventricle_width_mm"):
            yield f"{name}_bias_mm/{group}", width_mm - trial.width_mm
    else:
        width = conclusion.get_measurement("csp_width_mm")
        yield f"{name}_coded_normal/{group}", width is not None and width.interpretation == "normal"


def compute_f1(pairs: NDArray[np.float64]) -> float:
    return compute_overlap(pairs[:, 0] > 0, pairs[:, 1] > 0).dice


STATISTICS: dict[str, Callable[[NDArray[np.float64]], float]] = {"f1": compute_f1, "median": np.median}


def compute_metrics(outcomes: Sequence[Outcome]) -> dict[str, Estimate]:
    """Return each metric with its interval: a mean, unless its name starts with a key of `STATISTICS`."""
    unedited_mm = {
        trial.case: findings.measurements.get("csp_width_mm")
        for trial, findings in outcomes
        if trial.kind == "unedited"
    }
    values_by_metric: dict[str, list[tuple[str, ArrayLike]]] = defaultdict(list)
    exams: dict[str, list[tuple[Case, Findings]]] = defaultdict(list)
    simulated_patients = {
        trial.case.patient for trial, _ in outcomes if trial.case.labelled_by == "simulation"
    }

    def record_value(name: str, patient: str, value: ArrayLike) -> None:
        if patient in simulated_patients:
            name = f"{name.replace('/simulated', '')}/simulated"
        values_by_metric[name].append((patient, value))

    for trial, findings in outcomes:
        observations: Iterable[tuple[str, ArrayLike]] = ()
        if trial.kind == "unedited":
            exams[trial.case.patient].append((trial.case, findings))
            observations = (*score_unedited(trial, findings), *score_confidence(trial, findings))
        elif trial.kind in CSP_EDIT_KINDS:
            observations = (*score_edited(trial, findings), *score_confidence(trial, findings))
        elif trial.kind != "disturbed":
            observations = score_abnormality(trial, findings)
        elif original_mm := unedited_mm[trial.case]:
            # Losing the measurement counts as a change of its whole size.
            change_mm = abs(findings.measurements.get("csp_width_mm", 0) - original_mm)
            observations = [(f"median_width_change_mm/{trial.method}", change_mm)]
        for name, value in observations:
            record_value(name, trial.case.patient, value)
    for patient, exam in exams.items():
        for name, value in score_exam(exam):
            record_value(name, patient, value)
    return {
        name: bootstrap_by_patient(values_by_metric[name], STATISTICS.get(name.split("_")[0], np.mean))
        for name in sorted(values_by_metric)
    }
