"""Edits that make the brain inside a real skull abnormal."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from training.augmentation.patch import Field, blend, compute_falloff
from training.augmentation.skull_patch import SkullPatch

BrainEdit = Callable[[SkullPatch], Field]


def replace_with_fluid(patch: SkullPatch) -> Field:
    """Imitate hydranencephaly: fluid with at most a thin mantle, and sometimes the falx or the brainstem."""
    rng = patch.rng
    if rng.random() < 0.25:
        radius = rng.uniform(0.7, 0.88)
        weight = compute_falloff(patch.radius, radius - rng.uniform(0.03, 0.15), radius + 0.03)
        return blend(patch.original, patch.original * rng.uniform(0, 0.25), weight)
    radius = rng.uniform(0.68, 1)
    edited_pixels = patch.fill_with_fluid(
        patch.original, patch.compute_ellipse_distance((0, 0), (radius, radius))
    )
    if rng.random() < 0.4:
        edited_pixels = patch.draw_falx(edited_pixels, rng.uniform(-1, -0.3), rng.uniform(0, 1))
    if rng.random() < 0.4:
        brainstem = patch.compute_ellipse_distance(
            (rng.uniform(-0.5, 0), 0), tuple(rng.uniform(0.15, 0.35, 2))
        )
        edited_pixels = blend(edited_pixels, patch.original, compute_falloff(brainstem, -0.04, 0.04))
    return edited_pixels


def dilate_ventricles(patch: SkullPatch) -> Field:
    """Imitate hydrocephalus: one or both hemispheres mostly fluid, with dangling choroid plexuses."""
    rng, edited_pixels = patch.rng, patch.original
    half_width, half_length = rng.uniform(0.24, 0.42), rng.uniform(0.45, 0.85)
    centre_u = rng.uniform(-0.7, 0.1) * (0.85 - half_length)
    for side in (1, -1) if rng.random() < 0.7 else (1,):
        centre_v = side * (half_width + rng.uniform(-0.03, 0.1))
        shear = -side * rng.uniform(0, 0.25)
        distance = patch.compute_ellipse_distance((centre_u, centre_v), (half_length, half_width), shear)
        edited_pixels = patch.fill_with_fluid(edited_pixels, distance)
        if rng.random() < 0.7:
            centre = rng.normal(-0.1, 0.1), centre_v + rng.normal(0, 0.07)
            radii = rng.uniform(0.13, 0.3), rng.uniform(0.06, 0.13)
            choroid = patch.compute_ellipse_distance(centre, radii, rng.uniform(-1.2, -0.2))
            edited_pixels = patch.fill_with_tissue(
                edited_pixels, choroid, patch.bright_level * rng.uniform(0.7, 1.4)
            )
    return patch.draw_falx(edited_pixels, -1, 1) if rng.random() < 0.6 else edited_pixels


def fuse_ventricles(patch: SkullPatch) -> Field:
    """Imitate holoprosencephaly: one crescent of fluid across the midline, around fused thalami."""
    rng = patch.rng
    edited_pixels = remove_midline(patch) if rng.random() < 0.6 else patch.original
    centre_u = rng.uniform(-0.3, 0.35)
    radii = rng.uniform(0.35, 0.8 - abs(centre_u)), rng.uniform(0.5, 0.85)
    ventricle = patch.compute_ellipse_distance((centre_u, 0), radii)
    thalami_u = centre_u - radii[0] * rng.uniform(0.3, 1)
    thalami = patch.compute_ellipse_distance((thalami_u, 0), (rng.uniform(0.2, 0.4), rng.uniform(0.2, 0.45)))
    edited_pixels = patch.fill_with_tissue(
        edited_pixels, thalami, patch.tissue_level * rng.uniform(1, 1.8) + 5
    )
    return patch.fill_with_fluid(edited_pixels, np.maximum(ventricle, -thalami))


def remove_midline(patch: SkullPatch) -> Field:
    """Tile the interior with the brain's own lateral tissue, so that no midline structure remains."""
    rng = patch.rng
    phase = (patch.warped_v * rng.uniform(0.6, 1) + rng.uniform(0, 0.88)) / 0.88
    v = float(rng.choice([-1, 1])) * (0.2 + np.abs(phase - np.floor(phase) - 0.5) * 0.88)
    u = patch.warped_u * rng.uniform(0.5, 0.75) + patch.v * rng.normal(0, 0.15)
    return blend(patch.original, patch.sample_normalised(u, v) * rng.uniform(0.6, 1.4), patch.interior)


