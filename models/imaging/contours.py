"""Sub-pixel outlines from a probability map."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.measure import find_contours

from models.imaging.geometry import Points, compute_area


@dataclass(frozen=True)
class Component:
    points: Points
    mean_probability: float
    """The mean over the component's pixels."""
    mass_fraction: float
    """Its fraction of the foreground's summed probability; well below 1 if another component competes."""


def trace_boundary(mask: NDArray[np.bool_], probability: NDArray[np.float32], level: float) -> Points:
    """Return the outer contour at `level` of the component `mask`, which has a 1-pixel margin."""
    # Other components in the window are erased, so every contour but the largest is a hole.
    component_probability = np.where(mask | (probability <= level), probability, 0)
    contours = (
        contour[:0:-1, ::-1] for contour in find_contours(component_probability, level, fully_connected="low")
    )
    points = max(contours, key=compute_area)
    # Resampling starts at the first point, so fix it: the leftmost on the component's top row (1).
    return np.roll(points, -np.where(points[:, 1] == 1, points[:, 0], np.inf).argmin(), 0)


def find_largest_component(probability: NDArray[np.float32], level: float = 0.5) -> Component | None:
    foreground = probability > level
    if np.count_nonzero(foreground) < 4:
        return None
    _, labels, stats, _ = cv2.connectedComponentsWithStats(foreground.view(np.uint8), connectivity=4)
    masses = np.bincount(labels[foreground], probability[foreground])
    largest_label = int(masses.argmax())
    left, top, columns, rows, pixel_count = stats[largest_label]
    # Zero padding closes the outline of a component that touches the map's edge.
    window = np.s_[top : top + rows + 2, left : left + columns + 2]
    labels, probability = (
        cv2.copyMakeBorder(array, 1, 1, 1, 1, cv2.BORDER_CONSTANT)[window] for array in (labels, probability)
    )
    points = trace_boundary(labels == largest_label, probability, level) + np.array([left - 1, top - 1])
    if len(points) < 6:
        return None
    return Component(
        points, float(masses[largest_label] / pixel_count), float(masses[largest_label] / masses.sum())
    )
