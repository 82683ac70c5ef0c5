"""Evidence in the pixels that an image was resized after its ultrasound regions were written.

A scanner draws echoes only inside its regions. If speckle continues across a region's edge into an
area that no region covers, the region no longer describes the image, and neither does its scale.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from dicom_io.calibration import (
    EDGE_TOLERANCE_PX,
    MAX_COLOUR_BOX_FRACTION,
    TISSUE,
    WAVEFORM,
    Box,
    Pane,
    get_box_area,
    get_region_box,
    list_regions,
)
from dicom_io.parsing import get_integer

CELL_PX = 4
BAND_CELLS = 3
"""The depth of the band that is examined on each side of an edge."""
GAP_CELLS = EDGE_TOLERANCE_PX // CELL_PX
MAX_BACKGROUND_LEVEL = 64
MIN_ECHO_LEVEL = 3
"""Grey levels above the background."""
MIN_RUN_CELLS = 11
"""Longer than a line of text is high, or a grey bar wide."""
MIN_CORRELATION = 0.5
MAX_RELATIVE_DIFFERENCE = 0.45
"""Between the two sides of an edge. A short run beside a panel of text may correlate by chance."""
MIN_SPECKLE_LEVEL = 0.12
"""See `_measure_speckle`. A grey bar or a gradient background changes in one direction, and has none."""


def has_uncovered_margin(dataset: Dataset, panes: Sequence[Pane], rows: int, columns: int) -> bool:
    """Return whether `has_echoes_outside_regions` has anything to examine, without decoding a frame."""
    margin = (BAND_CELLS + GAP_CELLS) * CELL_PX
    return any(
        max(left, top, columns - right, rows - bottom) >= margin
        for left, top, right, bottom in _list_tissue_boxes(dataset, panes, rows * columns)
    )


def has_echoes_outside_regions(
    dataset: Dataset, panes: Sequence[Pane], frame: NDArray[np.uint8], downscale_factor: int
) -> bool:
    """Return whether `frame`, decoded at 1/`downscale_factor` of its size, has echoes outside `panes`."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame
    scale = downscale_factor / CELL_PX
    cells = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    background = np.bincount(cells[::2, ::2].ravel())[:MAX_BACKGROUND_LEVEL].argmax()
    levels = cells.astype(np.float32) - background
    uncovered_mask = np.ones(cells.shape, bool)
    for region in list_regions(dataset):
        # A waveform region holds a trace, and explains no echoes.
        if get_integer(region, "RegionSpatialFormat") == WAVEFORM:
            continue
        left, top, right, bottom = (max(edge, 0) // CELL_PX for edge in get_region_box(region))
        uncovered_mask[top:bottom, left:right] = False

    for box in _list_tissue_boxes(dataset, panes, grey.size * downscale_factor**2):
        left, top, right, bottom = (edge // CELL_PX for edge in box)
        height, width = cells.shape
        # Each view turns one edge into a right-hand edge at the given column.
        views = (
            (levels[top:bottom], uncovered_mask[top:bottom], right),
            (levels[top:bottom, ::-1], uncovered_mask[top:bottom, ::-1], width - left),
            (levels.T[left:right], uncovered_mask.T[left:right], bottom),
            (levels.T[left:right, ::-1], uncovered_mask.T[left:right, ::-1], height - top),
        )
        if any(_has_echoes_across_edge(*view) for view in views):
            return True
    return False


def _list_tissue_boxes(dataset: Dataset, panes: Sequence[Pane], area_px: int) -> list[Box]:
    """Return the boxes that must contain all echoes.

    Tissue continues outside a colour flow box. Some scanners give that data type to the whole 2D area.
    """
    has_tissue = any(get_integer(region, "RegionDataType") == TISSUE for region in list_regions(dataset))
    min_area_px = 0 if has_tissue else MAX_COLOUR_BOX_FRACTION * area_px
    return [pane.box for pane in panes if pane.spacing_mm and get_box_area(pane.box) > min_area_px]


def _has_echoes_across_edge(
    levels: NDArray[np.float32], uncovered_mask: NDArray[np.bool_], edge: int
) -> bool:
    outer_start, outer_stop = edge + GAP_CELLS, edge + GAP_CELLS + BAND_CELLS
    if edge < BAND_CELLS or outer_stop > levels.shape[1]:
        return False
    is_echo = levels[:, edge - BAND_CELLS : outer_stop].min(axis=1) >= MIN_ECHO_LEVEL
    is_echo &= uncovered_mask[:, outer_start:outer_stop].all(axis=1)
    # Each run loses its two end cells, which may be only partly inside a grey bar.
    in_run = cv2.erode(is_echo.astype(np.uint8)[:, None], np.ones((MIN_RUN_CELLS + 2, 1), np.uint8))
    in_run = cv2.dilate(in_run, np.ones((MIN_RUN_CELLS, 1), np.uint8))[:, 0].astype(bool)
    if in_run.sum() < MIN_RUN_CELLS:
        return False
    inner, outer = levels[:, edge - 1], levels[:, outer_start]
    if min(_measure_speckle(profile, in_run) for profile in (inner, outer)) < MIN_SPECKLE_LEVEL:
        return False
    inner, outer = inner[in_run], outer[in_run]
    is_similar = np.abs(inner - outer).sum() <= MAX_RELATIVE_DIFFERENCE * (inner + outer).sum() / 2
    return bool(is_similar and np.corrcoef(inner, outer)[0, 1] >= MIN_CORRELATION)


def _measure_speckle(profile: NDArray[np.float32], in_run: NDArray[np.bool_]) -> float:
    """Return the mean rise or the mean fall between adjacent cells, whichever is less."""
    steps = np.diff(profile)[in_run[1:] & in_run[:-1]]
    return float(min(steps.clip(min=0).mean(), -steps.clip(max=0).mean()))