def add_cysts(patch: SkullPatch) -> Field:
    """Add arachnoid, interhemispheric or posterior fossa cysts, which may displace the brain around them."""
    rng = patch.rng
    if rng.random() < 0.35:
        centre = rng.uniform(-0.75, -0.5), rng.normal(0, 0.04)
        radii = rng.uniform(0.28, 0.45), rng.uniform(0.3, 0.6)
    else:
        angle, offset = rng.uniform(0, math.tau), 0.62 * math.sqrt(rng.random())
        centre, size = (offset * math.cos(angle), offset * math.sin(angle)), rng.uniform(0.22, 0.48)
        radii = size * rng.uniform(0.7, 1.2), size * rng.uniform(0.9, 1.3)
    distance = patch.compute_ellipse_distance(centre, radii, rng.normal(0, 0.25))
    displacement = compute_falloff(distance, 0, 0.5) * compute_falloff(patch.radius, 0.55, 0.85)
    displacement *= rng.uniform(0, 0.55)
    edited_pixels = patch.sample_normalised(
        patch.u - (patch.u - centre[0]) * displacement, patch.v - (patch.v - centre[1]) * displacement
    )
    for _ in range(rng.choice([0, 0, 1, 2])):
        cyst_distance = patch.compute_ellipse_distance(
            tuple(rng.normal(0, 0.35, 2)), tuple(rng.uniform(0.1, 0.28, 2))
        )
        distance = np.minimum(distance, cyst_distance)
    return patch.fill_with_fluid(edited_pixels, distance)


def add_mass(patch: SkullPatch) -> Field:
    """Add a tumour or haemorrhage: echogenic tissue, sometimes with cystic parts."""
    rng = patch.rng
    distance = patch.compute_ellipse_distance(tuple(rng.normal(0, 0.22, 2)), tuple(rng.uniform(0.3, 0.6, 2)))
    edited_pixels = patch.fill_with_tissue(
        patch.original, distance, patch.bright_level * rng.uniform(0.8, 1.6)
    )
    if rng.random() < 0.5:
        edited_pixels = patch.fill_with_fluid(
            edited_pixels, np.maximum(distance + 0.06, 0.1 * patch.generate_noise(0.22))
        )
    return edited_pixels


def shift_midline(patch: SkullPatch) -> Field:
    """Imitate mass effect by warping the midline far to one side. Nothing is painted."""
    rng = patch.rng
    shift = float(rng.choice([-1, 1]) * rng.uniform(0.28, 0.45))
    along_weight = compute_falloff(np.abs(patch.u - rng.normal(0, 0.15)), 0.1, rng.uniform(0.65, 0.9))
    across_weight = np.interp(patch.v, [-0.85, shift, 0.85], [0, 1, 0]).astype(np.float32)
    return patch.sample_normalised(patch.u, patch.v - shift * along_weight * across_weight * patch.interior)


def deform_skull(patch: SkullPatch) -> Field:
    """Warp the skull to a lemon (scalloped frontal bones) or strawberry (pointed forehead) shape."""
    rng = patch.rng
    angle = np.arctan2(np.abs(patch.v), patch.u)
    if rng.random() < 0.6:
        indentation = compute_falloff(np.abs(angle - rng.uniform(0.55, 0.8)), 0, rng.uniform(0.45, 0.65))
    else:
        indentation = compute_falloff(np.abs(angle - 0.75), 0, 0.8) + compute_falloff(-angle, -math.pi, -2.3)
    radial_weight = compute_falloff(np.abs(patch.radius - 0.85), 0.15, 0.45)
    scale = 1 + indentation * radial_weight * rng.uniform(0.13, 0.22)
    return patch.sample_normalised(patch.u * scale, patch.v * scale)


