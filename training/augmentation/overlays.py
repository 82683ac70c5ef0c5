"""Burnt-in calipers, text and colour flow. The `draw_` functions modify their argument."""

import math
import string

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import Points, RotatedBox


def draw_dots(pixels: GreyImage, points: Points, radius: int, grey_level: int) -> None:
    for x, y in points.round().astype(int).tolist():
        cv2.rectangle(
            pixels,
            (x - radius // 2, y - radius // 2),
            (x + (radius + 1) // 2, y + (radius + 1) // 2),
            grey_level,
            -1,
        )


def draw_caliper(pixels: GreyImage, ends: Points, rng: np.random.Generator) -> None:
    grey_level, size = int(rng.integers(180, 256)), round(max(pixels.shape) * rng.uniform(0.009, 0.02))
    marker_type = int(rng.choice([cv2.MARKER_CROSS, cv2.MARKER_TILTED_CROSS], p=[0.75, 0.25]))
    for end in ends.round().astype(int).tolist():
        cv2.drawMarker(pixels, end, grey_level, marker_type, size, int(rng.integers(1, 3)))
    if rng.random() < 0.7:
        count = int(math.dist(*ends) / (size * rng.uniform(0.5, 1.2))) + 2
        draw_dots(pixels, np.linspace(ends[0], ends[1], count), int(rng.integers(0, 3)), grey_level)


def draw_text(pixels: GreyImage, rng: np.random.Generator) -> None:
    rows, columns = pixels.shape
    text = "".join(rng.choice(list(string.ascii_uppercase + string.digits + "  ."), rng.integers(2, 14)))
    origin = int(rng.integers(columns)), int(rng.integers(rows))
    cv2.putText(
        pixels,
        text,
        origin,
        cv2.FONT_HERSHEY_SIMPLEX,
        columns * rng.uniform(4e-4, 9e-4),
        int(rng.integers(160, 256)),
        1,
    )


def add_overlays(
    pixels: GreyImage,
    head: RotatedBox | None,
    cavum: RotatedBox | None,
    rng: np.random.Generator,
    probability: float = 0.55,
) -> GreyImage:
    """Return a copy with biometry overlays, placed too imprecisely for a network to copy."""
    pixels = pixels.copy()
    for _ in range(rng.integers(0, 5)):
        draw_text(pixels, rng)
    if head is None:
        return pixels
    length, width = np.array([head.length, head.width]) * rng.normal(1, 0.025, 2)
    overlay_ellipse = RotatedBox(head.x, head.y, length, width, head.angle + rng.normal(0, 0.04))
    if rng.random() < probability:
        draw_dots(
            pixels,
            overlay_ellipse.sample_ellipse(int(rng.integers(50, 170))),
            round(rng.uniform(0, 0.005) * head.length),
            int(rng.integers(180, 256)),
        )
    for angle in (math.pi / 2, 0):
        if rng.random() < probability:
            draw_caliper(
                pixels, overlay_ellipse.compute_ellipse_points(np.array([angle, angle + math.pi])), rng
            )
    if cavum is not None and rng.random() < probability:
        caliper_offsets = np.array([[0, -0.5], [0, 0.5]]) * cavum.width * rng.normal(1, 0.2)
        draw_caliper(
            pixels, cavum.to_image_points(np.add(caliper_offsets, (rng.normal(0, cavum.length / 6), 0))), rng
        )
    return pixels


def add_colour_flow(pixels: GreyImage, head: RotatedBox, rng: np.random.Generator) -> GreyImage:
    """Return a copy with a Doppler box and vessels, as they look after conversion to grey."""
    pixels = pixels.copy()
    centre = np.array([head.x, head.y]) + rng.normal(0, 0.1 * head.width, 2)
    half_size = head.width * rng.uniform(0.25, 0.6, 2)
    top_left, bottom_right = np.array([centre - half_size, centre + half_size]).astype(int).tolist()
    cv2.rectangle(pixels, top_left, bottom_right, int(rng.integers(120, 256)), 1)
    for _ in range(rng.integers(2, 10)):
        steps = rng.normal(0, 0.04, 2) + rng.normal(0, 0.025, (rng.integers(2, 7), 2))
        vessel = centre + rng.normal(0, 0.4, 2) * half_size + steps.cumsum(0) * head.width
        level, thickness = rng.integers(40, 170), head.width * rng.uniform(0.015, 0.08)
        for level_factor, thickness_factor in ((1, 1), (rng.uniform(1, 1.5), 0.5)):
            cv2.polylines(
                pixels,
                [vessel.astype(np.int32)],
                False,
                int(level * level_factor),
                max(round(thickness * thickness_factor), 1),
            )
    return pixels
