"""Self-training: a teacher bundle pseudo-labels the training images that have no labels."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from statistics import median

import numpy as np
import torch

from models import biometry
from models.analyser import Analyser
from models.findings import Findings, InputImage, Outline
from models.imaging.geometry import Points, RotatedBox, compute_area, compute_bounding_box, compute_long_axis
from models.imaging.preprocessing import PreprocessedImage
from models.registry.lookup import Bundle
from models.tasks.axial.head_detection import HeadFinder
from models.tasks.axial.predictor import AxialPredictor
from training.atlas import fit_thalami
from training.data.case import Case
from training.samplers.base import load_pixels
from training.samplers.labels import get_cavum_box, get_head_ellipse, is_axial_head, is_non_axial_image
from training.samplers.thumbnails import CANDIDATE_SHAPE

BATCH_SIZE = 8
MIN_CONFIDENCE = 0.7
"""A less confident outline is used only if a confident view of the same fetus confirms its width."""
# They make training independent of the thresholds that are chosen for serving afterwards. The cavum's are
# low, so that an uncertain one is checked against other views. A ventricle has no such check.
TEACHER_THRESHOLDS = {
    "head": 0.3,
    "brain": 0.1,
    "both": 0.5,
    "shown": 0.15,
    "abnormal": 0.0,
    "absent": 0.35,
    "edge": 0.5,
    "contrast": 0.0,
    "blur": 0.0,
    "anomaly": 1.0,
    "atrium": 0.8,
}
TEACHER_STRUCTURES = ("head", "csp", "ventricle")
ATRIUM_PLANES = ("trans-ventricular", "head-circumference")
PLAUSIBLE_WIDTH_RATIOS = (0.66, 1.45)
"""The range of a width over that expected for the head. Training fetuses are normal, so others are mimics."""
CONSENSUS_WIDTH_RATIOS = (0.8, 1.25)
"""The limits of a width, as a multiple of the median of that fetus's views."""
CONFIRMED_WIDTH_RATIOS = (0.87, 1.15)
"""The same for an outline under `MIN_CONFIDENCE`."""
SAME_HEAD_TOLERANCE = 0.06
"""Heads of one patient whose circumferences differ by more are of another visit or another fetus."""
SHOWS_THALAMI = {"trans-thalamic": True, "trans-ventricular": False}


def fit_rectangle(outline: Outline, head_outline: Points) -> Points:
    """Return a rectangle of the outline's area and proportions.

    The human labels are rectangles. Rounded outlines would get rounder with each generation.
    """
    points = np.array(outline.points)
    box = compute_bounding_box(points, compute_long_axis(points, compute_long_axis(head_outline)))
    scale = (compute_area(points) / (box.length * box.width)) ** 0.5
    return replace(box, length=box.length * scale, width=box.width * scale).compute_corners()


def add_pseudo_labels(case: Case, findings: Findings) -> Case:
    """Take the teacher's head, ventricle and cavum. Existing labels are never replaced."""
    shapes = dict(case.shapes)
    if (head := findings.get_outline("head")) is None:
        return case
    head_outline = np.array(head.points)
    shapes.setdefault("head", (head_outline,))
    if case.plane in ATRIUM_PLANES and (ventricle := findings.get_outline("ventricle")):
        shapes.setdefault("ventricle", (fit_rectangle(ventricle, head_outline),))
    if "csp" in shapes:
        return replace(case, shapes=shapes)
    cavum = findings.get_outline("csp")
    shapes["csp"] = (fit_rectangle(cavum, head_outline),) if cavum else ()
    return replace(case, shapes=shapes, labelled_by="model")


def drop_cavum_label(case: Case) -> Case:
    return replace(case, shapes={name: shape for name, shape in case.shapes.items() if name != "csp"})


def reject_outlier(case: Case, ratio: float, limits: tuple[float, float], is_confident: bool) -> Case:
    """Relabel `case` as a poor view if `ratio` is outside `limits`.

    A confident outline that is too wide may be a real variant, so it only loses its CSP label.
    """
    if limits[0] <= ratio <= limits[1]:
        return case
    if is_confident and ratio > limits[1]:
        return drop_cavum_label(case)
    return replace(case, shapes={**case.shapes, "csp": ()})


@dataclass(frozen=True)
class CavumView:
    """A case's outline, with its sizes in millimetres."""

    case: Case
    box: RotatedBox
    hc_mm: float
    width_mm: float
    is_confident: bool


