"""Pseudo-labels for the thalami, which have no human labels: an atlas shape fitted behind the cavum."""

from itertools import product

import numpy as np

from models.imaging import crops
from models.imaging.geometry import Points, RotatedBox
from training.samplers.base import rasterise_coverage
from training.simulator.scene import interpolate_curve

# Both thalami as one outline, in head lengths: forwards from the back of the cavum, and across the midline.
HALF_OUTLINE = np.array([[-0.025, 0.03], [-0.075, 0.085], [-0.155, 0.115], [-0.22, 0.085], [-0.245, 0.025]])
THALAMI = interpolate_curve(np.vstack([HALF_OUTLINE, HALF_OUTLINE[::-1] * (1, -1)]), closed=True)
RIM_SCALE = 1.25


def fit_thalami(pixels: crops.GreyImage, head: RotatedBox, cavum: RotatedBox) -> Points:
    """Return the atlas shape at the size and position where it is darkest against its rim."""
    anterior_sign = np.sign(head.to_local_points(np.array([cavum.x, cavum.y]))[0])
    crop = crops.build_strip_crop(head, 0.7, (96, 64))
    intensities = np.sqrt(crop.crop_image(pixels).astype(np.float32))
    axes = RotatedBox(cavum.x, cavum.y, 0, 0, head.angle)

    def transform_shape(shift: float, length_scale: float, width_scale: float) -> Points:
        offsets = (THALAMI * (length_scale, width_scale) + (shift, 0)) * head.length - (cavum.length / 2, 0)
        return axes.to_image_points(offsets * (anterior_sign, 1))

    def measure_contrast(outline: Points) -> float:
        points = crop.to_crop_points(outline)
        interior = rasterise_coverage([points], crop.size) > 127
        rim_points = (points - points.mean(0)) * RIM_SCALE + points.mean(0)
        rim = (rasterise_coverage([rim_points], crop.size) > 127) & ~interior
        return (
            float(intensities[rim].mean() - intensities[interior].mean())
            if rim.any() and interior.any()
            else -np.inf
        )

    return max(
        (
            transform_shape(*parameters)
            for parameters in product((-0.02, 0, 0.015), (0.85, 1, 1.1), (0.8, 0.95, 1.1))
        ),
        key=measure_contrast,
    )
