"""Samples for the skull network: the band around a perturbed copy of the labelled ellipse."""

from collections.abc import Sequence

import numpy as np

from models.imaging import crops
from models.imaging.geometry import RotatedBox
from models.registry.manifest import NetworkConfig
from training.augmentation import transforms
from training.augmentation.overlays import add_overlays
from training.augmentation.patch import compute_falloff
from training.data.case import Case
from training.samplers.base import Sample, WeightedGroupSampler, load_pixels
from training.samplers.labels import get_head_ellipse


class SkullSampler:
    def __init__(self, cases: Sequence[Case], network: NetworkConfig) -> None:
        self.network = network
        outlined_heads = [case for case in cases if case.shapes.get("head")]
        human_labelled_heads = [case for case in outlined_heads if case.labelled_by == "people"]
        # Outlines drawn to measure the circumference follow the bone's outer edge; others are looser.
        measured_heads = [case for case in human_labelled_heads if case.plane == "head-circumference"]
        self.groups = WeightedGroupSampler(
            {
                "measured heads": (0.85, measured_heads),
                "other outlined heads": (0.08, human_labelled_heads),
                "simulated heads": (
                    0.07,
                    [case for case in outlined_heads if case.labelled_by == "simulation"],
                ),
            }
        )

    def __call__(self, rng: np.random.Generator) -> Sample:
        _, case = self.groups.draw(rng)
        pixels, head = load_pixels(case), get_head_ellipse(case)
        assert head is not None
        if rng.random() < 0.25:
            pixels = add_overlays(pixels, head, None, rng)
        if rng.random() < 0.15:
            pixels = transforms.mask_side(pixels, head.sample_ellipse(), rng.uniform(-0.03, 0.13), rng)
        error = rng.normal(0, rng.choice([0.015, 0.035]), 6)
        x, y = np.array([head.x, head.y]) + error[:2] * head.length / 2
        length, width = np.array([head.length, head.width]) * (1 + error[2:4] + error[4] / 2)
        coarse_ellipse = RotatedBox(x, y, length, width, head.angle + 4 * error[5] + np.pi * rng.integers(2))
        crop = crops.PolarCrop(coarse_ellipse, self.network.span, self.network.size)

        rows = crop.size[1]
        radii = crop.compute_relative_radius(np.arange(rows) + 0.5)
        relative_radii = head.compute_relative_radii(
            crop.compute_radial_vectors() * radii[:, None, None] + (x, y)
        )
        skull_map = np.clip(0.5 + (1 - relative_radii) * rows / crop.span, 0, 1).astype(np.float32)
        crop_pixels = transforms.augment_intensity(crop.crop_image(pixels), rng)
        if rng.random() < 0.12:
            # As if the brain were fluid: the skull must be found by the bone alone.
            attenuation = compute_falloff(relative_radii, 0.8, 0.9) * rng.uniform(0.6, 1)
            crop_pixels = (crop_pixels * (1 - attenuation)).astype(np.uint8)
        if rng.random() < 0.12:
            crop_pixels = transforms.simulate_old_scanner(crop_pixels, rng)
        if rng.random() < 0.5:
            crop_pixels, skull_map = crop_pixels[:, ::-1].copy(), skull_map[:, ::-1].copy()
        image = crops.standardise_pixels(crop_pixels)
        return Sample(image[None], skull_map[None], np.ones(1, np.float32), np.zeros(0, np.float32))
