import cv2
import numpy as np
import pytest
from scipy.ndimage import binary_fill_holes, label, map_coordinates

from models.imaging.contours import find_largest_component
from models.imaging.geometry import compute_area
from training.evaluation.metrics import rasterise_outlines


@pytest.mark.parametrize("seed", range(20))
def test_the_outline_lies_on_the_level_and_encloses_the_largest_component(seed):
    noise = cv2.resize(np.random.default_rng(seed).normal(-0.5, 1, (5, 6)).astype(np.float32), (60, 50))
    probability = 1 / (1 + np.exp(-4 * noise))
    points = find_largest_component(probability).points
    assert map_coordinates(np.pad(probability, 1), points.T[::-1] + 1, order=1) == pytest.approx(
        0.5, abs=1e-4
    )
    labels, _ = label(probability > 0.5)
    largest_mask = labels == np.bincount(labels.ravel(), probability.ravel())[1:].argmax() + 1
    assert np.array_equal(rasterise_outlines([points], largest_mask.shape), binary_fill_holes(largest_mask))


def test_a_hole_and_a_component_inside_it_do_not_change_the_outline():
    probability = np.zeros((30, 30), np.float32)
    probability[:20, 5:25] = 1
    expected_area = compute_area(find_largest_component(probability).points)
    probability[4:16, 9:21], probability[8:12, 13:17] = 0, 1
    assert compute_area(find_largest_component(probability).points) == expected_area == 399.5


def test_a_second_component_lowers_the_mass_fraction_and_an_empty_map_has_none():
    probability = np.zeros((40, 40), np.float32)
    assert find_largest_component(probability) is None
    probability[2:8, 2:12], probability[20:24, 20:25] = 0.9, 0.9
    component = find_largest_component(probability)
    assert (component.mass_fraction, component.mean_probability) == pytest.approx((0.75, 0.9))
