"""Measurements that apply to any outlined structure."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from models.imaging.geometry import (
    Points,
    compute_area,
    compute_long_axis,
    compute_perimeter,
    find_perpendicular_chord,
    resample_polygon,
)


@dataclass(frozen=True)
class Measurements:
    sizes: dict[str, float]
    """Unrounded values by measurement name, with the primary measurement first."""
    calipers: dict[str, Points]


def find_longest_chord(outline: Points) -> Points:
    hull = cv2.convexHull(outline.astype(np.float32))[:, 0].astype(float)
    distances = np.linalg.norm(hull[:, None] - hull, axis=2)
    return hull[list(np.unravel_index(distances.argmax(), distances.shape))]


def compute_circumference(outline: Points) -> float:
    """Return the perimeter after smoothing, which removes the excess length caused by the pixel grid."""
    points = resample_polygon(outline, 240)
    return compute_perimeter(np.mean([np.roll(points, shift, 0) for shift in range(7)], 0))


def measure_calipers(calipers: dict[str, Points], mm_per_pixel: float) -> Measurements:
    return Measurements(
        {name: math.dist(*endpoints) * mm_per_pixel for name, endpoints in calipers.items()}, calipers
    )


def measure_area_and_calipers(
    prefix: str, outline: Points, calipers: dict[str, Points], mm_per_pixel: float
) -> Measurements:
    sizes = {
        f"{prefix}_area_cm2": compute_area(outline) * mm_per_pixel**2 / 100,
        f"{prefix}_circumference_mm": compute_circumference(outline) * mm_per_pixel,
    }
    return Measurements(sizes | measure_calipers(calipers, mm_per_pixel).sizes, calipers)


def measure_structure(structure: str, outline: Points, mm_per_pixel: float) -> Measurements:
    """Measure the greatest span along the outline's long axis (length), and across it (width)."""
    prefix, axis = structure.replace("-", "_"), compute_long_axis(outline)
    calipers = {
        f"{prefix}_length_mm": find_perpendicular_chord(outline, axis + math.pi / 2),
        f"{prefix}_width_mm": find_perpendicular_chord(outline, axis),
    }
    return measure_area_and_calipers(prefix, outline, calipers, mm_per_pixel)
