"""Detects an axial fetal skull: a coarse ellipse from the whole image, refined on a band around it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from models.imaging import crops
from models.imaging.contours import find_largest_component
from models.imaging.geometry import RotatedBox, fit_ellipse
from models.imaging.preprocessing import PreprocessedImage
from models.inference.runner import NetworkRunner, Prediction

NO_HEAD = "no axial fetal head"
PLAUSIBLE_HC_MM = (40.0, 400.0)
CUT_OFF = "the head is cut off by the edge of the image"
COLOUR_FLOW = "colour flow covers part of the head"
SEVERAL_HEADS = "there is more than one head in the image"
UNCLEAR_OUTLINE = "the outline of the skull is unclear"
MIN_SINGLE_HEAD_FRACTION = 0.85
# Below this head length, a cavum is about six pixels wide, and its width can be wrong by 0.5 mm.
MIN_HEAD_LENGTH_PX = 128
# Sonographers often zoom until the skull leaves the image. Above the first limit of each pair the skull is
# not measured, and above the second nothing is. Overhang is in head lengths. The finder's cut-off score
# detects the edge of a sector or a zoom box, which the overhang does not.
OVERHANG_LIMITS = (0.04, 0.1)
CUT_OFF_SCORE_LIMITS = (0.4, 0.8)
# A refinement is biased towards its starting ellipse, so it repeats until no radius changes by this much.
CONVERGENCE_TOLERANCES = (0.03, 0.03, 0.06)
"""One for each iteration. An ellipse that still changes by more than the last is rejected."""


@dataclass(frozen=True)
class Head:
    skull: RotatedBox
    midline: float
    score: float
    is_complete: bool
    """Whether enough of the skull is in the image to measure it."""
    rejection_reason: str | None = None
    """Why nothing may be measured on this head. Its brain is still assessed."""

    @property
    def aligned(self) -> RotatedBox:
        return replace(self.skull, angle=self.midline)


def estimate_midline_angle(skull: RotatedBox, prediction: Prediction) -> float:
    """Blend the skull's long axis with the finder's midline estimate, which decides for a round skull."""
    weight = (12 * (1 - skull.width / skull.length)) ** 2
    cos = weight * math.cos(2 * skull.angle) + 2 * prediction.classes["midline-cos"] - 1
    sin = weight * math.sin(2 * skull.angle) + 2 * prediction.classes["midline-sin"] - 1
    return math.atan2(sin, cos) / 2


def compute_relative_overhang(image: PreprocessedImage, skull: RotatedBox) -> float:
    return image.compute_overhang_px(skull.sample_ellipse()) / skull.length


def get_rejection_reason(image: PreprocessedImage, skull: RotatedBox) -> str | None:
    """Return why `skull` cannot be measured, or None if it can."""
    if skull.width < 0.55 * skull.length:
        return "the skull is too elongated for an axial plane"
    if compute_relative_overhang(image, skull) > OVERHANG_LIMITS[1]:
        return CUT_OFF
    if skull.length < MIN_HEAD_LENGTH_PX:
        return "the head is too small in the image"
    if (
        image.mm_per_pixel
        and not PLAUSIBLE_HC_MM[0] <= skull.circumference * image.mm_per_pixel <= PLAUSIBLE_HC_MM[1]
    ):
        return "at the image's scale this is not the size of a fetal head"
    if image.has_colour_flow(replace(skull, length=0.7 * skull.length, width=0.7 * skull.width)):
        return COLOUR_FLOW
    return None


class HeadFinder:
    def __init__(self, finder: NetworkRunner, skull_network: NetworkRunner, threshold: float) -> None:
        self.finder, self.skull_network, self.threshold = finder, skull_network, threshold

    def run_finder(self, images: Sequence[PreprocessedImage]) -> list[tuple[crops.AffineCrop, Prediction]]:
        full_crops = [crops.build_full_crop(image.grey.shape, self.finder.config.size) for image in images]
        predictions = self.finder(
            [crop.crop_image(image.grey) for crop, image in zip(full_crops, images, strict=True)]
        )
        return list(zip(full_crops, predictions, strict=True))

    def fit_coarse_ellipse(self, crop: crops.AffineCrop, prediction: Prediction) -> Head | None:
        """Return the finder's own estimate of the head, or None if it detects none."""
        if (score := prediction.classes["head"]) < self.threshold:
            return None
        if (component := find_largest_component(prediction.maps["head"])) is None:
            return None
        skull = fit_ellipse(crop.to_image_points(component.points))
        if not skull.width > 0.4 * skull.length > 0:
            return None
        cut_off_score, reason = prediction.classes.get("cut-off", 0), None
        if component.mass_fraction < MIN_SINGLE_HEAD_FRACTION:
            reason = SEVERAL_HEADS
        elif cut_off_score > CUT_OFF_SCORE_LIMITS[1]:
            reason = CUT_OFF
        return Head(skull, skull.angle, score, cut_off_score <= CUT_OFF_SCORE_LIMITS[0], reason)

    def refine_ellipses(
        self, images: Sequence[PreprocessedImage], coarse_ellipses: Sequence[RotatedBox]
    ) -> list[RotatedBox]:
        span, size = self.skull_network.config.span, self.skull_network.config.size
        polar_crops = [crops.PolarCrop(box, span, size) for box in coarse_ellipses]
        predictions = self.skull_network(
            [crop.crop_image(image.grey) for crop, image in zip(polar_crops, images, strict=True)]
        )
        # The sum of the inside probabilities along a radius is the position of the skull's edge.
        return [
            fit_ellipse(crop.to_image_points(prediction.maps["head"].sum(0, dtype=np.float64)))
            for crop, prediction in zip(polar_crops, predictions, strict=True)
        ]

    def converge_ellipses(
        self, images: Sequence[PreprocessedImage], ellipses: Mapping[int, RotatedBox]
    ) -> dict[int, RotatedBox]:
        """Refine each ellipse, keyed by its index in `images`. Those that do not converge are left out."""
        converged_ellipses, pending_ellipses = {}, dict(ellipses)
        for tolerance in CONVERGENCE_TOLERANCES:
            refined_ellipses = self.refine_ellipses(
                [images[index] for index in pending_ellipses], list(pending_ellipses.values())
            )
            for (index, old_ellipse), ellipse in zip(
                list(pending_ellipses.items()), refined_ellipses, strict=True
            ):
                pending_ellipses[index] = ellipse
                change = abs(old_ellipse.compute_relative_radii(ellipse.sample_ellipse()) - 1).max()
                if change <= tolerance:
                    converged_ellipses[index] = pending_ellipses.pop(index)
        return converged_ellipses

    def find_heads(self, images: Sequence[PreprocessedImage]) -> dict[int, Head]:
        """Return the head of each image that shows one, by its index in `images`."""
        outputs = self.run_finder(images)
        heads = {
            index: head for index, output in enumerate(outputs) if (head := self.fit_coarse_ellipse(*output))
        }
        converged_ellipses = self.converge_ellipses(
            images, {index: head.skull for index, head in heads.items()}
        )
        for index, head in heads.items():
            image, skull = images[index], converged_ellipses.get(index, head.skull)
            reason = get_rejection_reason(image, skull) if index in converged_ellipses else UNCLEAR_OUTLINE
            heads[index] = Head(
                skull,
                estimate_midline_angle(skull, outputs[index][1]),
                head.score,
                head.is_complete and compute_relative_overhang(image, skull) <= OVERHANG_LIMITS[0],
                head.rejection_reason or reason,
            )
        return heads
