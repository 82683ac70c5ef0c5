"""Appearance changes that go beyond a scanner's settings, for networks trained on simulated images."""

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from training.simulator.scene import generate_smooth_noise

GREY_LEVELS = np.arange(256)


def randomise_appearance(pixels: GreyImage, rng: np.random.Generator) -> GreyImage:
    """Apply a random monotonic tone curve, smoothing, embossing and texture, each to some of the images."""
    if rng.random() < 0.4:
        levels = np.concatenate([[0], np.cumsum(rng.gamma(3, 1, 5))])
        curve = np.interp(GREY_LEVELS, np.linspace(0, 255, 6), 255 * levels / levels[-1])
        pixels = cv2.LUT(pixels, curve.astype(np.uint8))
    if rng.random() < 0.15:
        pixels = cv2.medianBlur(pixels, 3)
    field = pixels.astype(np.float32)
    if rng.random() < 0.25:
        surface = cv2.GaussianBlur(field, (0, 0), rng.uniform(0.6, 1.5))
        weight_x, weight_y = rng.normal(0, 0.06, 2).tolist()
        field += weight_x * cv2.Sobel(surface, -1, 1, 0) + weight_y * cv2.Sobel(surface, -1, 0, 1)
    if rng.random() < 0.35:
        field *= 1 + rng.uniform(0.03, 0.16) * generate_smooth_noise(rng, field.shape, rng.uniform(3, 14))
    return np.clip(field, 0, 255).astype(np.uint8)


def transfer_texture(pixels: GreyImage, donor: GreyImage, rng: np.random.Generator) -> GreyImage:
    """Multiply `pixels` by the fine detail of the real image `donor`, which has the same shape."""
    offset_donor = donor + np.float32(12)
    detail = offset_donor / cv2.GaussianBlur(offset_donor, (0, 0), rng.uniform(1.5, 4))
    return np.clip(pixels * detail ** rng.uniform(0.3, 1), 0, 255).astype(np.uint8)
