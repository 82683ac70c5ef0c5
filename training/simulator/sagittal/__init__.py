"""Simulated fetal heads in the mid-sagittal plane."""

import math

import numpy as np

from models.tasks.measurements import find_longest_chord
from training.simulator.fields import quantise_field
from training.simulator.sagittal.anatomy import Anomaly, SagittalHead
from training.simulator.sagittal.held_out import render_phased_array
from training.simulator.sagittal.styles import TRAINING_STYLES, build_scene
from training.simulator.scene import HELD_OUT_STYLE, Field, SimulatedImage

STYLE_CYCLE = ("speckle-reduced", "curved-probe", "abstract", "speckle-reduced", "abstract")
"""The default style of consecutive seeds."""


def render_head(head: SagittalHead, seed: int, style: str | None) -> Field:
    if style == HELD_OUT_STYLE:
        return render_phased_array(head, head.rng)
    return TRAINING_STYLES[style or STYLE_CYCLE[seed % len(STYLE_CYCLE)]](build_scene(head, head.rng))


def simulate_fetal_sagittal(
    seed: int, anomaly: Anomaly | None = None, style: str | None = None
) -> SimulatedImage:
    """Simulate a head. `style` is a key of `TRAINING_STYLES`, or `HELD_OUT_STYLE`.

    "agenesis" omits the corpus callosum and the CSP, "partial" the back of the corpus callosum, and
    "no-csp" the CSP.
    """
    head, truth = SagittalHead(np.random.default_rng([seed, 3]), anomaly), {}
    if (callosum := head.shapes["corpus-callosum"]) is not None:
        truth["corpus_callosum_length_mm"] = math.dist(*find_longest_chord(callosum)) * head.mm_per_pixel
    return SimulatedImage(
        quantise_field(render_head(head, seed, style)), head.mm_per_pixel, truth, head.shapes
    )


def simulate_off_midline_head(seed: int) -> SimulatedImage:
    """Simulate a profile that shows no midline structure: a negative, which must not be read as agenesis."""
    head = SagittalHead(np.random.default_rng([seed, 6]), None, shows_midline=False)
    return SimulatedImage(quantise_field(render_head(head, seed, None)), head.mm_per_pixel)
