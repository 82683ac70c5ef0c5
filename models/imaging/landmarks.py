"""Automatic landmarks on an outline: 12 main landmarks, with 5 more between each pair."""

import cv2
import numpy as np
from numpy.typing import NDArray

from models.imaging.geometry import Points, compute_arc_lengths, resample_polygon

MAIN_LANDMARK_COUNT = 12
MAIN_LANDMARK_STRIDE = 6
LANDMARK_COUNT = MAIN_LANDMARK_COUNT * MAIN_LANDMARK_STRIDE
DENSE_POINT_COUNT = 360


def whiten_outline(outline: Points) -> Points:
    """Transform `outline` to zero mean and identity covariance, so any rectangle becomes a square."""
    moments = cv2.moments((outline - outline.mean(0)).astype(np.float32))
    centre = outline.mean(0) + np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    variances, axes = np.linalg.eigh(
        np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    )
    return (outline - centre) @ (axes / np.sqrt(variances) @ axes.T)


def compute_landmarks(outline: Points) -> Points:
    """Return landmarks at equal arc length on the whitened outline, clockwise from its outermost point.

    Whitening gives a narrow and a wide cavum the same landmarks at their corners.
    """
    points = resample_polygon(outline, DENSE_POINT_COUNT)
    if cv2.contourArea(points.astype(np.float32), oriented=True) < 0:
        points = points[::-1]
    whitened_points = whiten_outline(points)
    start = int(np.linalg.norm(whitened_points, axis=1).argmax())
    arc_lengths = compute_arc_lengths(np.roll(whitened_points, -start, 0))
    positions = np.linspace(0, arc_lengths[-1], LANDMARK_COUNT, endpoint=False)
    vertices = np.vstack([points[start:], points[: start + 1]])
    return np.stack([np.interp(positions, arc_lengths, vertices[:, axis]) for axis in (0, 1)], 1)


def list_landmark_orderings(points: Points) -> NDArray[np.float64]:
    """Return `points` reindexed from each main landmark, in both directions."""
    indices = np.arange(LANDMARK_COUNT) + MAIN_LANDMARK_STRIDE * np.arange(MAIN_LANDMARK_COUNT)[:, None]
    return points[np.vstack([indices, -indices]) % LANDMARK_COUNT]
