"""Checks on a CSP outline that need no network: its contrast, and its position in the head."""

import numpy as np

from models.imaging.crops import AffineCrop, GreyImage
from models.imaging.geometry import Points, RotatedBox, build_rotation_matrix

PROFILE_SIZE = (16, 27)
PROFILE_EXTENT = (0.6, 1.8)
"""The sampled region, in lengths and widths of the cavum."""
CENTRE_ROWS, WALL_ROWS = slice(11, 16), (slice(0, 9), slice(18, 27))
NOISE_LEVEL = 8
"""In grey levels. It keeps noise in a black region from having a high contrast."""
MIN_ANTERIOR_OFFSET, MAX_LATERAL_OFFSET = 0.15, 0.06
"""In head lengths from the head's centre: of a cavum's front end, and of its centre across the midline."""


def is_at_cavum_position(outline: Points, head: RotatedBox) -> bool:
    """Return False for a cavity at the third ventricle, or beside the midline as a frontal horn is."""
    axial_offsets, lateral_offsets = head.to_local_points(outline).T / head.length
    reaches_forward = np.abs(axial_offsets).max() >= MIN_ANTERIOR_OFFSET
    return bool(reaches_forward and abs(lateral_offsets.mean()) <= MAX_LATERAL_OFFSET)


def measure_cavity_contrast(pixels: GreyImage, cavum: RotatedBox) -> float:
    """Return the contrast, from -1 to 1, of the walls of `cavum` against its brightest central line.

    It is near or below 0 for the fornix or the falx, whose echo runs through the centre.
    """
    steps = np.multiply(PROFILE_EXTENT, (cavum.length, cavum.width)) / PROFILE_SIZE
    crop = AffineCrop((cavum.x, cavum.y), build_rotation_matrix(cavum.angle) * steps, PROFILE_SIZE)
    # The median along the cavum ignores a burnt-in caliper that crosses it.
    profile = np.median(crop.crop_image(pixels), axis=1)
    centre_level = profile[CENTRE_ROWS].max()
    wall_level = np.mean([profile[rows].max() for rows in WALL_ROWS])
    return float((wall_level - centre_level) / (wall_level + centre_level + NOISE_LEVEL))
