"""Samples for the head finder: whole images, with and without an axial skull, whatever it contains."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from models.imaging import crops
from models.imaging.geometry import RotatedBox, build_rotation_matrix
from models.registry.manifest import NetworkConfig
from training.augmentation import brain, transforms
from training.augmentation.overlays import add_overlays
from training.data.case import Case, Shapes
from training.samplers.base import Sample, WeightedGroupSampler, assemble_sample
from training.samplers.labels import OTHER_BRAIN, is_axial_head, is_first_trimester, is_non_axial_image
from training.samplers.thumbnails import build_thumbnail


def crop_head_at_random(
    pixels: crops.GreyImage, head: RotatedBox, rng: np.random.Generator
) -> tuple[crops.GreyImage, float]:
    """Mask one side at random. Return the pixels and the cut-off target: 1 if too much skull is lost."""
    draw = rng.random()
    if draw < 0.15:
        return transforms.mask_side(pixels, head.sample_ellipse(), rng.uniform(0.08, 0.35), rng), 1.0
    if draw < 0.3:
        return transforms.mask_side(pixels, head.sample_ellipse(), rng.uniform(-0.15, 0.02), rng), 0.0
    return pixels, 0.0


class FinderSampler:
    def __init__(self, cases: Sequence[Case], network: NetworkConfig) -> None:
        self.network = network
        width_px = network.size[0]
        self.thumbnails = {case: build_thumbnail(case, width_px, 1.7 * width_px) for case in cases}
        real_cases = [case for case in cases if case.labelled_by != "simulation"]
        outlined_heads = [case for case in real_cases if case.shapes.get("head")]
        other_anatomy = [
            case for case in real_cases if is_non_axial_image(case) and case.plane != OTHER_BRAIN
        ]
        self.groups = WeightedGroupSampler(
            {
                "outlined heads": (0.19, outlined_heads),
                "first trimester": (0.04, list(filter(is_first_trimester, outlined_heads))),
                "measured heads": (
                    0.08,
                    [case for case in outlined_heads if case.plane == "head-circumference"],
                ),
                "abnormal brains": (0.2, outlined_heads),
                "other heads": (
                    0.003,
                    [case for case in real_cases if is_axial_head(case) and not case.shapes.get("head")],
                ),
                "other anatomy": (0.27, other_anatomy),
                "sacs": (0.08, other_anatomy),
                "other planes of the head": (
                    0.025,
                    [case for case in real_cases if case.plane == OTHER_BRAIN],
                ),
                "simulated": (0.07, [case for case in cases if case.labelled_by == "simulation"]),
                "parts of heads": (0.035, outlined_heads),
            }
        )

    def __call__(self, rng: np.random.Generator) -> Sample:
        group, case = self.groups.draw(rng)
        thumbnail, is_positive = self.thumbnails[case], is_axial_head(case)
        pixels, head = thumbnail.pixels, thumbnail.head
        crop = crops.build_full_crop(pixels.shape, self.network.size)
        # Whole screens have margins and menus, so zooming out is the commoner change.
        min_log_zoom = -0.25 if is_positive else -0.6
        zoom = math.exp(rng.uniform(min_log_zoom, 0.25) if rng.random() < 0.6 else rng.uniform(0.2, 1.05))
        if head and group == "parts of heads":
            x, y = head.compute_ellipse_points(rng.uniform(0, math.tau, 1))[0] + rng.normal(
                0, head.length / 10, 2
            )
            axes = np.eye(2) * head.length * rng.uniform(0.5, 0.95) / crop.size[0]
            crop, is_positive, zoom = crops.AffineCrop((x, y), axes, crop.size), False, 1.0
        elif head and group == "abnormal brains":
            pixels = brain.apply_brain_edit(
                brain.choose_brain_edit(rng), thumbnail.build_patch(pixels, head, rng)
            )
        elif group == "sacs":
            patch = thumbnail.build_patch(pixels, thumbnail.sample_round_region(rng), rng)
            pixels = brain.apply_brain_edit(brain.draw_sac, patch)
        if rng.random() < 0.25:
            pixels = add_overlays(pixels, head or thumbnail.sample_round_region(rng), None, rng)
        angle = rng.normal(0, 0.25) if rng.random() < 0.75 else rng.uniform(0, math.tau)
        # An image that was resized to other proportions stretches the head, as it does other anatomy.
        stretch = 0.065 if rng.random() < 0.8 else 0.14
        crop = transforms.apply_random_affine(crop, rng, angle, zoom, 0.05, stretch, flip_rows=0.15)

        classes = {"head": float(is_positive)}
        shapes: Shapes = {}
        if head and is_positive:
            shapes = {"head": (head.sample_ellipse(),)}
            pixels, cut_off = crop_head_at_random(pixels, head, rng)
            outline = crop.to_crop_points(shapes["head"][0])
            if cut_off or (outline.min() >= 0 and (outline <= crop.size).all()):
                classes["cut-off"] = cut_off
            if head.width < 0.88 * head.length:
                dx, dy = np.linalg.solve(crop.axes, build_rotation_matrix(head.angle)[:, 0])
                doubled_angle = 2 * math.atan2(dy, dx)
                classes["midline-cos"] = (1 + math.cos(doubled_angle)) / 2
                classes["midline-sin"] = (1 + math.sin(doubled_angle)) / 2
        elif head is None and not is_positive and case.plane != OTHER_BRAIN:
            shapes = {"head": ()}
        if rng.random() < 0.15:
            # A raised black level inside the image only, which leaves an edge against the padding.
            pixels = cv2.convertScaleAbs(pixels, alpha=0.85, beta=rng.uniform(10, 60))
        crop_pixels = transforms.augment_intensity(crop.crop_image(pixels), rng)
        if rng.random() < 0.3:
            crop_pixels = transforms.simulate_old_scanner(crop_pixels, rng, max_downscale=1.6)
        return assemble_sample(self.network, crop_pixels, crop, shapes, classes)
