"""The 2D regions (panes) of an image and their pixel spacing."""

import math
import re
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from dicom_io.parsing import get_floats, get_integer, get_sequence, get_text, get_value

Box = tuple[int, int, int, int]
"""Left and top (inclusive), right and bottom (exclusive), in pixels."""
Spacing = tuple[float, float]

TWO_DIMENSIONAL, M_MODE, SPECTRAL, WAVEFORM = 1, 2, 3, 4
TISSUE, COLOUR_FLOW, GREY_BAR, COLOUR_BAR = 1, 2, 13, 14
CENTIMETRES = 3
REGIONS_KEYWORD = "SequenceOfUltrasoundRegions"
CORNER_KEYWORDS = ("RegionLocationMinX0", "RegionLocationMinY0", "RegionLocationMaxX1", "RegionLocationMaxY1")

MAX_REGIONS = 32
MIN_PANE_SIDE_PX = 32
# Scanners are off by a few pixels: adjacent regions share a column, or a region ends past the image.
EDGE_TOLERANCE_PX = 4
SCALE_TOLERANCE = 0.005
SPACING_RANGE_MM = (0.001, 10.0)
MAX_ASPECT = 4.0
# Default Pixel Spacing values of converters and screen grabbers: 1 mm, and the usual dots an inch.
PLACEHOLDER_SPACINGS_MM = (1.0, *(25.4 / dots for dots in (72, 96, 120, 144, 150, 300)))
ROUNDED_PLACEHOLDER_SPACINGS_MM = (0.353, 0.265)
"""72 and 96 dots an inch. A scanner could mean these, so they count only in a secondary capture."""
PLACEHOLDER_TOLERANCE = 3e-4
# Pixel Spacing agrees with a region within this fraction, or within rounding to two decimal places.
AGREEMENT_TOLERANCE, ROUNDING_TOLERANCE_MM = 0.01, 0.005
ASPECT_TOLERANCE = 0.05
MAX_COLOUR_BOX_FRACTION = 0.2
"""Of the image's area. Some scanners give the colour flow data type to the whole 2D area."""
MIN_UNDESCRIBED_PANE_FRACTION = 0.9
"""Of a pane's width. A margin this wide beside it may be the other half of a dual screen."""
# DCMTK's dcmscale writes "Scaled image", and leaves the regions as they were.
RESIZED_PATTERN = re.compile(r"\b((down|up)?scaled|(re|down)sized)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Pane:
    box: Box
    spacing_mm: Spacing | None
    """Pixel size along x and y; None if the pane is uncalibrated."""
    aspect: float = 1.0
    """Pixel height divided by pixel width."""
    uncalibrated_reason: str | None = None

    @property
    def shorter_side_px(self) -> int:
        return _get_shorter_side(self.box)

    def crop_frame(self, frame: NDArray[np.uint8], downscale_factor: int = 1) -> NDArray[np.uint8]:
        """Return the pane's pixels from a `frame` that was decoded at 1/`downscale_factor` of its size."""
        left, top, right, bottom = (edge // downscale_factor for edge in self.box)
        return frame[top:bottom, left:right]


def find_panes(dataset: Dataset, rows: int, columns: int) -> list[Pane]:
    """Return the 2D panes in reading order; none if there are only strips or panes under 32 pixels a side."""
    full_frame = build_uncalibrated_pane(dataset, rows, columns, "the image has no calibration")
    regions = list_regions(dataset)
    if reason := _find_region_fault(dataset, regions, rows, columns):
        panes = [replace(full_frame, uncalibrated_reason=reason)]
    elif regions:
        panes = _calibrate_from_regions(regions, full_frame)
    else:
        panes = [_calibrate_from_pixel_spacing(dataset, full_frame)]
    return sorted(
        (pane for pane in panes if pane.shorter_side_px >= MIN_PANE_SIDE_PX), key=_get_reading_order
    )


def build_uncalibrated_pane(dataset: Dataset, rows: int, columns: int, reason: str) -> Pane:
    return Pane((0, 0, columns, rows), None, _get_pixel_aspect(dataset), reason)


def list_regions(dataset: Dataset) -> list[Dataset]:
    return get_sequence(dataset, REGIONS_KEYWORD)


def get_region_box(region: Dataset) -> Box:
    left, top, right, bottom = (get_integer(region, keyword) for keyword in CORNER_KEYWORDS)
    return left, top, right + 1, bottom + 1


def _find_region_fault(dataset: Dataset, regions: list[Dataset], rows: int, columns: int) -> str | None:
    """Return why none of the regions can be trusted, if the header shows that."""
    if not regions:
        is_damaged = REGIONS_KEYWORD in dataset and get_value(dataset, REGIONS_KEYWORD) != []
        return "its regions are damaged" if is_damaged else None
    if len(regions) > MAX_REGIONS:
        return f"the image has more than {MAX_REGIONS} regions"
    lefts, tops, rights, bottoms = zip(*map(get_region_box, regions), strict=True)
    right, bottom = max(rights), max(bottoms)
    if right > columns + EDGE_TOLERANCE_PX or bottom > rows + EDGE_TOLERANCE_PX:
        return "its regions reach outside the image, which seems to have been resized"
    if max(min(lefts), min(tops)) <= 0 and _is_smaller_copy(right, bottom, rows, columns):
        return f"its regions describe a {right} x {bottom} image, so it seems to have been resized"

    spacings = [spacing for region in regions if (spacing := _get_region_spacing(region))]
    if not spacings:
        return None
    pixel_spacing = _get_pixel_spacing(dataset)
    if pixel_spacing and not _is_placeholder(pixel_spacing):
        if not _matches_any(pixel_spacing, spacings):
            return "its Pixel Spacing contradicts its regions, so it seems to have been resized"
    elif RESIZED_PATTERN.search(get_text(dataset, "DerivationDescription")):
        return "its Derivation Description says that it was resized, and nothing confirms its regions"
    return (
        None if _matches_pixel_aspect(dataset, spacings) else "its Pixel Aspect Ratio contradicts its regions"
    )


def _matches_pixel_aspect(dataset: Dataset, spacings: list[Spacing]) -> bool:
    # 1:1 is what software writes by default. Some scanners reverse the ratio.
    aspect = _get_pixel_aspect(dataset)
    ratios = [ratio for x_mm, y_mm in spacings for ratio in (y_mm / x_mm, x_mm / y_mm)]
    return aspect == 1 or bool(np.isclose(ratios, aspect, rtol=ASPECT_TOLERANCE).any())


def _is_smaller_copy(width: int, height: int, rows: int, columns: int) -> bool:
    """Return whether `width` x `height` is smaller than the image and has its proportions, to one pixel."""
    is_smaller = 0 < width < columns - EDGE_TOLERANCE_PX and 0 < height < rows - EDGE_TOLERANCE_PX
    return is_smaller and abs(height - width * rows / columns) <= 1


def _matches_any(pixel_spacing: Spacing, spacings: list[Spacing]) -> bool:
    """Return whether `pixel_spacing` equals one of `spacings`, in either order: x may be written first."""
    is_rounded = all(size_mm == round(size_mm, 2) for size_mm in pixel_spacing)
    tolerance_mm = ROUNDING_TOLERANCE_MM if is_rounded else 0
    return any(
        all(
            math.isclose(stated_mm, region_mm, rel_tol=AGREEMENT_TOLERANCE, abs_tol=tolerance_mm)
            for stated_mm, region_mm in zip(sorted(pixel_spacing), sorted(spacing), strict=True)
        )
        for spacing in spacings
    )


def _get_reading_order(pane: Pane) -> tuple[int, int]:
    return pane.box[1] // MIN_PANE_SIDE_PX, pane.box[0]


def _get_pixel_spacing(dataset: Dataset) -> Spacing | None:
    return _validate_spacing(get_floats(dataset, "PixelSpacing")[::-1])


def _is_placeholder(spacing_mm: Spacing) -> bool:
    return any(
        all(abs(mm / placeholder - 1) < PLACEHOLDER_TOLERANCE for mm in spacing_mm)
        for placeholder in PLACEHOLDER_SPACINGS_MM
    )


def _calibrate_from_pixel_spacing(dataset: Dataset, full_frame: Pane) -> Pane:
    if (spacing_mm := _get_pixel_spacing(dataset)) is None:
        return full_frame
    is_capture = get_text(dataset, "SOPClassUID").startswith(SecondaryCaptureImageStorage)
    if _is_placeholder(spacing_mm) or (
        is_capture and spacing_mm[0] == spacing_mm[1] in ROUNDED_PLACEHOLDER_SPACINGS_MM
    ):
        return replace(full_frame, uncalibrated_reason="its Pixel Spacing is a converter's default")
    if not _matches_pixel_aspect(dataset, [spacing_mm]):
        return replace(full_frame, uncalibrated_reason="its Pixel Aspect Ratio contradicts its Pixel Spacing")
    return _build_calibrated_pane(full_frame.box, spacing_mm)


def _calibrate_from_regions(regions: list[Dataset], full_frame: Pane) -> list[Pane]:
    image_regions, strips = [], []
    for region in regions:
        box = _intersect_boxes(get_region_box(region), full_frame.box)
        spatial_format = get_integer(region, "RegionSpatialFormat")
        is_bar = get_integer(region, "RegionDataType") in (GREY_BAR, COLOUR_BAR)
        if spatial_format in (M_MODE, SPECTRAL):
            strips.append(box)
        elif spatial_format == TWO_DIMENSIONAL and not is_bar and _get_shorter_side(box) >= MIN_PANE_SIDE_PX:
            # A lone colour flow box has the scale of the tissue around it.
            is_colour_box = _is_lone_colour_box(region, regions, full_frame)
            image_regions.append((full_frame.box if is_colour_box else box, _get_region_spacing(region)))

    uncalibrated_pane = replace(
        full_frame, uncalibrated_reason="no 2D region of the image has a scale in centimetres"
    )
    panes = _merge_overlapping_panes(
        [_build_calibrated_pane(box, spacing) for box, spacing in image_regions if spacing]
    )
    for box, spacing in image_regions:
        if not spacing and not any(_has_large_overlap(box, pane.box) for pane in panes):
            panes.append(replace(uncalibrated_pane, box=box))
    if len(regions) == len(panes) == 1:
        panes += _list_undescribed_panes(panes[0], full_frame)
    return [
        replace(pane, box=reduce(_exclude_strip, strips, pane.box)) for pane in panes or [uncalibrated_pane]
    ]


def _is_lone_colour_box(region: Dataset, regions: list[Dataset], full_frame: Pane) -> bool:
    return (
        get_integer(region, "RegionDataType") == COLOUR_FLOW
        and sum(get_integer(other, "RegionSpatialFormat") == TWO_DIMENSIONAL for other in regions) == 1
        and get_box_area(get_region_box(region)) <= MAX_COLOUR_BOX_FRACTION * get_box_area(full_frame.box)
    )


def _list_undescribed_panes(pane: Pane, full_frame: Pane) -> list[Pane]:
    """Return the other half of a dual screen whose header describes only `pane`, the active half."""
    left, top, right, bottom = pane.box
    if bottom - top < full_frame.box[3] / 2:
        return []
    return [
        Pane((start, top, end, bottom), None, pane.aspect, "no region describes this half of the screen")
        for start, end in ((0, left), (right, full_frame.box[2]))
        if end - start >= MIN_UNDESCRIBED_PANE_FRACTION * (right - left)
    ]


def _exclude_strip(box: Box, strip: Box) -> Box:
    """Return the largest part of `box` outside `strip`.

    A strip that was only zeroed would look like the edge of a head.
    """
    if not _has_overlap(box, strip):
        return box
    left, top, right, bottom = box
    parts = (
        (left, top, right, strip[1]),
        (left, strip[3], right, bottom),
        (left, top, strip[0], bottom),
        (strip[2], top, right, bottom),
    )
    return max(parts, key=get_box_area)


def _merge_overlapping_panes(panes: list[Pane]) -> list[Pane]:
    """Merge panes that overlap, such as a colour flow box and the tissue region around it."""
    merged_panes: list[Pane] = []
    while panes:
        pane = panes.pop()
        other = next((other for other in merged_panes if _is_same_pane(pane, other)), None)
        if other is None:
            merged_panes.append(pane)
            continue
        merged_panes.remove(other)
        lefts, tops, rights, bottoms = zip(pane.box, other.box, strict=True)
        box = min(lefts), min(tops), max(rights), max(bottoms)
        larger_pane = max(pane, other, key=lambda candidate: _get_shorter_side(candidate.box))
        if _has_same_scale(pane, other):
            panes.append(replace(larger_pane, box=box))
        else:
            panes.append(Pane(box, None, larger_pane.aspect, "overlapping regions disagree about the scale"))
    return merged_panes


def _is_same_pane(first: Pane, second: Pane) -> bool:
    """Return whether two regions are one image. The two halves of a dual screen may overlap slightly."""
    if _has_same_scale(first, second):
        return _has_large_overlap(first.box, second.box)
    return _has_overlap(first.box, second.box)


def _has_large_overlap(first: Box, second: Box) -> bool:
    smaller_area = min(get_box_area(first), get_box_area(second))
    return _has_overlap(first, second) and get_box_area(_intersect_boxes(first, second)) > smaller_area / 4


def _has_same_scale(first: Pane, second: Pane) -> bool:
    return bool(
        first.spacing_mm
        and second.spacing_mm
        and np.allclose(first.spacing_mm, second.spacing_mm, SCALE_TOLERANCE)
    )


def _get_region_spacing(region: Dataset) -> Spacing | None:
    units = {get_integer(region, "PhysicalUnitsXDirection"), get_integer(region, "PhysicalUnitsYDirection")}
    deltas_cm = get_floats(region, "PhysicalDeltaX") + get_floats(region, "PhysicalDeltaY")
    return _validate_spacing([abs(delta) * 10 for delta in deltas_cm]) if units == {CENTIMETRES} else None


def _validate_spacing(sizes_mm: list[float]) -> Spacing | None:
    is_in_range = len(sizes_mm) == 2 and all(
        SPACING_RANGE_MM[0] <= size < SPACING_RANGE_MM[1] for size in sizes_mm
    )
    return (sizes_mm[0], sizes_mm[1]) if is_in_range and max(sizes_mm) <= MAX_ASPECT * min(sizes_mm) else None


def _get_pixel_aspect(dataset: Dataset) -> float:
    ratio = get_floats(dataset, "PixelAspectRatio")
    is_usable = len(ratio) == 2 and all(0 < side < 2**31 for side in ratio)
    return ratio[0] / ratio[1] if is_usable and max(ratio) <= MAX_ASPECT * min(ratio) else 1.0


def _build_calibrated_pane(box: Box, spacing_mm: Spacing) -> Pane:
    return Pane(box, spacing_mm, spacing_mm[1] / spacing_mm[0])


def _intersect_boxes(first: Box, second: Box) -> Box:
    return (
        max(first[0], second[0]),
        max(first[1], second[1]),
        min(first[2], second[2]),
        min(first[3], second[3]),
    )


def _get_shorter_side(box: Box) -> int:
    return min(box[2] - box[0], box[3] - box[1])


def get_box_area(box: Box) -> int:
    return (box[2] - box[0]) * (box[3] - box[1])


def _has_overlap(first: Box, second: Box) -> bool:
    return _get_shorter_side(_intersect_boxes(first, second)) > EDGE_TOLERANCE_PX
