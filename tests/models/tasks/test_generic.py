"""The shipped sagittal and hiatus bundles, on simulated images outside their training data."""

import cv2
import numpy as np
import pytest

from models.analyser import Analyser
from models.findings import InputImage
from models.imaging.geometry import RotatedBox
from models.imaging.landmarks import compute_landmarks
from models.imaging.shape_model import reorder_landmarks
from models.registry import lookup
from models.tasks import hiatus
from models.tasks.definitions import HIATUS, SAGITTAL
from tests import requirements
from training.data.loading import read_cases
from training.data.simulated import simulate_cases
from training.evaluation.generic_report import evaluate_generic
from training.evaluation.metrics import compute_boundary_distances
from training.simulator import (
    simulate_fetal_head,
    simulate_fetal_sagittal,
    simulate_levator_hiatus,
    simulate_non_head,
)
from training.simulator.hiatus.anatomy import sample_pelvic_floor


@pytest.fixture(scope="module")
def analysers():
    return {task: Analyser(lookup.find_bundle(task)) for task in (HIATUS, SAGITTAL)}


def analyse_image(analyser, image, pixels=None, scale=1.0, **options):
    spacing_mm = (scale * image.mm_per_pixel,) * 2 if scale else None
    input_image = InputImage(image.pixels if pixels is None else pixels, spacing_mm, **options)
    return analyser.analyse([input_image])[0]


def test_a_hiatus_of_known_size_is_measured_along_and_across_its_axis():
    sizes = hiatus.measure_hiatus(RotatedBox(0, 0, 120, 80, 1.3).sample_ellipse(200), 0.5).sizes
    assert list(sizes.values()) == pytest.approx([18.85, 158.7, 60, 40], rel=0.005)
    wide_sizes = hiatus.measure_hiatus(RotatedBox(0, 0, 130, 120, 0).sample_ellipse(200), 0.5).sizes
    assert wide_sizes["hiatus_ap_mm"] == pytest.approx(60, rel=0.005)


@pytest.mark.parametrize(("columns", "rows", "expected_ap_mm"), [(130, 100, 50), (160, 100, 80)])
def test_a_wide_hiatus_is_upright_unless_too_wide_to_be_so(columns, rows, expected_ap_mm):
    sizes = hiatus.measure_hiatus(RotatedBox(0, 0, columns, rows, 0).sample_ellipse(200), 0.5).sizes
    assert sizes["hiatus_ap_mm"] == pytest.approx(expected_ap_mm, rel=0.005)


@pytest.mark.parametrize(
    ("area_cm2", "grade"), [(24.99, "no"), (25, "mild"), (30, "moderate"), (39.9, "marked"), (40, "severe")]
)
def test_ballooning_is_graded_by_area(area_cm2, grade):
    assert hiatus.grade_ballooning(area_cm2) == f"{grade} ballooning"


def test_the_hiatus_bundle_meets_its_targets_on_the_held_out_style(analysers, tmp_path):
    metrics = evaluate_generic(analysers[HIATUS], simulate_cases(f"{HIATUS}-held-out", 20, "test"), tmp_path)
    assert metrics["simulated, levator-hiatus: Dice"] >= 0.92
    assert metrics["simulated, levator-hiatus: measured"] >= 0.95
    assert "levator-hiatus: Dice" in (tmp_path / "report.md").read_text()


def test_the_sagittal_bundle_meets_its_targets_on_the_held_out_style(analysers, tmp_path):
    cases = simulate_cases(f"{SAGITTAL}-held-out", 100, "test")
    metrics = evaluate_generic(analysers[SAGITTAL], cases, tmp_path)
    for structure in ("csp", "corpus-callosum"):
        assert metrics[f"simulated, {structure}: Dice"] >= 0.85
        assert metrics[f"simulated, {structure}: reported missing when absent"] >= 0.9


def test_a_grade_is_given_only_on_valsalva(analysers):
    image = simulate_levator_hiatus(1, area_cm2=32.5)
    assert analyse_image(analysers[HIATUS], image, valsalva=True).grade == "moderate ballooning"
    findings = analyse_image(analysers[HIATUS], image)
    assert (findings.grade, next(iter(findings.measurements))) == (None, "hiatus_area_cm2")
    assert not findings.get_outline(HIATUS).validated


def test_sepia_and_pixels_that_are_not_square_give_the_same_area(analysers):
    image = simulate_levator_hiatus(2, area_cm2=20)
    anisotropic_image = InputImage(
        cv2.resize(image.pixels, None, fx=1, fy=0.7), (image.mm_per_pixel, image.mm_per_pixel / 0.7)
    )
    for findings in (
        analyse_image(analysers[HIATUS], simulate_levator_hiatus(2, 20, sepia=True)),
        *analysers[HIATUS].analyse([anisotropic_image]),
    ):
        assert findings.measurements["hiatus_area_cm2"] == pytest.approx(20, rel=0.04)


