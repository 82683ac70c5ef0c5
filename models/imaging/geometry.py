"""Sub-pixel plane geometry. Angles are in radians, clockwise on screen."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from models.biometry import compute_ellipse_perimeter

Points = NDArray[np.float64]
"""Shape (n, 2), as x and y."""


def build_rotation_matrix(angle: float) -> NDArray[np.float64]:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


@dataclass(frozen=True)
class RotatedBox:
    """A rotated rectangle, or its inscribed ellipse. `length` lies along `angle`."""

    x: float
    y: float
    length: float
    width: float
    angle: float

    def to_image_points(self, points: Points) -> Points:
        """Convert offsets along and across the box to image coordinates."""
        return points @ build_rotation_matrix(self.angle).T + (self.x, self.y)

    def to_local_points(self, points: Points) -> Points:
        return (points - (self.x, self.y)) @ build_rotation_matrix(self.angle)

    def compute_corners(self) -> Points:
        return self.to_image_points(
            np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (self.length / 2, self.width / 2)
        )

    def compute_ellipse_points(self, angles: NDArray[np.floating]) -> Points:
        return self.to_image_points(
            np.stack([np.cos(angles) * self.length / 2, np.sin(angles) * self.width / 2], -1)
        )

    def sample_ellipse(self, count: int = 96) -> Points:
        return self.compute_ellipse_points(np.arange(count) * (math.tau / count))

    def compute_relative_radii(self, points: Points) -> NDArray[np.float64]:
        """Return each point's distance from the centre, scaled to be 1 on the ellipse."""
        return np.linalg.norm(self.to_local_points(points) / (self.length / 2, self.width / 2), axis=-1)

    @property
    def circumference(self) -> float:
        return compute_ellipse_perimeter(self.length, self.width)


def fit_ellipse(points: Points) -> RotatedBox:
    (x, y), (length, width), degrees = cv2.fitEllipseDirect(points.astype(np.float32))
    if length < width:
        length, width, degrees = width, length, degrees + 90
    return RotatedBox(x, y, length, width, math.radians(degrees) % math.pi)


def compute_area(polygon: Points) -> float:
    return float(cv2.contourArea(polygon.astype(np.float32)))


def compute_perimeter(polygon: Points) -> float:
    return float(cv2.arcLength(polygon.astype(np.float32), True))


def compute_axis_difference(first: float, second: float) -> float:
    """Return the smallest signed angle from the undirected axis `first` to `second`."""
    return (second - first + math.pi / 2) % math.pi - math.pi / 2


def compute_long_axis(polygon: Points, reference_angle: float | None = None) -> float:
    """Return the polygon's principal axis.

    With `reference_angle`, the result moves from it towards the principal axis in proportion to the polygon's
    elongation, and only if the two are within 35 degrees. An enlarged cavum can be wider than it is long, and
    a square one has no principal axis.
    """
    moments = cv2.moments(polygon.astype(np.float32))
    principal_angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    if reference_angle is None:
        return principal_angle
    elongation = math.hypot(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / max(
        moments["mu20"] + moments["mu02"], 1e-12
    )
    difference = compute_axis_difference(reference_angle, principal_angle)
    return (
        reference_angle + difference * min(elongation / 0.5, 1.0)
        if abs(difference) < math.radians(35)
        else reference_angle
    )


def find_perpendicular_chord(
    polygon: Points, axis: float, quantile: float = 1.0, central_fraction: float = 1.0
) -> Points:
    """Return the endpoints of the chord perpendicular to `axis` whose length is at `quantile`.

    Only chords in the middle `central_fraction` of the polygon's length are considered.
    """
    along, across = (polygon @ build_rotation_matrix(axis)).T
    positions = along.min() + np.ptp(along) * (0.5 + central_fraction * (np.arange(41)[:, None] - 20) / 41)
    next_along, next_across = np.roll(along, -1), np.roll(across, -1)
    is_crossed = (along <= positions) != (next_along <= positions)
    edge_extents = np.where(next_along == along, 1.0, next_along - along)
    intersections = across + (positions - along) / edge_extents * (next_across - across)
    low = np.where(is_crossed, intersections, np.inf).min(1)
    high = np.where(is_crossed, intersections, -np.inf).max(1)
    chord_lengths = high - low
    target_length = np.sort(chord_lengths)[round(quantile * 40)]
    # Ties between chords of nearly equal length go to the most central one.
    index = int(
        np.argmin(
            np.abs(chord_lengths - target_length) + 1e-3 * target_length * np.abs(np.arange(41) - 20) / 20
        )
    )
    return (
        np.array([[positions[index, 0], low[index]], [positions[index, 0], high[index]]])
        @ build_rotation_matrix(axis).T
    )


def compute_bounding_box(polygon: Points, axis: float) -> RotatedBox:
    rotated_points = polygon @ build_rotation_matrix(axis)
    x, y = build_rotation_matrix(axis) @ (rotated_points.min(0) + rotated_points.max(0)) / 2
    length, width = np.ptp(rotated_points, axis=0)
    return RotatedBox(x, y, length, width, axis)


def compute_arc_lengths(polygon: Points) -> NDArray[np.float64]:
    """Return the distance along the closed `polygon` from its first vertex to each, and back to the first."""
    edge_lengths = np.linalg.norm(np.diff(polygon, axis=0, append=polygon[:1]), axis=1)
    return np.concatenate([[0], np.cumsum(edge_lengths)])


def resample_polygon(polygon: Points, count: int) -> Points:
    """Return `count` points at equal arc length along `polygon`, starting at its first vertex."""
    vertices = np.vstack([polygon, polygon[:1]])
    arc_lengths = compute_arc_lengths(polygon)
    positions = np.linspace(0, arc_lengths[-1], count, endpoint=False)
    return np.stack([np.interp(positions, arc_lengths, vertices[:, axis]) for axis in (0, 1)], 1)
