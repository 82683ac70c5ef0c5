import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.findings import InputImage
from models.imaging import crops
from models.imaging.contours import find_largest_component
from models.imaging.geometry import RotatedBox, compute_axis_difference, compute_perimeter, fit_ellipse
from models.imaging.preprocessing import PreprocessedImage
from models.tasks.axial.calipers import compute_csp_calipers
from training.samplers.base import rasterise_coverage

FAST_SETTINGS = settings(max_examples=60, derandomize=True, deadline=None)
ANGLES = st.floats(-math.pi, math.pi)
COORDINATES = st.floats(280, 320)


@FAST_SETTINGS
@given(COORDINATES, COORDINATES, st.floats(100, 500), st.floats(0.6, 0.95), ANGLES)
def test_an_ellipse_is_recovered_from_its_points(x, y, length, ratio, angle):
    expected = RotatedBox(x, y, length, length * ratio, angle)
    actual = fit_ellipse(expected.sample_ellipse())
    assert (actual.x, actual.y, actual.length, actual.width) == pytest.approx(
        (x, y, length, expected.width), abs=0.05
    )
    assert abs(compute_axis_difference(actual.angle, angle)) < 1e-2
    assert actual.circumference == pytest.approx(compute_perimeter(expected.sample_ellipse(2000)), rel=1e-3)


@FAST_SETTINGS
@given(st.floats(30, 60), st.floats(4, 90), ANGLES)
def test_width_is_across_the_midline_even_when_the_cavum_is_wider_than_long(length, width, midline):
    calipers = compute_csp_calipers(RotatedBox(200, 100, length, width, midline).compute_corners(), midline)
    assert math.dist(*calipers["csp_width_mm"]) == pytest.approx(width, rel=0.01)
    assert math.dist(*calipers["csp_length_mm"]) == pytest.approx(length, rel=0.01)


def test_the_caliper_of_a_wedge_is_not_at_its_wide_end():
    wedge = np.array([[0, -2], [50, -8], [50, 8], [0, 2]], float)
    assert 25 < compute_csp_calipers(wedge, 0)["csp_width_mm"][:, 0].mean() < 35


def test_a_spur_does_not_set_the_width():
    outline = np.array([[0, 0], [19, 0], [20, -9], [21, 0], [40, 0], [40, 10], [0, 10]], float)
    assert math.dist(*compute_csp_calipers(outline, 0)["csp_width_mm"]) == pytest.approx(10, abs=0.1)


@FAST_SETTINGS
@given(st.floats(60, 61), st.floats(3, 30), ANGLES)
def test_a_training_target_traces_back_to_its_width_within_half_a_pixel(y, width, angle):
    target = rasterise_coverage(
        [RotatedBox(64, y, 50, width, angle).compute_corners()], (128, 128)
    ) / np.float32(255)
    endpoints = compute_csp_calipers(find_largest_component(target).points, angle)["csp_width_mm"]
    assert math.dist(*endpoints) == pytest.approx(width, abs=0.5)


@FAST_SETTINGS
@given(COORDINATES, COORDINATES, st.floats(80, 1500), ANGLES)
def test_a_spot_in_a_view_maps_back_to_where_it_is_at_any_zoom(x, y, length, angle):
    rows, columns = np.mgrid[:601, :601]
    spot = (250 * np.exp(-((columns - 300.3) ** 2 + (rows - 299.6) ** 2) / 32)).astype(np.uint8)
    crop = crops.build_strip_crop(RotatedBox(x, y, length + 100, length, angle), 0.75, (224, 128))
    crop_pixels = crop.crop_image(spot).astype(float)
    centre = [(crop_pixels * grid).sum() / crop_pixels.sum() for grid in np.mgrid[:128, :224][::-1]]
    assert crop.to_image_points(np.array(centre)) == pytest.approx((300.3, 299.6), abs=0.35)


@FAST_SETTINGS
@given(st.floats(0.05, 0.5), st.floats(0.5, 2))
def test_lengths_keep_their_millimetres_when_unequal_pixels_are_made_square(x_mm, aspect):
    image = PreprocessedImage(InputImage(np.zeros((480, 640), np.uint8), (x_mm, x_mm * aspect)))
    endpoints = np.array([[100.0, 50.0], [400.0, 450.0]])
    source_endpoints_mm = np.array(image.to_source_caliper(endpoints)) * (x_mm, x_mm * aspect)
    assert math.dist(*source_endpoints_mm) == pytest.approx(
        math.dist(*endpoints) * image.mm_per_pixel, rel=2e-3
    )
