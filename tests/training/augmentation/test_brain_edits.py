import cv2
import numpy as np
import pytest

from models.imaging.geometry import RotatedBox
from training.augmentation import brain, ventricle
from training.augmentation.skull_patch import SkullPatch

HEAD = RotatedBox(200, 160, 320, 260, 0)
ATRIUM = RotatedBox(140, 212, 44, 24, 0)
BRAIN_EDITS = brain.TRAINING_METHODS | brain.HELD_OUT_METHODS
VENTRICLE_EDITS = ventricle.TRAINING_METHODS | ventricle.HELD_OUT_METHODS


@pytest.fixture
def phantom():
    """Return a white skull around grey tissue, with a white midline and one black ventricle."""
    pixels = np.full((320, 400), 100, np.uint8)
    cv2.ellipse(pixels, (200, 160), (156, 126), 0, 0, 360, 255, 8)
    cv2.rectangle(pixels, (60, 156), (340, 164), 220, -1)
    cv2.rectangle(pixels, (85, 200), (195, 223), 0, -1)
    return pixels


@pytest.mark.parametrize("method", BRAIN_EDITS)
def test_an_edit_changes_the_brain_and_only_a_deformation_moves_the_bone(phantom, method):
    edited_pixels = brain.apply_brain_edit(
        BRAIN_EDITS[method], SkullPatch(phantom, HEAD, 1, np.random.default_rng(1))
    )
    is_changed = cv2.absdiff(edited_pixels, phantom) > 30
    assert is_changed.mean() > 0.01
    assert (is_changed[phantom == 255].mean() > 0.02) == (method == "skull-shape")


@pytest.mark.parametrize("width_px", [40, 60])
@pytest.mark.parametrize("method", VENTRICLE_EDITS)
def test_a_widened_ventricle_is_as_wide_as_its_new_label(phantom, method, width_px):
    patch = SkullPatch(phantom, HEAD, 1, np.random.default_rng(0))
    edited_pixels, atrium = VENTRICLE_EDITS[method](patch, ATRIUM, width_px)
    assert atrium.width == width_px
    far_field = edited_pixels[165:, round(atrium.x) - 5]
    assert np.count_nonzero(far_field < 75) == pytest.approx(width_px, abs=5)
