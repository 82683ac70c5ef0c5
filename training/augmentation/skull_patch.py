"""The interior of a skull in normalised coordinates, with the textures that edits paint into it."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import RotatedBox
from training.augmentation.patch import Field, Patch, blend, compute_falloff
from training.simulator.scene import generate_smooth_noise

INNER_TABLE_RADIUS = 0.87
"""The inner surface of the bone, as a fraction of the outer ellipse's radius."""


class SkullPatch(Patch):
    """`u` runs from -1 at the occiput to 1 at the forehead, and `v` from -1 (near field) to 1 (far field).

    `anterior_sign` is 1 if the forehead lies in the direction of `head.angle`, and -1 otherwise.
    """

    def __init__(
        self, pixels: GreyImage, head: RotatedBox, anterior_sign: float, rng: np.random.Generator
    ) -> None:
        super().__init__(pixels, head, 0.53 * head.length, 0.53 * head.width)
        self.rng = rng
        self.anterior_sign, self.far_sign = float(anterior_sign), math.copysign(1, self.cos)
        self.u = self.along * (self.anterior_sign / self.half_length)
        self.v = self.across * (self.far_sign / self.half_width)
        self.radius = cv2.magnitude(self.u, self.v)
        self.interior = compute_falloff(self.radius, INNER_TABLE_RADIUS - 0.04, INNER_TABLE_RADIUS + 0.04)
        brain = self.original[::4, ::4][self.radius[::4, ::4] < 0.78]
        levels = np.percentile(brain if brain.size else self.original, [8, 55, 97]).tolist()
        self.dark_level, self.tissue_level, self.bright_level = levels[0], levels[1], max(levels[2], 40.0)
        # Displacing the coordinates keeps painted borders from being exact ellipses.
        self.warped_u = self.u + rng.uniform(0.01, 0.05) * self.generate_noise(0.45)
        self.warped_v = self.v + rng.uniform(0.01, 0.05) * self.generate_noise(0.45)

    def generate_noise(self, feature_size: float) -> Field:
        """Return unit-variance noise with features of `feature_size` half widths of the head."""
        return generate_smooth_noise(self.rng, self.original.shape, max(feature_size * self.half_width, 1.5))

    def generate_texture(self, strength: float) -> Field:
        """Return a speckle multiplier whose grain is longer across the beam than along it."""
        rows, columns = self.original.shape
        grain_px = max(self.half_width * self.rng.uniform(0.015, 0.035), 1.0)
        size = int(rows / grain_px) + 2, int(columns / grain_px / self.rng.uniform(1.3, 3)) + 2
        noise = self.rng.standard_normal(size, dtype=np.float32) * float(strength)
        return cv2.resize(np.exp(noise), (columns, rows), interpolation=cv2.INTER_LINEAR)

    def sample_normalised(self, u: Field, v: Field) -> Field:
        return self.sample(u * (self.anterior_sign * self.half_length), v * (self.far_sign * self.half_width))

    def compute_ellipse_distance(
        self, centre: Sequence[float], radii: Sequence[float], shear: float = 0.0
    ) -> Field:
        """Return the approximate signed distance to an irregular ellipse: negative inside it."""
        u = self.warped_u - float(centre[0])
        v = self.warped_v - float(centre[1]) - float(shear) * u
        return (cv2.magnitude(u / float(radii[0]), v / float(radii[1])) - 1) * float(min(radii))

    def fill_with_fluid(self, image: Field, distance: Field, wall_strength: float | None = None) -> Field:
        """Paint fluid where `distance` is negative, with near-field reverberation and a patchy wall echo."""
        rng, texture = self.rng, self.generate_texture(self.rng.uniform(0.1, 0.45))
        haze = compute_falloff(self.v, -0.9, rng.uniform(-0.6, 0.1)) * (self.tissue_level * rng.random() ** 3)
        level = min(self.dark_level, 0.5 * self.tissue_level) * rng.uniform(0.1, 1)
        fluid = (haze + level) * texture + image * float(rng.choice([0, rng.uniform(0, 0.2)]))
        softness = rng.uniform(0.012, 0.06)
        edited_pixels = blend(image, fluid, compute_falloff(distance, -softness, softness) * self.interior)
        wall_strength = max(rng.uniform(-0.3, 1), 0) if wall_strength is None else wall_strength
        if not wall_strength:
            return edited_pixels
        thickness = rng.uniform(0.018, 0.045)
        wall = compute_falloff(np.abs(distance - thickness), 0, 1.5 * thickness) * self.interior
        patchiness = np.clip(0.65 + 0.4 * self.generate_noise(0.3), 0, 1)
        return blend(edited_pixels, self.bright_level * texture, wall * patchiness * wall_strength)

    def fill_with_tissue(self, image: Field, distance: Field, level: float) -> Field:
        tissue = self.generate_texture(self.rng.uniform(0.12, 0.35)) * (1 + 0.15 * self.generate_noise(0.2))
        weight = compute_falloff(distance, -0.04, 0.04) * self.interior
        return blend(image, tissue * float(level), weight)

    def draw_falx(self, image: Field, start_u: float, end_u: float) -> Field:
        thickness = self.rng.uniform(0.02, 0.05)
        line = compute_falloff(np.abs(self.v + 0.4 * (self.warped_v - self.v)), 0, thickness)
        extent = compute_falloff(np.abs(self.u - (start_u + end_u) / 2), 0, abs(end_u - start_u) / 2 + 0.1)
        weight = line * np.minimum(4 * extent, 1) * self.interior
        return blend(
            image, self.bright_level * self.rng.uniform(0.6, 1.3) * self.generate_texture(0.25), weight
        )
