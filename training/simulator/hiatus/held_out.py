"""The style that is never trained on: overlapping ellipsoids in a depth buffer, lit like wax.

It takes only a pelvic floor's geometry, and shares no contrast, texture, lighting or box code with the
training styles. Do not adjust it to improve a model's score.
"""

import math

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from training.simulator.hiatus.anatomy import GRID_SHAPE, GRID_SIZE, PelvicFloor
from training.simulator.scene import Field

PARTICLE_COUNT = 2400


def assign_brightness(
    floor: PelvicFloor, centres: np.ndarray, is_in_hiatus: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each particle's brightness. The hiatus is 0.6 to 0.7 times as bright as the muscle."""
    brightness = rng.lognormal(0, 0.2, len(centres))
    vagina = floor.vagina.to_local_points(centres) / (floor.vagina.length / 2, floor.vagina.width / 2)
    stripes = np.sign(np.sin(rng.uniform(3, 5) * vagina[:, 1] + 2 * np.abs(vagina[:, 0]) + rng.uniform(0, 6)))
    brightness *= np.where(np.abs(vagina[:, 1]) < 1, 1 + 0.45 * stripes, 1)
    anal_radii = floor.anal_canal.compute_relative_radii(centres)
    brightness *= np.where(anal_radii < 1, 1 + 0.35 * np.cos(9 * anal_radii), 1)
    brightness[floor.urethra.compute_relative_radii(centres) < 0.75] *= rng.choice([0.05, 0.7, 1.6])
    if floor.prolapse:
        brightness[floor.prolapse.compute_relative_radii(centres) < 1] = rng.choice([0.15, 1.1])
    for pocket in rng.choice(centres[is_in_hiatus], 3):
        brightness[np.hypot(*((centres - pocket) / (2, 1)).T) < 5] = 0.02
    brightness *= rng.uniform(0.6, 0.7) / brightness[is_in_hiatus].mean()
    brightness[~is_in_hiatus] = rng.lognormal(0, 0.07, np.count_nonzero(~is_in_hiatus))
    for defect in floor.muscle_defects:
        brightness[~is_in_hiatus & (defect.compute_relative_radii(centres) < 1)] *= 0.8
    for gap in rng.choice(floor.outline, 2):
        brightness[np.hypot(*(centres - gap).T) < 15] = rng.uniform(0.88, 0.96)
    return brightness


def draw_box(rng: np.random.Generator) -> Field:
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (GRID_SIZE - 45) + 22
    box = np.zeros(GRID_SHAPE, np.uint8)
    cv2.polylines(cv2.fillConvexPoly(box, corners, 1), [corners], True, 1, 42)
    for _ in range(rng.integers(0, 14)):
        inset = int(rng.exponential(4))
        centre = int(rng.integers(GRID_SIZE)), inset if rng.random() < 0.5 else GRID_SIZE - inset
        cv2.circle(box, centre, int(rng.integers(2, 10)), 0, cv2.FILLED)
    return gaussian_filter(box.astype(np.float32), 1)


def render_particles(floor: PelvicFloor, rng: np.random.Generator) -> Field:
    """Return brightness from 0 to 1."""
    centres = rng.uniform(0, GRID_SIZE, (PARTICLE_COUNT, 2))
    polygon = floor.outline.astype(np.float32)
    is_in_hiatus = np.array([cv2.pointPolygonTest(polygon, centre, False) > 0 for centre in centres.tolist()])
    brightness = assign_brightness(floor, centres, is_in_hiatus, rng)
    tangents = np.roll(floor.outline, -3, 0) - np.roll(floor.outline, 3, 0)
    distances, nearest_indices = KDTree(floor.outline).query(centres)
    albedo, depth = np.full(GRID_SHAPE, 0.7, np.float32), np.zeros(GRID_SHAPE, np.float32)
    for index, elevation in enumerate(np.sort(rng.random(PARTICLE_COUNT)).tolist()):
        follows_muscle = not is_in_hiatus[index] or distances[index] < 6
        degrees = (
            math.degrees(math.atan2(*tangents[nearest_indices[index], ::-1]))
            if follows_muscle
            else rng.normal(0, 25)
        )
        ellipse = centres[index].tolist(), (11 if is_in_hiatus[index] else 24, 7), degrees
        cv2.ellipse(albedo, ellipse, float(brightness[index]), cv2.FILLED)
        cv2.ellipse(depth, ellipse, float(4 * elevation + 7 * brightness[index]), cv2.FILLED)
    surface = gaussian_filter(depth, 1.8)
    normals = np.dstack(
        [-cv2.Scharr(surface, -1, 1, 0) / 32, -cv2.Scharr(surface, -1, 0, 1) / 32, np.ones(GRID_SHAPE)]
    )
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    azimuth = rng.uniform(0, math.tau)
    light = np.array([0.6 * math.cos(azimuth), 0.6 * math.sin(azimuth), 0.8])
    halfway = np.add(light, (0, 0, 1)) / math.sqrt(3.6)
    colour = gaussian_filter(albedo, 1.3) * (0.35 + 0.55 * normals @ light + 0.14 * (normals @ halfway) ** 90)
    return (rng.uniform(0.7, 0.95) * colour * draw_box(rng)).astype(np.float32)