def open_cleft(patch: SkullPatch) -> Field:
    """Imitate open-lip schizencephaly: a wedge from the midline to the bone, darkened by erosion."""
    rng = patch.rng
    centre_u, wedge_slope = rng.uniform(-0.3, 0.3), rng.uniform(0.4, 0.7)
    depth = np.abs(patch.v) if rng.random() < 0.5 else patch.v
    distance = np.maximum(np.abs(patch.u - centre_u) - 0.15 - wedge_slope * depth, -0.05 - depth)
    kernel = np.ones((max(round(patch.half_width / 12), 2),) * 2, np.uint8)
    fluid = 0.25 * cv2.erode(patch.original, kernel)
    return blend(patch.original, fluid, compute_falloff(distance, -0.03, 0.03) * patch.interior)


def apply_brain_edit(method: BrainEdit, patch: SkullPatch) -> GreyImage:
    return patch.paste(method(patch))


def add_decoy(patch: SkullPatch) -> Field:
    """Add editing artefacts to a normal brain, so that the artefacts do not predict the anomaly class."""
    rng = patch.rng
    centre = rng.normal(0, 0.3), rng.choice([-1, -1, 1]) * rng.uniform(0.45, 0.7)
    distance = patch.compute_ellipse_distance(centre, (rng.uniform(0.15, 0.5), rng.uniform(0.12, 0.3)))
    local_level = cv2.blur(patch.original, (int(patch.half_width / 6) + 1,) * 2)
    tissue = local_level * patch.generate_texture(rng.uniform(0.1, 0.4))
    return blend(patch.original, tissue, compute_falloff(distance, -0.04, 0.04) * patch.interior)


def draw_sac(patch: SkullPatch) -> Field:
    """Draw a bladder, gestational sac or ascites into other anatomy: fluid with no bone around it."""
    rng, edited_pixels = patch.rng, patch.original
    radius = rng.uniform(0.45, 0.8)
    distance = patch.compute_ellipse_distance((0, 0), (radius, radius * rng.uniform(0.7, 1.1)))
    if rng.random() < 0.4:
        decidua = compute_falloff(distance, 0, rng.uniform(0.2, 0.4)) * compute_falloff(
            patch.radius, 0.9, 1.05
        )
        edited_pixels = edited_pixels * (1 + decidua * rng.uniform(0.2, 0.8))
    edited_pixels = patch.fill_with_fluid(edited_pixels, distance, rng.uniform(0, 0.4))
    if rng.random() < 0.3:
        embryo = patch.compute_ellipse_distance(
            (rng.normal(0, 0.2), radius / 2), tuple(rng.uniform(0.1, 0.3, 2))
        )
        edited_pixels = patch.fill_with_tissue(edited_pixels, embryo, patch.tissue_level * 1.3)
    return edited_pixels


TRAINING_METHODS: dict[str, BrainEdit] = {
    "fluid": replace_with_fluid,
    "hydrocephalus": dilate_ventricles,
    "single-ventricle": fuse_ventricles,
    "no-midline": remove_midline,
    "cysts": add_cysts,
    "mass": add_mass,
    "skull-shape": deform_skull,
    "midline-shift": shift_midline,
}
HELD_OUT_METHODS: dict[str, BrainEdit] = {"cleft": open_cleft}
_METHOD_PROBABILITIES = (0.15, 0.22, 0.15, 0.07, 0.21, 0.06, 0.1, 0.04)


def choose_brain_edit(rng: np.random.Generator) -> BrainEdit:
    return list(TRAINING_METHODS.values())[rng.choice(len(TRAINING_METHODS), p=_METHOD_PROBABILITIES)]
