"""Samplers for the generic tasks: the whole image, or a crop of the finder's region."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from models.imaging import crops
from models.imaging.crops import build_region_crop
from models.imaging.geometry import Points
from models.registry.manifest import NetworkConfig
from training.augmentation import transforms
from training.augmentation.appearance import randomise_appearance, transfer_texture
from training.augmentation.overlays import draw_text
from training.data.case import Case
from training.samplers.base import (
    Sample,
    WeightedGroupSampler,
    assemble_sample,
    load_pixels,
    rasterise_coverage,
)
from training.samplers.labels import OTHER
from training.simulator.scene import generate_smooth_noise

MIN_CUT_OFF_FRACTION = 0.04
"""An outline that loses less of its extent than this is labelled neither complete nor cut off."""


def list_outlines(case: Case, structures: Sequence[str]) -> list[Points]:
    return [outline for name in structures for outline in case.shapes.get(name, ())]


def shuffle_regions(crop_pixels: crops.GreyImage, rng: np.random.Generator) -> crops.GreyImage:
    """Blend shifted copies of an image: a negative with the task's texture but not its anatomy."""
    rows, columns = crop_pixels.shape
    shifted_copies = [
        np.roll(crop_pixels, rng.integers((rows, columns)), (0, 1))[:: rng.choice([-1, 1])] for _ in range(3)
    ]
    weights = np.exp(
        3 * np.stack([generate_smooth_noise(rng, crop_pixels.shape, columns / 4) for _ in shifted_copies])
    )
    return ((weights * shifted_copies).sum(0) / weights.sum(0)).astype(np.uint8)


class GenericSampler:
    """Samples `cases` from `label_cases_for_task`. With `region`, it crops around those structures."""

    cut_off_probability = 0.25
    cut_off_map_weight = 0.0

    def __init__(self, cases: Sequence[Case], network: NetworkConfig, region: Sequence[str] = ()) -> None:
        self.network, self.region = network, region
        positives = [
            case for case in cases if case.plane != OTHER and (not region or list_outlines(case, region))
        ]
        negatives = [case for case in cases if case.plane == OTHER]
        self.real_negatives = [case for case in negatives if case.labelled_by != "simulation"]
        simulated_negatives = [case for case in negatives if case.labelled_by == "simulation"]
        self.has_simulated_positives = any(case.labelled_by == "simulation" for case in positives)
        # The finder rejects most negatives before the segmenter runs, so the segmenter needs fewer.
        negative_weight = 0.4 if region else 1.0
        groups = {
            "real positives": (0.7, [case for case in positives if case.labelled_by != "simulation"]),
            "simulated positives": (0.7, [case for case in positives if case.labelled_by == "simulation"]),
        }
        if "task" in network.classes:
            groups |= {
                "real negatives": (0.18 * negative_weight, self.real_negatives),
                "simulated negatives": (0.14 * negative_weight, simulated_negatives),
                "shuffled": (0.04 * negative_weight, positives),
            }
        self.group_sampler = WeightedGroupSampler(groups)

    def __call__(self, rng: np.random.Generator) -> Sample:
        group, case = self.group_sampler.draw(rng)
        pixels, is_positive = load_pixels(case), case.plane != OTHER and group != "shuffled"
        if rng.random() < 0.15:
            pixels = pixels.copy()
            for _ in range(4):
                draw_text(pixels, rng)
        crop = self.sample_crop(case, pixels.shape, is_positive, rng)
        crop_pixels = (
            shuffle_regions(crop.crop_image(pixels), rng) if group == "shuffled" else crop.crop_image(pixels)
        )
        shapes = case.shapes if is_positive else dict.fromkeys(self.network.maps, ())
        classes = {"task": float(is_positive)}
        outlines_in_crop = [
            crop.to_crop_points(outline) for outline in list_outlines(case, self.network.maps)
        ]
        if case.labelled_by == "simulation" and self.real_negatives:
            crop_pixels = self.blend_real_image(crop_pixels, outlines_in_crop, rng)
        # Negatives are randomised too, so that the randomisation does not predict the class.
        if case.labelled_by == "simulation" or (self.has_simulated_positives and not is_positive):
            crop_pixels = randomise_appearance(crop_pixels, rng)
        if is_positive:
            classes |= {name: float(bool(outlines)) for name, outlines in shapes.items()}
        if is_positive and outlines_in_crop and "cut-off" in self.network.classes:
            crop_pixels, classes["cut-off"] = apply_random_cut_off(
                crop_pixels, np.vstack(outlines_in_crop), self.cut_off_probability, rng
            )
        weight = self.cut_off_map_weight if classes.get("cut-off") == 1 else 1.0
        return assemble_sample(
            self.network, transforms.augment_intensity(crop_pixels, rng), crop, shapes, classes, weight
        )

    def sample_crop(
        self, case: Case, shape: tuple[int, ...], is_positive: bool, rng: np.random.Generator
    ) -> crops.AffineCrop:
        if is_positive and self.region:
            crop = build_region_crop(np.vstack(list_outlines(case, self.region)), self.network)
            return transforms.apply_random_affine(
                crop, rng, rng.normal(0, 0.12), math.exp(rng.normal(0, 0.1)), 0.04, 0.05, 0
            )
        if self.region:
            zoom = rng.uniform(0.35, 1)
        elif "task" in self.network.classes and rng.random() < 0.3:
            # Screen captures include margins and menus, and negatives occur at any scale and orientation.
            zoom = math.exp(rng.uniform(0 if is_positive else -0.7, 0.6))
        else:
            zoom = math.exp(rng.normal(0, 0.1))
        angle = rng.normal(0, 0.12) if is_positive or rng.random() < 0.6 else rng.uniform(0, math.tau)
        return transforms.apply_random_affine(
            crops.build_full_crop(shape, self.network.size), rng, angle, zoom, 0.04, 0.04, 0
        )

    def blend_real_image(
        self, crop_pixels: crops.GreyImage, protected_outlines: Sequence[Points], rng: np.random.Generator
    ) -> crops.GreyImage:
        """Blend in a real negative, so that real texture does not predict the negative class."""
        if rng.random() < 0.3:
            return crop_pixels
        donor = load_pixels(self.real_negatives[rng.integers(len(self.real_negatives))])
        crop = transforms.apply_random_affine(
            crops.build_full_crop(donor.shape, self.network.size), rng, 0, rng.uniform(0.4, 1), 0.1, 0.1
        )
        if rng.random() < 0.6:
            return transfer_texture(crop_pixels, crop.crop_image(donor), rng)
        weight = np.full(crop_pixels.shape, rng.uniform(0.65, 1), np.float32)
        if protected_outlines and not self.region and rng.random() < 0.5:
            neighbourhood = cv2.dilate(
                rasterise_coverage(protected_outlines, crop.size), np.ones((15, 15), np.uint8)
            )
            weight *= cv2.blur(neighbourhood, (9, 9)) / np.float32(255)
        return cv2.blendLinear(crop_pixels, crop.crop_image(donor), weight, 1 - weight)


