from dataclasses import replace

import pytest

from models.loop_rules import select_additional_frames, select_best_frame, select_source_frames
from models.study_rules import conclude_exam
from tests.models.test_study_rules import make_head

WIDE_VENTRICLE = make_head(None, plane="trans-ventricular", ventricle_mm=14)


def remove_size(findings, **fields):
    measurements = {name: value for name, value in findings.measurements.items() if name == "csp_width_mm"}
    return replace(findings, measurements=measurements, **fields)


def select_reported_frames(frames):
    best_frame = frames[select_best_frame(frames)]
    other_frames = [
        frames[index] for index in select_source_frames(frames) if frames[index] is not best_frame
    ]
    return [
        best_frame,
        *(other_frames[index] for index in select_additional_frames(best_frame, other_frames)),
    ]


@pytest.mark.parametrize(
    ("frames", "expected_flags"),
    [
        ([make_head(0), remove_size(make_head(0), confidence=0.95)], {"csp-not-visualised"}),
        (
            [make_head(0, plane="trans-cerebellar"), remove_size(make_head(0), confidence=0.95)],
            {"csp-not-visualised"},
        ),
        ([make_head(), remove_size(make_head(1.5))], {"csp-narrow", "csp-narrow-for-size"}),
        ([WIDE_VENTRICLE, remove_size(make_head(6.5))], {"ventricle-wide", "csp-wide-for-size"}),
        ([WIDE_VENTRICLE, make_head(0)], {"ventricle-wide", "csp-not-visualised"}),
        ([WIDE_VENTRICLE, make_head(1.8, confidence=0.4), make_head()], {"ventricle-wide"}),
    ],
)
def test_a_loops_reported_frames_raise_the_flags_of_all_its_frames(frames, expected_flags):
    for ordered_frames in (frames, frames[::-1]):
        assert set(conclude_exam(select_reported_frames(ordered_frames)).flags) == expected_flags


def test_a_normal_loop_reports_one_frame():
    frames = [
        make_head(None, plane="trans-ventricular", ventricle_mm=6),
        make_head(confidence=0.95),
        make_head(),
    ]
    assert select_reported_frames(frames) == [frames[1]]


def test_a_wide_ventricle_stays_when_another_image_clears_the_loops_csp_flag():
    frames = select_reported_frames([WIDE_VENTRICLE, make_head(5.3, 46, confidence=0.8)])
    still = make_head(4, 51, "trans-ventricular", 6, confidence=0.95)
    assert conclude_exam([*frames, still]).flags == ("ventricle-wide",)
