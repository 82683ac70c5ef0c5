import numpy as np
import pytest

from models.imaging.geometry import RotatedBox
from training.evaluation.metrics import (
    bootstrap_by_patient,
    compute_boundary_distances,
    compute_overlap,
    compute_roc,
    rasterise_outlines,
)


def test_half_a_rectangle_has_full_precision_and_half_recall():
    expected_mask, predicted_mask = (
        rasterise_outlines([RotatedBox(x, 20.5, length, 10, 0).compute_corners()], (50, 50))
        for x, length in ((20.5, 20), (15.5, 10))
    )
    scores = compute_overlap(predicted_mask, expected_mask)
    assert (scores.precision, scores.recall, scores.dice, scores.jaccard) == pytest.approx(
        (1, 0.5, 2 / 3, 0.5)
    )
    assert compute_overlap(np.zeros_like(expected_mask), expected_mask).dice == 0


def test_the_distance_between_concentric_circles_is_the_difference_of_their_radii():
    distances = compute_boundary_distances(
        RotatedBox(0, 0, 20, 20, 0).sample_ellipse(), RotatedBox(0, 0, 26, 26, 0).sample_ellipse()
    )
    assert (distances.hausdorff, distances.mean) == pytest.approx((3, 3), abs=0.02)


def test_ties_count_half_in_the_area_under_the_curve():
    false_positive_rates, true_positive_rates = compute_roc([0, 1, 1, 2], [False, False, True, True])
    assert np.trapezoid(true_positive_rates, false_positive_rates) == pytest.approx(0.875)


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    samples = [(f"p{index}", index % 5) for index in range(20)]
    estimate, duplicated_estimate = bootstrap_by_patient(samples), bootstrap_by_patient(samples * 10)
    assert estimate.low < estimate.value < estimate.high
    assert (duplicated_estimate.low, duplicated_estimate.high) == pytest.approx((estimate.low, estimate.high))
