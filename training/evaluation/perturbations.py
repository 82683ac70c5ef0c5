"""The inputs on which an axial model is evaluated: real images as they are, edited, and perturbed."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from models import biometry
from models.findings import Findings, InputImage
from models.imaging.crops import GreyImage
from training.augmentation import brain, csp_removal, csp_width, ventricle
from training.augmentation.overlays import add_overlays
from training.augmentation.skull_patch import SkullPatch
from training.augmentation.transforms import compress_jpeg, simulate_old_scanner
from training.data.case import Case
from training.samplers.labels import (
    get_anterior_sign,
    get_cavum_box,
    get_head_ellipse,
    get_ventricle_box,
    is_axial_head,
)

Analyse = Callable[[Sequence[InputImage]], list[Findings]]
EDITED_WIDTHS_MM = {"narrow": (1.0, 2.0), "normal": (2.0, 10.0), "enlarged": (10.0, 14.0)}
CSP_EDIT_KINDS = (*EDITED_WIDTHS_MM, "not-visualised")
WIDE_VENTRICLE_MM = (12.0, 20.0)
WIDE_FOR_SIZE_RATIO = 1.8
LOW_RESOLUTION_HEAD_PX = 150
SEPIA = np.array([1.0, 0.78, 0.5])


@dataclass(frozen=True)
class Trial:
    case: Case
    kind: str
    """`unedited`, `disturbed`, `degraded`, `abnormal-brain`, `wide-ventricle`, `wide-for-size`,
    or an edited CSP's category."""
    method: str = ""
    width_mm: float | None = None


Outcome = tuple[Trial, Findings]
Trials = Iterator[tuple[Trial, InputImage]]


def build_input(pixels: GreyImage, mm_per_pixel: float | None) -> InputImage:
    return InputImage(pixels, (mm_per_pixel, mm_per_pixel) if mm_per_pixel else None)


def rotate_padded(pixels: GreyImage, degrees: float) -> GreyImage:
    """Rotate on a padded canvas, so that nothing is cut off."""
    margin = min(pixels.shape) // 8
    padded_pixels = np.pad(pixels, margin)
    rows, columns = padded_pixels.shape
    return cv2.warpAffine(
        padded_pixels, cv2.getRotationMatrix2D((columns / 2, rows / 2), degrees, 1), (columns, rows)
    )


def degrade_image(pixels: GreyImage, head_length_px: float, rng: np.random.Generator) -> InputImage:
    """Return a small, uncalibrated copy, as an old scanner's exported image would be."""
    scale = LOW_RESOLUTION_HEAD_PX / head_length_px
    small_pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return InputImage(simulate_old_scanner(small_pixels, rng, max_downscale=1.0))


def generate_brain_trials(case: Case, pixels: GreyImage, rng: np.random.Generator) -> Trials:
    """Edit the brain by each held-out method and one trained one, and widen a labelled ventricle."""
    if not (head := get_head_ellipse(case)) or not is_axial_head(case):
        return
    scale, atrium = case.mm_per_pixel, get_ventricle_box(case)
    # Every third head is enough for the brain edits, which cost more than the analysis.
    has_brain_trials = rng.random() < 1 / 3
    if not has_brain_trials and not (atrium and scale):
        return
    patch = SkullPatch(pixels, head, get_anterior_sign(case) or float(rng.choice([-1, 1])), rng)
    if has_brain_trials:
        trained_method = str(rng.choice(list(brain.TRAINING_METHODS)))
        yield (
            Trial(case, "abnormal-brain", trained_method),
            build_input(patch.paste(brain.TRAINING_METHODS[trained_method](patch)), scale),
        )
        yield Trial(case, "degraded"), degrade_image(pixels, head.length, rng)
        for method, edit in brain.HELD_OUT_METHODS.items():
            edited_pixels = patch.paste(edit(patch))
            yield Trial(case, "abnormal-brain", method), build_input(edited_pixels, scale)
            yield Trial(case, "degraded", method), degrade_image(edited_pixels, head.length, rng)
    if atrium and scale:
        for method, widen_ventricle in (ventricle.TRAINING_METHODS | ventricle.HELD_OUT_METHODS).items():
            width_mm = rng.uniform(*WIDE_VENTRICLE_MM)
            edited_pixels, _ = widen_ventricle(patch, atrium, width_mm / scale)
            yield Trial(case, "wide-ventricle", method, width_mm), build_input(edited_pixels, scale)


def generate_trials(case: Case) -> Trials:
    pixels = case.read()
    scale = case.mm_per_pixel
    cavum = get_cavum_box(case)
    seed = zlib.crc32(case.name.encode())
    yield (
        Trial(case, "unedited", width_mm=cavum.width * scale if cavum and scale else None),
        build_input(pixels, scale),
    )
    yield from generate_brain_trials(case, pixels, np.random.default_rng([seed, 1]))
    if cavum is None or scale is None:
        return
    rng = np.random.default_rng(seed)
    for method, resize in (csp_width.TRAINING_METHODS | csp_width.HELD_OUT_METHODS).items():
        for category, limits_mm in EDITED_WIDTHS_MM.items():
            width_mm = rng.uniform(*limits_mm)
            edited_pixels = resize(pixels, cavum, width_mm / scale / cavum.width, rng)
            yield Trial(case, category, method, width_mm), build_input(edited_pixels, scale)
    for method, remove in (csp_removal.TRAINING_METHODS | csp_removal.HELD_OUT_METHODS).items():
        yield Trial(case, "not-visualised", method), build_input(remove(pixels, cavum, rng), scale)
    perturbed_inputs = {
        "tilt": build_input(rotate_padded(pixels, rng.choice([-25.0, 25.0])), scale),
        "mirror": build_input(pixels[:, ::-1], scale),
        "zoom": build_input(cv2.resize(pixels, None, fx=1.5, fy=1.5), scale / 1.5),
        "sepia": build_input((pixels[..., None] * SEPIA).astype(np.uint8), scale),
        "jpeg": build_input(compress_jpeg(pixels, 60), scale),
        "calipers": build_input(
            add_overlays(pixels, get_head_ellipse(case), cavum, rng, probability=1.0), scale
        ),
    }
    for method, perturbed_input in perturbed_inputs.items():
        yield Trial(case, "disturbed", method), perturbed_input
    if head := get_head_ellipse(case):
        width_mm = WIDE_FOR_SIZE_RATIO * biometry.compute_expected_csp_width_mm(head.width * scale)
        for method, resize in (csp_width.TRAINING_METHODS | csp_width.HELD_OUT_METHODS).items():
            edited_pixels = resize(pixels, cavum, width_mm / scale / cavum.width, rng)
            yield Trial(case, "wide-for-size", method, width_mm), build_input(edited_pixels, scale)
        edited_pixels = csp_removal.copy_cavum(
            csp_removal.remove_by_inpainting(pixels, cavum, rng),
            pixels,
            cavum,
            head,
            rng.uniform(*csp_removal.THIRD_VENTRICLE_OFFSETS),
        )
        yield Trial(case, "not-visualised", csp_removal.THIRD_VENTRICLE), build_input(edited_pixels, scale)


def run_trials(analyse: Analyse, cases: Iterable[Case], edits: bool = True) -> list[Outcome]:
    trials = (trial for case in cases for trial in islice(generate_trials(case), None if edits else 1))
    outcomes: list[Outcome] = []
    while batch := list(islice(trials, 16)):
        outcomes += zip([trial for trial, _ in batch], analyse([image for _, image in batch]), strict=True)
    return outcomes
