"""Negative examples: anatomy other than a fetal head, often round and with an echogenic wall."""

import numpy as np

from models.imaging.geometry import RotatedBox
from training.simulator.scanner import simulate_scan
from training.simulator.scene import Scene, SimulatedImage, interpolate_curve


def draw_organ(scene: Scene) -> None:
    """Draw a cyst, a bladder, a heart or a trunk: a wall with fluid, chambers or tissue inside."""
    rng = scene.rng
    x, y = rng.uniform((250, 220), (550, 400))
    radius = rng.uniform(70, 240)
    ellipse = RotatedBox(
        x, y, 2 * radius, 2 * radius * rng.uniform(0.5, 1), rng.uniform(0, np.pi)
    ).sample_ellipse()
    outline = ellipse if rng.random() < 0.5 else scene.generate_blob((x, y), radius, 0.15)
    scene.fill_polygon(outline, rng.choice([0.03, 0.15, 0.8, 1.5]), 0.5)
    for _ in range(rng.integers(0, 5)):
        chamber = scene.generate_blob(rng.normal((x, y), radius / 3.5), radius * rng.uniform(0.1, 0.4))
        scene.fill_polygon(chamber, rng.choice([0.03, 0.03, 2.5]), 0.5)
    scene.draw_interface(
        outline[: rng.integers(len(outline) // 3, len(outline))], rng.uniform(0.5, 8), rng.uniform(0.4, 2)
    )


def draw_bones(scene: Scene) -> None:
    """Draw a long bone, or a row of vertebrae or ribs, with their shadows."""
    rng = scene.rng
    line = interpolate_curve(np.stack([np.linspace(150, 650, 3), rng.uniform(180, 420, 3)], 1), count=60)
    for segment in np.array_split(line, rng.choice([1, 8, 12])):
        scene.draw_interface(segment[:-2], rng.uniform(6, 16), rng.uniform(1.5, 3), rng.uniform(0.2, 0.8))


def simulate_non_head(seed: int) -> SimulatedImage:
    rng = np.random.default_rng([seed, 2])
    scene = Scene(rng, rng.uniform(0.1, 0.25))
    scene.draw_uterus()
    for _ in range(rng.integers(1, 3)):
        (draw_organ if rng.random() < 0.75 else draw_bones)(scene)
    return SimulatedImage(simulate_scan(scene), scene.mm_per_pixel, shapes={"head": None})
