"""Draws outlines and calipers on a frame, and all text in a caption below it."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dicom_io.header import PRODUCT
from dicom_io.results import text_rendering
from dicom_io.results.codes import Colour, Structure
from dicom_io.results.raster import Point

MIN_WIDTH_PX, MAX_SIDE_PX = 900, 2048
FLAGGED_COLOUR, UNFLAGGED_COLOUR = (255, 150, 30), (110, 110, 110)
FRACTION_BITS = 4
GREY_LEVEL_COUNT = 224
Shape = tuple[Structure, Sequence[Point]]
"""A structure, and points in pixels of the frame."""


@dataclass(frozen=True)
class Annotation:
    outlines: Sequence[Shape]
    calipers: Sequence[Shape]
    """The first is also shown in a magnified inset, if it is short."""
    headline: str
    flagged: bool
    measurements: Sequence[tuple[str, str, str]]
    """Label, formatted value and details. Those with details get a table row; the others share a line."""
    notes: Sequence[str]
    footnotes: Sequence[str]
    aspect: float = 1.0


def draw_rgb(frame: NDArray[np.uint8], annotation: Annotation) -> NDArray[np.uint8]:
    """Return the annotated frame as RGB pixels."""

    def copy_as_rgb(pixels: NDArray[np.uint8], destination: NDArray[np.uint8]) -> None:
        if pixels.ndim == 3:
            destination[:] = pixels
        else:
            cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB, destination)

    return _compose_overlay(frame, annotation, (3,), copy_as_rgb, lambda colour: colour)


def draw_png(frame: NDArray[np.uint8], annotation: Annotation) -> bytes:
    """Return the annotated frame in grey, as an uncompressed palette PNG.

    Speckle hardly compresses: deflating RGB takes longer than the analysis, and saves a quarter.
    """
    palette_indices: dict[Colour, int] = {}

    def copy_as_indices(pixels: NDArray[np.uint8], destination: NDArray[np.uint8]) -> None:
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
        cv2.convertScaleAbs(grey, destination, (GREY_LEVEL_COUNT - 1) / 255)

    image = Image.fromarray(
        _compose_overlay(
            frame,
            annotation,
            (),
            copy_as_indices,
            lambda colour: palette_indices.setdefault(colour, GREY_LEVEL_COUNT + len(palette_indices)),
        )
    )
    greys = np.linspace(0, 255, GREY_LEVEL_COUNT).round().astype(np.uint8).repeat(3)
    image.putpalette(greys.tobytes() + bytes(value for colour in palette_indices for value in colour))
    buffer = io.BytesIO()
    metadata = PngInfo()
    metadata.add_text("Software", PRODUCT)
    image.save(buffer, "PNG", compress_level=0, pnginfo=metadata)
    return buffer.getvalue()


def _compose_overlay(
    frame: NDArray[np.uint8],
    annotation: Annotation,
    channels: tuple[int, ...],
    copy_pixels: Callable[[NDArray[np.uint8], NDArray[np.uint8]], None],
    get_pixel_value: Callable[[Colour], Colour | int],
) -> NDArray[np.uint8]:
    image, scale = _resize_to_square_pixels(frame, annotation.aspect)
    height, width = image.shape[:2]
    scale_unit = max(width / 1100, 0.9)
    margin, inset_side = round(16 * scale_unit), round(176 * scale_unit)
    calipers = [(structure, _scale_points(ends, scale)) for structure, ends in annotation.calipers]
    inset_crop = _crop_inset(image, calipers[0][1], inset_side) if calipers else None
    caption = _render_caption(
        annotation, width - 3 * margin - (inset_side + margin if inset_crop else 0), scale_unit
    )

    band = np.zeros((max(len(caption), inset_side if inset_crop else 0) + 2 * margin, width), np.uint8)
    band[0] = 70
    band[margin : margin + len(caption), 2 * margin : 2 * margin + caption.shape[1]] = caption
    canvas = np.empty((height + len(band), width, *channels), np.uint8)
    copy_pixels(image, canvas[:height])
    copy_pixels(band, canvas[height:])
    canvas[height + margin : -margin, margin // 2 : margin] = get_pixel_value(
        FLAGGED_COLOUR if annotation.flagged else UNFLAGGED_COLOUR
    )

    for structure, points in annotation.outlines:
        corners = _scale_points(points, scale)
        strokes = (
            _split_into_dashes(corners, 7 * scale_unit)
            if structure.hollow
            else np.vstack([corners, corners[:1]])[np.newaxis]
        )
        _draw_strokes(canvas[:height], strokes, get_pixel_value(structure.colour), scale_unit)
    for structure, ends in calipers:
        _draw_strokes(
            canvas[:height],
            _build_caliper_strokes(ends, 6 * scale_unit),
            get_pixel_value(structure.colour),
            2 * scale_unit,
        )
    if inset_crop:
        inset = np.empty((inset_side, inset_side, *channels), np.uint8)
        copy_pixels(inset_crop[0], inset)
        _draw_strokes(
            inset,
            _build_caliper_strokes(inset_crop[1], 7 * scale_unit),
            get_pixel_value(calipers[0][0].colour),
            scale_unit,
        )
        canvas[height + margin : height + margin + inset_side, -margin - inset_side : -margin] = inset
    return canvas


def _resize_to_square_pixels(
    frame: NDArray[np.uint8], aspect: float
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    size = np.array(frame.shape[1::-1])
    target_size = size * np.maximum([1 / aspect, aspect], 1.0)
    target_size *= min(max(1, MIN_WIDTH_PX / target_size[0]), MAX_SIDE_PX / target_size.max())
    width, height = np.maximum(target_size.round(), 1).astype(int).tolist()
    if (width, height) != tuple(size):
        frame = cv2.resize(
            frame, (width, height), interpolation=cv2.INTER_AREA if width < size[0] else cv2.INTER_LINEAR
        )
    if width < MIN_WIDTH_PX:
        frame = cv2.copyMakeBorder(frame, 0, 0, 0, MIN_WIDTH_PX - width, cv2.BORDER_CONSTANT)
    return frame, np.array([width, height]) / size


def _scale_points(points: Sequence[Point], scale: NDArray[np.float64]) -> NDArray[np.float64]:
    return (np.array(points) + 0.5) * scale - 0.5


def _crop_inset(
    image: NDArray[np.uint8], ends: NDArray[np.float64], side: int
) -> tuple[NDArray[np.uint8], NDArray[np.float64]] | None:
    """Return a magnified crop around a small caliper, and its ends there. None if it is too long."""
    zoom = min(side / (2.5 * max(float(np.linalg.norm(ends[1] - ends[0])), 1)), 3)
    if zoom < 1:
        return None
    shift = side / 2 - ends.mean(axis=0) * zoom
    matrix = np.array([[zoom, 0, shift[0]], [0, zoom, shift[1]]])
    return cv2.warpAffine(image, matrix, (side, side)), ends * zoom + shift


def _render_caption(annotation: Annotation, width: int, scale_unit: float) -> NDArray[np.uint8]:
    large, medium, small = (round(size * scale_unit) for size in (26, 19, 15))
    gap = np.zeros((round(7 * scale_unit), width), np.uint8)
    rows = [*text_rendering.render_paragraph(annotation.headline, large, 255, width), gap]
    label_width, value_width = round(7.5 * medium), round(6.5 * medium)
    inline_cells = []
    for label, value, details in annotation.measurements:
        if details:
            cells = (
                text_rendering.render_paragraph(label, medium, 165, label_width),
                text_rendering.render_paragraph(value, medium, 255, value_width),
                text_rendering.render_paragraph(details, small, 200, width - label_width - value_width),
            )
            rows.append(text_rendering.join_cells(cells))
        else:
            words = text_rendering.render_words(label, small, 165) + text_rendering.render_words(
                value, small, 255
            )
            inline_cells.append(np.pad(np.hstack(words), ((0, 0), (0, small))))
    rows += [*text_rendering.wrap_lines(inline_cells, width), gap]
    for paragraphs, brightness in ((annotation.notes, 235), (annotation.footnotes, 165)):
        for paragraph in paragraphs:
            rows += text_rendering.render_paragraph(paragraph, small, brightness, width)
    return np.vstack(rows)


def _split_into_dashes(corners: NDArray[np.float64], length: float) -> NDArray[np.float64]:
    closed_polygon = np.vstack([corners, corners[:1]])
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(closed_polygon, axis=0), axis=1).cumsum()]
    ends = np.arange(0, arc_lengths[-1], 2 * length)[:, np.newaxis] + (0, length)
    return np.stack([np.interp(ends, arc_lengths, closed_polygon[:, axis]) for axis in (0, 1)], axis=-1)


def _build_caliper_strokes(ends: NDArray[np.float64], arm_length: float) -> NDArray[np.float64]:
    """Return a bar along the wall and an outward stem at each end, so that the span stays visible."""
    along = (ends[1] - ends[0]) * arm_length / max(float(np.linalg.norm(ends[1] - ends[0])), 1e-6)
    across = np.array([-along[1], along[0]])
    bars = [(end - across, end + across) for end in ends]
    return np.array([*bars, (ends[0], ends[0] - 2 * along), (ends[1], ends[1] + 2 * along)])


def _draw_strokes(
    canvas: NDArray[np.uint8], strokes: NDArray[np.float64], pixel_value: Colour | int, width: float
) -> None:
    fixed_point_strokes = (strokes * (1 << FRACTION_BITS)).round().astype(np.int32)
    # Palette indices cannot be blended.
    line_type = cv2.LINE_8 if isinstance(pixel_value, int) else cv2.LINE_AA
    cv2.polylines(canvas, fixed_point_strokes, False, pixel_value, round(width), line_type, FRACTION_BITS)
