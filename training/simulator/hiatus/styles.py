"""The training styles. Each converts echogenicity to brightness, where muscle is about 1."""

from collections.abc import Callable

import cv2
import numpy as np

from training.simulator.fields import (
    apply_lighting,
    blend_fields,
    blur_field,
    compute_smoothstep,
    generate_fractal_noise,
    sample_log_uniform,
)
from training.simulator.hiatus.anatomy import GRID_SHAPE, GRID_SIZE
from training.simulator.hiatus.echogenicity import COLUMNS, ROWS
from training.simulator.scene import Field, generate_smooth_noise

SLICE_COUNT = 7


def extrude_volume(echogenicity: Field, rng: np.random.Generator) -> list[Field]:
    """Return a slab's slices from front to back. The muscle is a funnel, and the organs run obliquely."""
    xs, ys = (
        rng.uniform(0, 0.05) * (axis - GRID_SIZE / 2)
        + rng.uniform(0.5, 3) * generate_smooth_noise(rng, GRID_SHAPE, 20)
        for axis in (COLUMNS, ROWS)
    )
    grain_px, amplitude = sample_log_uniform(rng, 3, 11), rng.uniform(0.05, 0.25)
    return [
        cv2.remap(
            echogenicity,
            COLUMNS + depth * xs,
            ROWS + depth * ys,
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REFLECT,
        )
        * np.exp(amplitude * generate_smooth_noise(rng, GRID_SHAPE, grain_px))
        for depth in np.linspace(-1, 1, SLICE_COUNT).tolist()
    ]


def render_volume(echogenicity: Field, rng: np.random.Generator) -> Field:
    """Composite a slab front to back, and light the surface at which its opacity accumulates."""
    threshold, density = rng.uniform(0.05, 0.35), rng.uniform(0.4, 1)
    colour = np.zeros_like(echogenicity)
    depth = np.zeros_like(echogenicity)
    transmission = np.ones_like(echogenicity)
    for layer in extrude_volume(echogenicity, rng):
        opacity = np.clip((layer - threshold) * density, 0, 0.9)
        colour += transmission * opacity * layer
        transmission *= 1 - opacity
        depth += transmission
    colour = blend_fields(colour, echogenicity, np.float32(rng.uniform(0, 0.6)))
    height_px = blur_field(depth, rng.uniform(1, 2.5)) * -rng.uniform(0.5, 4)
    return apply_lighting(blur_field(colour, rng.uniform(0.5, 1.6)), height_px, rng)


def render_relief(echogenicity: Field, rng: np.random.Generator) -> Field:
    """Light a smooth, lumpy surface whose height follows echogenicity, with occlusion in its hollows."""
    lump_size_px = sample_log_uniform(rng, 5, 18)
    lumps = np.abs(generate_smooth_noise(rng, GRID_SHAPE, lump_size_px)) * (1.4 - np.minimum(echogenicity, 1))
    height_px = echogenicity * rng.uniform(3, 22) + lumps * lump_size_px * rng.uniform(0.05, 0.4)
    height_px = blur_field(height_px, rng.uniform(0.9, 2.2))
    occlusion = np.exp(rng.uniform(0, 0.12) * np.minimum(height_px - blur_field(height_px, 4), 0.5))
    return apply_lighting(blur_field(echogenicity, rng.uniform(0.6, 2.2)) * occlusion, height_px, rng)


def generate_speckle(rng: np.random.Generator, min_sigma_px: float) -> Field:
    """Return Rayleigh speckle with a mean of 1. Its grain is up to 1 pixel above `min_sigma_px`."""
    sigma_px = rng.uniform(min_sigma_px, min_sigma_px + 1, 2)
    phasors = cv2.GaussianBlur(
        rng.standard_normal((*GRID_SHAPE, 2), dtype=np.float32), (0, 0), sigma_px[0], sigmaY=sigma_px[1]
    )
    envelope = np.hypot(phasors[..., 0], phasors[..., 1])
    return envelope / envelope.mean()


def render_thick_slice(echogenicity: Field, rng: np.random.Generator) -> Field:
    """Project a slab by a mixture of its mean and maximum, as volume contrast imaging does."""
    volume = np.stack(extrude_volume(echogenicity, rng))
    projection = blend_fields(volume.mean(0), volume.max(0), np.float32(rng.random()))
    return np.multiply(projection, generate_speckle(rng, 0.6) ** rng.uniform(0.05, 0.25))


def render_slice(echogenicity: Field, rng: np.random.Generator) -> Field:
    """Render one reconstructed plane, with anisotropic speckle."""
    speckle = generate_speckle(rng, 0.5)
    return (echogenicity * (0.1 + speckle) ** rng.uniform(0.25, 0.6)) ** rng.uniform(0.9, 1.5)


def render_abstract(echogenicity: Field, rng: np.random.Generator) -> Field:
    """Apply a random transfer function, filter and texture. The result imitates no scanner."""
    texture = generate_fractal_noise(rng, GRID_SHAPE, sample_log_uniform(rng, 6, 40))
    textured_field = blur_field(
        echogenicity + rng.uniform(0.02, 0.14) * texture, sample_log_uniform(rng, 0.5, 3)
    )
    levels = np.cumsum(rng.gamma(1.5, 1, 8))
    image = np.interp(textured_field, np.linspace(0, 1.4, 8), levels / levels[5]).astype(np.float32)
    detail = image - blur_field(image, rng.uniform(2, 8))
    return np.maximum(
        image + rng.uniform(-0.5, 1.5) * detail + rng.uniform(0, 2) * (np.abs(detail) - 0.05), 0
    )


# Maps each style to its renderer and the probability that the muscle is a ring on darker tissue.
TRAINING_STYLES: dict[str, tuple[Callable[[Field, np.random.Generator], Field], float]] = {
    "volume": (render_volume, 0.3),
    "relief": (render_relief, 0.2),
    "thick-slice": (render_thick_slice, 0.6),
    "slice": (render_slice, 0.8),
    "abstract": (render_abstract, 0.4),
}


def generate_box_mask(rng: np.random.Generator) -> Field:
    """Return the rendering box's opacity: a rounded square, often with ragged edges and holes."""
    xs, ys = (np.abs(2 * axis / (GRID_SIZE - 1) - 1) for axis in (COLUMNS, ROWS))
    radius = rng.uniform(0, 0.55)
    corner_xs, corner_ys = np.maximum(xs - 1 + radius, 0), np.maximum(ys - 1 + radius, 0)
    margin = radius - np.hypot(corner_xs, corner_ys) - np.minimum(np.maximum(xs, ys) - 1 + radius, 0)
    if rng.random() < 0.7:
        dropout = generate_fractal_noise(rng, GRID_SHAPE, rng.uniform(14, 50)) + rng.uniform(-0.4, 0.4)
        margin -= rng.uniform(0.03, 0.2) * np.maximum(dropout, 0) * (0.25 + ys**3)
    return compute_smoothstep(margin / sample_log_uniform(rng, 0.01, 0.08))


def apply_display(brightness: Field, rng: np.random.Generator) -> Field:
    """Apply gain, gamma, uneven illumination and the rendering box. The result is from 0 to 1."""
    brightness = brightness * np.exp(rng.uniform(0, 0.16) * generate_smooth_noise(rng, GRID_SHAPE, 110))
    normalised_brightness = np.maximum(brightness / np.percentile(brightness[::4, ::4], 92), 0)
    return (
        rng.uniform(0.5, 1)
        * normalised_brightness ** sample_log_uniform(rng, 0.7, 1.4)
        * generate_box_mask(rng)
    )
