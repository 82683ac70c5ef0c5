"""Reduced copies of cases, for the networks that see a whole head or image. Editing them is much cheaper."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import RotatedBox, fit_ellipse
from training.augmentation.skull_patch import SkullPatch
from training.data.case import Case
from training.samplers.base import load_pixels
from training.samplers.labels import get_anterior_sign, get_cavum_box, get_head_ellipse, get_ventricle_box

CANDIDATE_SHAPE = "head-candidate"
"""A pseudo-label on other anatomy: the ellipse that head detection would fit there."""


@dataclass(frozen=True)
class Thumbnail:
    pixels: GreyImage
    head: RotatedBox | None
    candidate: RotatedBox | None
    cavum: RotatedBox | None
    ventricle: RotatedBox | None
    anterior_sign: float | None

    def build_patch(self, pixels: GreyImage, skull: RotatedBox, rng: np.random.Generator) -> SkullPatch:
        return SkullPatch(pixels, skull, self.anterior_sign or float(rng.choice([-1, 1])), rng)

    def sample_round_region(self, rng: np.random.Generator) -> RotatedBox:
        """Return a head-sized ellipse near the centre, for an image with no head."""
        rows, columns = self.pixels.shape
        x, y = rng.normal((columns / 2, rows / 2), rows / 14)
        length = rows * rng.uniform(0.45, 1)
        return RotatedBox(x, y, length, length * rng.uniform(0.7, 0.95), rng.normal(0, 0.5))


def build_thumbnail(case: Case, head_length_px: float, image_width_px: float) -> Thumbnail:
    """Reduce the case until its head is `head_length_px` long or, with no head, to `image_width_px`."""
    pixels, head = load_pixels(case), get_head_ellipse(case)
    scale = min(head_length_px / head.length if head else image_width_px / pixels.shape[1], 1)
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    def scale_box(box: RotatedBox | None) -> RotatedBox | None:
        if box is None:
            return None
        x, y = (box.x + 0.5) * scale - 0.5, (box.y + 0.5) * scale - 0.5
        return replace(box, x=x, y=y, length=box.length * scale, width=box.width * scale)

    outline = case.get_outline(CANDIDATE_SHAPE)
    return Thumbnail(
        pixels,
        head=scale_box(head),
        candidate=None if outline is None else scale_box(fit_ellipse(outline)),
        cavum=scale_box(get_cavum_box(case)),
        ventricle=scale_box(get_ventricle_box(case)),
        anterior_sign=get_anterior_sign(case),
    )
