"""The style that is never trained on: a phased array, with its grey levels drawn directly.

It takes only a head's geometry, and shares no contrast, speckle or sector code with the training styles.
Do not adjust it to improve a model's score.
"""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from training.simulator.sagittal.anatomy import IMAGE_SHAPE, Region, SagittalHead
from training.simulator.scene import Field

GREY_LEVELS = {
    "amnion": 15,
    "skin": 125,
    "brain": 75,
    "fluid": 18,
    "deep-grey": 62,
    "vermis": 130,
    "cistern": 110,
    "callosum": 45,
    "cavum": 14,
    "bone": 235,
    "sulcus": 125,
    "plexus": 160,
    "callosal-roof": 150,
    "callosal-floor": 115,
}
SUPERSAMPLING = 3
POLAR_SIZE = (640, 1600)
"""Samples along each beam, and beams in a full circle."""


def draw_grey_levels(head: SagittalHead, rng: np.random.Generator) -> Field:
    rows, columns = IMAGE_SHAPE
    canvas = cv2.resize(
        rng.integers(20, 150, (9, 4), np.uint8), (columns * SUPERSAMPLING, rows * SUPERSAMPLING)
    )
    for layer in head.layers:
        gain = rng.uniform(0.8, 1.2)
        points = layer.polygon if isinstance(layer, Region) else layer.line
        vertices = [np.round((points + 0.5) * SUPERSAMPLING - 0.5).astype(np.int32)]
        if isinstance(layer, Region):
            cv2.fillPoly(canvas, vertices, gain * GREY_LEVELS[layer.tissue])
        else:
            thickness = max(round(SUPERSAMPLING * layer.thickness_mm / head.mm_per_pixel), 2)
            cv2.polylines(canvas, vertices, False, gain * GREY_LEVELS[layer.interface], thickness)
    return cv2.resize(canvas, (columns, rows), interpolation=cv2.INTER_AREA) / np.float32(255)


def render_phased_array(head: SagittalHead, rng: np.random.Generator) -> Field:
    """Return brightness from 0 to 1, with gamma-distributed speckle, reverberation and uneven beam gain."""
    rows, columns = IMAGE_SHAPE
    apex, max_radius = (columns / 2, -rows * rng.uniform(0.25, 0.45)), 1.5 * rows
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    polar = cv2.warpPolar(draw_grey_levels(head, rng), POLAR_SIZE, apex, max_radius, flags)
    # A 90-degree sector that points down the image.
    sector = np.s_[POLAR_SIZE[1] // 8 : 3 * POLAR_SIZE[1] // 8]
    beams = polar[sector] + rng.uniform(0.05, 0.2) * np.roll(polar[sector], rng.integers(25, 70), 1)
    beams *= rng.gamma(2, 0.5, beams.shape) * np.exp(
        gaussian_filter1d(rng.normal(0, 1, (len(beams), 1)), 10, 0)
    )
    polar[:] = 0
    polar[sector] = gaussian_filter1d(gaussian_filter1d(beams, rng.uniform(1, 1.8), 0), 0.8, 1)
    return cv2.warpPolar(polar, (columns, rows), apex, max_radius, flags | cv2.WARP_INVERSE_MAP)
