"""Rasterises outlines to masks."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Point = tuple[float, float]
"""(x, y), with (0, 0) the centre of the top left pixel."""


def fill_polygon(mask: NDArray[np.uint8], points: ArrayLike, rim: int = 0) -> None:
    """Set to 1 the pixels whose centres are inside the polygon, or only those within `rim` of its edge.

    `cv2.fillPoly` includes every pixel that the edge touches, which widens a CSP by a pixel.
    """
    corners = np.array(points, float).reshape(-1, 2)
    if len(corners) < 3:
        return
    left, top = np.maximum(np.ceil(corners.min(axis=0)), 0).astype(int)
    right, bottom = np.minimum(np.floor(corners.max(axis=0)) + 1, mask.shape[::-1]).astype(int)
    if right <= left or bottom <= top:
        return
    # Scanline fill with the even-odd rule: the runs between edge crossings alternate outside and inside.
    (x0, y0), (x1, y1) = corners.T, np.roll(corners, -1, axis=0).T
    ys, height, width = np.arange(top, bottom), bottom - top, right - left
    edge, row = np.nonzero((y0[:, None] <= ys) != (y1[:, None] <= ys))
    x = x0[edge] + (ys[row] - y0[edge]) * (x1[edge] - x0[edge]) / (y1[edge] - y0[edge])
    crossings = np.sort(row * width + np.clip(np.ceil(x) - left, 0, width).astype(int))
    runs = np.diff(crossings, prepend=0, append=height * width)
    polygon_mask = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(height, width)
    if rim:
        kernel = np.ones((2 * rim + 1, 2 * rim + 1), np.uint8)
        polygon_mask ^= cv2.erode(polygon_mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)
    mask[top:bottom, left:right] |= polygon_mask
