"""Simulated renderings and slices of the levator hiatus."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from models.imaging.geometry import Points, compute_area
from models.tasks import hiatus
from training.simulator.fields import quantise_field, sample_log_uniform
from training.simulator.hiatus.anatomy import GRID_SIZE, Avulsion, sample_pelvic_floor
from training.simulator.hiatus.echogenicity import EchogenicityPainter, paint_other_anatomy
from training.simulator.hiatus.held_out import render_particles
from training.simulator.hiatus.styles import TRAINING_STYLES, apply_display
from training.simulator.scene import HELD_OUT_STYLE, Field, SimulatedImage

STYLE_CYCLE = ("volume", "relief", "thick-slice", "volume", "relief", "slice", "abstract")
"""The default style of consecutive seeds. Most clinical images are renderings."""
AVULSION_CYCLE: tuple[Avulsion, ...] = ("none", "none", "none", "right", "none", "left", "none", "bilateral")
AMBER_GAMMAS = (0.6, 1.1, 2.4)


def place_on_canvas(
    brightness: Field, outline: Points, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], Points]:
    """Resize the rendering box, add a black margin, and transform `outline` to match."""
    size = (rng.uniform(250, 360) * np.exp(rng.normal(0, 0.04, 2))).astype(int)
    left, top, right, bottom = rng.integers(0, 28, 4).tolist()
    box = cv2.resize(quantise_field(brightness), size.tolist(), interpolation=cv2.INTER_CUBIC)
    return np.pad(box, ((top, bottom), (left, right))), (outline + 0.5) * size / GRID_SIZE - 0.5 + (left, top)


def simulate_levator_hiatus(
    seed: int,
    area_cm2: float | None = None,
    sepia: bool = False,
    style: str | None = None,
    avulsion: Avulsion | None = None,
) -> SimulatedImage:
    """Simulate a hiatus, by default of 8 to 48 cm2. The probability of prolapse rises with `area_cm2`.

    `style` is a key of `TRAINING_STYLES`, or `HELD_OUT_STYLE`. By default `style` and `avulsion`
    cycle with `seed`.
    """
    rng = np.random.default_rng([seed, 4])
    random_area_cm2 = sample_log_uniform(rng, 8, 48)
    area_cm2, style = area_cm2 or random_area_cm2, style or STYLE_CYCLE[seed % len(STYLE_CYCLE)]
    has_prolapse = rng.random() < (area_cm2 - 18) / 40
    floor = sample_pelvic_floor(rng, avulsion or AVULSION_CYCLE[seed % len(AVULSION_CYCLE)], has_prolapse)
    if style == HELD_OUT_STYLE:
        brightness = render_particles(floor, rng)
    else:
        render, ring_probability = TRAINING_STYLES[style]
        brightness = apply_display(render(EchogenicityPainter(floor, rng).paint(ring_probability), rng), rng)
    pixels, outline = place_on_canvas(brightness, floor.outline, rng)
    if sepia:
        pixels = quantise_field(np.power(np.linspace(0, 1, 256)[:, None], AMBER_GAMMAS, dtype=np.float32))[
            pixels
        ]
    mm_per_pixel = math.sqrt(100 * area_cm2 / compute_area(outline))
    truth = hiatus.measure_hiatus(outline, mm_per_pixel).sizes
    return SimulatedImage(pixels, mm_per_pixel, truth, {hiatus.STRUCTURE: outline})


def simulate_other_rendering(seed: int) -> SimulatedImage:
    """Simulate a negative in the same styles, so that style alone does not identify a hiatus."""
    rng = np.random.default_rng([seed, 5])
    render, _ = TRAINING_STYLES[STYLE_CYCLE[seed % len(STYLE_CYCLE)]]
    pixels, _ = place_on_canvas(
        apply_display(render(paint_other_anatomy(rng), rng), rng), np.zeros((0, 2)), rng
    )
    return SimulatedImage(pixels, rng.uniform(0.15, 0.4), shapes={"head": None})
