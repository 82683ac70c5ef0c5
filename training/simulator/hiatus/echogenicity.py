"""A pelvic floor's echogenicity, with contrast randomised well beyond the plausible range."""

import cv2
import numpy as np

from models.imaging.geometry import RotatedBox
from training.simulator.fields import (
    blend_fields,
    build_box,
    compute_smoothstep,
    fill_mask,
    generate_fractal_noise,
    sample_log_uniform,
)
from training.simulator.hiatus.anatomy import GRID_SHAPE, GRID_SIZE, PelvicFloor
from training.simulator.scene import Field, generate_smooth_noise

ROWS, COLUMNS = np.indices(GRID_SHAPE, np.float32)


class EchogenicityPainter:
    """Values are relative to the levator muscle, which is 1."""

    def __init__(self, floor: PelvicFloor, rng: np.random.Generator) -> None:
        self.floor, self.rng = floor, rng
        mask = fill_mask(floor.outline, GRID_SHAPE).astype(np.uint8)
        self.inside = mask > 0
        outward, inward = (cv2.distanceTransform(region, cv2.DIST_L2, 5) for region in (1 - mask, mask))
        # OpenCV's fill includes the pixels on the outline, which moves the boundary half a pixel outwards.
        self.distance_px = np.where(self.inside, 1 - inward, outward)
        # Organs are drawn in warped coordinates, so that none is an exact ellipse.
        self.xs, self.ys = (axis + rng.uniform(1, 4) * self.generate_noise(24) for axis in (COLUMNS, ROWS))

    def generate_noise(self, feature_size_px: float) -> Field:
        return generate_smooth_noise(self.rng, GRID_SHAPE, feature_size_px)

    def to_local(self, box: RotatedBox) -> tuple[Field, Field]:
        """Return each pixel's coordinates in `box`, in which its ellipse is the unit circle."""
        cos, sin = float(np.cos(box.angle)), float(np.sin(box.angle))
        xs, ys = self.xs - float(box.x), self.ys - float(box.y)
        return (xs * cos + ys * sin) * float(2 / box.length), (ys * cos - xs * sin) * float(2 / box.width)

    def compute_weight(self, box: RotatedBox, softness: float) -> Field:
        return compute_smoothstep((1 - np.hypot(*self.to_local(box))) / softness)

    def sample_texture(self, xs: Field, ys: Field) -> Field:
        """Return unit noise that is correlated over one unit of `xs` and `ys`."""
        lattice = self.rng.standard_normal((24, 24), dtype=np.float32)
        return cv2.remap(lattice, xs + 12, ys + 12, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    def paint_muscle(self, ring_probability: float) -> Field:
        rng, floor = self.rng, self.floor
        xs, ys = self.to_local(floor.frame)
        # Streaks follow the hiatus's outline, or straight sides that converge behind it.
        across_px = self.distance_px + rng.uniform(1, 7) * self.generate_noise(rng.uniform(35, 80))
        if rng.random() < 0.3:
            across_px = np.hypot(xs, 0.3 * ys + 0.3) * float(floor.frame.length / 2) + 25 * ys * rng.random()
        along = np.arctan2(xs, ys) * sample_log_uniform(rng, 0.8, 3.8)
        streaks = self.sample_texture(along, across_px / sample_log_uniform(rng, 2.5, 12))
        muscle = np.exp(
            sample_log_uniform(rng, 0.025, 0.18) * streaks + rng.uniform(0, 0.18) * self.generate_noise(55)
        )
        muscle *= np.exp(rng.uniform(0, 0.1) * generate_fractal_noise(rng, GRID_SHAPE, rng.uniform(12, 32)))
        if rng.random() < ring_probability:
            thickness_px = rng.uniform(9, 28) * np.exp(0.25 * self.generate_noise(50))
            outside_ring_weight = compute_smoothstep((self.distance_px - thickness_px) / rng.uniform(3, 20))
            muscle *= 1 - rng.uniform(0.1, 0.7) * outside_ring_weight
        # The pubic rami and symphysis, which may be bright, shadowed or invisible.
        anterior = compute_smoothstep((-ys - rng.uniform(0.5, 0.9)) / 0.25)
        rami = compute_smoothstep((rng.uniform(5, 18) - self.distance_px) / 5) * anterior
        muscle *= np.exp(rng.normal(0.05, 0.17) * rami + rng.normal(-0.1, 0.22) * (anterior - rami))
        symphysis = build_box(floor.outline[0] - (0, 9), rng.uniform(9, 26, 2))
        muscle *= np.exp(rng.normal(0, 0.3) * self.compute_weight(symphysis, 0.6))
        for _ in range(rng.poisson(1.2)):
            pocket = build_box(rng.uniform(0, GRID_SIZE, 2), rng.uniform(6, 40, 2), rng.uniform(0, 3))
            muscle *= 1 - rng.uniform(0.1, 0.8) * self.compute_weight(pocket, 0.7) * np.clip(
                self.distance_px / 12, 0, 1
            )
        for defect in floor.muscle_defects:
            muscle *= 1 - rng.uniform(0, 0.4) * self.compute_weight(defect, 0.5)
        return muscle

    def paint_tube(self, contents: Field, box: RotatedBox, lumen_level: float) -> Field:
        """Add a cross-section of concentric or spiral layers."""
        rng = self.rng
        xs, ys = self.to_local(box)
        radii = np.hypot(xs, ys)
        phase = radii * rng.uniform(4, 11) + int(rng.integers(-1, 2)) * np.arctan2(ys, xs) + rng.uniform(0, 7)
        layers = np.exp(rng.uniform(0.05, 0.5) * np.sin(phase) + rng.normal(0, 0.25))
        lumen = compute_smoothstep((rng.uniform(0.3, 0.8) - radii) / rng.uniform(0.15, 0.5))
        tube = blend_fields(layers, lumen_level * layers, lumen) * contents ** rng.random()
        return blend_fields(contents, tube, compute_smoothstep((1.1 - radii) / rng.uniform(0.15, 0.5)))

    def paint_contents(self) -> Field:
        """Return the organs' echogenicity, with a mean of 1 inside the hiatus."""
        rng, floor = self.rng, self.floor
        contents = np.exp(
            rng.uniform(0.08, 0.38) * generate_fractal_noise(rng, GRID_SHAPE, rng.uniform(12, 36))
        )
        xs, ys = self.to_local(floor.vagina)
        ys = ys + rng.normal(0.5, 0.6) * (xs * xs - 0.4) + rng.uniform(0, 0.4) * np.cos(4 * xs)
        bands = self.sample_texture(xs * rng.uniform(0.3, 1.6), ys * rng.uniform(1, 3))
        bands = 1.3 * np.tanh(bands + rng.random() * np.cos(ys * rng.uniform(2.5, 6) + rng.uniform(0, 7)))
        extent = compute_smoothstep((1.3 - np.abs(ys)) / 0.6) * compute_smoothstep((1.2 - np.abs(xs)) / 0.3)
        contents *= np.exp((rng.uniform(0.12, 0.55) * bands + rng.normal(0.05, 0.15)) * extent)
        fine_bands = self.sample_texture(xs * rng.uniform(1.5, 4), ys * rng.uniform(2.5, 5))
        contents *= np.exp(rng.uniform(0, 0.25) * fine_bands * extent)
        contents = self.paint_tube(contents, floor.anal_canal, sample_log_uniform(rng, 0.35, 1.7))
        contents = self.paint_tube(contents, floor.urethra, float(rng.choice([0.05, 0.3, 0.7, 1, 1.7])))
        if floor.prolapse:
            level = float(rng.choice([0.1, 0.5, 1, 1.4])) * np.exp(0.15 * self.generate_noise(14))
            rim = compute_smoothstep((0.15 - np.abs(np.hypot(*self.to_local(floor.prolapse)) - 1)) / 0.15)
            contents = blend_fields(contents, level, self.compute_weight(floor.prolapse, 0.15))
            contents *= np.exp(rng.normal(0, 0.5) * rim)
        for _ in range(rng.poisson(2.5)):
            centre = floor.frame.to_image_points(
                rng.uniform(-0.4, 0.4, 2) * (floor.frame.length, floor.frame.width)
            )
            pocket = build_box(centre, (rng.uniform(8, 42), rng.uniform(5, 16)), rng.normal(0, 0.6))
            contents *= 1 - rng.uniform(0.5, 1) * self.compute_weight(pocket, rng.uniform(0.3, 0.9))
        return contents / contents[self.inside].mean()

    def paint(self, ring_probability: float) -> Field:
        rng = self.rng
        muscle = self.paint_muscle(ring_probability)
        contents = self.paint_contents() * float(np.clip(rng.normal(0.63, 0.12), 0.3, 0.85))
        contents = np.minimum(contents, rng.uniform(0.95, 1.5))
        border = np.exp(-np.square(np.minimum(self.distance_px + 2, 0) / rng.uniform(3, 9)))
        contents *= 1 - rng.uniform(0, 0.55) * border * compute_smoothstep(self.generate_noise(35))
        # Along parts of the border the contents are as bright as the muscle.
        isoechoic_weight = compute_smoothstep((self.generate_noise(42) - rng.uniform(0.2, 1.5)) / 0.6)
        depth_weight = np.exp(np.minimum(self.distance_px, 0) / rng.uniform(12, 40))
        contents = blend_fields(contents, muscle, isoechoic_weight * depth_weight)
        softness_px = sample_log_uniform(rng, 1.5, 7) * np.exp(0.45 * self.generate_noise(40))
        roughness_px = rng.uniform(0, 2) * self.generate_noise(rng.uniform(7, 18))
        return blend_fields(
            contents, muscle, compute_smoothstep((self.distance_px + roughness_px) / softness_px)
        )


def paint_other_anatomy(rng: np.random.Generator) -> Field:
    """Return the echogenicity of a volume with no hiatus: lobes, cavities or a cyst."""
    field = np.exp(rng.uniform(0.05, 0.5) * generate_fractal_noise(rng, GRID_SHAPE, rng.uniform(25, 110)))
    for _ in range(rng.integers(0, 7)):
        lobe = build_box(rng.uniform(20, GRID_SIZE - 20, 2), rng.uniform(15, 130, 2), rng.uniform(0, 3))
        weight = cv2.blur(fill_mask(lobe.sample_ellipse(24), GRID_SHAPE), (int(rng.integers(3, 14)),) * 2)
        field = blend_fields(field, float(rng.choice([0.03, 0.2, 1.1, 1.5])), weight)
    return field
