"""The levator hiatus: its measurements and the grade of ballooning."""

import math

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import (
    Points,
    compute_axis_difference,
    compute_bounding_box,
    compute_long_axis,
    find_perpendicular_chord,
)
from models.tasks.measurements import Measurements, measure_area_and_calipers

STRUCTURE = "levator-hiatus"
AREA_KEY = "hiatus_area_cm2"
PLAUSIBLE_AREA_CM2 = (4.0, 80.0)
MIN_LENGTH_RATIO, MAX_WIDTH_RATIO = 1.2, 1.45
MAX_BACKGROUND_LEVEL = 8
MIN_BOX_MARGIN = 0.055
"""The minimum distance from the rendering box's edge, as a fraction of the hiatus's extent."""
# On Valsalva. Dietz 2008 (PMID 18470963) gives the limit for "mild".
MIN_AREA_CM2_BY_GRADE = {"severe": 40.0, "marked": 35.0, "moderate": 30.0, "mild": 25.0}


def compute_anteroposterior_axis(outline: Points) -> float:
    """Return the principal axis of an elongated hiatus; for a round one, assume the pubis is at the top.

    A ballooned or bilaterally avulsed hiatus can be wider than it is long, so a horizontal principal axis is
    anteroposterior only above `MAX_WIDTH_RATIO`, which indicates a rotated image.
    """
    box = compute_bounding_box(outline, compute_long_axis(outline))
    is_upright = abs(compute_axis_difference(box.angle, math.pi / 2)) < math.pi / 4
    if box.length > (MIN_LENGTH_RATIO if is_upright else MAX_WIDTH_RATIO) * box.width:
        return box.angle
    return compute_long_axis(outline, reference_angle=math.pi / 2)


def reaches_box_edge(outline: Points, pixels: GreyImage) -> bool:
    """Return whether `outline` reaches the rendering box's convex hull, which ignores ragged edges."""
    foreground = (pixels > MAX_BACKGROUND_LEVEL).view(np.uint8)
    contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return True
    hull = cv2.convexHull(max(contours, key=cv2.contourArea))
    margin_px = min(cv2.pointPolygonTest(hull, point, True) for point in outline.tolist())
    return bool(margin_px < MIN_BOX_MARGIN * np.ptp(outline, axis=0).max())


def measure_hiatus(outline: Points, mm_per_pixel: float) -> Measurements:
    axis = compute_anteroposterior_axis(outline)
    calipers = {
        "hiatus_ap_mm": find_perpendicular_chord(outline, axis + math.pi / 2),
        "hiatus_transverse_mm": find_perpendicular_chord(outline, axis),
    }
    return measure_area_and_calipers("hiatus", outline, calipers, mm_per_pixel)


def grade_ballooning(area_cm2: float) -> str:
    """Return the ballooning grade for `area_cm2`, which must have been measured on Valsalva."""
    grades = (grade for grade, min_area_cm2 in MIN_AREA_CM2_BY_GRADE.items() if area_cm2 >= min_area_cm2)
    return f"{next(grades, 'no')} ballooning"
