"""A window of an image around a rotated box, addressed in the box's axes."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from models.imaging.crops import GreyImage
from models.imaging.geometry import RotatedBox

Field = NDArray[np.floating]


def compute_falloff(distance: Field, start: float, end: float) -> Field:
    """Return 1 up to `start`, falling smoothly to 0 at `end`."""
    # A NumPy scalar would make the whole field double precision.
    fraction = np.clip((float(end) - distance) / float(end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


class Patch:
    """`along` and `across` give each pixel's offset from the centre of `box`."""

    def __init__(
        self, pixels: GreyImage, box: RotatedBox, half_extent_along: float, half_extent_across: float
    ) -> None:
        self.pixels, self.box = pixels, box
        self.half_length, self.half_width = float(box.length / 2), float(box.width / 2)
        self.cos, self.sin = math.cos(box.angle), math.sin(box.angle)
        corners = RotatedBox(
            box.x, box.y, 2 * half_extent_along, 2 * half_extent_across, box.angle
        ).compute_corners()
        image_size = np.array(pixels.shape[::-1])
        left, top = np.clip(corners.min(0), 0, image_size - 2).astype(int)
        right, bottom = np.clip(corners.max(0), (left + 2, top + 2), image_size).astype(int)
        self.window = np.s_[top:bottom, left:right]
        dx = np.arange(left, right, dtype=np.float32)[None] - float(box.x)
        dy = np.arange(top, bottom, dtype=np.float32)[:, None] - float(box.y)
        self.along, self.across = dx * self.cos + dy * self.sin, dy * self.cos - dx * self.sin
        self.original: Field = pixels[self.window].astype(np.float32)

    def sample(self, along: Field, across: Field) -> Field:
        xs = along * self.cos - across * self.sin + float(self.box.x)
        ys = along * self.sin + across * self.cos + float(self.box.y)
        sampled_pixels = cv2.remap(
            self.pixels,
            xs.astype(np.float32),
            ys.astype(np.float32),
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REFLECT,
        )
        return sampled_pixels.astype(np.float32)

    def compute_box_weight(self, half_length: float, half_width: float, feather_px: float) -> Field:
        """Return the weight of a centred rectangle, which fades over `feather_px` pixels outside it."""
        along_weight = compute_falloff(np.abs(self.along), half_length, half_length + 2 * feather_px)
        return along_weight * compute_falloff(np.abs(self.across), half_width, half_width + feather_px)

    def measure_brightness(self, inner: float, outer: float, percentile: float = 50) -> float:
        """Return a percentile of the grey level from `inner` to `outer` half widths off the axis."""
        across = np.abs(self.across) / self.half_width
        band = self.original[(np.abs(self.along) < self.half_length) & (across >= inner) & (across <= outer)]
        return float(np.percentile(band if band.size else self.original, percentile))

    def generate_speckle(self, rng: np.random.Generator, strength: float) -> Field:
        """Return a speckle multiplier whose grain is longer across the beam than along it."""
        grain = max(self.half_width * rng.uniform(0.05, 0.16), 0.6)
        noise = cv2.GaussianBlur(
            rng.standard_normal(self.original.shape, dtype=np.float32), (0, 0), 2.2 * grain, sigmaY=grain
        )
        return np.exp(noise * (strength / float(noise.std())) - strength**2 / 2)

    def generate_line(
        self, rng: np.random.Generator, offset: float, half_length: float, thickness: float
    ) -> Field:
        """Return the weight of a slightly bowed, patchy echo that runs along the axis."""
        curvature_offset = rng.normal(0, 0.25) * thickness * (self.along / half_length) ** 2
        profile = np.exp(-(((self.across - offset - curvature_offset) / thickness) ** 2))
        return np.minimum(
            profile
            * compute_falloff(np.abs(self.along), 0.7 * half_length, 1.2 * half_length)
            * self.generate_speckle(rng, 0.2),
            1.2,
        )

    def paste(self, edited_pixels: Field) -> GreyImage:
        pixels = self.pixels.copy()
        pixels[self.window] = np.clip(edited_pixels + 0.5, 0, 255)
        return pixels


def blend(background: Field, foreground: Field | float, weight: Field) -> Field:
    return background + (foreground - background) * weight
