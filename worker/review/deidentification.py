"""Removes burned-in text and everything outside the head from an exported image."""

import cv2
import numpy as np
from numpy.typing import NDArray

GreyImage = NDArray[np.uint8]

# Grey levels between adjacent pixels. Rendered text exceeds this; an echo's edge spans several pixels.
MIN_TEXT_GRADIENT = 45
MIN_CHROMA_EXCESS = 48
MIN_TEXT_WIDTH_PX, MIN_TEXT_HEIGHT_PX = 12, 5


def mask_outside_head(pixels: NDArray[np.uint8], head_mask: NDArray[np.bool_]) -> GreyImage:
    """Return `pixels` in grey, with zeros outside `head_mask` and over any burned-in text."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.where(head_mask & ~_detect_burned_in_text(pixels, grey, head_mask), grey, 0).astype(np.uint8)


def _detect_burned_in_text(
    pixels: NDArray[np.uint8], grey: GreyImage, head_mask: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    stroke_mask = np.zeros(grey.shape, bool)
    stroke_mask[:, 1:] = cv2.absdiff(grey[:, 1:], grey[:, :-1]) > MIN_TEXT_GRADIENT
    if pixels.ndim == 3:
        # Relative to the head's chroma, because some scanners tint the tissue.
        chroma = np.ptp(pixels, axis=2)
        stroke_mask |= chroma > np.percentile(chroma[head_mask], 90) + MIN_CHROMA_EXCESS
    kernel_width = max(9, grey.shape[1] // 60)
    merged_strokes = cv2.morphologyEx(
        stroke_mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, kernel_width), np.uint8)
    )
    text_mask = np.zeros(grey.shape, bool)
    for left, top, width_px, height_px, _ in cv2.connectedComponentsWithStats(merged_strokes)[2][1:]:
        if width_px >= MIN_TEXT_WIDTH_PX and height_px >= MIN_TEXT_HEIGHT_PX:
            # Mask the bounding box: masking only the strokes would leave the text legible in black.
            text_mask[
                max(0, top - 3) : top + height_px + 3,
                max(0, left - kernel_width) : left + width_px + kernel_width,
            ] = True
    return text_mask
