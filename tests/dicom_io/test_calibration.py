import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from dicom_io.calibration import find_panes
from dicom_io.instance import Instance, open_instance
from dicom_io.ultrasound_builder import build_tissue_region
from tests.dicom_files import write_head_file
from tests.scanner_files import SCANNERS, get_scanner_file

FULL_FRAME = (0, 0, 799, 599)


def build_region(box=FULL_FRAME, spacing_mm=0.2, **attributes):
    dataset = build_tissue_region(box, spacing_mm)
    dataset.update(attributes)
    return dataset


def build_panes(*regions, **attributes):
    header = Dataset()
    header.update({"SequenceOfUltrasoundRegions": list(regions), **attributes})
    return find_panes(header, 600, 800)


def get_spacings(*regions, **attributes):
    return [
        pane.spacing_mm and tuple(np.round(pane.spacing_mm, 9))
        for pane in build_panes(*regions, **attributes)
    ]


@pytest.mark.parametrize("name", SCANNERS)
def test_real_files_have_the_panes_and_scales_of_their_manifest(name):
    panes = open_instance(get_scanner_file(name)).panes
    if SCANNERS[name] is None:
        assert [pane.spacing_mm for pane in panes] == [None]
        return
    boxes, spacing_mm = SCANNERS[name]
    assert [pane.box for pane in panes] == [
        (left, top, right + 1, bottom + 1) for left, top, right, bottom in boxes
    ]
    assert all(pane.spacing_mm == pytest.approx(spacing_mm, rel=1e-5) for pane in panes)


def test_the_philips_scanners_own_caliper_is_10_6_mm():
    (pane,) = open_instance(get_scanner_file("philips_cx50_ob_palette")).panes
    assert round(math.hypot(*np.subtract((498, 301), (459, 290)) * pane.spacing_mm), 1) == 10.6


@pytest.mark.parametrize(
    "fault",
    [
        {"PhysicalDeltaX": 0.0},
        {"PhysicalDeltaY": math.nan},
        {"PhysicalDeltaX": math.inf},
        {"PhysicalDeltaX": None},
        {"PhysicalDeltaX": 1.0, "PhysicalDeltaY": 1.0},
        {"PhysicalUnitsXDirection": 4},
        {"PhysicalUnitsYDirection": 0},
        {"RegionSpatialFormat": 0},
        {"RegionLocationMaxX1": 0},
        {"RegionLocationMaxX1": 1200},
    ],
    ids=str,
)
def test_a_faulty_region_gives_no_scale_and_pixel_spacing_is_no_fallback(fault):
    (pane,) = build_panes(build_region(**fault), PixelSpacing=[0.2, 0.2])
    assert pane.spacing_mm is None
    assert pane.uncalibrated_reason


def test_pixel_spacing_is_row_first():
    assert get_spacings(PixelSpacing=[0.3, 0.2]) == [(0.2, 0.3)]


@pytest.mark.parametrize("spacing", [[0.2623] * 2, [0.26] * 2, [1, 1], [0.3528] * 2, [0, 0]], ids=str)
def test_a_region_is_used_if_pixel_spacing_agrees_or_is_a_placeholder(spacing):
    assert get_spacings(build_region(spacing_mm=0.2623), PixelSpacing=spacing) == [(0.2623, 0.2623)]


def test_pixel_spacing_need_agree_with_only_one_region():
    regions = build_region((0, 0, 399, 599), 0.1), build_region((400, 0, 799, 599), 0.2)
    assert get_spacings(*regions, PixelSpacing=[0.2, 0.2]) == [(0.1, 0.1), (0.2, 0.2)]


@pytest.mark.parametrize(
    ("box", "attributes", "reason"),
    [
        (FULL_FRAME, {"PixelSpacing": [0.16, 0.16]}, "Pixel Spacing contradicts"),
        (FULL_FRAME, {"PixelSpacing": [0.21, 0.21]}, "Pixel Spacing contradicts"),
        (FULL_FRAME, {"PixelSpacing": [0.2, 0.15]}, "Pixel Spacing contradicts"),
        (FULL_FRAME, {"PixelAspectRatio": [4, 3]}, "Pixel Aspect Ratio contradicts"),
        ((0, 0, 639, 479), {}, "describe a 640 x 480 image"),
    ],
)
def test_a_header_that_contradicts_its_regions_gives_the_whole_frame_and_no_scale(box, attributes, reason):
    (pane,) = build_panes(build_region(box), **attributes)
    assert (pane.box, pane.spacing_mm) == ((0, 0, 800, 600), None)
    assert reason in pane.uncalibrated_reason


@pytest.mark.parametrize(
    "spacing", [[1, 1], [0.264583] * 2, [0.26455] * 2, [0.3528] * 2, [0, 0], [-0.2, 0.2], [0.2]]
)
def test_a_placeholder_pixel_spacing_is_no_scale(spacing):
    assert get_spacings(PixelSpacing=spacing) == [None]


