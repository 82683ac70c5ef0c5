import cv2
import numpy as np
import pytest

from models.imaging.geometry import RotatedBox
from models.tasks.axial.cavity import is_at_cavum_position, measure_cavity_contrast

CAVUM = RotatedBox(100, 60, 60, 30, 0)


@pytest.fixture
def cavum_pixels():
    """Fluid between two bright walls, in grey tissue."""
    pixels = np.full((120, 200), 70, np.uint8)
    pixels[41:80, 70:131] = 180
    pixels[45:76, 70:131] = 10
    return pixels


def test_fluid_between_walls_has_a_high_contrast_even_under_a_caliper(cavum_pixels):
    assert measure_cavity_contrast(cavum_pixels, CAVUM) > 0.8
    cv2.line(cavum_pixels, (100, 0), (100, 120), 255, 3)
    assert measure_cavity_contrast(cavum_pixels, CAVUM) > 0.8


def test_a_third_line_or_uniform_tissue_has_no_contrast(cavum_pixels):
    cavum_pixels[58:63] = 200
    assert measure_cavity_contrast(cavum_pixels, CAVUM) < 0
    assert measure_cavity_contrast(np.full_like(cavum_pixels, 70), CAVUM) == 0


@pytest.mark.parametrize(
    ("axial_offset", "length", "lateral_offset", "expected"),
    [(0.16, 0.13, 0, True), (0.06, 0.33, 0, True), (0.04, 0.13, 0, False), (0.16, 0.13, 0.09, False)],
    ids=["usual", "with a cavum vergae", "third ventricle", "frontal horn"],
)
def test_a_cavum_reaches_forward_on_the_midline(axial_offset, length, lateral_offset, expected):
    head = RotatedBox(300, 200, 400, 320, 0.4)
    for sign in (1, -1):
        x, y = head.to_image_points(sign * head.length * np.array([axial_offset, lateral_offset]))
        outline = RotatedBox(x, y, length * head.length, 25, head.angle).compute_corners()
        assert is_at_cavum_position(outline, head) == expected
