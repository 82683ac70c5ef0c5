"""The fetal head in the trans-thalamic plane."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from models.biometry import compute_expected_csp_width_mm
from models.imaging.geometry import Points, RotatedBox
from training.simulator.scanner import simulate_scan
from training.simulator.scene import Scene, SimulatedImage, interpolate_curve


class AxialBrain:
    """Draws in head lengths from the head's centre: x is anterior along the midline, and y is lateral."""

    def __init__(self, scene: Scene, head: RotatedBox) -> None:
        self.scene, self.head, self.rng = scene, head, scene.rng
        self.tissue_amplitude = self.rng.uniform(0.3, 0.6)
        self.length_mm = head.length * scene.mm_per_pixel

    def to_image_points(self, offsets: ArrayLike) -> Points:
        return self.head.to_image_points(np.asarray(offsets, float) * self.head.length)

    def build_jittered_curve(self, knots: ArrayLike, side: int, closed: bool = False) -> Points:
        offsets = np.asarray(knots, float) * (1, side)
        return self.to_image_points(
            interpolate_curve(offsets + self.rng.normal(0, 0.005, offsets.shape), closed, 24)
        )

    def draw_skull(self) -> None:
        scene, head, rng = self.scene, self.head, self.rng

        def expand_head(margin_mm: float) -> RotatedBox:
            margin_px = 2 * margin_mm / scene.mm_per_pixel
            return RotatedBox(head.x, head.y, head.length + margin_px, head.width + margin_px, head.angle)

        scene.fill_polygon(
            expand_head(rng.uniform(3, 9)).sample_ellipse(), rng.choice([0.05, 0.05, 0.8]), 1.5
        )
        scene.fill_polygon(expand_head(rng.uniform(1, 2.5)).sample_ellipse(), 1.2, 0.3)
        scene.fill_polygon(head.sample_ellipse(), self.tissue_amplitude)
        bone_mm = rng.uniform(0.017, 0.027) * self.length_mm
        sutures = np.array([0, 0.3, 0.72, 1, 1.28, 1.7, 2]) * math.pi + rng.normal(0, 0.04, 7)
        for start, end in pairwise(sutures):
            plate = expand_head(-bone_mm / 2).compute_ellipse_points(
                np.linspace(start + 0.04, end - 0.04, 24)
            )
            scene.draw_interface(plate, rng.uniform(7, 16), bone_mm, rng.uniform(0.06, 0.16))

    def draw_hemisphere(self, side: int, csp_half_width: float) -> None:
        scene, rng = self.scene, self.rng
        horn = np.add(
            [[0.14, 0.02], [0.22, 0.02], [0.31, 0.075], [0.27, 0.095], [0.19, 0.055]], (0, csp_half_width)
        )
        scene.fill_polygon(
            self.build_jittered_curve(horn, side, True), self.tissue_amplitude * rng.uniform(0.3, 0.9), 0.5
        )
        scene.draw_interface(self.build_jittered_curve(horn[[0, 4, 3]], side), rng.uniform(0.3, 2), 0.5)
        atrium = [[-0.12, 0.15], [-0.24, 0.11], [-0.36, 0.11], [-0.3, 0.19], [-0.19, 0.21]]
        scene.fill_polygon(
            self.build_jittered_curve(atrium, side, True), self.tissue_amplitude * rng.uniform(0.2, 1), 0.5
        )
        plexus = [[-0.11, 0.16], [-0.18, 0.135], [-0.25, 0.16], [-0.18, 0.2]]
        scene.fill_polygon(self.build_jittered_curve(plexus, side, True), rng.uniform(0.7, 2.5), 0.6)
        insula = [[0.17, 0.32], [0.13, 0.265], [0.03, 0.27], [-0.03, 0.32]]
        scene.draw_interface(self.build_jittered_curve(insula, side), rng.uniform(0.8, 3), 0.8)
        scene.draw_interface(
            self.build_jittered_curve([[-0.05, 0.135], [-0.14, 0.1], [-0.2, 0.02]], side),
            rng.uniform(0.8, 3),
            1.0,
        )
        for along, across in rng.uniform((-0.33, 0.04), (0.3, 0.24), (rng.integers(2, 9), 2)):
            sulcus = np.add([[-0.03, 0.0], [0.0, 0.0], [0.03, 0.0]], (along, across))
            scene.draw_interface(self.build_jittered_curve(sulcus, side), rng.uniform(0.3, 1.3), 0.5)

    def draw_thalami(self, is_visible: bool) -> Points | None:
        half_knots = np.array([[0.07, 0.03], [0.02, 0.085], [-0.06, 0.115], [-0.125, 0.085], [-0.15, 0.025]])
        knots = np.vstack([half_knots, half_knots[::-1] * (1, -1)]) * self.rng.uniform(0.88, 1.1, 2)
        outline = self.to_image_points(interpolate_curve(knots, closed=True))
        echo = self.tissue_amplitude * self.rng.uniform(0.45, 0.7)
        if not is_visible:
            return None
        self.scene.fill_polygon(outline, echo, 0.4)
        return outline

    def draw_cavum(self, posterior_x: float, anterior_x: float, half_width: float) -> Points:
        rng, wall_mm = self.rng, self.rng.uniform(0.45, 0.8)
        rear_half_width = half_width * rng.uniform(0.88, 1)
        inner_wall = np.array(
            [
                [posterior_x, rear_half_width],
                [(posterior_x + anterior_x) / 2, half_width],
                [anterior_x, half_width],
            ]
        )
        outline = self.to_image_points(np.vstack([inner_wall, inner_wall[::-1] * (1, -1)]))
        # Offset the walls from the cavity by half their thickness plus the axial point-spread width.
        wall_offset = (wall_mm / 2 + 0.15) / self.length_mm
        self.scene.fill_polygon(outline, self.tissue_amplitude * rng.uniform(0.1, 0.5))
        for side in (1, -1):
            wall = interpolate_curve(np.add(inner_wall, (0, wall_offset)) * (1, side), count=8)
            self.scene.draw_interface(self.to_image_points(wall), rng.uniform(1.8, 4.5), wall_mm)
        for end in (posterior_x - wall_offset, anterior_x + wall_offset):
            self.scene.draw_interface(
                self.to_image_points(np.linspace((end, -half_width), (end, half_width), 5)),
                rng.uniform(2, 8),
                wall_mm,
            )
        return outline

    def draw_falx(self, start: float, end: float, amplitude: float) -> None:
        self.scene.draw_interface(
            self.to_image_points(np.linspace((start, 0), (end, 0), 16)), amplitude, self.rng.uniform(0.4, 0.9)
        )


