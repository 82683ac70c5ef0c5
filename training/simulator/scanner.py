"""A curved probe: random scatterers, a point-spread function, attenuation, and scan conversion."""

import cv2
import numpy as np
from numpy.typing import NDArray

from training.simulator.scene import Field, Scene, generate_smooth_noise

BEAM_COUNT = 360


def simulate_envelope(scene: Scene, scatter: Field, specular: Field, sigma: tuple[float, float]) -> Field:
    """Return the envelope of the summed scatterer echoes, compounded over 1 to 3 speckle realisations."""
    rng = scene.rng
    gain = np.sqrt(2 * np.pi * sigma[0] * sigma[1], dtype=np.float32)
    realisation_count = int(rng.integers(1, 4))
    power = np.zeros_like(scatter)
    for _ in range(realisation_count):
        phasors = (
            rng.standard_normal((*scatter.shape, 2), dtype=np.float32)
            * (gain * (scatter + 0.5 * specular))[..., None]
        )
        phasors[..., 0] += specular
        echo_sum = cv2.GaussianBlur(phasors, (0, 0), sigma[0], sigmaY=sigma[1])
        power += echo_sum[..., 0] ** 2 + echo_sum[..., 1] ** 2
    return np.sqrt(power / realisation_count)


def compress_envelope(scene: Scene, envelope: Field) -> Field:
    """Apply log compression and a grey map, with random gain, dynamic range and gamma."""
    rng = scene.rng
    level = np.log10(envelope + rng.uniform(0.02, 0.05)) + rng.uniform(1.0, 1.35)
    return 255 * np.clip(level / rng.uniform(2.1, 2.5), 0, 1) ** np.float32(rng.uniform(1.3, 1.9))


def simulate_scan(scene: Scene) -> NDArray[np.uint8]:
    rng, (rows, columns) = scene.rng, scene.shape
    apex = rng.uniform(0.7, 1.3) * rows
    half_angle = np.arctan(columns * rng.uniform(0.44, 0.56) / (apex + rows / 2))
    angles = np.linspace(-half_angle, half_angle, BEAM_COUNT, dtype=np.float32)
    radii = (apex + np.arange(rows + 60, dtype=np.float32))[:, None]
    xs, ys = radii * np.sin(angles) + columns / 2, radii * np.cos(angles) - apex
    textured_scatter = scene.scatter * np.exp(
        0.22 * generate_smooth_noise(rng, scene.shape, 2.5 / scene.mm_per_pixel)
    )
    scatter, specular, loss_per_mm = (
        cv2.remap(layer, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for layer in (textured_scatter, scene.specular, scene.loss_per_mm)
    )
    beam_mm = 2 * half_angle / BEAM_COUNT * (apex + rows / 2) * scene.mm_per_pixel
    sigma = max(rng.uniform(0.3, 0.6) / beam_mm, 0.7), max(rng.uniform(0.1, 0.2) / scene.mm_per_pixel, 0.7)
    # Time-gain compensation undoes most of the loss with depth; bone's shadows remain.
    loss = np.cumsum(loss_per_mm + rng.uniform(-0.006, 0.003), 0, dtype=np.float32) * scene.mm_per_pixel
    grey = compress_envelope(
        scene, simulate_envelope(scene, scatter, specular, sigma) * np.exp(-cv2.blur(loss, (9, 1)))
    )

    lateral_px, depth_px = np.meshgrid(
        np.arange(columns, dtype=np.float32) - columns / 2, np.arange(rows, dtype=np.float32) + apex
    )
    beam = (np.arctan2(lateral_px, depth_px) / np.float32(half_angle) + 1) * ((BEAM_COUNT - 1) / 2)
    return cv2.remap(grey, beam, np.hypot(lateral_px, depth_px) - apex, cv2.INTER_LINEAR).astype(np.uint8)
