"""The geometry of a pelvic floor in the axial plane of minimal dimensions, with the pubis at the top."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from models.imaging.geometry import Points, RotatedBox, build_rotation_matrix, resample_polygon
from training.simulator.fields import build_box
from training.simulator.scene import interpolate_curve

GRID_SIZE = 192
"""The rendering box's side in pixels. All coordinates are on this grid."""
GRID_SHAPE = (GRID_SIZE, GRID_SIZE)
Avulsion = Literal["none", "left", "right", "bilateral"]
# The sign of x on each avulsed side. The patient's right is on the image's left.
AVULSED_SIDES: dict[Avulsion, tuple[int, ...]] = {
    "none": (),
    "left": (1,),
    "right": (-1,),
    "bilateral": (-1, 1),
}
# The range of each knot of one side, from the symphysis backwards, in half widths and half lengths.
MIN_KNOTS = np.array([[0.42, -0.97], [0.85, -0.6], [0.78, -0.05], [0.36, 0.6]])
MAX_KNOTS = np.array([[0.72, -0.8], [1.0, -0.33], [1.0, 0.25], [0.7, 0.8]])


@dataclass(frozen=True)
class PelvicFloor:
    outline: Points
    """The levator hiatus, clockwise from the symphysis."""
    frame: RotatedBox
    """The hiatus's nominal extent: `length` is transverse, and `width` is anteroposterior."""
    urethra: RotatedBox
    vagina: RotatedBox
    anal_canal: RotatedBox
    muscle_defects: tuple[RotatedBox, ...]
    """Where an avulsed puborectalis is missing."""
    prolapse: RotatedBox | None


def sample_unit_outline(rng: np.random.Generator, avulsion: Avulsion) -> Points:
    """Return a shield, pear or oval from -1 to 1 on both axes, often asymmetric or notched."""
    common_fractions, asymmetry = rng.random((4, 2)), rng.uniform(0, 0.7)
    sides = {}
    for side in (-1, 1):
        knots = MIN_KNOTS + (MAX_KNOTS - MIN_KNOTS) * (
            common_fractions + asymmetry * (rng.random((4, 2)) - common_fractions)
        )
        if side in AVULSED_SIDES[avulsion]:
            knots[:2] += rng.uniform((0.1, -0.1), (0.35, 0.03), (2, 2))
        sides[side] = knots * (side, 1)
    anterior, posterior = (rng.normal(0, 0.05), rng.uniform(-1.05, -0.9)), (rng.normal(0, 0.08), 1)
    knots = np.vstack([anterior, sides[1], posterior, sides[-1][::-1]])
    outline = resample_polygon(interpolate_curve(knots, closed=True, count=120), 120)
    if rng.random() < 0.35:
        offsets = (np.arange(120) - rng.uniform(0, 120) + 60) % 120 - 60
        outline *= 1 - rng.uniform(0.04, 0.2) * np.exp(-((offsets[:, None] / rng.uniform(3, 8)) ** 2))
    outline[:, 0] += rng.normal(0, 0.05) * outline[:, 1] + rng.normal(0, 0.06) * outline[:, 1] ** 2
    return 2 * (outline - outline.min(0)) / np.ptp(outline, axis=0) - 1


def sample_pelvic_floor(rng: np.random.Generator, avulsion: Avulsion, has_prolapse: bool) -> PelvicFloor:
    height = rng.triangular(0.48, 0.67, 0.84)
    width = min(height * rng.triangular(0.55, 0.9, 1.25), 0.82)
    top = 0.04 + (0.92 - height) * rng.beta(1.3, 1.7)
    x = 0.5 + (0.92 - width) * rng.uniform(-0.25, 0.25)
    frame = build_box(
        np.multiply(GRID_SIZE, (x, top + height / 2)),
        np.multiply(GRID_SIZE, (width, height)),
        rng.normal(0, 0.05),
    )
    half_size = np.array([frame.length, frame.width]) / 2

    def build_organ(x: float, y: float, half_width: float, half_height: float) -> RotatedBox:
        """Convert from the hiatus's half widths and half lengths to the grid."""
        centre = frame.to_image_points(np.array([x + rng.normal(0, 0.06), y]) * half_size)
        return build_box(centre, 2 * half_size * (half_width, half_height), rng.normal(0, 0.13))

    urethra_radius, anal_radius = rng.uniform(0.13, 0.3), rng.uniform(0.2, 0.38)
    aspect = math.sqrt(height / width)
    prolapse = build_organ(0, rng.uniform(-0.4, 0.1), *rng.uniform((0.4, 0.25), (0.75, 0.5)))
    return PelvicFloor(
        outline=sample_unit_outline(rng, avulsion) * half_size @ build_rotation_matrix(frame.angle).T
        + (frame.x, frame.y),
        frame=frame,
        urethra=build_organ(0, rng.uniform(-0.76, -0.5), urethra_radius * aspect, urethra_radius * 0.85),
        vagina=build_organ(0, rng.uniform(-0.25, 0.15), rng.uniform(0.7, 1.05), rng.uniform(0.18, 0.4)),
        anal_canal=build_organ(0, rng.uniform(0.42, 0.66), anal_radius * aspect * 1.15, anal_radius),
        muscle_defects=tuple(
            build_organ(side * 0.95, rng.uniform(-0.7, -0.45), *rng.uniform((0.25, 0.15), (0.45, 0.3)))
            for side in AVULSED_SIDES[avulsion]
        ),
        prolapse=prolapse if has_prolapse else None,
    )
