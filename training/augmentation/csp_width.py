"""Edits that make a cavum `factor` times as wide, about its own axis."""

from collections.abc import Callable

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import Points, RotatedBox
from training.augmentation.patch import Patch, blend, compute_falloff

CavumResize = Callable[[GreyImage, RotatedBox, float, np.random.Generator], GreyImage]


def resize_outline(outline: Points, cavum: RotatedBox, factor: float) -> Points:
    return cavum.to_image_points(cavum.to_local_points(outline) * (1, factor))


def resize_by_warp(
    pixels: GreyImage, cavum: RotatedBox, factor: float, rng: np.random.Generator
) -> GreyImage:
    """Stretch the cavity, and compress or stretch the surrounding brain to match."""
    half_width, new_half_width = cavum.width / 2, cavum.width / 2 * factor
    wall_px = half_width * rng.uniform(0.3, 0.9)
    new_wall_px = wall_px * factor ** rng.choice([0, rng.random(), 1])
    extent_px = max(half_width + wall_px, new_half_width + new_wall_px) * rng.uniform(1.5, 2.4) + half_width
    fade_px = cavum.length * rng.choice([rng.uniform(0.25, 1), rng.uniform(1, 3)], p=[0.75, 0.25])
    patch = Patch(pixels, cavum, cavum.length / 2 + fade_px, extent_px)
    distance = np.abs(patch.across)
    shift = np.interp(
        distance,
        [0, new_half_width, new_half_width + new_wall_px, extent_px],
        [0, half_width - new_half_width, half_width + wall_px - new_half_width - new_wall_px, 0],
    )
    weight = compute_falloff(np.abs(patch.along), patch.half_length * 0.9, patch.half_length + fade_px)
    return patch.paste(patch.sample(patch.along, patch.across + np.sign(patch.across) * shift * weight))


def resize_by_graft(
    pixels: GreyImage, cavum: RotatedBox, factor: float, rng: np.random.Generator
) -> GreyImage:
    """Paste a rescaled copy of the cavum and its walls over the unchanged surrounding tissue."""
    half_width, new_half_width = cavum.width / 2, cavum.width / 2 * factor
    wall_px, feather_px = half_width * rng.uniform(0.5, 0.9), half_width * rng.uniform(0.2, 0.5)
    edit_half_width = max(half_width, new_half_width) + wall_px
    patch = Patch(pixels, cavum, cavum.length * 0.55 + 2 * feather_px, edit_half_width + feather_px)
    distance = np.abs(patch.across)
    source_across = np.where(
        distance < new_half_width, distance / factor, distance - new_half_width + half_width
    ) * np.sign(patch.across)
    weight = patch.compute_box_weight(patch.half_length * rng.uniform(0.95, 1.1), edit_half_width, feather_px)
    return patch.paste(blend(patch.original, patch.sample(patch.along, source_across), weight))


def resize_by_paint(
    pixels: GreyImage, cavum: RotatedBox, factor: float, rng: np.random.Generator
) -> GreyImage:
    """Cover the cavum with tissue, and draw a new one with the same fluid and wall brightness."""
    half_width, new_half_width = cavum.width / 2, cavum.width / 2 * factor
    patch = Patch(
        pixels, cavum, cavum.length * 0.6 + half_width, max(2.4 * half_width, new_half_width + half_width)
    )
    fluid_level = patch.measure_brightness(0, 0.6) * rng.uniform(0.5, 1)
    wall_level = patch.measure_brightness(0.8, 1.6, 90)
    adjacent_tissue = patch.sample(patch.along, patch.across + np.sign(patch.across) * 1.9 * half_width)
    edited_pixels = blend(
        patch.original,
        adjacent_tissue,
        patch.compute_box_weight(patch.half_length, 1.7 * half_width, 0.5 * half_width),
    )
    feather_px = min(half_width * rng.uniform(0.1, 0.4), new_half_width)
    cavity = patch.compute_box_weight(
        patch.half_length - feather_px, new_half_width - feather_px / 2, feather_px
    )
    thickness = max(half_width * rng.uniform(0.1, 0.22), 1.0)
    for side in (1, -1):
        wall = patch.generate_line(rng, side * (new_half_width + thickness), patch.half_length, thickness)
        edited_pixels = blend(edited_pixels, max(wall_level, fluid_level + 30) * rng.uniform(0.8, 1.3), wall)
    return patch.paste(
        blend(edited_pixels, fluid_level * patch.generate_speckle(rng, rng.uniform(0.05, 0.4)), cavity)
    )


def resize_by_slide(
    pixels: GreyImage, cavum: RotatedBox, factor: float, rng: np.random.Generator
) -> GreyImage:
    """Translate each wall without stretching. The cavity is cropped, or tiled with its own speckle."""
    half_width, new_half_width = cavum.width / 2, cavum.width / 2 * factor
    edit_half_width = max(half_width, new_half_width) + half_width
    patch = Patch(pixels, cavum, cavum.length / 2 + half_width, edit_half_width + half_width / 2)
    distance, tile_half_width = np.abs(patch.across), 0.55 * half_width
    tiled_across = (
        np.abs((patch.across - tile_half_width) % (4 * tile_half_width) - 2 * tile_half_width)
        - tile_half_width
    )
    shifted_across = (distance - new_half_width + half_width) * np.sign(patch.across)
    cavity = compute_falloff(
        distance,
        new_half_width - min(0.45 * half_width, new_half_width / 2) - 1,
        new_half_width - min(0.45 * half_width, new_half_width / 2) + 1,
    )
    edited_pixels = blend(
        patch.sample(patch.along, shifted_across), patch.sample(patch.along, tiled_across), cavity
    )
    return patch.paste(
        blend(
            patch.original,
            edited_pixels,
            patch.compute_box_weight(patch.half_length, edit_half_width, half_width * rng.uniform(0.3, 0.5)),
        )
    )


def add_cavity_speckle(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Give the cavity fine speckle and haze, which a real cavum has and a stretched one has lost."""
    patch = Patch(pixels, cavum, cavum.length / 2, cavum.width / 2)
    grain_px = max(cavum.length * rng.uniform(0.012, 0.04), 0.6)
    noise = cv2.GaussianBlur(
        rng.standard_normal(patch.original.shape, dtype=np.float32), (0, 0), 2.5 * grain_px, sigmaY=grain_px
    )
    haze = rng.uniform(0, 0.2) * float(patch.original.max())
    speckled_pixels = (patch.original + haze) * np.exp(noise * (rng.uniform(0.15, 0.5) / float(noise.std())))
    weight = patch.compute_box_weight(
        0.7 * patch.half_length, 0.75 * patch.half_width, 0.2 * patch.half_width
    )
    return patch.paste(blend(patch.original, speckled_pixels, weight))


TRAINING_METHODS: dict[str, CavumResize] = {
    "warp": resize_by_warp,
    "graft": resize_by_graft,
    "paint": resize_by_paint,
}
HELD_OUT_METHODS: dict[str, CavumResize] = {"slide": resize_by_slide}
