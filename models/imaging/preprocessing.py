"""Conversion of an input image to greyscale with square pixels."""

import cv2
import numpy as np

from models.findings import InputImage, Point
from models.imaging.geometry import Points, RotatedBox

# Colour flow is a solid region whose chroma is not a function of luma, as a tint's is.
MIN_FLOW_CHROMA = 35
MIN_FLOW_FRACTION = 0.004


class PreprocessedImage:
    def __init__(self, source: InputImage) -> None:
        self.source = source
        pixels = np.ascontiguousarray(source.pixels)
        self.grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
        spacing = source.spacing_mm
        aspect = spacing[1] / spacing[0] if spacing else source.aspect
        rows, columns = self.grey.shape
        # Upsampling the coarser axis loses no detail. The result is limited to 8192 pixels per side.
        scale_factors = np.array([max(1 / aspect, 1), max(aspect, 1)])
        scale_factors *= min(8192 / (scale_factors * (columns, rows)).max(), 1)
        size = np.maximum((scale_factors * (columns, rows)).round().astype(int), 1)
        self.scale_factors = size / (columns, rows)
        if tuple(size) != (columns, rows):
            self.grey = cv2.resize(self.grey, size.tolist())
        self.mm_per_pixel = float(np.mean(spacing / self.scale_factors)) if spacing else None

    def to_source_points(self, points: Points) -> Points:
        return (points + 0.5) / self.scale_factors - 0.5

    def to_source_outline(self, points: Points) -> tuple[Point, ...]:
        """Convert `points` to the source image's pixel coordinates, rounded to 0.01."""
        return tuple((x, y) for x, y in self.to_source_points(points).round(2).tolist())

    def to_source_caliper(self, endpoints: Points) -> tuple[Point, Point]:
        start, end = self.to_source_outline(endpoints)
        return start, end

    def compute_overhang_px(self, points: Points) -> float:
        """Return the greatest distance by which `points` extend beyond the image's edge."""
        return float(max(-points.min(), (points - self.grey.shape[::-1]).max(), 0))

    def has_colour_flow(self, region: RotatedBox) -> bool:
        if self.source.pixels.ndim == 2:
            return False
        corners = self.to_source_points(region.compute_corners())
        (left, top), (right, bottom) = np.maximum([corners.min(0), corners.max(0)], 0).astype(int)
        step = max((right - left) // 96, 1)
        patch = np.ascontiguousarray(self.source.pixels[top:bottom:step, left:right:step])
        if patch.size == 0 or np.abs(np.diff(patch.astype(np.int16))).max() < MIN_FLOW_CHROMA:
            return False
        colours = cv2.cvtColor(patch, cv2.COLOR_RGB2YCrCb).reshape(-1, 3).astype(np.float32)
        luma_powers = np.vander(colours[:, 0] / 255, 3)
        residuals = colours[:, 1:] - luma_powers @ np.linalg.lstsq(luma_powers, colours[:, 1:])[0]
        is_coloured = (np.hypot(*residuals.T) > MIN_FLOW_CHROMA).reshape(patch.shape[:2])
        # Erosion removes calipers and text, which are coloured but thin.
        return bool(
            cv2.erode(is_coloured.view(np.uint8), np.ones((3, 3), np.uint8)).mean() > MIN_FLOW_FRACTION
        )