@pytest.mark.parametrize("margin_px", [0, 40])
def test_most_cut_off_hiatuses_get_no_number(analysers, margin_px):
    rejected_findings = []
    for seed in range(20):
        image = simulate_levator_hiatus(seed)
        rows = image.shapes[HIATUS][:, 1]
        cropped_pixels = np.pad(image.pixels[: int(rows.max() - 0.1 * np.ptp(rows))], margin_px)
        findings = analyse_image(analysers[HIATUS], image, cropped_pixels, valsalva=True)
        if not findings.measurements:
            rejected_findings.append(findings)
    assert len(rejected_findings) >= 15
    assert {findings.grade for findings in rejected_findings} == {None}
    assert any("cut off" in findings.reason for findings in rejected_findings)


@pytest.mark.parametrize(("top", "expected"), [(10, True), (26, False)])
def test_the_box_edge_check_ignores_a_ragged_edge(top, expected):
    pixels = np.pad(np.full((180, 180), 150, np.uint8), 10)
    pixels[:30, 90:110] = 0
    outline = RotatedBox(100, top + 65, 100, 130, 0).sample_ellipse()
    assert hiatus.reaches_box_edge(outline, pixels) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_hiatus_that_nearly_fills_the_image_is_measured(analysers, seed):
    image = simulate_levator_hiatus(seed, area_cm2=20, style="held-out")
    rows = image.shapes[HIATUS][:, 1]
    top, bottom = rows.min() - 0.09 * np.ptp(rows), rows.max() + 0.1 * np.ptp(rows)
    findings = analyse_image(analysers[HIATUS], image, image.pixels[max(int(top), 0) : int(bottom)])
    assert findings.measurements["hiatus_area_cm2"] == pytest.approx(20, rel=0.12)


@pytest.mark.parametrize("avulsion", ["left", "right", "bilateral"])
def test_the_shape_model_preserves_an_avulsed_hiatus(analysers, avulsion):
    model, rng = analysers[HIATUS].shape_models[HIATUS], np.random.default_rng(0)
    for _ in range(10):
        outline = sample_pelvic_floor(rng, avulsion, has_prolapse=False).outline
        projected_points = model.project_landmarks(reorder_landmarks(compute_landmarks(outline), model.mean))
        assert compute_boundary_distances(projected_points, outline).mean < 0.01 * np.ptp(outline[:, 1])


def test_no_scale_gives_an_outline_alone_and_a_wrong_scale_nothing(analysers):
    image = simulate_levator_hiatus(3, area_cm2=20)
    findings = analyse_image(analysers[HIATUS], image, scale=None, valsalva=True)
    assert (findings.status, findings.measurements, findings.grade, len(findings.outlines)) == (
        "uncalibrated",
        {},
        None,
        1,
    )
    assert "not the size" in analyse_image(analysers[HIATUS], image, scale=10).reason


def test_a_sagittal_image_names_what_is_missing_and_gives_no_csp_width(analysers):
    anomalies = (None, "no-csp", "agenesis")
    normal, no_csp, agenesis = (
        analyse_image(analysers[SAGITTAL], simulate_fetal_sagittal(7, anomaly)) for anomaly in anomalies
    )
    assert (normal.missing, no_csp.missing, agenesis.missing) == ((), ("csp",), ("corpus-callosum", "csp"))
    assert normal.measurements == pytest.approx(simulate_fetal_sagittal(7).truth, rel=0.08)


@pytest.mark.parametrize(
    ("task", "simulate_other_task"), [(HIATUS, simulate_fetal_sagittal), (SAGITTAL, simulate_levator_hiatus)]
)
def test_other_simulated_images_and_blank_ones_are_rejected(analysers, task, simulate_other_task):
    pixels = [
        simulate_image(seed).pixels
        for simulate_image in (simulate_fetal_head, simulate_non_head, simulate_other_task)
        for seed in range(2)
    ]
    pixels += [np.full(shape, level, np.uint8) for shape, level in (((64, 64), 0), ((40, 900), 255))]
    images = [InputImage(image_pixels, (0.2, 0.2)) for image_pixels in pixels]
    assert {findings.status for findings in analysers[task].analyse(images)} == {"not-applicable"}
    assert max(analysers[task].screen_images(images[:2])) < 0.5


@pytest.mark.parametrize("task", [HIATUS, SAGITTAL])
def test_real_images_of_other_planes_are_rejected(analysers, task):
    cases = [case for case in read_cases(requirements.require_shared_path("fetal")) if case.split == "test"]
    findings = analysers[task].analyse([InputImage(case.read()) for case in cases])
    assert np.mean([image_findings.status != "not-applicable" for image_findings in findings]) <= 0.005
