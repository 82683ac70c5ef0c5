"""Edits that remove a cavum, or replace it by a structure that mimics one."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import RotatedBox
from training.augmentation.patch import Field, Patch, blend, compute_falloff

CavumRemoval = Callable[[GreyImage, RotatedBox, np.random.Generator], GreyImage]
THIRD_VENTRICLE = "third-ventricle"
THIRD_VENTRICLE_OFFSETS = (-0.03, 0.06)
"""In head lengths in front of the head's centre. 99% of labelled cavums are centred beyond 0.1."""
POSTERIOR_CYST_OFFSETS = (-0.2, -0.03)
FRONTAL_HORN_OFFSETS = (0.13, 0.21)


def build_patch_and_cover(
    pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator
) -> tuple[Patch, Field]:
    """Return the patch and a blending weight that covers the cavity and its walls."""
    patch = Patch(pixels, cavum, 0.75 * cavum.length + cavum.width, 2 * cavum.width)
    half_length = patch.half_length * rng.uniform(1, 1.4)
    half_width = patch.half_width * rng.uniform(1.45, 2.1)
    return patch, patch.compute_box_weight(half_length, half_width, patch.half_width * rng.uniform(0.25, 0.8))


def add_falx_at_random(patch: Patch, edited_pixels: Field, rng: np.random.Generator) -> GreyImage:
    if rng.random() < 0.4:
        falx = patch.generate_line(
            rng, 0, patch.half_length * 1.4, max(patch.half_width * rng.uniform(0.1, 0.22), 1)
        )
        edited_pixels = blend(
            edited_pixels, patch.measure_brightness(0.8, 1.6, 90) * rng.uniform(0.8, 1.4), falx
        )
    return patch.paste(edited_pixels)


