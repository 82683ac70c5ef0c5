import numpy as np
import pytest

from models.imaging.geometry import RotatedBox
from training.evaluation.metrics import rasterise_outlines
from training.samplers.generic import apply_random_cut_off

PIXELS = np.full((100, 100), 200, np.uint8)


def test_the_cut_off_label_is_set_only_if_part_of_the_outline_is_masked():
    outline, rng = RotatedBox(50, 50, 60, 80, 0).sample_ellipse(), np.random.default_rng(0)
    outline_mask = rasterise_outlines([outline], PIXELS.shape)
    samples = [apply_random_cut_off(PIXELS, outline, 0.25, rng) for _ in range(200)]
    assert {label for pixels, label in samples if not pixels.all()} == {0, 1}
    assert all(((pixels[outline_mask] == 0).mean() > 0.01) == label for pixels, label in samples)


@pytest.mark.parametrize(("top", "expected_label"), [(0.5, 0), (-2, np.nan), (-10, 1)])
def test_an_outline_that_nearly_fills_the_crop_is_complete(top, expected_label):
    outline = RotatedBox(50, top + 49, 60, 98, 0).sample_ellipse()
    _, label = apply_random_cut_off(PIXELS, outline, 0.25, np.random.default_rng(0))
    assert label == pytest.approx(expected_label, nan_ok=True)
