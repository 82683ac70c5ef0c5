"""Samples for the segmenter: the strip along the midline, with the cavum often edited.

The classes are `shown` (a cavum can be seen) and `absent` (none, though the plane should show it).
Poor views are neither. They get the same removals as good ones, and normal images get decoy removals
elsewhere, so that editing artefacts do not predict the class.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from models.imaging import crops
from models.imaging.geometry import RotatedBox
from models.registry.manifest import NetworkConfig
from models.tasks.axial.cavity import measure_cavity_contrast
from models.tasks.axial.structure_detection import CSP_EVIDENCE_MAP
from training.augmentation import brain, csp_removal, csp_width, transforms
from training.augmentation.overlays import add_overlays
from training.data.case import Case, Shapes
from training.samplers.base import Sample, WeightedGroupSampler, assemble_sample, deform_sample, load_pixels
from training.samplers.labels import (
    OTHER_BRAIN,
    fit_cavum_box,
    get_cavum_box,
    get_head_ellipse,
    get_plane_targets,
    is_axial_head,
    is_non_axial_image,
)
from training.samplers.thumbnails import build_thumbnail

# In head lengths: under 1 mm in the largest heads, and over 15 mm in the smallest.
EDITED_WIDTHS = (0.0095, 0.27)
EDIT_FREQUENCIES = {"none": 0.34, "resize": 0.38, "remove": 0.2, "displace": 0.06, "shadow": 0.02}
RESIZE_FREQUENCIES = {"warp": 0.38, "graft": 0.4, "paint": 0.22}
DISPLACEMENT_FREQUENCIES = {"third-ventricle": 0.5, "frontal-horn": 0.37, "posterior-cyst": 0.13}
REMOVAL_FREQUENCIES = {
    "collapse": 0.15,
    "transplant": 0.18,
    "fill": 0.2,
    "fornix": 0.25,
    "fissure": 0.12,
    "fused-horns": 0.1,
}
MIN_LABEL_CONTRAST = 0.2
"""A label with less `measure_cavity_contrast` is on the fornix or the falx, so its image is a poor view."""
SHOWN_TARGETS = {"brain": 1.0, "shown": 1.0, "absent": 0.0}
ABSENT_TARGETS = {"brain": 1.0, "shown": 0.0, "absent": 1.0}
POOR_VIEW_TARGETS = {"brain": 1.0, "shown": 0.0, "absent": 0.0}


def draw_name(frequencies: Mapping[str, float], rng: np.random.Generator) -> str:
    return str(rng.choice(list(frequencies), p=list(frequencies.values())))


def sample_cavum_box(
    head: RotatedBox, side: float, rng: np.random.Generator, lateral_sd: float = 0.01
) -> RotatedBox:
    x, y = head.to_image_points(
        np.array([side * rng.normal(0.156, 0.02), rng.normal(0, lateral_sd)]) * head.length
    )
    return RotatedBox(
        x, y, head.length * rng.normal(0.134, 0.02), head.length * rng.uniform(0.04, 0.075), head.angle
    )


def remove_cavum(pixels: crops.GreyImage, cavum: RotatedBox, rng: np.random.Generator) -> crops.GreyImage:
    return csp_removal.TRAINING_METHODS[draw_name(REMOVAL_FREQUENCIES, rng)](pixels, cavum, rng)


def sample_width_factor(head: RotatedBox, cavum: RotatedBox, rng: np.random.Generator) -> float:
    """Draw a new width, as a multiple of the present one. Mixing two distributions covers both tails."""
    is_uniform = rng.random() < 0.3
    width = rng.uniform(*EDITED_WIDTHS) if is_uniform else math.exp(rng.uniform(*np.log(EDITED_WIDTHS)))
    return float(np.clip(width * head.length / cavum.width, 0.16, 4.8))


def resize_cavum(
    pixels: crops.GreyImage, cavum: RotatedBox, factor: float, rng: np.random.Generator
) -> crops.GreyImage:
    pixels = csp_width.TRAINING_METHODS[draw_name(RESIZE_FREQUENCIES, rng)](pixels, cavum, factor, rng)
    if factor > 1 and rng.random() < 0.5:
        return csp_width.add_cavity_speckle(pixels, replace(cavum, width=cavum.width * factor), rng)
    return pixels


def erase_box(pixels: crops.GreyImage, box: RotatedBox, rng: np.random.Generator) -> crops.GreyImage:
    """Apply a removal that leaves no mimic."""
    method = rng.choice([name for name in csp_removal.TRAINING_METHODS if name not in csp_removal.MIMICS])
    return csp_removal.TRAINING_METHODS[method](pixels, box, rng)


def displace_cavum(
    pixels: crops.GreyImage, head: RotatedBox, cavum: RotatedBox, rng: np.random.Generator
) -> crops.GreyImage:
    """Remove the cavum, and put a copy of another width at the third ventricle, behind it or beside it."""
    factor, position = rng.uniform(0.5, 1.6), draw_name(DISPLACEMENT_FREQUENCIES, rng)
    axial_offsets, lateral_offset = csp_removal.THIRD_VENTRICLE_OFFSETS, 0.0
    if position == "posterior-cyst":
        axial_offsets = csp_removal.POSTERIOR_CYST_OFFSETS
    elif position == "frontal-horn":
        axial_offsets = csp_removal.FRONTAL_HORN_OFFSETS
        lateral_offset = rng.choice([-1, 1]) * rng.uniform(0.065, 0.12)
    return csp_removal.copy_cavum(
        erase_box(pixels, cavum, rng),
        csp_width.resize_by_warp(pixels, cavum, factor, rng),
        replace(cavum, width=factor * cavum.width),
        head,
        rng.uniform(*axial_offsets),
        lateral_offset,
    )


def discard_mimic_label(case: Case) -> Case:
    cavum = get_cavum_box(case) if case.labelled_by != "simulation" else None
    if cavum and measure_cavity_contrast(load_pixels(case), cavum) < MIN_LABEL_CONTRAST:
        return replace(case, shapes={**case.shapes, "csp": ()})
    return case


class StripSampler:
    def __init__(self, cases: Sequence[Case], network: NetworkConfig, edits: bool = True) -> None:
        self.network, self.edits = network, edits
        if edits:
            cases = [discard_mimic_label(case) for case in cases]
        heads = [case for case in cases if is_axial_head(case) and case.shapes.get("head")]
        real_heads = [case for case in heads if case.labelled_by != "simulation"]
        cavum_cases = [case for case in real_heads if case.shapes.get("csp")]
        poor_views = [case for case in real_heads if case.shapes.get("csp") == ()]
        self.boxes = {case: (get_head_ellipse(case), get_cavum_box(case)) for case in cases}
        head_length_px = 1.1 * network.size[0] / network.span
        self.thumbnails = {case: build_thumbnail(case, head_length_px, 0) for case in real_heads[::4]}
        self.groups = WeightedGroupSampler(
            {
                "labelled cavums": (0.28, [case for case in cavum_cases if case.labelled_by == "people"]),
                "model-labelled cavums": (0.5, [case for case in cavum_cases if case.labelled_by == "model"]),
                "poor views": (0.055, [case for case in poor_views if case.labelled_by == "people"]),
                "model-labelled poor views": (
                    0.12,
                    [case for case in poor_views if case.labelled_by == "model"],
                ),
                "unlabelled heads": (0.02, [case for case in real_heads if "csp" not in case.shapes]),
                "simulated heads": (0.05, [case for case in heads if case.labelled_by == "simulation"]),
                "other anatomy": (0.025, [case for case in cases if is_non_axial_image(case)]),
                "other planes of the head": (0.01, [case for case in cases if case.plane == OTHER_BRAIN]),
                "abnormal brains": (0.03, list(self.thumbnails)),
                "crooked strips": (0.015, real_heads),
            }
        )

    def __call__(self, rng: np.random.Generator) -> Sample:
        group, case = self.groups.draw(rng)
        pixels, (head, cavum), shapes = load_pixels(case), self.boxes[case], dict(case.shapes)
        angle, weight = rng.normal(0, 0.1), 1.0
        if head is None or group == "other anatomy":
            rows, columns = pixels.shape
            x, y = rng.normal((columns / 2, rows / 2), rows / 10)
            head = RotatedBox(x, y, rows * rng.uniform(0.5, 1), rows * 0.6, rng.normal(0, 0.5))
            shapes, classes = dict.fromkeys(self.network.maps, ()), POOR_VIEW_TARGETS | {"brain": 0.0}
        elif group == "abnormal brains":
            thumbnail = self.thumbnails[case]
            head, cavum = thumbnail.head or head, None
            method = brain.TRAINING_METHODS[rng.choice(["fluid", "single-ventricle", "no-midline"])]
            pixels = brain.apply_brain_edit(method, thumbnail.build_patch(thumbnail.pixels, head, rng))
            shapes, classes = dict.fromkeys(self.network.maps, ()), POOR_VIEW_TARGETS | {"brain": 0.0}
        elif group == "crooked strips":
            angle, shapes, classes = rng.uniform(0.9, math.pi - 0.9), {}, {"shown": 0.0, "absent": 0.0}
        elif group == "simulated heads":
            classes = SHOWN_TARGETS if cavum else ABSENT_TARGETS
        elif cavum:
            pixels, edited_shapes, classes = self.edit_cavum(pixels, case.shapes, head, cavum, rng)
            shapes, cavum = dict(edited_shapes), fit_cavum_box(edited_shapes, head)
            classes = classes | get_plane_targets(case)
        elif group.endswith("poor views"):
            # Some of these show an unlabelled cavum, so their targets are soft.
            classes, weight = POOR_VIEW_TARGETS | {"shown": 0.1} | get_plane_targets(case), 0.3
            if self.edits and rng.random() < 0.25:
                pixels = erase_box(pixels, sample_cavum_box(head, rng.choice([-1.0, 1.0]), rng), rng)
        else:
            classes = {"brain": 1.0, "absent": 0.0} | get_plane_targets(case)

        if CSP_EVIDENCE_MAP in self.network.maps and "csp" in shapes:
            # The `csp` map is trained only where there is a cavum, so that uncertainty does not shrink it.
            shapes[CSP_EVIDENCE_MAP] = shapes["csp"] if shapes["csp"] else shapes.pop("csp")
        if rng.random() < 0.25:
            pixels = add_overlays(pixels, head, cavum, rng)
        crop = crops.build_strip_crop(head, self.network.span, self.network.size)
        crop = transforms.apply_random_affine(
            crop, rng, angle, math.exp(rng.normal(0, 0.09)), 0.025, 0.07, flip_rows=0.3
        )
        crop_pixels = transforms.augment_intensity(crop.crop_image(pixels), rng)
        if rng.random() < 0.1:
            crop_pixels = transforms.simulate_old_scanner(crop_pixels, rng, max_downscale=1.6)
        sample = assemble_sample(self.network, crop_pixels, crop, shapes, classes, weight)
        return deform_sample(sample, rng, 0.01) if self.edits and rng.random() < 0.4 else sample

    def edit_cavum(
        self,
        pixels: crops.GreyImage,
        shapes: Shapes,
        head: RotatedBox,
        cavum: RotatedBox,
        rng: np.random.Generator,
    ) -> tuple[crops.GreyImage, Shapes, dict[str, float]]:
        if not self.edits:
            return pixels, shapes, SHOWN_TARGETS
        if rng.random() < 0.12:
            posterior_offset = -np.sign(head.to_local_points(np.array([cavum.x, cavum.y]))[0]) * rng.uniform(
                0.6, 1.6
            )
            pixels = erase_box(pixels, sample_cavum_box(head, posterior_offset, rng, lateral_sd=0.06), rng)
        elif rng.random() < 0.05:
            # A second cavity behind a real cavum does not make the cavum absent.
            pixels = csp_removal.copy_cavum(
                pixels, pixels, cavum, head, rng.uniform(*csp_removal.POSTERIOR_CYST_OFFSETS)
            )
        match draw_name(EDIT_FREQUENCIES, rng):
            case "shadow":
                return csp_removal.cast_shadow(pixels, cavum, rng), {**shapes, "csp": ()}, POOR_VIEW_TARGETS
            case "displace":
                return displace_cavum(pixels, head, cavum, rng), {**shapes, "csp": ()}, ABSENT_TARGETS
            case "remove":
                return remove_cavum(pixels, cavum, rng), {**shapes, "csp": ()}, ABSENT_TARGETS
            case "resize":
                factor = sample_width_factor(head, cavum, rng)
                outline = csp_width.resize_outline(shapes["csp"][0], cavum, factor)
                return resize_cavum(pixels, cavum, factor, rng), {**shapes, "csp": (outline,)}, SHOWN_TARGETS
        return pixels, shapes, SHOWN_TARGETS
