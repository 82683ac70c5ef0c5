"""Screening avoids full-size decoding of negative frames, and misses no head."""

import csv

import cv2
import numpy as np
import pytest
from pydicom import uid

from dicom_io.instance import Instance
from dicom_io.pixels import codecs
from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.findings import InputImage
from tests.dicom_files import FakeAnalyser, draw_head, encode_jpeg, save_dataset, set_encapsulated_frames
from tests.requirements import require_shared_path
from worker.pipeline.analysis import analyse_files, load_analysers
from worker.pipeline.stills import MAX_NEGATIVE_FRACTION

SHAPE = (400, 480)
HEAD, BLANK = draw_head(20, SHAPE), np.zeros(SHAPE, np.uint8)
FRAME_BYTES = 20_000


@pytest.fixture
def decode_factors(monkeypatch):
    """Record the downscale factor of each JPEG decode."""
    factors, decode = [], codecs.decode_lossy_jpeg

    def record_decode(data, layout, downscale_factor=1):
        factors.append(downscale_factor)
        return decode(data, layout, downscale_factor)

    monkeypatch.setattr(codecs, "decode_lossy_jpeg", record_decode)
    monkeypatch.setitem(codecs.DECODERS, uid.JPEGBaseline8Bit, record_decode)
    return factors


def open_jpeg(frames, path, pad_to_bytes=0):
    """Open `frames` as a JPEG instance. `pad_to_bytes` hides which frames differ in encoded size."""
    dataset = build_ultrasound_instance(frames, 0.2)
    encoded_frames = [encode_jpeg(frame).ljust(pad_to_bytes, b"\0") for frame in frames]
    return Instance(
        save_dataset(set_encapsulated_frames(dataset, uid.JPEGBaseline8Bit, encoded_frames), path)
    )


@pytest.mark.parametrize("first_index", [0, 13, 14, 15, 27])
def test_a_head_in_three_frames_is_found_with_all_three_measured(first_index, tmp_path):
    frames = [BLANK] * 30
    frames[first_index : first_index + 3] = [draw_head(0, SHAPE), HEAD, draw_head(0, SHAPE)]
    (result,) = analyse_files([open_jpeg(frames, tmp_path / "a.dcm", FRAME_BYTES)], [FakeAnalyser()])
    assert result.images[0].frame == first_index + 2
    assert result.images[0].findings.measurements["csp_width_mm"] == 4.0


def test_a_loop_without_a_head_has_a_third_of_its_frames_decoded(decode_factors, tmp_path):
    (result,) = analyse_files([open_jpeg([BLANK] * 91, tmp_path / "a.dcm")], [FakeAnalyser()])
    assert result.status == "not-applicable"
    assert decode_factors == [2] * 31 + [1]


def test_the_reported_frame_is_not_decoded_again(decode_factors, tmp_path):
    instance = open_jpeg([BLANK, HEAD, BLANK], tmp_path / "a.dcm")
    (result,) = analyse_files([instance], [FakeAnalyser()])
    decode_factors.clear()
    assert instance.get_frame(result.images[0].frame).max() > 200
    assert decode_factors == []


def test_only_a_still_that_may_show_a_head_is_decoded_at_full_size(decode_factors, tmp_path):
    stills = [
        open_jpeg([pixels], tmp_path / f"{index}.dcm") for index, pixels in enumerate((BLANK, HEAD, BLANK))
    ]
    results = analyse_files(stills, [FakeAnalyser()])
    assert [result.reason or result.status for result in results] == ["no head", "measured", "no head"]
    assert decode_factors == [2, 2, 2, 1]


def test_a_loop_of_borderline_scores_is_searched_for_the_csp(tmp_path):
    class BorderlineAnalyser(FakeAnalyser):
        def screen_images(self, images):
            return [0.9 if image.pixels.max() > 200 else 0.4 for image in images]

    frames = [draw_head(0, SHAPE)] * 20
    frames[10] = draw_head(6, SHAPE)
    path = save_dataset(build_ultrasound_instance(frames, 0.2), tmp_path / "a.dcm")
    assert analyse_files([path], [BorderlineAnalyser()])[0].images[0].frame == 11


@pytest.mark.parametrize("first_index", [0, 40, 41, 42, 97])
def test_three_frames_of_a_head_that_scores_less_than_other_anatomy_are_found(first_index, tmp_path):
    class InvertedAnalyser(FakeAnalyser):
        def screen_images(self, images):
            return [0.1 if score else 0.9 for score in super().screen_images(images)]

    frames = [np.roll(np.eye(*SHAPE, dtype=np.uint8) * 40, index) for index in range(100)]
    frames[first_index : first_index + 3] = [HEAD] * 3
    (result,) = analyse_files([open_jpeg(frames, tmp_path / "a.dcm", FRAME_BYTES)], [InvertedAnalyser()])
    assert result.images[0].frame - 1 in range(first_index, first_index + 3)


@pytest.mark.parametrize("first_index", [10, 41, 57])
def test_three_abnormal_frames_between_the_evenly_spaced_ones_are_reported(first_index, tmp_path):
    frames = [HEAD] * 100
    frames[first_index : first_index + 3] = [draw_head(60, SHAPE)] * 3
    (result,) = analyse_files([open_jpeg(frames, tmp_path / "a.dcm", FRAME_BYTES)], [FakeAnalyser()])
    assert result.images[0].findings.measurements["csp_width_mm"] == 12.0


def test_a_preview_just_below_the_threshold_of_the_bundle_is_analysed_at_full_size(tmp_path):
    class LowThresholdAnalyser(FakeAnalyser):
        min_screening_score = 0.02

        def screen_images(self, images):
            return [0.019 * score for score in super().screen_images(images)]

    stills = [open_jpeg([pixels], tmp_path / f"{index}.dcm") for index, pixels in enumerate((BLANK, HEAD))]
    assert analyse_files(stills, [LowThresholdAnalyser()])[1].status == "measured"


def test_the_shipped_finder_scores_real_previews_within_the_margin_of_screening(tmp_path):
    (analyser,) = load_analysers()
    with require_shared_path("fetal/labels.csv").open() as labels:
        rows = [row for row in csv.DictReader(labels) if row["split"] == "train" and not row["head_x"]]
    ratios = []
    for row in rows[::12]:
        pixels = cv2.imread(str(require_shared_path("fetal") / row["file"]), cv2.IMREAD_GRAYSCALE)
        instance = open_jpeg([pixels], tmp_path / "a.dcm")
        preview_score, full_score = analyser.screen_images(
            [InputImage(instance.preview), InputImage(instance.get_frame())]
        )
        if instance.preview_factor > 1 and full_score >= analyser.min_screening_score:
            ratios.append(preview_score / full_score)
    assert len(ratios) >= 5
    assert min(ratios) > MAX_NEGATIVE_FRACTION