def remove_by_collapse(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Close the gap, so that the two walls become one line or none."""
    patch, cover = build_patch_and_cover(pixels, cavum, rng)
    collapsed_pixels = patch.sample(
        patch.along, patch.across + np.sign(patch.across) * patch.half_width * rng.uniform(1.2, 1.8)
    )
    return patch.paste(blend(patch.original, collapsed_pixels, cover))


def remove_by_transplant(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Cover the cavum with brain from beside it, or from further along the midline."""
    patch, cover = build_patch_and_cover(pixels, cavum, rng)
    side = rng.choice([-1, 1])
    if rng.random() < 0.3:
        donor = patch.sample(patch.along + side * cavum.length * rng.uniform(1.3, 1.7), patch.across)
        return patch.paste(blend(patch.original, donor, cover))
    donor = patch.sample(
        patch.along + rng.normal(0, patch.half_length), patch.across + side * cavum.width * rng.uniform(2, 3)
    )
    return add_falx_at_random(patch, blend(patch.original, donor, cover), rng)


def remove_by_fill(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Cover the cavum with synthetic speckle as bright as its surroundings."""
    patch, cover = build_patch_and_cover(pixels, cavum, rng)
    kernel_size, outside_weight = (2 * int(cavum.width * rng.uniform(0.8, 1.6)) + 1,) * 2, 1.001 - cover
    level = cv2.blur(patch.original * outside_weight, kernel_size) / cv2.blur(outside_weight, kernel_size)
    return add_falx_at_random(
        patch, blend(patch.original, level * patch.generate_speckle(rng, rng.uniform(0, 0.4)), cover), rng
    )


def remove_by_inpainting(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Apply Telea's inpainting, and add the fine speckle of the adjacent brain."""
    patch, cover = build_patch_and_cover(pixels, cavum, rng)
    inpainted_pixels = cv2.inpaint(pixels[patch.window], (cover > 0.5).view(np.uint8), 5, cv2.INPAINT_TELEA)
    donor = patch.sample(patch.along, patch.across + 2.5 * cavum.width)
    return patch.paste(
        blend(patch.original, inpainted_pixels + donor - cv2.GaussianBlur(donor, (0, 0), 4), cover)
    )


def draw_fornix(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Draw three lines with tissue between them, as the fornix shows when it mimics a cavum."""
    patch = Patch(pixels, cavum, 0.8 * cavum.length + cavum.width, 1.5 * cavum.width)
    tissue = max(patch.measure_brightness(1.8, 3), patch.measure_brightness(0, 0.6)) * patch.generate_speckle(
        rng, 0.25
    )
    edited_pixels = blend(
        patch.original,
        tissue,
        patch.compute_box_weight(patch.half_length, patch.half_width * 0.7, 2) * rng.uniform(0.3, 1),
    )
    centre_line = patch.generate_line(
        rng, 0, patch.half_length * 1.25, max(patch.half_width * rng.uniform(0.17, 0.28), 1)
    )
    return patch.paste(
        blend(
            edited_pixels, (patch.measure_brightness(0.8, 1.6, 95) + 20) * rng.uniform(1.05, 1.5), centre_line
        )
    )


def draw_fissure(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Replace the cavum by an interhemispheric fissure: a long, thin gap with no closed ends."""
    pixels = remove_by_transplant(pixels, cavum, rng)
    patch = Patch(pixels, cavum, 2.6 * cavum.length, 1.5 * cavum.width)
    half_length, half_gap = cavum.length * rng.uniform(1.2, 2), patch.half_width * rng.uniform(0.2, 0.55)
    thickness = max(patch.half_width * rng.uniform(0.12, 0.22), 1)
    echo_level = patch.measure_brightness(0, 2.5, 95) + 15
    gap = patch.compute_box_weight(half_length, half_gap, thickness)
    edited_pixels = patch.original * (1 - gap * rng.uniform(0.4, 0.9))
    for offset in (half_gap + thickness, -half_gap - thickness, 0)[: rng.integers(2, 4)]:
        line = patch.generate_line(rng, offset, half_length, thickness)
        edited_pixels = blend(edited_pixels, echo_level * rng.uniform(0.7, 1.3), line)
    return patch.paste(edited_pixels)


def fuse_frontal_horns(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Remove the septal leaves, so that one butterfly-shaped cavity spans both frontal horns."""
    patch = Patch(pixels, cavum, 1.6 * cavum.length + cavum.width, 3.2 * cavum.width)
    half_span, half_depth = cavum.width * rng.uniform(1.5, 2.4), patch.half_length * rng.uniform(0.7, 1.1)
    lateral = np.abs(patch.across) / float(half_span)
    sweep = float(rng.choice([-1, 1]) * rng.uniform(0.5, 1.2) * half_depth) * lateral**2
    radius = (((patch.along - sweep) / float(half_depth)) ** 4 + lateral**4) ** 0.25
    fluid = patch.measure_brightness(0, 0.6, 35) * patch.generate_speckle(rng, 0.3)
    edited_pixels = blend(patch.original, fluid, compute_falloff(radius, 0.88, 1.05))
    wall = compute_falloff(np.abs(radius - 1.08), 0, 0.1) * np.minimum(lateral, 1) * rng.uniform(0.2, 0.9)
    wall_echo = patch.measure_brightness(0.8, 4, 95) * patch.generate_speckle(rng, 0.3)
    return patch.paste(blend(edited_pixels, wall_echo, wall))


def copy_cavum(
    pixels: GreyImage,
    source_pixels: GreyImage,
    cavum: RotatedBox,
    head: RotatedBox,
    axial_offset: float,
    lateral_offset: float = 0.0,
) -> GreyImage:
    """Copy the cavum of `source_pixels` into `pixels`. Only its position tells the copy from a cavum.

    The offsets are in head lengths: in front of the head's centre, and to the side of the cavum.
    """
    along, across = head.to_local_points(np.array([cavum.x, cavum.y]))
    centre = math.copysign(head.length, along) * axial_offset, across + head.length * lateral_offset
    x, y = head.to_image_points(np.array(centre))
    patch = Patch(pixels, replace(cavum, x=x, y=y), cavum.length, 2 * cavum.width)
    copied_pixels = Patch(source_pixels, cavum, 1, 1).sample(patch.along, patch.across)
    weight = patch.compute_box_weight(patch.half_length, 1.5 * patch.half_width, 0.3 * patch.half_width)
    return patch.paste(blend(patch.original, copied_pixels, weight))


def cast_shadow(pixels: GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Hide the cavum in an acoustic shadow, so that the image shows neither a cavum nor its absence."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in pixels.shape)
    distance = np.abs(columns - float(cavum.x) - float(rng.normal(0, 0.2)) * (rows[:, None] - float(cavum.y)))
    half_width = cavum.length * rng.uniform(0.5, 1)
    shadow = compute_falloff(distance, half_width, half_width * rng.uniform(1.2, 1.8))
    haze = float(np.median(pixels[::8, ::8])) * rng.uniform(0, 0.3)
    return blend(pixels.astype(np.float32), haze, shadow * rng.uniform(0.93, 1)).astype(np.uint8)


TRAINING_METHODS: dict[str, CavumRemoval] = {
    "collapse": remove_by_collapse,
    "transplant": remove_by_transplant,
    "fill": remove_by_fill,
    "fornix": draw_fornix,
    "fissure": draw_fissure,
    "fused-horns": fuse_frontal_horns,
}
MIMICS = ("fornix", "fissure", "fused-horns", THIRD_VENTRICLE)
"""The edits that leave something that resembles a cavum."""
HELD_OUT_METHODS: dict[str, CavumRemoval] = {"inpaint": remove_by_inpainting}
