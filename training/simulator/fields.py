"""Operations on two-dimensional float images that the rendering styles share."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.imaging.geometry import Points, RotatedBox
from training.simulator.scene import SUBPIXEL_BITS, Field, generate_smooth_noise, to_fixed_point


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def build_box(centre: ArrayLike, size: ArrayLike, angle: float = 0) -> RotatedBox:
    (x, y), (length, width) = np.asarray(centre).tolist(), np.asarray(size).tolist()
    return RotatedBox(x, y, length, width, angle)


def blur_field(field: Field, sigma_px: float) -> Field:
    return cv2.GaussianBlur(field, (0, 0), sigma_px)


def compute_smoothstep(field: Field) -> Field:
    """Map -1 and below to 0, and 1 and above to 1, with a continuous derivative."""
    fraction = np.clip(field / 2 + 0.5, 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def blend_fields(first: Field, second: Field | float, weight: Field | np.float32) -> Field:
    return first + (second - first) * weight


def fill_mask(polygon: Points, shape: tuple[int, ...]) -> Field:
    mask = np.zeros(shape, np.uint8)
    return cv2.fillPoly(mask, [to_fixed_point(polygon)], 1, shift=SUBPIXEL_BITS).astype(np.float32)


def generate_fractal_noise(rng: np.random.Generator, shape: tuple[int, ...], feature_size_px: float) -> Field:
    """Return three octaves of noise with about unit variance; `feature_size_px` is that of the coarsest."""
    coarse, medium, fine = (
        generate_smooth_noise(rng, shape, feature_size_px / 2**octave) for octave in range(3)
    )
    return 0.85 * coarse + 0.55 * medium + 0.3 * fine


def apply_lighting(image: Field, height_px: Field, rng: np.random.Generator) -> Field:
    """Shade `image` as the albedo of the surface `height_px`, with a random light and specular highlights."""
    slope_y, slope_x = np.gradient(height_px)
    light_x, light_y = rng.normal(0, 0.6, 2).tolist()
    norm = np.sqrt((1 + slope_x**2 + slope_y**2) * (1 + light_x**2 + light_y**2))
    diffuse = np.clip((1 - slope_x * light_x - slope_y * light_y) / norm, 0, 1)
    shading = blend_fields(np.ones_like(image), diffuse / diffuse.mean(), np.float32(rng.uniform(0.3, 1)))
    return image * (shading + rng.uniform(0, 0.4) * diffuse ** rng.uniform(15, 60))


def quantise_field(field: Field) -> NDArray[np.uint8]:
    """Convert brightness from 0 to 1 to 8 bits."""
    return np.clip(field * 255, 0, 255).astype(np.uint8)
