"""The training styles for a mid-sagittal head. Each returns brightness from 0 to 1."""

from collections.abc import Callable

import cv2
import numpy as np

from training.simulator.fields import (
    blend_fields,
    blur_field,
    compute_smoothstep,
    generate_fractal_noise,
    sample_log_uniform,
)
from training.simulator.sagittal.anatomy import IMAGE_SHAPE, Interface, Region, SagittalHead, Tissue
from training.simulator.scanner import compress_envelope, simulate_envelope, simulate_scan
from training.simulator.scene import Field, Scene, generate_smooth_noise

# Ranges of scattering relative to the brain, and of edge blur in millimetres.
TISSUES: dict[Tissue, tuple[float, float, float]] = {
    "amnion": (0.05, 1.5, 1.5),
    "skin": (1, 4, 0.8),
    "brain": (1, 1, 0),
    "fluid": (0.08, 0.9, 0.5),
    "deep-grey": (0.45, 1.4, 0.8),
    "vermis": (1.4, 4, 0.8),
    "cistern": (1, 3.5, 1.2),
    "callosum": (0.25, 0.95, 0),
    "cavum": (0.05, 0.45, 0),
}
# Ranges of specular amplitude relative to the brain's scattering.
INTERFACES: dict[Interface, tuple[float, float]] = {
    "bone": (4, 30),
    "sulcus": (1, 6),
    "plexus": (2, 9),
    "callosal-roof": (2, 8),
    "callosal-floor": (1.2, 6),
}
ROWS, COLUMNS = np.indices(IMAGE_SHAPE, np.float32)


def build_scene(head: SagittalHead, rng: np.random.Generator) -> Scene:
    scene, brain_level = Scene(rng, head.mm_per_pixel, IMAGE_SHAPE), sample_log_uniform(rng, 0.3, 1)
    if rng.random() < 0.7:
        scene.draw_uterus()
    else:
        scene.scatter *= sample_log_uniform(rng, 0.05, 1)
    for layer in head.layers:
        if isinstance(layer, Region):
            low, high, blur_mm = TISSUES[layer.tissue]
            scene.fill_polygon(layer.polygon, brain_level * sample_log_uniform(rng, low, high), blur_mm)
        else:
            amplitude = brain_level * sample_log_uniform(rng, *INTERFACES[layer.interface])
            if layer.interface == "bone" and rng.random() < 0.2:
                continue
            loss_per_mm = rng.uniform(0, 0.3) if layer.interface == "bone" and rng.random() < 0.5 else 0
            scene.draw_interface(layer.line, amplitude, layer.thickness_mm, loss_per_mm)
    scene.scatter *= np.exp(
        rng.uniform(0.1, 0.5) * generate_fractal_noise(rng, IMAGE_SHAPE, rng.uniform(12, 60))
    )
    # Real interfaces are uneven and soft, and real tissue has many small ones that are wider than deep.
    clutter = cv2.resize(
        generate_smooth_noise(rng, (IMAGE_SHAPE[0], int(rng.integers(110, 300))), rng.uniform(1.8, 3.5)),
        IMAGE_SHAPE[::-1],
    )
    patches = compute_smoothstep(generate_smooth_noise(rng, IMAGE_SHAPE, 35) + rng.uniform(-0.8, 0.8))
    scene.scatter *= np.exp(rng.uniform(0.1, 0.8) * clutter * patches)
    scene.specular *= np.exp(
        rng.uniform(0.1, 0.5) * generate_smooth_noise(rng, IMAGE_SHAPE, rng.uniform(5, 20))
    )
    scene.specular = blur_field(scene.specular, rng.uniform(0.3, 0.9))
    scene.scatter *= np.exp(rng.uniform(0, 0.5) * generate_smooth_noise(rng, IMAGE_SHAPE, 120))
    return scene


def generate_sector_mask(rng: np.random.Generator) -> Field:
    """Return the field of view of a probe with a wide sector, such as a transvaginal one."""
    rows, columns = IMAGE_SHAPE
    lateral_px, depth_px = COLUMNS - columns / 2, ROWS + rows * rng.uniform(0.1, 0.5)
    sector_mask = (np.abs(lateral_px) < depth_px * rng.uniform(0.75, 2)) & (
        np.hypot(lateral_px, depth_px) < depth_px.max() * 1.05
    )
    return sector_mask.astype(np.float32)


def render_curved_probe(scene: Scene) -> Field:
    return simulate_scan(scene).astype(np.float32) / 255


def render_speckle_reduced(scene: Scene) -> Field:
    """Imitate spatial compounding and an edge-preserving speckle filter, in a wide sector."""
    rng = scene.rng
    envelope = simulate_envelope(
        scene, scene.scatter, scene.specular, (rng.uniform(0.8, 2), rng.uniform(0.6, 1))
    )
    envelope = blend_fields(
        envelope, blur_field(scene.scatter + scene.specular, 0.8), np.float32(rng.uniform(0.2, 0.8))
    )
    smoothed_image = cv2.bilateralFilter(
        compress_envelope(scene, envelope) / 255, 5, rng.uniform(0.05, 0.3), 2
    )
    sharpened_image = smoothed_image + rng.uniform(0, 0.6) * (
        smoothed_image - blur_field(smoothed_image, 2.5)
    )
    return (sharpened_image - rng.uniform(0, 0.08)) * rng.uniform(0.8, 1.4) * generate_sector_mask(rng)


def render_abstract(scene: Scene) -> Field:
    """Apply a random transfer function, texture and blur. The result imitates no scanner."""
    rng = scene.rng
    level = np.log(
        blur_field(scene.scatter + scene.specular * rng.uniform(0.3, 1.3), rng.uniform(0.5, 1.3)) + 0.05
    )
    for feature_size_px in (sample_log_uniform(rng, 1.2, 3), sample_log_uniform(rng, 3, 9), 90):
        level += rng.uniform(0, 0.35) * generate_smooth_noise(rng, IMAGE_SHAPE, feature_size_px)
    steps = np.cumsum(rng.gamma(2.5, 1, 7))
    brightness = np.interp(level, np.linspace(-3, 2, 7), (steps - steps[0]) / steps[-1]).astype(np.float32)
    shadow = compute_smoothstep(generate_smooth_noise(rng, (1, IMAGE_SHAPE[1]), 45) - 1)
    return blend_fields(brightness, 0, rng.uniform(0, 0.6) * shadow) * generate_sector_mask(rng)


TRAINING_STYLES: dict[str, Callable[[Scene], Field]] = {
    "curved-probe": render_curved_probe,
    "speckle-reduced": render_speckle_reduced,
    "abstract": render_abstract,
}