def test_without_a_scale_the_pixels_shape_comes_from_the_aspect_ratio():
    assert build_panes(PixelAspectRatio=[4, 3])[0].aspect == pytest.approx(4 / 3)


def test_a_colour_box_is_part_of_its_tissue_if_their_scales_agree():
    box = (200, 200, 400, 400)
    assert get_spacings(build_region(), build_region(box, RegionDataType=2)) == [(0.2, 0.2)]
    assert get_spacings(build_region(), build_region(box, 0.1, RegionDataType=2)) == [None]


def test_panes_that_share_an_edge_keep_their_own_scales_in_reading_order():
    assert get_spacings(build_region((400, 0, 800, 599), 0.1), build_region((0, 0, 400, 599), 0.2)) == [
        (0.2, 0.2),
        (0.1, 0.1),
    ]


def test_panes_whose_boxes_overlap_slightly_stay_separate_if_their_scales_agree():
    left, right = (0, 0, 429, 599), (370, 0, 799, 599)
    assert get_spacings(build_region(left), build_region(right)) == [(0.2, 0.2)] * 2
    assert get_spacings(build_region(left), build_region(right, 0.1)) == [None]


def test_pixel_spacing_is_no_fallback_for_regions_that_cannot_be_read(tmp_path):
    data = write_head_file(tmp_path / "a.dcm", PixelSpacing=[0.3, 0.3]).read_bytes()
    (pane,) = Instance(data.replace(b"\x18\0\x11\x60SQ", b"\x18\0\x11\x60OB")).panes
    assert pane.spacing_mm is None


def test_any_region_outside_the_image_shows_that_all_are_stale():
    assert get_spacings(
        build_region((0, 0, 399, 299)), build_region((0, 300, 1000, 760), RegionSpatialFormat=2)
    ) == [None]


@pytest.mark.parametrize("spatial_format", [2, 3], ids=["m-mode", "doppler"])
def test_an_m_mode_or_doppler_strip_is_never_part_of_a_pane(spatial_format):
    assert build_panes(build_region(RegionSpatialFormat=spatial_format)) == []
    (pane,) = build_panes(
        build_region(), build_region((0, 400, 799, 599), RegionSpatialFormat=spatial_format)
    )
    assert pane.box == (0, 0, 800, 400)
    (pane,) = build_panes(build_region(), build_region((0, 20, 299, 579), RegionSpatialFormat=spatial_format))
    assert pane.box == (300, 0, 800, 600)


BOXES = st.tuples(*[st.integers(0, 810)] * 4)
REGIONS = st.builds(
    build_region,
    BOXES,
    st.floats(-1, 1) | st.floats(),
    RegionSpatialFormat=st.sampled_from([1, 1, 1, 0, 2, 3]),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(REGIONS, max_size=5))
def test_any_pane_lies_in_the_image_and_has_only_a_scale_that_a_2d_region_states(regions):
    allowed_spacings_mm = [
        abs(region.PhysicalDeltaX) * 10 for region in regions if region.RegionSpatialFormat == 1
    ]
    for pane in build_panes(*regions):
        left, top, right, bottom = pane.box
        assert 0 <= left < right <= 800 and 0 <= top < bottom <= 600
        assert pane.spacing_mm is None or pane.spacing_mm[0] in allowed_spacings_mm


@pytest.mark.parametrize(
    ("attributes", "is_calibrated"),
    [
        ({"PixelSpacing": [0.2, 0.2], "PixelAspectRatio": [8, 9]}, False),
        ({"PixelSpacing": [0.16, 0.18], "PixelAspectRatio": [8, 9]}, True),
        ({"PixelSpacing": [0.169333, 0.169333]}, False),
        ({"PixelSpacing": [0.265, 0.265], "SOPClassUID": SecondaryCaptureImageStorage}, False),
        ({"PixelSpacing": [0.265, 0.265]}, True),
    ],
)
def test_pixel_spacing_alone_must_be_no_default_and_agree_with_the_aspect_ratio(attributes, is_calibrated):
    (pane,) = build_panes(**attributes)
    assert (pane.spacing_mm is not None) == is_calibrated


@pytest.mark.parametrize("left_regions", [[], [build_region((0, 0, 409, 599), PhysicalUnitsXDirection=0)]])
def test_the_half_of_a_dual_screen_that_has_no_scale_is_still_analysed(left_regions):
    assert get_spacings(*left_regions, build_region((400, 0, 799, 599))) == [None, (0.2, 0.2)]


def test_a_lone_colour_flow_box_gives_its_scale_to_the_whole_image():
    (pane,) = build_panes(build_region((300, 200, 499, 399), RegionDataType=2))
    assert (pane.box, pane.spacing_mm) == ((0, 0, 800, 600), pytest.approx((0.2, 0.2)))
