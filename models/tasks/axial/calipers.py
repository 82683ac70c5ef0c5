"""The caliper positions and intervals of the axial task."""

import math

import numpy as np

from models.imaging.geometry import (
    Points,
    RotatedBox,
    compute_bounding_box,
    compute_long_axis,
    find_perpendicular_chord,
)

ROBUST_QUANTILE = 0.75
"""The quantile of chord lengths that is reported. The maximum would follow any bulge in the outline."""
CENTRAL_FRACTION = 0.6
"""A width is taken where the walls are parallel, never in the fifth at either end."""
MIN_INTERVAL_BASIS_MM = 4.0
"""Below this width, the spread of repeat views is set by the resolution and stops shrinking."""


def compute_head_calipers(skull: RotatedBox) -> dict[str, Points]:
    ends = skull.compute_ellipse_points(np.arange(4) * math.pi / 2)
    return {"bpd_mm": ends[1::2], "ofd_mm": ends[::2]}


def find_width_caliper(outline: Points, midline_angle: float) -> Points:
    axis = compute_long_axis(outline, midline_angle)
    return find_perpendicular_chord(outline, axis, ROBUST_QUANTILE, CENTRAL_FRACTION)


def compute_csp_calipers(outline: Points, midline_angle: float) -> dict[str, Points]:
    cross_axis = compute_long_axis(outline, midline_angle) + math.pi / 2
    return {
        "csp_width_mm": find_width_caliper(outline, midline_angle),
        "csp_length_mm": find_perpendicular_chord(outline, cross_axis, ROBUST_QUANTILE),
    }


def remove_blur(outline: Points, blur: float) -> Points:
    """Narrow an outline whose midline is horizontal by `blur`, which adds to its width in quadrature."""
    width = math.dist(*find_width_caliper(outline, 0.0))
    factor = math.sqrt(max(1 - (blur / width) ** 2, 0.25))
    box = compute_bounding_box(outline, compute_long_axis(outline, 0.0))
    return box.to_image_points(box.to_local_points(outline) * (1, factor))


def compute_interval(width_mm: float, fraction: float) -> tuple[float, float]:
    margin_mm = fraction * max(width_mm, MIN_INTERVAL_BASIS_MM)
    return round(max(width_mm - margin_mm, 0.0), 2), round(width_mm + margin_mm, 2)
