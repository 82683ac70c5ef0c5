"""The acoustic properties of simulated anatomy: scattering, specular reflection and attenuation."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicSpline

from models.imaging.geometry import Points

Field = NDArray[np.float32]
SUBPIXEL_BITS = 4
HELD_OUT_STYLE = "held-out"
"""The rendering style that measures transfer. No shipped recipe trains on it."""


@dataclass(frozen=True)
class SimulatedImage:
    pixels: NDArray[np.uint8]
    mm_per_pixel: float
    truth: dict[str, float] = field(default_factory=dict)
    """The true measurements, named as in findings."""
    shapes: dict[str, Points | None] = field(default_factory=dict)
    """True outlines in pixels; None for a structure that is not there."""


def to_fixed_point(points: Points) -> NDArray[np.int32]:
    return np.round(points * 2**SUBPIXEL_BITS).astype(np.int32)


def generate_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], feature_size_px: float) -> Field:
    """Return noise of about unit variance, with features `feature_size_px` across."""
    coarse = rng.standard_normal(
        (int(shape[0] / feature_size_px) + 2, int(shape[1] / feature_size_px) + 2), dtype=np.float32
    )
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def interpolate_curve(knots: ArrayLike, closed: bool = False, count: int = 48) -> Points:
    """Return `count` points on a cubic spline through `knots`."""
    points = np.asarray(knots, float)
    if closed:
        points = np.vstack([points, points[:1]])
    spline = CubicSpline(np.linspace(0, 1, len(points)), points, bc_type="periodic" if closed else "natural")
    return spline(np.linspace(0, 1, count, endpoint=not closed))


class Scene:
    """Amplitudes are relative to ordinary soft tissue, which is 1. Positions are in pixels."""

    def __init__(
        self, rng: np.random.Generator, mm_per_pixel: float, shape: tuple[int, int] = (600, 800)
    ) -> None:
        self.rng, self.mm_per_pixel, self.shape = rng, mm_per_pixel, shape
        self.scatter = np.ones(shape, np.float32)
        self.specular = np.zeros(shape, np.float32)
        self.loss_per_mm = np.zeros(shape, np.float32)

    def fill_polygon(self, polygon: Points, amplitude: float, blur_mm: float = 0.0) -> None:
        """Set the scattering inside `polygon` to `amplitude`, and remove the interfaces there."""
        mask = np.zeros(self.shape, np.uint8)
        cv2.fillPoly(mask, [to_fixed_point(polygon)], 255, shift=SUBPIXEL_BITS)
        if blur_mm:
            mask = cv2.blur(mask, (1 + 2 * round(blur_mm / self.mm_per_pixel),) * 2)
        left, top, columns, rows = cv2.boundingRect(mask)
        window = np.s_[top : top + rows, left : left + columns]
        weight = mask[window] / np.float32(255)
        self.scatter[window] += weight * (amplitude - self.scatter[window])
        self.specular[window] *= 1 - weight

    def draw_interface(
        self, line: Points, amplitude: float, thickness_mm: float, loss_per_mm: float = 0.0
    ) -> None:
        """Draw a specular boundary, which is bright at normal incidence and faint parallel to the beam."""
        thickness = max(round(thickness_mm / self.mm_per_pixel), 1)
        strengths = np.exp(0.3 * generate_smooth_noise(self.rng, (1, len(line)), 6)[0])
        vertices = to_fixed_point(line).tolist()
        for start, end, strength in zip(vertices, vertices[1:], strengths, strict=False):
            incidence = abs(math.cos(math.atan2(end[1] - start[1], end[0] - start[0])))
            echo = float(amplitude * strength * (0.12 + 0.88 * incidence**2))
            cv2.line(self.specular, start, end, echo, thickness, shift=SUBPIXEL_BITS)
        if loss_per_mm:
            cv2.polylines(
                self.loss_per_mm, [to_fixed_point(line)], False, loss_per_mm, thickness, shift=SUBPIXEL_BITS
            )

    def draw_uterus(self) -> None:
        """Draw the background: maternal tissue layers, amniotic fluid and fetal parts."""
        rng, (rows, columns) = self.rng, self.shape
        self.scatter *= np.exp(0.45 * generate_smooth_noise(rng, self.shape, 110))
        for _ in range(rng.integers(2, 6)):
            is_fluid = rng.random() < 0.6
            self.fill_polygon(
                self.generate_blob(
                    rng.uniform((0, rows / 4), (columns, rows)), rng.uniform(50, 200) * (columns / 800)
                ),
                0.04 if is_fluid else 1.8,
                1,
            )
        for depth in rng.uniform(0, rows, 7) * rng.choice([0.2, 1], 7):
            heights = depth + rng.normal(0, 18, 5) * (columns / 800)
            self.draw_interface(
                interpolate_curve(np.stack([np.linspace(0, columns, 5), heights], 1)),
                rng.uniform(0.5, 3),
                0.8,
            )

    def generate_blob(self, centre: ArrayLike, radius: float, roughness: float = 0.25) -> Points:
        angles = np.arange(7) * math.tau / 7
        radii = radius * np.exp(self.rng.normal(0, roughness, 7))
        return interpolate_curve(
            np.stack([radii * np.cos(angles), radii * np.sin(angles) * 0.75], 1) + np.asarray(centre),
            closed=True,
        )
