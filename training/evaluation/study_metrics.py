"""The metrics of an axial model whose unit is the patient: flags on whole exams, and repeatability."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from models.biometry import VISIBLE_BPD_MM
from models.conclusion import FLAG_LABELS
from models.diagnosis import is_csp_expected
from models.findings import Findings
from models.study_rules import conclude_exam
from models.tasks.definitions import BPD, CSP_WIDTH, HC
from training.data.case import Case
from training.evaluation.metrics import Observations
from training.pseudo_labelling import SAME_HEAD_TOLERANCE
from training.samplers.labels import OTHER_BRAIN, get_head_ellipse, is_non_axial_image

Exam = Sequence[tuple[Case, Findings]]
"""All of one patient's unedited images."""
LARGE_DIFFERENCE_MM = 1.5
SIZE_AND_SHAPE_FLAGS = {"csp-wide-for-size", "csp-narrow-for-size", "head-small", "head-large", "head-shape"}


def is_in_visible_range(bpd_mm: float) -> bool:
    return VISIBLE_BPD_MM[0] <= bpd_mm <= VISIBLE_BPD_MM[1]


def score_flags(exam: Exam) -> Observations:
    if sources := {case.source for case, findings in exam if is_csp_expected(findings)}:
        conclusion = conclude_exam([findings for _, findings in exam])
        plane = exam[conclusion.best or 0][1].plane
        for group in ("", f"/best image {plane}", *(f"/{source}" for source in sources)):
            yield f"studies_flagged{group}", conclusion.flagged
        yield "studies_flagged_for_size_or_shape", bool(SIZE_AND_SHAPE_FLAGS.intersection(conclusion.flags))
        for flag in FLAG_LABELS:
            yield f"studies_with_flag/{flag}", flag in conclusion.flags
    other_anatomy = [
        findings for case, findings in exam if is_non_axial_image(case) and case.plane != OTHER_BRAIN
    ]
    if other_anatomy:
        is_reported = conclude_exam(other_anatomy).flagged or any(
            findings.measurements for findings in other_anatomy
        )
        yield "non_head_studies_flagged_or_measured", is_reported


def iterate_repeat_views(exam: Exam, name: str) -> Iterator[tuple[Findings, Findings]]:
    """Yield each pair of images that measure `name` on one head of a size at which the CSP is visible."""
    views = [
        findings
        for _, findings in exam
        if {name, HC} <= findings.measurements.keys() and is_in_visible_range(findings.measurements[BPD])
    ]
    for first, second in combinations(views, 2):
        if abs(first.measurements[HC] / second.measurements[HC] - 1) <= SAME_HEAD_TOLERANCE:
            yield first, second


def score_repeatability(exam: Exam) -> Observations:
    """Yield the differences between repeat views. Each patient counts once, with the mean of its pairs."""
    bpds_mm = [
        head.width * case.mm_per_pixel
        for case, _ in exam
        if case.mm_per_pixel and (head := get_head_ellipse(case))
    ]
    if any(map(is_in_visible_range, bpds_mm)):
        yield "patients_given_a_csp_width", any(CSP_WIDTH in findings.measurements for _, findings in exam)
    for structure in ("csp", "ventricle"):
        name = f"{structure}_width_mm"
        if not (pairs := list(iterate_repeat_views(exam, name))):
            continue
        differences_mm = [
            abs(first.measurements[name] - second.measurements[name]) for first, second in pairs
        ]
        yield f"same_fetus_{structure}_difference_mm", np.mean(differences_mm)
        yield f"same_fetus_{structure}_pair_over_1.5_mm", max(differences_mm) > LARGE_DIFFERENCE_MM
        is_covered = [
            reference_view.intervals[name][0]
            <= repeat_view.measurements[name]
            <= reference_view.intervals[name][1]
            for pair in pairs
            for reference_view, repeat_view in (pair, pair[::-1])
            if name in reference_view.intervals
        ]
        if is_covered:
            yield f"repeat_{structure}_within_interval", np.mean(is_covered)


def score_exam(exam: Exam) -> Observations:
    yield from score_flags(exam)
    yield from score_repeatability(exam)
