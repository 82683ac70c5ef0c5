"""The shipped axial model on simulated heads, whose true sizes are known."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from models.analyser import Analyser
from models.findings import InputImage
from models.registry import lookup
from models.registry.manifest import Structure
from models.study_rules import conclude_exam
from models.tasks.axial.head_detection import NO_HEAD
from models.tasks.axial.predictor import CSP_NOT_ASSESSED, IMAGE_BLURRED
from tests.requirements import require_gpu, require_shared_path
from training.augmentation import brain, csp_removal, ventricle
from training.augmentation.skull_patch import SkullPatch
from training.data.loading import read_cases
from training.evaluation.metrics import compute_overlap, rasterise_outlines
from training.samplers.labels import get_anterior_sign, get_cavum_box, get_head_ellipse, get_ventricle_box
from training.simulator import simulate_fetal_head, simulate_non_head


@pytest.fixture(scope="module")
def analyser():
    return Analyser(lookup.find_bundle())


@pytest.fixture(scope="module")
def head():
    return simulate_fetal_head(3, 5.0, hc_mm=220)


@pytest.fixture(scope="module")
def real_heads():
    """Return calibrated heads with a labelled ventricle, from the validation fold."""
    cases = read_cases(require_shared_path("fetal"))
    validation_cases = [case for case in cases if case.split == "train" and case.compute_fold(6) == 0]
    return [case for case in validation_cases if case.mm_per_pixel and get_ventricle_box(case)][:8]


def build_input(image, pixels=None, scale=1.0):
    return InputImage(image.pixels if pixels is None else pixels, (image.mm_per_pixel * scale,) * 2)


@pytest.mark.parametrize(("width_mm", "category"), [(1.3, "narrow"), (4.5, "normal"), (12.5, "enlarged")])
def test_abnormal_widths_are_measured_and_not_biased_towards_normal(analyser, width_mm, category):
    image = simulate_fetal_head(1, width_mm, hc_mm=200)
    [findings] = analyser.analyse([build_input(image)])
    assert conclude_exam([findings]).category == category
    assert findings.measurements["csp_width_mm"] == pytest.approx(width_mm, abs=0.6)
    for name in ("hc_mm", "bpd_mm", "ofd_mm"):
        assert findings.measurements[name] == pytest.approx(image.truth[name], rel=0.02)
    caliper_mm = math.dist(*findings.calipers["csp_width_mm"]) * image.mm_per_pixel
    assert caliper_mm == pytest.approx(findings.measurements["csp_width_mm"], abs=0.01)


def test_a_head_with_no_cavum_is_not_visualised_and_has_no_width(analyser):
    [findings] = analyser.analyse([build_input(simulate_fetal_head(2, hc_mm=200, absent=True))])
    assert conclude_exam([findings]).category == "not-visualised"
    assert "csp_width_mm" not in findings.measurements


@pytest.mark.parametrize("absent", [False, True])
def test_a_blurred_head_has_a_size_but_no_width_and_no_flag(analyser, absent):
    image = simulate_fetal_head(2, hc_mm=200, absent=absent)
    blurred_pixels = cv2.GaussianBlur(image.pixels, (0, 0), 0.8 / image.mm_per_pixel)
    [findings] = analyser.analyse([build_input(image, blurred_pixels)])
    conclusion = conclude_exam([findings])
    assert (conclusion.category, conclusion.reason, conclusion.width_mm) == (
        "not-assessed",
        IMAGE_BLURRED,
        None,
    )
    assert findings.measurements["hc_mm"] == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize("method", ["fluid", "single-ventricle", "cysts", "cleft"])
def test_an_abnormal_brain_in_a_real_skull_is_flagged_with_or_without_a_scale(analyser, real_heads, method):
    rng, images = np.random.default_rng(0), []
    for index, case in enumerate(real_heads):
        patch = SkullPatch(case.read(), get_head_ellipse(case), 1, rng)
        pixels = brain.apply_brain_edit((brain.TRAINING_METHODS | brain.HELD_OUT_METHODS)[method], patch)
        images.append(InputImage(pixels, (case.mm_per_pixel,) * 2 if index % 2 else None))
    assert sum(conclude_exam([findings]).flagged for findings in analyser.analyse(images)) >= len(images) - 1


def test_a_widened_ventricle_is_measured_and_flagged_and_the_same_head_unedited_is_not(analyser, real_heads):
    rng, flag_counts = np.random.default_rng(0), np.zeros(2)
    for case in real_heads:
        patch = SkullPatch(case.read(), get_head_ellipse(case), get_anterior_sign(case), rng)
        widened_pixels, _ = ventricle.HELD_OUT_METHODS["slide"](
            patch, get_ventricle_box(case), 14 / case.mm_per_pixel
        )
        images = [InputImage(pixels, (case.mm_per_pixel,) * 2) for pixels in (case.read(), widened_pixels)]
        flag_counts += [
            "ventricle-wide" in conclude_exam([findings]).flags for findings in analyser.analyse(images)
        ]
    assert flag_counts[0] == 0
    assert flag_counts[1] >= len(real_heads) - 1


def test_a_third_ventricle_in_a_head_with_no_cavum_gets_no_width(analyser, real_heads):
    rng, images = np.random.default_rng(0), []
    for case in filter(get_cavum_box, real_heads):
        pixels, cavum = case.read(), get_cavum_box(case)
        erased_pixels = csp_removal.remove_by_inpainting(pixels, cavum, rng)
        edited_pixels = csp_removal.copy_cavum(erased_pixels, pixels, cavum, get_head_ellipse(case), 0.045)
        images.append(InputImage(edited_pixels, (case.mm_per_pixel,) * 2))
    results = analyser.analyse(images)
    assert not any(findings.get_outline("csp") for findings in results)
    assert sum("csp" in findings.missing for findings in results) > len(results) / 2


def test_a_width_lies_inside_its_interval(analyser, head):
    [findings] = analyser.analyse([build_input(head)])
    low_mm, high_mm = findings.intervals["csp_width_mm"]
    assert low_mm < findings.measurements["csp_width_mm"] < high_mm < 1.6 * low_mm


def test_without_a_scale_there_is_an_outline_and_no_number(analyser, head):
    [findings] = analyser.analyse([InputImage(head.pixels)])
    assert (findings.status, findings.measurements) == ("uncalibrated", {})
    predicted_mask, true_mask = (
        rasterise_outlines([points], head.pixels.shape)
        for points in (findings.get_outline("csp").points, head.shapes["csp"])
    )
    assert compute_overlap(predicted_mask, true_mask).dice > 0.8


def test_unequal_pixels_a_tint_and_a_quarter_turn_keep_the_width(analyser, head):
    spacing_mm = head.mm_per_pixel
    original_findings, *variant_findings = analyser.analyse(
        [
            build_input(head),
            InputImage(
                cv2.resize(head.pixels, (800, 480), interpolation=cv2.INTER_AREA),
                (spacing_mm, spacing_mm * 1.25),
            ),
            build_input(head, (head.pixels[..., None] * (1, 0.75, 0.4)).astype(np.uint8)),
            build_input(head, np.rot90(head.pixels)),
        ]
    )
    for findings in variant_findings:
        assert findings.measurements["csp_width_mm"] == pytest.approx(
            original_findings.measurements["csp_width_mm"], abs=0.25
        )


def test_an_unmeasurable_image_gets_a_reason_and_no_number(analyser, head):
    doppler_pixels = np.repeat(head.pixels[..., None], 3, 2)
    cv2.circle(doppler_pixels, (380, 300), 25, (230, 30, 20), -1)
    cv2.circle(doppler_pixels, (440, 330), 20, (20, 60, 240), -1)
    noise = np.random.default_rng(0).integers(0, 256, (600, 800), np.uint8)
    unmeasurable_images = [
        build_input(head, head.pixels[:, :520]),
        build_input(head, np.where(np.arange(600)[:, None] < 390, head.pixels, 0).astype(np.uint8)),
        build_input(
            head, cv2.resize(head.pixels, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA), scale=5
        ),
        build_input(head, scale=3),
        build_input(head, scale=0.1),
        build_input(head, doppler_pixels),
        build_input(head, np.hstack([head.pixels, head.pixels])),
        build_input(head, noise),
        build_input(head, np.zeros((1, 1), np.uint8)),
        build_input(head, np.full((2, 4000), 255, np.uint8)),
        *(build_input(simulate_non_head(seed)) for seed in range(6)),
    ]
    for index, findings in enumerate(analyser.analyse(unmeasurable_images)):
        assert (findings.status, findings.measurements, findings.outlines) == ("not-applicable", {}, ()), (
            index
        )
        assert findings.reason
        assert findings.has_unmeasurable_skull == (findings.reason != NO_HEAD)


def test_a_skull_slightly_outside_the_image_gives_the_cavum_and_no_head_size(analyser, head):
    rows = head.shapes["head"][:, 1]
    whole_findings, zoomed_findings = analyser.analyse(
        [build_input(head), build_input(head, head.pixels[round(rows.min() + 0.07 * np.ptp(rows)) :])]
    )
    assert zoomed_findings.measurements["csp_width_mm"] == pytest.approx(
        whole_findings.measurements["csp_width_mm"], abs=0.2
    )
    assert all(name.startswith("csp") for name in zoomed_findings.measurements)
    assert "outside the image" in zoomed_findings.reason
    assert zoomed_findings.get_outline("head") is None


def test_a_missing_cavum_is_reported_in_a_skull_slightly_outside_the_image(analyser):
    head = simulate_fetal_head(2, hc_mm=200, absent=True)
    rows = head.shapes["head"][:, 1]
    [findings] = analyser.analyse([build_input(head, head.pixels[round(rows.min() + 0.07 * np.ptp(rows)) :])])
    assert (findings.adequate, findings.missing, findings.measurements) == (True, ("csp",), {})


def test_without_a_scale_a_ventricle_that_is_wide_for_its_head_is_flagged(analyser, real_heads):
    rng, flagged = np.random.default_rng(0), []
    for case in real_heads:
        patch = SkullPatch(case.read(), get_head_ellipse(case), get_anterior_sign(case), rng)
        widened_pixels, _ = ventricle.TRAINING_METHODS["warp"](
            patch, get_ventricle_box(case), 0.17 * patch.box.length
        )
        flagged.append(conclude_exam(analyser.analyse([InputImage(widened_pixels)])).flagged)
    assert sum(flagged) >= len(real_heads) - 2


def test_unvalidated_structures_are_reported_only_on_request(analyser, head):
    [default_findings] = analyser.analyse([build_input(head)])
    [unvalidated_findings] = Analyser(lookup.find_bundle(), unvalidated=True).analyse([build_input(head)])
    assert all(outline.validated for outline in default_findings.outlines)
    assert {"thalamus", "midline"} <= {
        outline.structure for outline in unvalidated_findings.outlines if not outline.validated
    }
    assert unvalidated_findings.measurements["csp_width_mm"] == default_findings.measurements["csp_width_mm"]


def test_a_model_whose_csp_is_not_validated_does_not_assess_the_cavum(head):
    bundle = lookup.find_bundle()
    structures = {"head": Structure(validated=True), "csp": Structure()}
    analyser = Analyser(
        replace(bundle, manifest=bundle.manifest.model_copy(update={"structures": structures}))
    )
    for findings in analyser.analyse(
        [build_input(head), build_input(simulate_fetal_head(2, hc_mm=200, absent=True))]
    ):
        assert (findings.reason, findings.adequate) == (CSP_NOT_ASSESSED, False)
        assert "hc_mm" in findings.measurements


def test_a_missing_thalamus_is_reported_regardless_of_the_predicted_plane():
    analyser = Analyser(lookup.find_bundle(), unvalidated=True)
    for thalami in (True, False):
        results = analyser.analyse(
            [build_input(simulate_fetal_head(seed, thalami=thalami)) for seed in range(3)]
        )
        assert [findings.missing for findings in results] == [() if thalami else ("thalamus",)] * 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fast_path_agrees_with_plain_float32_on_real_heads(device):
    if device == "cuda":
        require_gpu()
    files = sorted(require_shared_path("fetal/biometry").glob("*.jpg"))[::10]
    images = [InputImage(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE), (0.12, 0.12)) for file in files]
    fast_results = Analyser(lookup.find_bundle(), device).analyse(images)
    exact_results = Analyser(lookup.find_bundle(), "cpu", full_precision=True).analyse(images)
    widths = np.array(
        [
            [findings.measurements.get("csp_width_mm", 0) for findings in results]
            for results in (fast_results, exact_results)
        ]
    )
    assert np.count_nonzero(widths[1]) > 20
    assert np.mean(np.abs(widths[0] - widths[1]) <= 0.05) >= 0.95