def simulate_fetal_head(
    seed: int,
    csp_width_mm: float | None = None,
    hc_mm: float | None = None,
    absent: bool = False,
    thalami: bool = True,
) -> SimulatedImage:
    """Simulate an axial head. `hc_mm` defaults to 19 to 35 weeks, and `csp_width_mm` to a normal width."""
    rng = np.random.default_rng([seed, 1])
    random_hc_mm, width_factor = rng.uniform(160, 310), rng.normal(1, 0.1)
    hc_mm = hc_mm or random_hc_mm
    length = rng.uniform(400, 520)
    angle = rng.normal(0, 0.17) + math.pi * rng.integers(2)
    head = RotatedBox(
        rng.uniform(375, 425), rng.uniform(290, 330), length, length * rng.uniform(0.74, 0.84), angle
    )
    scene = Scene(rng, hc_mm / head.circumference)
    brain = AxialBrain(scene, head)
    truth = {"hc_mm": hc_mm, "ofd_mm": brain.length_mm, "bpd_mm": head.width * scene.mm_per_pixel}
    width_mm = csp_width_mm or width_factor * compute_expected_csp_width_mm(truth["bpd_mm"])
    half_width = 0.0 if absent else width_mm / brain.length_mm / 2
    csp_posterior_x = rng.uniform(0.085, 0.11)
    csp_anterior_x = csp_posterior_x + rng.uniform(0.11, 0.15)

    scene.draw_uterus()
    brain.draw_skull()
    for side in (1, -1):
        brain.draw_hemisphere(side, half_width)
    shapes: dict[str, Points | None] = {
        "head": head.sample_ellipse(),
        "thalamus": brain.draw_thalami(thalami),
        "csp": None,
    }
    brain.draw_falx(-0.47, -0.15, rng.uniform(2, 5))
    brain.draw_falx(-0.15, csp_posterior_x, rng.uniform(0.7, 2.5))
    brain.draw_falx(
        csp_posterior_x if absent and rng.random() < 0.6 else csp_anterior_x + 0.02, 0.47, rng.uniform(2, 5)
    )
    if not absent:
        shapes["csp"] = brain.draw_cavum(csp_posterior_x, csp_anterior_x, half_width)
        truth |= {
            "csp_width_mm": width_mm,
            "csp_length_mm": (csp_anterior_x - csp_posterior_x) * brain.length_mm,
        }
    return SimulatedImage(simulate_scan(scene), scene.mm_per_pixel, truth, shapes)
