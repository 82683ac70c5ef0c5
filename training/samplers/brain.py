"""Samples for the brain network: the whole head, midline horizontal, often with an edited brain or ventricle.

Its classes are `head` (an axial skull, whatever it contains), `anomaly` (contents that are not a normal
brain), `atrium` (a lateral ventricle that can be measured) and the plane.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from models.imaging import crops
from models.imaging.geometry import RotatedBox, compute_axis_difference
from models.registry.manifest import NetworkConfig
from training.augmentation import brain, transforms, transplant, ventricle
from training.augmentation.overlays import add_colour_flow, add_overlays
from training.augmentation.skull_patch import SkullPatch
from training.data.case import Case, Shapes
from training.samplers.base import Sample, WeightedGroupSampler, assemble_sample, deform_sample
from training.samplers.labels import (
    OTHER_BRAIN,
    get_plane_targets,
    is_axial_head,
    is_first_trimester,
    is_non_axial_image,
)
from training.samplers.strip import remove_cavum, resize_cavum, sample_width_factor
from training.samplers.thumbnails import Thumbnail, build_thumbnail

# In head lengths: 4 mm in a large head, and 20 mm in one of 20 weeks.
EDITED_ATRIUM_WIDTHS = (0.045, 0.31)
# Below the first width a brain is normal; above the second it is abnormal even where there is no scale.
ABNORMAL_ATRIUM_WIDTHS = (0.135, 0.19)
MIN_VISIBLE_FRACTION = 0.015
"""An edit that changes less of the crop than this, as in a very dark brain, has no `anomaly` target."""
ATRIUM_TARGETS = {
    "trans-thalamic": 0.0,
    "trans-cerebellar": 0.0,
    "head-circumference": 0.15,
    "trans-ventricular": 0.4,
}
"""By plane, for a head with no ventricle label. Some of those show a ventricle that is unlabelled."""
NORMAL_TARGETS = {"head": 1.0, "anomaly": 0.0}
Targets = tuple[crops.GreyImage, Shapes, dict[str, float]]


def measure_change(original_pixels: crops.GreyImage, edited_pixels: crops.GreyImage) -> NDArray[np.float32]:
    """Return, from 0 to 1, how visibly each pixel's neighbourhood changed."""
    difference = np.sqrt(edited_pixels.astype(np.float32) + 2) - np.sqrt(
        original_pixels.astype(np.float32) + 2
    )
    return np.clip(np.abs(cv2.blur(difference, (7, 7))) - 0.7, 0, 1)


