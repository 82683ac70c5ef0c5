"""Simulated heads with an abnormal brain, for the demo."""

from dataclasses import replace

import numpy as np

from models.imaging.geometry import fit_ellipse
from models.tasks.definitions import VENTRICLE_WIDTH
from training.augmentation import brain, ventricle
from training.augmentation.skull_patch import SkullPatch
from training.simulator import SimulatedImage, simulate_fetal_head


def simulate_head_and_patch(seed: int) -> tuple[SimulatedImage, SkullPatch]:
    image = simulate_fetal_head(seed, 5.0, 230)
    outline, cavum = image.shapes["head"], image.shapes["csp"]
    assert outline is not None and cavum is not None
    head = fit_ellipse(outline)
    anterior_sign = np.sign(head.to_local_points(cavum.mean(0))[0])
    return image, SkullPatch(image.pixels, head, anterior_sign, np.random.default_rng(seed))


def simulate_wide_ventricle(seed: int, width_mm: float) -> SimulatedImage:
    image, patch = simulate_head_and_patch(seed)
    pixels, _ = ventricle.paint_ventricle(
        patch, ventricle.estimate_atrium(patch), width_mm / image.mm_per_pixel
    )
    return replace(image, pixels=pixels, truth=image.truth | {VENTRICLE_WIDTH: width_mm})


def simulate_fluid_filled_skull(seed: int) -> SimulatedImage:
    image, patch = simulate_head_and_patch(seed)
    return replace(image, pixels=brain.apply_brain_edit(brain.replace_with_fluid, patch))
