"""Simulated images as cases."""

import math
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import cv2
import numpy as np

from models.tasks.definitions import HIATUS, SAGITTAL
from training.data.case import Case, DataError
from training.simulator import (
    SimulatedImage,
    simulate_fetal_head,
    simulate_fetal_sagittal,
    simulate_levator_hiatus,
    simulate_non_head,
)
from training.simulator.hiatus import simulate_other_rendering
from training.simulator.sagittal import simulate_off_midline_head
from training.simulator.scene import HELD_OUT_STYLE


def simulate_random_head(seed: int) -> SimulatedImage:
    rng = np.random.default_rng(seed)
    width_mm = math.exp(rng.uniform(0, math.log(15))) if rng.random() < 0.7 else None
    return simulate_fetal_head(seed, width_mm, absent=rng.random() < 0.15, thalami=rng.random() >= 0.12)


def simulate_random_sagittal(seed: int, style: str | None = None) -> SimulatedImage:
    return simulate_fetal_sagittal(seed, ("agenesis", "partial", "no-csp", None, None, None)[seed % 6], style)


# Maps each name that a recipe may use to the simulator and the plane that it shows.
SIMULATORS: dict[str, tuple[Callable[[int], SimulatedImage], str]] = {
    "fetal-head": (simulate_random_head, "trans-thalamic"),
    "not-a-head": (simulate_non_head, "other"),
    SAGITTAL: (simulate_random_sagittal, SAGITTAL),
    HIATUS: (simulate_levator_hiatus, HIATUS),
    f"{SAGITTAL}-{HELD_OUT_STYLE}": (partial(simulate_random_sagittal, style=HELD_OUT_STYLE), SAGITTAL),
    f"{HIATUS}-{HELD_OUT_STYLE}": (partial(simulate_levator_hiatus, style=HELD_OUT_STYLE), HIATUS),
    "off-midline-head": (simulate_off_midline_head, "other"),
    "other-rendering": (simulate_other_rendering, "other"),
}
# Disjoint seed ranges per split, which also exclude the small seeds that the demo and tests use.
FIRST_SEED = {"train": 1_000_000, "test": 2_000_000, "validation": 3_000_000}
MIN_PARALLEL_COUNT = 200
MAX_PROCESSES = 8


def generate_images(simulator: Callable[[int], SimulatedImage], seeds: range) -> list[SimulatedImage]:
    if len(seeds) < MIN_PARALLEL_COUNT:
        return list(map(simulator, seeds))
    # OpenCV's threads do not survive a fork.
    cv2.setNumThreads(0)
    with ProcessPoolExecutor(
        min(os.cpu_count() or 1, MAX_PROCESSES), mp_context=multiprocessing.get_context("fork")
    ) as pool:
        return list(pool.map(simulator, seeds, chunksize=16))


def simulate_cases(kind: str, count: int, split: str = "train") -> list[Case]:
    if kind not in SIMULATORS:
        raise DataError(f"there is no simulator {kind!r}; use one of {', '.join(SIMULATORS)}")
    simulator, plane = SIMULATORS[kind]
    cases, seeds = [], range(FIRST_SEED[split], FIRST_SEED[split] + count)
    for seed, image in zip(seeds, generate_images(simulator, seeds), strict=True):
        name = f"{kind}-{seed}"
        shapes = {
            structure: () if points is None else (points,) for structure, points in image.shapes.items()
        }
        read = partial(np.asarray, image.pixels)
        cases.append(
            Case(name, name, "simulated", read, shapes, split, plane, image.mm_per_pixel, "simulation")
        )
    return cases
