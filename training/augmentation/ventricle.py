"""Edits that give a lateral ventricle another atrial width."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import RotatedBox
from training.augmentation import csp_width
from training.augmentation.patch import blend
from training.augmentation.skull_patch import SkullPatch

VentricleEdit = Callable[[SkullPatch, RotatedBox, float], tuple[GreyImage, RotatedBox]]
"""Takes the skull, the atrium and a width in pixels. Returns the edited image and the new atrium."""


def estimate_atrium(patch: SkullPatch) -> RotatedBox:
    """Return the usual position of the far-field atrium, for a head on which none is labelled."""
    head, rng = patch.box, patch.rng
    u, v = rng.normal(-0.45, 0.05) * patch.anterior_sign, rng.normal(0.4, 0.03) * patch.far_sign
    x, y = head.to_image_points(np.array([u * patch.half_length, v * patch.half_width]))
    tilt = -patch.anterior_sign * patch.far_sign * rng.normal(-0.1, 0.15)
    return RotatedBox(x, y, 0.13 * head.length, 0.085 * head.length, head.angle + tilt)


def resize_atrium(
    method: csp_width.CavumResize, patch: SkullPatch, atrium: RotatedBox, width_px: float
) -> tuple[GreyImage, RotatedBox]:
    """Apply a cavum method to the atrium and the body in front of it. The bone is unchanged."""
    body = replace(atrium, length=atrium.length * patch.rng.uniform(1, 2.2))
    edited_pixels = method(patch.pixels, body, width_px / atrium.width, patch.rng)[patch.window]
    pixels = patch.paste(blend(patch.original, edited_pixels.astype(np.float32), patch.interior))
    return pixels, replace(atrium, width=width_px)


def paint_ventricle(patch: SkullPatch, atrium: RotatedBox, width_px: float) -> tuple[GreyImage, RotatedBox]:
    """Draw a whole teardrop-shaped ventricle with a dangling choroid plexus, often in both hemispheres."""
    rng = patch.rng
    along, across = patch.box.to_local_points(np.array([atrium.x, atrium.y])).tolist()
    half_width = width_px / 2 / patch.half_width
    centre_u = max(along * patch.anterior_sign / patch.half_length, -0.62 + 0.7 * half_width)
    lateral_limit = 0.87 * math.sqrt(1 - min(centre_u**2, 0.5)) - half_width
    centre_v = max(min(abs(across) / patch.half_width, lateral_limit), half_width + 0.02)
    side = math.copysign(1, across * patch.far_sign)

    # The profile is a function of the distance in front of the atrium, in half lengths of the head.
    horn_length, body_length = rng.uniform(0.25, 0.4), rng.uniform(0.45, 1.15)
    knot_positions = [
        -horn_length - 0.1,
        -horn_length,
        -0.75 * horn_length,
        -0.1,
        0.13,
        0.65 * body_length,
        body_length,
        body_length + 0.1,
    ]
    body_width_ratio = rng.uniform(0.4, 0.95)
    profile = half_width * np.array([-1, 0, 0.7, 1, 1, body_width_ratio, 0.4 * body_width_ratio, -1])
    anterior_offset = patch.u - centre_u
    local_half_width = np.interp(anterior_offset, knot_positions, profile).astype(np.float32)
    slope = rng.uniform(0, 0.3) * (centre_v - 0.7 * half_width)
    irregular_v = patch.v + 0.3 * (patch.warped_v - patch.v)
    edited_pixels = patch.original
    for sign in (side, -side) if rng.random() < 0.4 else (side,):
        distance = np.abs(sign * irregular_v - centre_v + slope * anterior_offset) - local_half_width
        edited_pixels = patch.fill_with_fluid(edited_pixels, distance, rng.uniform(0.3, 1))
        if rng.random() < 0.85:
            radii = rng.uniform(0.12, 0.24), min(rng.uniform(0.08, 0.14), half_width)
            gravity_offset = max(half_width - radii[1], 0) * rng.uniform(-0.3, 1)
            centre = centre_u + radii[0] + rng.uniform(0, 0.15), sign * centre_v + gravity_offset
            choroid = patch.compute_ellipse_distance(centre, radii, -rng.uniform(0, 2) * half_width)
            level = patch.bright_level * rng.uniform(0.7, 1.3)
            edited_pixels = patch.fill_with_tissue(edited_pixels, np.maximum(choroid, distance), level)
    offset = np.array(
        [
            centre_u * patch.anterior_sign * patch.half_length,
            side * centre_v * patch.far_sign * patch.half_width,
        ]
    )
    x, y = patch.box.to_image_points(offset)
    tilt = -slope * side * patch.far_sign * patch.anterior_sign * patch.half_width / patch.half_length
    return patch.paste(edited_pixels), RotatedBox(x, y, atrium.length, width_px, patch.box.angle + tilt)


TRAINING_METHODS: dict[str, VentricleEdit] = {
    "warp": partial(resize_atrium, csp_width.resize_by_warp),
    "graft": partial(resize_atrium, csp_width.resize_by_graft),
    "paint": paint_ventricle,
}
HELD_OUT_METHODS: dict[str, VentricleEdit] = {"slide": partial(resize_atrium, csp_width.resize_by_slide)}
