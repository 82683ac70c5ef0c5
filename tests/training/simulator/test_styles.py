"""The hiatus and sagittal simulators, and their held-out styles."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion

from training.evaluation.metrics import rasterise_outlines
from training.recipe import SHIPPED_DIRECTORY, read_recipe
from training.simulator import hiatus, sagittal
from training.simulator.hiatus.anatomy import sample_unit_outline
from training.simulator.scene import HELD_OUT_STYLE


def compute_mean_brightness(image, outline):
    return image.pixels[rasterise_outlines([outline], image.pixels.shape)].mean()


@pytest.mark.parametrize(
    ("simulate_image", "styles"),
    [
        (hiatus.simulate_levator_hiatus, hiatus.TRAINING_STYLES),
        (sagittal.simulate_fetal_sagittal, sagittal.TRAINING_STYLES),
    ],
)
def test_each_style_is_reproducible_and_differs_from_the_others(simulate_image, styles):
    first_run, second_run = (
        [simulate_image(3, style=style).pixels.tobytes() for style in (*styles, HELD_OUT_STYLE)]
        for _ in range(2)
    )
    assert first_run == second_run
    assert len(set(first_run)) == len(styles) + 1


def test_the_held_out_styles_are_in_no_default_cycle_and_no_shipped_recipe():
    assert set(hiatus.STYLE_CYCLE) == set(hiatus.TRAINING_STYLES) - {HELD_OUT_STYLE}
    assert set(sagittal.STYLE_CYCLE) == set(sagittal.TRAINING_STYLES) - {HELD_OUT_STYLE}
    names = {name for path in SHIPPED_DIRECTORY.glob("*.toml") for name in read_recipe(path.stem).simulated}
    assert names
    assert not [name for name in names if HELD_OUT_STYLE in name]


@pytest.mark.parametrize("style", ["volume", HELD_OUT_STYLE])
def test_a_rendered_hiatus_is_moderately_darker_than_the_tissue_around_it(style):
    ratios = []
    for seed in range(7):
        image = hiatus.simulate_levator_hiatus(seed, area_cm2=15, style=style)
        hiatus_mask = rasterise_outlines(image.shapes.values(), image.pixels.shape)
        tissue_mask = binary_erosion(image.pixels > 0, iterations=5) & ~hiatus_mask
        ratios.append(image.pixels[hiatus_mask].mean() / image.pixels[tissue_mask].mean())
        assert image.truth["hiatus_area_cm2"] == pytest.approx(15, rel=1e-3)
    assert 0.5 < np.median(ratios) < 0.8


@pytest.mark.parametrize(("avulsion", "expected_sign"), [("left", 1), ("right", -1)])
def test_an_avulsion_widens_the_front_of_its_own_side(avulsion, expected_sign):
    rng = np.random.default_rng(0)
    outlines = [sample_unit_outline(rng, avulsion) for _ in range(30)]
    offsets = [
        points[points[:, 1] < -0.4, 0].mean() - points[points[:, 1] > 0.4, 0].mean() for points in outlines
    ]
    assert expected_sign * np.mean(offsets) > 0.05


@pytest.mark.parametrize("style", [*sagittal.TRAINING_STYLES, HELD_OUT_STYLE])
def test_the_sagittal_csp_label_lies_on_fluid(style):
    images = [sagittal.simulate_fetal_sagittal(seed, style=style) for seed in range(3)]
    csp_brightness, head_brightness = (
        sum(compute_mean_brightness(image, image.shapes[name]) for image in images)
        for name in ("csp", "head")
    )
    assert csp_brightness < 0.85 * head_brightness
