"""Conversion of masks and polygons to outlines."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import binary_fill_holes
from skimage.measure import find_contours

from models.imaging.geometry import Points, compute_area
from training.data.case import DataError

Mask = NDArray[np.bool_]
MIN_OUTLINE_AREA_PX = 3


def slugify_label(label: str) -> str:
    """Convert a label such as `Pubic Symphysis` to `pubic-symphysis`."""
    return re.sub(r"[\W_]+", "-", unicodedata.normalize("NFKC", label).lower()).strip("-")


def sort_by_area(outlines: Iterable[Points]) -> tuple[Points, ...]:
    return tuple(
        sorted(
            (outline for outline in outlines if compute_area(outline) >= MIN_OUTLINE_AREA_PX),
            key=compute_area,
            reverse=True,
        )
    )


def trace_mask(mask: Mask) -> tuple[Points, ...]:
    """Return each component's outer contour, midway between foreground and background pixels."""
    left, top, columns, rows = cv2.boundingRect(mask.astype(np.uint8))
    window = binary_fill_holes(np.pad(mask[top : top + rows, left : left + columns], 1))
    return sort_by_area(edge[:-1, ::-1] + (left - 1, top - 1) for edge in find_contours(window, 0.5))


def parse_polygon(coordinates: ArrayLike, size: tuple[int, int]) -> Points:
    """Convert a labelling tool's polygon, whose origin is the first pixel's corner, not its centre."""
    points = np.asarray(coordinates, float).reshape(-1, 2) - 0.5
    if len(points) < 3 or not np.isfinite(points).all() or compute_area(points) < MIN_OUTLINE_AREA_PX:
        raise DataError("has a shape that encloses nothing")
    if (points.max(0) < 0).any() or (points.min(0) > size).any():
        raise DataError("has a shape that lies outside the image")
    # Edge midpoints are added because an ellipse fit needs at least five points.
    return np.stack([points, (points + np.roll(points, -1, 0)) / 2], 1).reshape(-1, 2)


def decode_rle(runs: Sequence[int], shape: tuple[int, int]) -> Mask:
    """Decode alternating run lengths, starting with background."""
    if sum(runs) != shape[0] * shape[1] or min(runs) < 0:
        raise DataError("has a run-length mask that does not fit its size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)
