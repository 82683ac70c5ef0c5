"""Renders text as grey pixels. Words are cached, since results repeat nearly all of them."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

LINE_HEIGHT = 1.35
# The built-in font has little beyond ASCII.
ASCII_SUBSTITUTIONS = str.maketrans({"²": "2"})


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=4096)
def _render_word(word: str, size: int, brightness: int) -> NDArray[np.uint8]:
    """Render `word` with a trailing space."""
    image = Image.new("L", (round(_load_font(size).getlength(word) + 0.3 * size), round(LINE_HEIGHT * size)))
    ImageDraw.Draw(image).text((0, 0), word, brightness, _load_font(size))
    return np.asarray(image)


def render_words(text: str, size: int, brightness: int) -> list[NDArray[np.uint8]]:
    return [_render_word(word, size, brightness) for word in text.translate(ASCII_SUBSTITUTIONS).split()]


def wrap_lines(bitmaps: Iterable[NDArray[np.uint8]], width: int) -> list[NDArray[np.uint8]]:
    """Concatenate `bitmaps` of equal height into rows of `width` pixels."""
    rows: list[NDArray[np.uint8]] = []
    x = width
    for bitmap in bitmaps:
        bitmap = bitmap[:, :width]
        if x + bitmap.shape[1] > width:
            rows.append(np.zeros((bitmap.shape[0], width), np.uint8))
            x = 0
        rows[-1][:, x : x + bitmap.shape[1]] = bitmap
        x += bitmap.shape[1]
    return rows


@lru_cache(maxsize=64)
def render_paragraph(text: str, size: int, brightness: int, width: int) -> list[NDArray[np.uint8]]:
    return wrap_lines(render_words(text, size, brightness), width)


def join_cells(cells: Sequence[Sequence[NDArray[np.uint8]]]) -> NDArray[np.uint8]:
    """Set paragraphs side by side as one table row, with their first lines on one baseline."""
    line_height = max(len(lines[0]) for lines in cells)
    offsets = [round((line_height - len(lines[0])) / LINE_HEIGHT) for lines in cells]
    blocks = [
        np.pad(np.vstack(lines), ((offset, 0), (0, 0))) for lines, offset in zip(cells, offsets, strict=True)
    ]
    height = max(map(len, blocks))
    return np.hstack([np.pad(block, ((0, height - len(block)), (0, 0))) for block in blocks])
