import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.imaging.contours import find_largest_component
from models.imaging.geometry import RotatedBox, find_perpendicular_chord
from models.imaging.landmarks import LANDMARK_COUNT, MAIN_LANDMARK_STRIDE, compute_landmarks
from models.imaging.shape_model import (
    MAX_MODE_DEVIATIONS,
    ShapeModel,
    align_shape,
    load_shape_models,
    reorder_landmarks,
    save_shape_models,
)
from models.registry.lookup import BundleError
from training.evaluation.metrics import compute_boundary_distances
from training.samplers.base import rasterise_coverage

SIZE = (160, 128)


def render_probability(outline):
    return cv2.GaussianBlur(rasterise_coverage([outline], SIZE) / np.float32(255), (0, 0), 0.6)


def build_ovoid(taper, angle=0):
    box = RotatedBox(80, 64, 90, 60, angle)
    angles = np.linspace(0, math.tau, 90, endpoint=False)
    unit_points = np.stack([np.cos(angles), np.sin(angles) * (1 + taper * np.cos(angles))], 1)
    return box.to_image_points(unit_points * (box.length / 2, box.width / 2))


@pytest.fixture(scope="module")
def normal_cavum_model():
    rng = np.random.default_rng(0)
    return ShapeModel.fit_outlines(
        [RotatedBox(50, 50, *rng.normal((30, 14), 1), rng.uniform(0, 6)).compute_corners() for _ in range(20)]
    )


@pytest.fixture(scope="module")
def ovoid_model():
    rng = np.random.default_rng(0)
    return ShapeModel.fit_outlines([build_ovoid(rng.uniform(0.1, 0.3), rng.uniform(0, 6)) for _ in range(30)])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(3, 80), st.floats(0, math.pi), st.sampled_from([1, -1]))
def test_any_rectangle_has_a_main_landmark_at_each_corner(width, angle, direction):
    corners = RotatedBox(50, 50, 40, width, angle).compute_corners()
    points = compute_landmarks(corners[::direction])
    assert len(points) == LANDMARK_COUNT == 12 + 60
    assert np.linalg.norm(corners[:, None] - points[::MAIN_LANDMARK_STRIDE], axis=2).min(1).max() < 1.5


@pytest.mark.parametrize("width", [2.5, 6, 14, 30, 55])
def test_a_prior_of_normal_widths_does_not_change_an_abnormal_width(normal_cavum_model, width):
    probability_map = render_probability(RotatedBox(80.3, 63.6, 30, width, 0.2).compute_corners())
    fitted_component = normal_cavum_model.search_outline(
        probability_map, find_largest_component(probability_map)
    )
    assert math.dist(*find_perpendicular_chord(fitted_component.points, 0.2, 0.75)) == pytest.approx(
        width, abs=0.35
    )


def test_the_search_bridges_a_gap_in_the_boundary(ovoid_model):
    truth = build_ovoid(0.2)
    occluded_map = render_probability(truth) * (
        1 - render_probability(RotatedBox(75, 36, 22, 30, 0).sample_ellipse())
    )
    initial_component = find_largest_component(occluded_map)
    assert compute_boundary_distances(initial_component.points, truth).hausdorff > 10
    assert (
        compute_boundary_distances(
            ovoid_model.search_outline(occluded_map, initial_component).points, truth
        ).hausdorff
        < 3
    )


def test_the_modes_are_limited_to_the_training_variation(ovoid_model):
    def compute_error(taper):
        points = reorder_landmarks(compute_landmarks(build_ovoid(taper)), ovoid_model.mean)
        return compute_boundary_distances(ovoid_model.project_landmarks(points), points).mean

    assert compute_error(0.28) < 0.25
    assert compute_error(0.9) > 1
    projected_points = ovoid_model.project_landmarks(
        reorder_landmarks(compute_landmarks(build_ovoid(0.9)), ovoid_model.mean)
    )
    weights = ovoid_model.modes @ (align_shape(projected_points, ovoid_model.mean) - ovoid_model.mean).ravel()
    assert (np.abs(weights) <= 1.05 * MAX_MODE_DEVIATIONS * ovoid_model.deviations).all()


def test_shape_models_round_trip_and_a_damaged_file_is_reported(tmp_path, ovoid_model):
    save_shape_models({"an-ovoid": ovoid_model}, tmp_path)
    assert np.array_equal(load_shape_models(tmp_path)["an-ovoid"].modes, ovoid_model.modes)
    next(tmp_path.iterdir()).write_bytes(b"short")
    with pytest.raises(BundleError, match="damaged"):
        load_shape_models(tmp_path)
