from dataclasses import replace

import pytest
import torch

from models.findings import Findings, Outline
from models.imaging.geometry import RotatedBox
from models.registry import lookup
from training.data.case import Case
from training.pseudo_labelling import add_pseudo_labels, label_with_teacher, reconcile_widths
from training.samplers.labels import get_cavum_box, get_head_ellipse, get_ventricle_box, is_axial_head


def build_view(width_mm, bpd_mm=50, labelled_by="model", patient="a"):
    """Build a case at 1 mm per pixel. The expected CSP width at a BPD of 50 mm is 3.9 mm."""
    shapes = {
        "head": (RotatedBox(0, 0, 1.3 * bpd_mm, bpd_mm, 0).sample_ellipse(),),
        "csp": (RotatedBox(10, 0, 9, width_mm, 0).compute_corners(),),
    }
    return Case("view", patient, "test", None, shapes, mm_per_pixel=1.0, labelled_by=labelled_by)


def list_widths(cases):
    return [round(get_cavum_box(case).width, 1) for case in cases]


def test_views_of_one_fetus_get_their_median_width_and_human_labels_are_unchanged():
    views = [build_view(3.6), build_view(4.0), build_view(4.4, labelled_by="people")]
    assert list_widths(reconcile_widths(views)) == [4.0, 4.0, 4.4]


def test_views_of_another_visit_or_patient_are_not_reconciled():
    views = [build_view(3.6), build_view(5.0, bpd_mm=70), build_view(4.2, patient="b")]
    assert list_widths(reconcile_widths(views)) == [3.6, 5.0, 4.2]


def test_a_narrow_outlier_becomes_a_poor_view_and_a_wide_outlier_is_unlabelled():
    *_, narrow_case, wide_case = reconcile_widths(
        [build_view(width_mm) for width_mm in (4.4, 4.5, 4.6, 3.0, 8.0)]
    )
    assert narrow_case.shapes["csp"] == ()
    assert "csp" not in wide_case.shapes
    assert reconcile_widths([build_view(2.0)])[0].shapes["csp"] == ()


def test_a_teacher_labels_only_unlabelled_cases(axial_cases):
    heads = [case for case in axial_cases if is_axial_head(case)]
    non_head_cases = [case for case in axial_cases if case not in heads]
    unlabelled_cases = [replace(case, shapes={}) for case in heads]
    labelled_cases = label_with_teacher(
        [*unlabelled_cases, heads[0], *non_head_cases], lookup.find_bundle(), torch.device("cpu")
    )
    for case, truth in zip(labelled_cases, heads, strict=False):
        assert get_head_ellipse(case).length == pytest.approx(get_head_ellipse(truth).length, rel=0.03)
    assert any(case.labelled_by == "model" and case.shapes.get("csp") for case in labelled_cases)
    assert labelled_cases[len(heads)].shapes["csp"] is heads[0].shapes["csp"]
    assert not any(is_axial_head(case) for case in labelled_cases[len(heads) + 1 :])


def test_a_doubtful_outline_is_used_only_if_a_confident_view_confirms_its_width():
    confident_view = build_view(4.0)
    doubtful_views = [build_view(4.3), build_view(4.9), build_view(3.3), build_view(4.0, patient="b")]
    _, confirmed, too_wide, too_narrow, unconfirmed = reconcile_widths(
        [confident_view, *doubtful_views], doubtful_views
    )
    assert list_widths([confirmed]) == [4.0]
    assert too_wide.shapes["csp"] == too_narrow.shapes["csp"] == ()
    assert "csp" not in unconfirmed.shapes


@pytest.mark.parametrize(
    ("plane", "is_labelled"),
    [("head-circumference", True), ("trans-ventricular", True), ("trans-thalamic", False)],
)
def test_a_ventricle_is_labelled_only_in_a_plane_that_can_show_its_atrium(plane, is_labelled):
    case = replace(build_view(4.0), plane=plane)
    shapes = {"head": case.shapes["head"][0], "ventricle": RotatedBox(-15, 10, 9, 6, 0).compute_corners()}
    outlines = tuple(Outline(name, points.tolist(), True, "") for name, points in shapes.items())
    atrium = get_ventricle_box(add_pseudo_labels(case, Findings("uncalibrated", outlines=outlines)))
    assert (atrium is not None) == is_labelled
    assert atrium is None or atrium.width == pytest.approx(6, abs=0.01)