class CutOffSampler(GenericSampler):
    """Masks a side of most positives, and trains the maps to continue into the masked part.

    Otherwise a network closes the outline just inside the edge, and a cut-off structure looks complete.
    """

    cut_off_probability = 0.65
    cut_off_map_weight = 1.0


def apply_random_cut_off(
    crop_pixels: crops.GreyImage, outline: Points, probability: float, rng: np.random.Generator
) -> tuple[crops.GreyImage, float]:
    """Mask one side at random, like a scan's edge. The label is 1 if part of `outline` is lost."""
    overhang = np.maximum(-outline.min(0), outline.max(0) - crop_pixels.shape[::-1])
    lost_fraction = float((overhang / np.ptp(outline, axis=0)).max())
    if lost_fraction <= 0 and rng.random() < probability:
        # A complete outline may come arbitrarily close to the edge.
        lost_fraction = rng.uniform(0.06, 0.35) if rng.random() < 0.45 else -rng.uniform(0, 0.15)
        crop_pixels = transforms.mask_side(crop_pixels, outline, lost_fraction, rng)
    return crop_pixels, math.nan if 0 < lost_fraction < MIN_CUT_OFF_FRACTION else float(lost_fraction > 0)


class CropAndFlipSampler:
    """The CA-Unet paper's own augmentation, on the full frame."""

    def __init__(self, cases: Sequence[Case], network: NetworkConfig) -> None:
        self.network = network
        positives = [case for case in cases if case.plane != OTHER and case.shapes.keys() & set(network.maps)]
        negatives = [case for case in cases if case.plane == OTHER and "task" in network.classes]
        self.group_sampler = WeightedGroupSampler(
            {"positives": (0.85, positives), "negatives": (0.15, negatives)}
        )

    def __call__(self, rng: np.random.Generator) -> Sample:
        _, case = self.group_sampler.draw(rng)
        pixels = load_pixels(case)
        crop = transforms.apply_random_affine(
            crops.build_full_crop(pixels.shape, self.network.size), rng, 0, rng.uniform(0.8, 1), 0.04, 0
        )
        if case.plane == OTHER:
            case = replace(case, shapes=dict.fromkeys(self.network.maps, ()))
        return assemble_sample(
            self.network, crop.crop_image(pixels), crop, case.shapes, {"task": float(case.plane != OTHER)}
        )