class BrainSampler:
    def __init__(self, cases: Sequence[Case], network: NetworkConfig) -> None:
        self.network = network
        head_length_px = 1.35 * network.size[0] / network.span
        self.thumbnails = {case: build_thumbnail(case, head_length_px, 2 * head_length_px) for case in cases}
        heads = [case for case in cases if is_axial_head(case) and case.shapes.get("head")]
        real_heads = [case for case in heads if case.labelled_by != "simulation"]
        ventricle_cases = [case for case in real_heads if case.shapes.get("ventricle")]
        oriented_heads = [case for case in real_heads if self.thumbnails[case].anterior_sign]
        other_anatomy = [case for case in cases if is_non_axial_image(case) and case.plane != OTHER_BRAIN]
        self.other_anatomy = other_anatomy
        self.oriented_by_plane: dict[str | None, list[Case]] = defaultdict(list)
        for case in oriented_heads:
            self.oriented_by_plane[case.plane].append(case)
        self.groups = WeightedGroupSampler(
            {
                "normal brains": (0.25, real_heads),
                "first trimester": (0.02, list(filter(is_first_trimester, real_heads))),
                "measured heads": (0.06, [case for case in real_heads if case.plane == "head-circumference"]),
                "labelled ventricles": (0.11, ventricle_cases),
                "edited ventricles": (0.1, ventricle_cases),
                "painted ventricles": (0.05, oriented_heads),
                "abnormal brains": (0.21, real_heads),
                "foreign tissue": (0.035, real_heads if other_anatomy else []),
                "mixed normal brains": (0.035, oriented_heads),
                "simulated heads": (0.02, [case for case in heads if case.labelled_by == "simulation"]),
                "other anatomy": (0.1, other_anatomy),
                "sacs": (0.035, other_anatomy),
                "other planes of the head": (0.035, [case for case in cases if case.plane == OTHER_BRAIN]),
            }
        )

    def __call__(self, rng: np.random.Generator) -> Sample:
        group, case = self.groups.draw(rng)
        thumbnail = self.thumbnails[case]
        skull = thumbnail.head or thumbnail.candidate or thumbnail.sample_round_region(rng)
        # Many normal brains are nearly black. Brightening them lets a painted lesion show.
        original_pixels = cv2.LUT(thumbnail.pixels, self.sample_grey_map(rng))
        pixels, shapes, classes = self.edit_case(group, case, original_pixels, skull, rng)

        angle = rng.normal(0, 0.1) if rng.random() < 0.93 else rng.uniform(0, math.pi)
        upright_skull = replace(skull, angle=compute_axis_difference(0, skull.angle))
        crop = crops.build_strip_crop(upright_skull, self.network.span, self.network.size)
        zoom = math.exp(rng.normal(0, 0.045))
        crop = transforms.apply_random_affine(crop, rng, angle, zoom, 0.018, 0.05, flip_rows=0.1)
        change = np.zeros(self.network.size[::-1], np.float32)
        if classes.get("anomaly"):
            change = measure_change(crop.crop_image(original_pixels), crop.crop_image(pixels))
            if group in ("abnormal brains", "foreign tissue") and change.mean() < MIN_VISIBLE_FRACTION:
                del classes["anomaly"]
        if rng.random() < 0.25:
            pixels = add_overlays(pixels, skull, thumbnail.ventricle, rng)
        if rng.random() < 0.06:
            pixels = add_colour_flow(pixels, skull, rng)
        if rng.random() < 0.1:
            pixels = transforms.mask_side(pixels, skull.sample_ellipse(), rng.uniform(-0.1, 0.16), rng)
        crop_pixels = transforms.augment_intensity(crop.crop_image(pixels), rng)
        if rng.random() < 0.3:
            crop_pixels = transforms.simulate_old_scanner(crop_pixels, rng)
        sample = assemble_sample(self.network, crop_pixels, crop, shapes, classes)
        if "anomaly" in self.network.maps and "anomaly" in classes:
            index = self.network.maps.index("anomaly")
            sample.maps[index], sample.map_weights[index] = change, 0.3
        # A larger amplitude would give a normal skull an abnormal shape.
        return deform_sample(sample, rng, 0.008) if rng.random() < 0.4 else sample

    @staticmethod
    def sample_grey_map(rng: np.random.Generator) -> NDArray[np.uint8]:
        gamma = 1.0 if rng.random() < 0.5 else rng.uniform(0.6, 1)
        return (255 * transforms.GREY_LEVELS**gamma + 0.5).astype(np.uint8)

    def edit_case(
        self, group: str, case: Case, pixels: crops.GreyImage, skull: RotatedBox, rng: np.random.Generator
    ) -> Targets:
        thumbnail = self.thumbnails[case]
        if group == "sacs":
            pixels = brain.apply_brain_edit(brain.draw_sac, thumbnail.build_patch(pixels, skull, rng))
        if not is_axial_head(case):
            # A coronal or sagittal head is not an abnormal one, even if it resembles an axial one.
            return pixels, {}, {"head": 0.0, "atrium": 0.0} | ({} if group == "sacs" else {"anomaly": 0.0})
        if group == "abnormal brains":
            method = brain.choose_brain_edit(rng)
            pixels = brain.apply_brain_edit(method, thumbnail.build_patch(pixels, skull, rng))
            keeps_ventricle = method in (brain.dilate_ventricles, brain.deform_skull, brain.add_cysts)
            return pixels, {}, {"head": 1.0, "anomaly": 1.0} | ({} if keeps_ventricle else {"atrium": 0.0})
        if group == "foreign tissue":
            patch, donor = thumbnail.build_patch(pixels, skull, rng), self.draw_donor(self.other_anatomy, rng)
            pixels = patch.paste(transplant.transplant_other_anatomy(patch, donor))
            return pixels, {}, {"head": 1.0, "anomaly": 1.0, "atrium": 0.0}
        if group == "mixed normal brains":
            patch = thumbnail.build_patch(pixels, skull, rng)
            donor = self.draw_donor(self.oriented_by_plane[case.plane], rng)
            pixels = patch.paste(transplant.transplant_normal_brain(patch, donor))
            return pixels, {}, NORMAL_TARGETS | get_plane_targets(case)
        if group in ("edited ventricles", "painted ventricles"):
            return self.edit_ventricle(thumbnail, pixels, skull, group == "painted ventricles", rng)

        if rng.random() < 0.25:
            pixels = brain.apply_brain_edit(brain.add_decoy, thumbnail.build_patch(pixels, skull, rng))
        if thumbnail.cavum and rng.random() < 0.25:
            # An abnormal cavum is the segmenter's finding: the brain around it is still recognised.
            if rng.random() < 0.3:
                pixels = remove_cavum(pixels, thumbnail.cavum, rng)
            else:
                factor = sample_width_factor(skull, thumbnail.cavum, rng)
                pixels = resize_cavum(pixels, thumbnail.cavum, factor, rng)
        if case.labelled_by == "simulation":
            return pixels, {}, NORMAL_TARGETS | {"atrium": 0.0}
        classes = NORMAL_TARGETS | get_plane_targets(case)
        if thumbnail.ventricle:
            return pixels, {"ventricle": (thumbnail.ventricle.compute_corners(),)}, classes | {"atrium": 1.0}
        if case.plane in ATRIUM_TARGETS:
            classes["atrium"] = ATRIUM_TARGETS[case.plane]
        return pixels, {}, classes

    def draw_donor(self, cases: Sequence[Case], rng: np.random.Generator) -> SkullPatch:
        thumbnail = self.thumbnails[cases[int(rng.integers(len(cases)))]]
        return thumbnail.build_patch(
            thumbnail.pixels, thumbnail.head or thumbnail.sample_round_region(rng), rng
        )

    @staticmethod
    def edit_ventricle(
        thumbnail: Thumbnail,
        pixels: crops.GreyImage,
        skull: RotatedBox,
        must_paint: bool,
        rng: np.random.Generator,
    ) -> Targets:
        patch = thumbnail.build_patch(pixels, skull, rng)
        # A ventricle that is painted into another plane must be wide enough to cover what was there.
        min_width = 0.13 if must_paint else EDITED_ATRIUM_WIDTHS[0]
        width_px = min(rng.uniform(min_width, EDITED_ATRIUM_WIDTHS[1]) * skull.length, 0.4 * skull.width)
        atrium = thumbnail.ventricle or ventricle.estimate_atrium(patch)
        name = "warp" if rng.random() < 0.6 else "graft"
        is_painted = must_paint or (width_px > atrium.width and rng.random() < 0.3)
        method = ventricle.TRAINING_METHODS["paint" if is_painted else name]
        pixels, atrium = method(patch, atrium, width_px)
        classes = {"head": 1.0, "atrium": 1.0}
        if width_px < ABNORMAL_ATRIUM_WIDTHS[0] * skull.length:
            classes["anomaly"] = 0.0
        elif width_px > ABNORMAL_ATRIUM_WIDTHS[1] * skull.length:
            classes["anomaly"] = 1.0
        return pixels, {"ventricle": (atrium.compute_corners(),)}, classes
