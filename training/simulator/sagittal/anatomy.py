"""The geometry of a fetal head in the mid-sagittal plane, as tissue regions and interfaces."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from models.imaging.geometry import Points, RotatedBox
from training.simulator.fields import build_box
from training.simulator.scene import interpolate_curve

IMAGE_SHAPE = (288, 384)
Anomaly = Literal["agenesis", "partial", "no-csp"]
Tissue = Literal["amnion", "skin", "brain", "fluid", "deep-grey", "vermis", "cistern", "callosum", "cavum"]
Interface = Literal["bone", "sulcus", "plexus", "callosal-roof", "callosal-floor"]
# The corpus callosum's centre line from rostrum to splenium, and its relative thickness there.
ARCH = np.array(
    [[0.16, -0.03], [0.215, -0.07], [0.15, -0.135], [0.04, -0.16], [-0.08, -0.15], [-0.165, -0.085]]
)
ARCH_THICKNESS = np.array([0.55, 1.25, 1.0, 0.85, 0.85, 1.3])
FACE = [[0.44, -0.1], [0.53, 0.1], [0.6, 0.24], [0.53, 0.33], [0.5, 0.55], [0.1, 0.75], [-0.3, 0.7]]
SKULL_BASE = [[0.47, 0.08], [0.25, 0.12], [0.08, 0.19], [-0.02, 0.38], [0.1, 0.5], [0.42, 0.35]]
FACIAL_BONES = (
    [[0.48, 0.31], [0.35, 0.3], [0.22, 0.33]],
    [[0.49, 0.1], [0.56, 0.2]],
    [[0.47, 0.5], [0.4, 0.53]],
)
MIDLINE_REGIONS: tuple[tuple[Tissue, list[list[float]]], ...] = (
    ("fluid", [[-0.14, 0.3], [-0.25, 0.14], [-0.34, 0.2], [-0.27, 0.3]]),
    ("cistern", [[-0.1, -0.03], [-0.21, -0.04], [-0.27, 0.07], [-0.14, 0.12]]),
    ("cistern", [[0.17, 0.04], [0.08, 0.05], [0.03, 0.2], [0.14, 0.14]]),
    (
        "deep-grey",
        [[0.02, 0.04], [0.04, 0.18], [-0.03, 0.3], [-0.07, 0.5], [-0.13, 0.4], [-0.1, 0.2], [-0.08, 0.04]],
    ),
    ("vermis", [[-0.13, 0.12], [-0.2, 0.06], [-0.29, 0.14], [-0.22, 0.26], [-0.14, 0.24]]),
    ("fluid", [[-0.1, 0.15], [-0.15, 0.18], [-0.11, 0.22]]),
    ("deep-grey", [[0.09, 0.02], [0.02, -0.07], [-0.08, -0.04], [-0.04, 0.06], [0.05, 0.09]]),
)


@dataclass(frozen=True)
class Region:
    tissue: Tissue
    polygon: Points


@dataclass(frozen=True)
class Boundary:
    interface: Interface
    line: Points
    thickness_mm: float


class SagittalHead:
    """Knots are in head lengths from the head's centre: x is towards the face, and y towards the neck."""

    def __init__(self, rng: np.random.Generator, anomaly: Anomaly | None, shows_midline: bool = True) -> None:
        self.rng, (rows, columns) = rng, IMAGE_SHAPE
        self.facing = int(rng.choice([-1, 1]))
        # The probe is usually over the vertex or the forehead.
        tilt = rng.choice(
            [rng.normal(0, 0.35), -self.facing * rng.uniform(0.3, 1.4), rng.uniform(-2, 2)],
            p=[0.55, 0.35, 0.1],
        )
        length = columns * rng.uniform(0.5, 0.85)
        x, y = rng.uniform(0.42, 0.58) * columns, rng.uniform(0.45, 0.6) * rows
        self.skull = RotatedBox(x, y, length, length * rng.uniform(0.74, 0.9), float(tilt))
        self.mm_per_pixel = rng.uniform(58, 112) / length
        self.stretch, self.shift = rng.normal(1, 0.07, 2), rng.normal(0, 0.022, 2)
        self.layers: list[Region | Boundary] = []
        """In drawing order: a later layer covers an earlier one."""
        self.shapes: dict[str, Points | None] = {
            "head": self.skull.sample_ellipse(),
            "csp": None,
            "corpus-callosum": None,
        }
        self.add_skull()
        self.add_sulci(is_radial=anomaly == "agenesis" and rng.random() < 0.7)
        if shows_midline:
            self.layers += [
                Region(tissue, self.build_curve(knots, True, 0.012)) for tissue, knots in MIDLINE_REGIONS
            ]
            self.add_boundary("sulcus", [[-0.2, 0], [-0.3, 0.06], [-0.42, 0.13]], 1)
            self.add_commissure(anomaly)

    def to_image_points(self, offsets: ArrayLike) -> Points:
        deformed_offsets = np.asarray(offsets, float) * self.stretch + self.shift
        return self.skull.to_image_points(deformed_offsets * (self.facing, 1) * self.skull.length)

    def build_curve(self, knots: ArrayLike, closed: bool = False, jitter: float = 0.008) -> Points:
        jittered_knots = np.asarray(knots) + self.rng.normal(0, jitter, np.shape(knots))
        return self.to_image_points(
            interpolate_curve(jittered_knots, closed, max(12, 4 * len(jittered_knots)))
        )

    def add_boundary(
        self, interface: Interface, knots: ArrayLike, thickness_mm: float, jitter: float = 0.008
    ) -> None:
        self.layers.append(Boundary(interface, self.build_curve(knots, jitter=jitter), thickness_mm))

    def add_skull(self) -> None:
        rng, ellipse, centre = self.rng, self.skull.sample_ellipse(), (self.skull.x, self.skull.y)
        self.layers += [
            Region("amnion", self.build_curve(np.array(FACE) * 1.15, True)),
            Region("skin", self.build_curve(FACE, True)),
            Region("skin", (ellipse - centre) * rng.uniform(1.03, 1.08) + centre),
            Region("brain", ellipse),
            Region("skin", self.build_curve(SKULL_BASE, True, 0.015)),
        ]
        bone_mm = rng.uniform(0.014, 0.03) * self.skull.length * self.mm_per_pixel
        # The beam passes through the sagittal suture or a fontanelle, so the vault has gaps.
        joints = np.sort(rng.uniform(0.75, 2.2, 5)) * math.pi
        for start, end in zip([0.7 * math.pi, *joints], [*joints, 2.25 * math.pi], strict=True):
            plate = self.skull.compute_ellipse_points(np.linspace(start + 0.04, end - 0.04, 12))
            self.layers.append(Boundary("bone", plate, bone_mm))
        for bone in (SKULL_BASE[:3], SKULL_BASE[2:4], *FACIAL_BONES):
            self.add_boundary("bone", bone, bone_mm, 0.015)

    def add_sulci(self, is_radial: bool) -> None:
        """Add the sulci. Without a corpus callosum they are radial, with no cingulate sulcus."""
        rng = self.rng
        if not is_radial and rng.random() < 0.7:
            cingulate = interpolate_curve(ARCH[1:] * rng.uniform(1.35, 1.7), count=12)
            self.add_boundary(
                "sulcus", cingulate[rng.integers(4) : rng.integers(7, 13)], 0.7, rng.uniform(0, 0.016)
            )
        for angle in rng.uniform(0.9 * math.pi, 2.05 * math.pi, rng.integers(0, 12)):
            radii = np.linspace(0.16 if is_radial else rng.uniform(0.23, 0.3), rng.uniform(0.3, 0.38), 4)
            angles = angle + np.linspace(0, rng.normal(0, 0.05 if is_radial else 0.35), 4)
            self.add_boundary("sulcus", (radii * [np.cos(angles), 0.9 * np.sin(angles)]).T, 0.6, 0.011)

    def add_commissure(self, anomaly: Anomaly | None) -> None:
        rng = self.rng
        knots = (ARCH - (0, -0.08)) * (1, rng.uniform(0.65, 1.15)) + (0, -0.08)
        centre_line = interpolate_curve(knots + rng.normal(0, 0.007, ARCH.shape))
        tangents = np.gradient(centre_line, axis=0)
        normals = tangents[:, ::-1] * (-1, 1) / np.linalg.norm(tangents, axis=1, keepdims=True)
        half_thickness = interpolate_curve(ARCH_THICKNESS * rng.lognormal(0, 0.1, 6)) * rng.uniform(
            0.012, 0.021
        )
        half_thickness[[0, -1]] *= 0.5
        roof, floor = (centre_line + sign * normals * half_thickness[:, None] for sign in (1, -1))
        fornix = np.array(
            [
                floor[12] + (-0.1, 0.085),
                floor[29] + (0, 0.055),
                floor[39] + (0, 0.04),
                floor[47] + (0.03, 0.07),
            ]
        )
        self.add_boundary("plexus", fornix, rng.uniform(0.8, 2.2))
        if anomaly in (None, "partial"):
            self.add_cavum(floor, normals)
        elif rng.random() < 0.4:
            # A raised third ventricle or a cyst: fluid, but no cavum.
            cyst = build_box(rng.uniform((-0.12, -0.1), (0.02, 0)), rng.uniform(0.06, 0.16, 2))
            self.layers.append(Region("fluid", self.build_curve(cyst.sample_ellipse(6), True)))
        if anomaly != "agenesis":
            end = rng.integers(26, 40) if anomaly == "partial" else None
            roof, floor = self.to_image_points(roof[:end]), self.to_image_points(floor[:end])
            outline = self.shapes["corpus-callosum"] = np.vstack([roof, floor[::-1]])
            self.layers += [
                Region("callosum", outline),
                Boundary("callosal-roof", np.vstack([roof, floor[-1:]]), rng.uniform(0.4, 0.9)),
                Boundary("callosal-floor", floor, rng.uniform(0.3, 0.6)),
            ]

    def add_cavum(self, callosal_floor: Points, normals: Points) -> None:
        """Add a triangle or a comma under the arch. A cavum vergae extends it backwards."""
        rng, end = self.rng, self.rng.integers(30, 46)
        roof = callosal_floor[3:end]
        knots = [
            roof[-1],
            callosal_floor[(end + 20) // 2] - normals[(end + 20) // 2] * rng.uniform(0.022, 0.065),
            roof[0] + (-rng.uniform(0.04, 0.07), rng.uniform(-0.025, 0.015)),
            roof[0],
        ]
        floor = interpolate_curve(knots, count=20)[1:-1]
        outline = self.shapes["csp"] = self.to_image_points(np.vstack([roof, floor]))
        self.layers += [
            Region("cavum", outline),
            Boundary(
                "callosal-floor", self.to_image_points(floor + np.array([0, 0.004])), rng.uniform(0.4, 1)
            ),
        ]