def apply_consensus(view: CavumView, patient_views: Sequence[CavumView]) -> Case:
    """Give `view` the median width of the confident views of its head, unless it contradicts them."""
    widths_mm = [
        other.width_mm
        for other in patient_views
        if other.is_confident and abs(other.hc_mm / view.hc_mm - 1) <= SAME_HEAD_TOLERANCE
    ]
    if not widths_mm:
        return drop_cavum_label(view.case)
    ratio = view.width_mm / median(widths_mm)
    outline = replace(view.box, width=view.box.width / ratio).compute_corners()
    case = replace(view.case, shapes={**view.case.shapes, "csp": (outline,)})
    limits = CONSENSUS_WIDTH_RATIOS if view.is_confident else CONFIRMED_WIDTH_RATIOS
    return reject_outlier(case, ratio, limits, view.is_confident)


def reconcile_widths(cases: Sequence[Case], doubtful_cases: Collection[Case] = ()) -> list[Case]:
    """Check each model-labelled width against the chart, and then against that fetus's other views."""
    reconciled_cases = dict(zip(cases, cases, strict=True))
    views_by_patient: dict[str, list[CavumView]] = defaultdict(list)
    for case in cases:
        head, cavum, scale = get_head_ellipse(case), get_cavum_box(case), case.mm_per_pixel
        if head is None or cavum is None:
            continue
        # Without a scale, a head of about 22 weeks is assumed: the ratio barely depends on it.
        bpd_mm = head.width * scale if scale else 55.0
        ratio = cavum.width * bpd_mm / head.width / biometry.compute_expected_csp_width_mm(bpd_mm)
        is_confident = case not in doubtful_cases
        if case.labelled_by == "model":
            reconciled_cases[case] = reject_outlier(case, ratio, PLAUSIBLE_WIDTH_RATIOS, is_confident)
        if reconciled_cases[case] is not case:
            continue
        if scale:
            view = CavumView(case, cavum, head.circumference * scale, cavum.width * scale, is_confident)
            views_by_patient[case.patient].append(view)
        elif not is_confident:
            reconciled_cases[case] = drop_cavum_label(case)
    for views in views_by_patient.values():
        for view in views:
            if view.case.labelled_by == "model":
                reconciled_cases[view.case] = apply_consensus(view, views)
    return list(reconciled_cases.values())


def add_head_candidates(cases: Sequence[Case], head_finder: HeadFinder) -> list[Case]:
    """Give each image of other anatomy the ellipse that detection would fit, as a hard negative."""
    images = [PreprocessedImage(InputImage(load_pixels(case))) for case in cases]
    heads = {
        index: head
        for index, head in head_finder.find_heads(images).items()
        if 0.15 < head.skull.width / min(images[index].grey.shape) < 1.3
    }
    return [
        replace(case, shapes={**case.shapes, CANDIDATE_SHAPE: (heads[index].skull.sample_ellipse(),)})
        if index in heads
        else case
        for index, case in enumerate(cases)
    ]


def add_thalami(case: Case) -> Case:
    head, cavum = get_head_ellipse(case), get_cavum_box(case)
    if "thalamus" in case.shapes or not head or not cavum or case.plane not in SHOWS_THALAMI:
        return case
    outlines = (fit_thalami(load_pixels(case), head, cavum),) if SHOWS_THALAMI[case.plane] else ()
    return replace(case, shapes={**case.shapes, "thalamus": outlines})


def load_teacher(bundle: Bundle, device: torch.device) -> Analyser:
    manifest = bundle.manifest
    update = {
        "structures": {
            name: value for name, value in manifest.structures.items() if name in TEACHER_STRUCTURES
        },
        "thresholds": manifest.thresholds | TEACHER_THRESHOLDS,
    }
    return Analyser(replace(bundle, manifest=manifest.model_copy(update=update)), device, unvalidated=True)


def label_with_teacher(cases: Sequence[Case], teacher: Bundle, device: torch.device) -> list[Case]:
    analyser = load_teacher(teacher, device)
    labelled_cases = dict(zip(cases, cases, strict=True))
    unlabelled_cases = [
        case for case in cases if is_axial_head(case) and not {"head", "csp"} <= case.shapes.keys()
    ]
    doubtful_cases = set()
    for batch in batched(unlabelled_cases, BATCH_SIZE, strict=False):
        batch_findings = analyser.analyse([InputImage(load_pixels(case)) for case in batch])
        for case, findings in zip(batch, batch_findings, strict=True):
            labelled_cases[case] = add_pseudo_labels(case, findings)
            if "csp" not in case.shapes and findings.confidence < MIN_CONFIDENCE:
                doubtful_cases.add(labelled_cases[case])

    assert isinstance(analyser.predictor, AxialPredictor)
    head_finder = analyser.predictor.observer.head_finder
    head_finder.threshold = 0.0
    other_anatomy = [case for case in cases if case.plane and is_non_axial_image(case)]
    for batch in batched(other_anatomy, BATCH_SIZE, strict=False):
        labelled_cases.update(zip(batch, add_head_candidates(batch, head_finder), strict=True))
    return [add_thalami(case) for case in reconcile_widths(list(labelled_cases.values()), doubtful_cases)]
