"""The crops that networks take as input. Training and serving share this code."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from models.imaging.geometry import Points, RotatedBox, build_rotation_matrix
from models.registry.manifest import NetworkConfig

GreyImage = NDArray[np.uint8]
POLAR_OVERLAP_COLUMNS = 16
"""Columns repeated at each end of a polar crop, so that the network has context at the seam."""


@dataclass(frozen=True)
class AffineCrop:
    """A sampling grid of `size` (columns, rows). The columns of `axes` are its steps in image pixels."""

    centre: tuple[float, float]
    axes: NDArray[np.float64]
    size: tuple[int, int]

    @property
    def grid_centre(self) -> NDArray[np.float64]:
        return (np.array(self.size) - 1) / 2

    @property
    def step_px(self) -> float:
        """The mean grid spacing, in image pixels."""
        return math.sqrt(abs(np.linalg.det(self.axes)))

    def to_image_points(self, points: Points) -> Points:
        return (points - self.grid_centre) @ self.axes.T + self.centre

    def to_crop_points(self, points: Points) -> Points:
        return (points - self.centre) @ np.linalg.inv(self.axes).T + self.grid_centre

    def crop_image(self, pixels: GreyImage) -> GreyImage:
        # Area averaging prevents speckle from aliasing, which would make the prediction depend on zoom.
        centre, axes, step = np.array(self.centre), self.axes, self.step_px
        while step > 2.6 and min(pixels.shape) > 1:
            rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
            pixels = cv2.resize(
                pixels[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA
            )
            centre, axes, step = (centre - 0.5) / 2, axes / 2, step / 2
        size, axes = (2 * self.size[0], 2 * self.size[1]), axes / 2
        matrix = np.column_stack([axes, centre - axes @ ((np.array(size) - 1) / 2)])
        supersampled_crop = cv2.warpAffine(
            pixels, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        return cv2.resize(supersampled_crop, self.size, interpolation=cv2.INTER_AREA)


def build_full_crop(shape: tuple[int, ...], size: tuple[int, int]) -> AffineCrop:
    """Return the crop that covers a whole image of `shape`, preserving its aspect ratio."""
    rows, columns = shape[:2]
    return AffineCrop(
        ((columns - 1) / 2, (rows - 1) / 2), np.eye(2) * max(columns / size[0], rows / size[1]), size
    )


def build_strip_crop(head: RotatedBox, span: float, size: tuple[int, int]) -> AffineCrop:
    """Return the crop centred on `head`, with the midline horizontal, `span` head lengths wide."""
    return AffineCrop(
        (head.x, head.y), build_rotation_matrix(head.angle) * (span * head.length / size[0]), size
    )


@dataclass(frozen=True)
class PolarCrop:
    """The band around an ellipse in polar coordinates: columns are angles, and rows are radii."""

    head: RotatedBox
    span: float
    size: tuple[int, int]

    def compute_radial_vectors(self) -> Points:
        """Return the vector from the centre to the ellipse for each column."""
        columns = self.size[0]
        angles = (np.arange(columns) - POLAR_OVERLAP_COLUMNS) * (
            math.tau / (columns - 2 * POLAR_OVERLAP_COLUMNS)
        )
        return self.head.compute_ellipse_points(angles) - (self.head.x, self.head.y)

    def compute_relative_radius(self, depth: NDArray[np.floating]) -> NDArray[np.floating]:
        """Convert `depth`, in rows from the band's inner edge, to a radius that is 1 on the ellipse."""
        return 1 + self.span * (depth / self.size[1] - 0.5)

    def to_image_points(self, depth: NDArray[np.float64]) -> Points:
        """Convert one `depth` per column to a closed outline in image coordinates."""
        offsets = self.compute_radial_vectors() * self.compute_relative_radius(depth)[:, None]
        points = offsets + np.array([self.head.x, self.head.y])
        return points[POLAR_OVERLAP_COLUMNS:-POLAR_OVERLAP_COLUMNS]

    def crop_image(self, pixels: GreyImage) -> GreyImage:
        columns, rows = self.size
        vectors = self.compute_radial_vectors().astype(np.float32)
        radial_vectors = cv2.resize(vectors[None], (columns * 4, 1))[0]
        radii = self.compute_relative_radius((np.arange(rows * 2) + 0.5) / 2).astype(np.float32)[:, None]
        xs = radii * radial_vectors[:, 0] + float(self.head.x)
        ys = radii * radial_vectors[:, 1] + float(self.head.y)
        return cv2.resize(
            cv2.remap(pixels, xs, ys, cv2.INTER_LINEAR), self.size, interpolation=cv2.INTER_AREA
        )


def standardise_pixels(pixels: NDArray[np.generic]) -> NDArray[np.float32]:
    """Normalise mean and variance. The constant in the divisor limits the amplification of a blank image."""
    mean, deviation = (value.item() for value in cv2.meanStdDev(pixels))
    return (pixels.astype(np.float32) - mean) / (deviation + 2)


def build_region_crop(region: Points, network: NetworkConfig) -> AffineCrop:
    """Return the axis-aligned crop that covers `network.span` times the extent of `region`."""
    x, y = (region.min(0) + region.max(0)) / 2
    return AffineCrop(
        (x, y), np.eye(2) * network.span * (np.ptp(region, axis=0) / network.size).max(), network.size
    )
