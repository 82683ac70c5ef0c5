"""The benchmark exam: 60 JPEG stills, 8 of them heads, and three loops, one of a head. All are simulated."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from dicom_io.ultrasound_builder import build_tissue_region, build_ultrasound_instance
from tests.dicom_files import encode_jpeg, save_dataset, set_encapsulated_frames
from training.simulator import simulate_fetal_head, simulate_non_head

ROWS, COLUMNS = 852, 1136
MARGIN_PX = 48
STILL_COUNT, HEAD_STILL_COUNT = 60, 8
LOOP_COUNT, LOOP_FRAME_COUNT = 3, 100
CSP_WIDTH_MM, HC_MM = 5.5, 240
"""An exam shows one fetus."""

EncodedImage = tuple[Sequence[bytes], float]
"""JPEG frames, and millimetres per pixel."""


def write_exam(directory: Path, scale: int = 1) -> list[Path]:
    """Write a new study with `scale` copies of each of the exam's images."""
    images = [_encode_still(seed, is_head=seed < HEAD_STILL_COUNT) for seed in range(STILL_COUNT)]
    images += [_encode_loop(seed, is_head=seed == 0) for seed in range(LOOP_COUNT)]
    # The same shuffled order each time, since a scanner does not send the heads together.
    order = np.random.default_rng(0).permutation(len(images) * scale)
    return _write_study(directory, [images[index % len(images)] for index in order])


def write_head_loop(directory: Path, frame_count: int) -> list[Path]:
    """Write a new study with only the exam's head loop, repeated to `frame_count` frames."""
    frames, mm_per_pixel = _encode_loop(0, is_head=True)
    return _write_study(
        directory, [([frames[index % len(frames)] for index in range(frame_count)], mm_per_pixel)]
    )


def _write_study(directory: Path, images: Sequence[EncodedImage]) -> list[Path]:
    directory.mkdir(parents=True)
    study = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    box = (MARGIN_PX, MARGIN_PX, COLUMNS - MARGIN_PX - 1, ROWS - MARGIN_PX - 1)
    blank_frame = np.zeros((ROWS, COLUMNS, 3), np.uint8)
    paths = []
    for number, (frames, mm_per_pixel) in enumerate(images, 1):
        dataset = build_ultrasound_instance(
            blank_frame if len(frames) == 1 else [blank_frame] * 2, None, **study
        )
        dataset.InstanceNumber, dataset.PhotometricInterpretation = number, "YBR_FULL_422"
        dataset.SequenceOfUltrasoundRegions = [build_tissue_region(box, mm_per_pixel)]
        if len(frames) > 1:
            dataset.NumberOfFrames = len(frames)
        set_encapsulated_frames(dataset, uid.JPEGBaseline8Bit, frames)
        paths.append(save_dataset(dataset, directory / f"{number}.dcm"))
    return paths


@cache
def _encode_still(seed: int, *, is_head: bool) -> EncodedImage:
    pixels, mm_per_pixel = _simulate_region(seed, is_head=is_head)
    return [_encode_screen(pixels)], mm_per_pixel


@cache
def _encode_loop(seed: int, *, is_head: bool) -> EncodedImage:
    """Encode a loop in which each frame is shifted, rotated and given new noise, so that none repeats."""
    pixels, mm_per_pixel = _simulate_region(seed, is_head=is_head)
    size, generator, frames = pixels.shape[::-1], np.random.default_rng(seed), []
    for phase in np.linspace(0, 2 * np.pi, LOOP_FRAME_COUNT, endpoint=False):
        matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 4 * np.sin(2 * phase), 1)
        matrix[:, 2] += 20 * np.sin(phase), 10 * np.sin(3 * phase)
        gain = cv2.resize(generator.normal(1, 0.05, (size[1] // 4, size[0] // 4)).astype(np.float32), size)
        frames.append(_encode_screen(cv2.convertScaleAbs(cv2.warpAffine(pixels, matrix, size) * gain)))
    return frames, mm_per_pixel


def _simulate_region(seed: int, *, is_head: bool) -> tuple[NDArray[np.uint8], float]:
    image = simulate_fetal_head(seed, CSP_WIDTH_MM, HC_MM) if is_head else simulate_non_head(seed)
    size = (COLUMNS - 2 * MARGIN_PX, ROWS - 2 * MARGIN_PX)
    scale = min(np.divide(size, image.pixels.shape[::-1]))
    return cv2.warpAffine(image.pixels, np.eye(2, 3) * scale, size), image.mm_per_pixel / scale


def _encode_screen(region: NDArray[np.uint8]) -> bytes:
    return encode_jpeg(np.dstack([np.pad(region, MARGIN_PX)] * 3))
