import cv2
import numpy as np
import pytest

from models.imaging.geometry import RotatedBox
from training.augmentation import csp_removal, csp_width

CAVUM = RotatedBox(200, 150, 70, 30, 0)


@pytest.fixture
def phantom():
    """Return a black cavity between white walls, in grey tissue."""
    pixels = np.full((300, 400), 100, np.uint8)
    cv2.rectangle(pixels, (165, 131), (235, 168), 250, -1)
    cv2.rectangle(pixels, (165, 135), (235, 164), 0, -1)
    return pixels


@pytest.mark.parametrize("factor", [0.3, 1, 3])
@pytest.mark.parametrize("method", csp_width.TRAINING_METHODS | csp_width.HELD_OUT_METHODS)
def test_a_resized_cavity_is_as_wide_as_its_new_label(phantom, method, factor):
    original_pixels = phantom.copy()
    edited_pixels = (csp_width.TRAINING_METHODS | csp_width.HELD_OUT_METHODS)[method](
        phantom, CAVUM, factor, np.random.default_rng(0)
    )
    assert np.count_nonzero(edited_pixels[:, 200] < 60) == pytest.approx(30 * factor, abs=3)
    assert np.ptp(csp_width.resize_outline(CAVUM.compute_corners(), CAVUM, factor)[:, 1]) == pytest.approx(
        30 * factor
    )
    assert np.array_equal(phantom, original_pixels)


@pytest.mark.parametrize(
    "method",
    [
        name
        for name in csp_removal.TRAINING_METHODS | csp_removal.HELD_OUT_METHODS
        if name not in csp_removal.MIMICS
    ],
)
def test_a_removal_leaves_no_cavity(phantom, method):
    edited_pixels = (csp_removal.TRAINING_METHODS | csp_removal.HELD_OUT_METHODS)[method](
        phantom, CAVUM, np.random.default_rng(0)
    )
    assert edited_pixels[135:165, 175:225].mean() > 70
    assert np.array_equal(edited_pixels[:60], phantom[:60])


def test_the_fornix_has_a_third_line(phantom):
    profile = csp_removal.draw_fornix(phantom, CAVUM, np.random.default_rng(0))[:, 185:215].mean(1)
    assert profile[150] > profile[141] + 60
    assert profile[150] > profile[159] + 60


@pytest.mark.parametrize(("axial_offset", "lateral_offset"), [(0.0, 0.0), (0.25, 0.15)])
def test_a_copied_cavum_is_at_the_requested_offsets(phantom, axial_offset, lateral_offset):
    head = RotatedBox(CAVUM.x - 100, CAVUM.y, 400, 300, 0)
    tissue = np.full_like(phantom, 100)
    edited_pixels = csp_removal.copy_cavum(tissue, phantom, CAVUM, head, axial_offset, lateral_offset)
    rows, columns = np.nonzero(edited_pixels < 60)
    expected_centre = head.x + 400 * axial_offset, head.y + 400 * lateral_offset
    assert (columns.mean(), rows.mean()) == pytest.approx(expected_centre, abs=2)


def test_a_shadow_hides_the_walls_and_leaves_the_rest_unchanged(phantom):
    edited_pixels = csp_removal.cast_shadow(phantom, CAVUM, np.random.default_rng(0))
    assert np.ptp(edited_pixels[120:180, 185:215]) < 0.1 * np.ptp(phantom[120:180, 185:215])
    assert np.array_equal(edited_pixels[:, :20], phantom[:, :20])
