"""Random changes that a scanner, its settings or the fetal position could cause."""

import math
from dataclasses import replace

import cv2
import numpy as np

from models.imaging.crops import AffineCrop, GreyImage
from models.imaging.geometry import Points, RotatedBox, build_rotation_matrix
from training.simulator.scene import generate_smooth_noise

GREY_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)


def apply_random_affine(
    crop: AffineCrop,
    rng: np.random.Generator,
    angle: float,
    zoom: float,
    shift: float,
    stretch: float,
    flip_rows: float = 0.5,
) -> AffineCrop:
    """Return `crop` rotated, zoomed, shifted by a fraction of its size, stretched and mirrored."""
    scales = zoom * np.exp(rng.normal(0, stretch, 2)) * np.where(rng.random(2) < (0.5, flip_rows), -1, 1)
    x, y = crop.to_image_points(crop.grid_centre + rng.normal(0, shift, 2) * crop.size)
    return replace(crop, centre=(x, y), axes=crop.axes @ build_rotation_matrix(angle) * scales)


def mask_side(pixels: GreyImage, outline: Points, fraction: float, rng: np.random.Generator) -> GreyImage:
    """Black out one side of the image, as a sector's edge does, covering `fraction` of the outline."""
    direction = build_rotation_matrix(rng.integers(4) * math.pi / 2 + rng.choice([0, rng.normal(0, 0.4)]))[
        :, 0
    ]
    projections, mask_half_size = outline @ direction, sum(pixels.shape)
    x, y = direction * (projections.max() - fraction * np.ptp(projections) + mask_half_size)
    mask_box = RotatedBox(
        x, y, 2 * mask_half_size, 2 * mask_half_size, math.atan2(direction[1], direction[0])
    )
    return cv2.fillConvexPoly(pixels.copy(), mask_box.compute_corners().round().astype(np.int32), 0)


def augment_intensity(pixels: GreyImage, rng: np.random.Generator) -> GreyImage:
    """Randomise gain, gamma, shadowing, speckle, sharpness and JPEG quality."""
    rows, columns = pixels.shape
    grey = cv2.LUT(pixels, GREY_LEVELS ** math.exp(rng.normal(0, 0.22)))
    grey *= np.exp(
        rng.normal(0, 0.22) + rng.uniform(0, 0.22) * generate_smooth_noise(rng, pixels.shape, columns / 3)
    )
    if rng.random() < 0.15:
        shadow_distance = (
            np.arange(columns) - rng.uniform(0, columns) + rng.normal(0, 0.25) * np.arange(rows)[:, None]
        )
        grey *= 1 - rng.uniform(0.3, 0.75) * np.exp(
            -((shadow_distance / (columns * rng.uniform(0.03, 0.12))) ** 2)
        )
    if rng.random() < 0.4:
        grey *= np.exp(rng.uniform(0.03, 0.2) * generate_smooth_noise(rng, pixels.shape, rng.uniform(1.2, 3)))
    if rng.random() < 0.4:
        # A weight above one sharpens.
        blurred_grey = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.5, 2), sigmaY=rng.uniform(0.5, 1.2))
        grey = blurred_grey + (grey - blurred_grey) * float(rng.choice([0, 0, 1.8]))
    pixels = np.clip(grey * 255 + max(rng.normal(-3, 8), -8), 0, 255).astype(np.uint8)
    return compress_jpeg(pixels, int(rng.integers(50, 95))) if rng.random() < 0.15 else pixels


def simulate_old_scanner(
    pixels: GreyImage, rng: np.random.Generator, max_downscale: float = 2.2
) -> GreyImage:
    """Apply a coarse grid, laterally smeared speckle, a harsh grey map, a raised black level and noise."""
    rows, columns = pixels.shape
    grey = cv2.LUT(pixels, GREY_LEVELS ** math.exp(rng.normal(-0.1, 0.35)))
    if rng.random() < 0.6:
        grain_px = rng.uniform(1, 2.2)
        size = int(rows / grain_px) + 2, int(columns / grain_px / rng.uniform(1, 3.5)) + 2
        speckle = np.exp(rng.standard_normal(size, dtype=np.float32) * rng.uniform(0.1, 0.4))
        grey *= cv2.resize(speckle, (columns, rows))
    grey = np.minimum(grey * rng.uniform(1, 1.9), 1)
    black_level = rng.uniform(0, 0.25)
    grey = grey * (1 - black_level) + black_level
    grey += rng.uniform(0, 0.025) * generate_smooth_noise(rng, pixels.shape, rng.uniform(1.2, 3))
    coarse_size = (np.array([columns, rows]) / rng.uniform(1, max_downscale)).astype(int).tolist()
    coarse_pixels = cv2.resize(np.clip(grey * 255, 0, 255).astype(np.uint8), coarse_size)
    if rng.random() < 0.4:
        coarse_pixels = compress_jpeg(coarse_pixels, int(rng.integers(30, 90)))
    return cv2.resize(coarse_pixels, (columns, rows), interpolation=cv2.INTER_CUBIC)


def compress_jpeg(pixels: GreyImage, quality: int) -> GreyImage:
    return cv2.imdecode(
        cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_UNCHANGED
    )
