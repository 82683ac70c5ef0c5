"""The shipped model on real fetal pixels, however a scanner stores them."""

import numpy as np
import pytest

from dicom_io.instance import Instance
from dicom_io.ultrasound_builder import build_tissue_region, build_ultrasound_instance
from tests.dicom_files import (
    build_jpeg_cine,
    find_content_items,
    get_numeric_values,
    read_encoded,
    save_dataset,
)
from tests.scanner_files import (
    REPLACEMENT_SPACINGS_MM,
    SCANNERS,
    build_scanner_file,
    get_scanner_file,
    load_real_abdomen,
    load_real_head,
)
from tests.validators import run_dciodvfy
from worker.pipeline.analysis import analyse_files, load_analysers
from worker.pipeline.outputs import write_results
from worker.pipeline.study_result import conclude_study

WIDTH_CODE = "103355008"
ALL_OUTPUTS = ("seg", "sr", "capture", "ob-sr")


@pytest.fixture(scope="module")
def analysers():
    return load_analysers()


@pytest.fixture(scope="module")
def head():
    return load_real_head()


@pytest.fixture(scope="module")
def expected_width(head, analysers, tmp_path_factory):
    path = save_dataset(
        build_ultrasound_instance(head.pixels, head.mm_per_pixel), tmp_path_factory.mktemp("plain") / "a.dcm"
    )
    width_mm = conclude_study(analyse_files([path], analysers)).conclusion.width_mm
    assert 3 < width_mm < 6
    return pytest.approx(width_mm, abs=0.25)


@pytest.fixture
def analyse_and_validate(analysers, tmp_path):
    """Return a function that analyses files as one study and validates each result with dciodvfy."""

    def analyse_paths(*paths):
        results = analyse_files(paths, analysers)
        study = conclude_study(results)
        sources = {
            result.images[0].sop_instance_uid: path for result, path in zip(results, paths, strict=True)
        }
        instances = write_results(study, sources, ALL_OUTPUTS)
        assert {result.kind for result in instances} == set(ALL_OUTPUTS), study.conclusion
        for result in instances:
            (tmp_path / "result.dcm").write_bytes(result.data)
            # The two Acme files' own UIDs have an illegal root, and a result must quote them as they are.
            errors = run_dciodvfy(tmp_path / "result.dcm")
            assert [error for error in errors if 'Illegal root for UID - "999.999.' not in error] == []
        return study, {result.kind: read_encoded(result) for result in instances}

    return analyse_paths


def get_widths(study):
    return [image.findings.measurements["csp_width_mm"] for image in study.images]


def test_the_scanners_own_images_are_read_and_none_is_taken_for_a_head(analysers):
    results = analyse_files(map(get_scanner_file, SCANNERS), analysers)
    assert {name: result.status for name, result in zip(SCANNERS, results, strict=True)} == dict.fromkeys(
        SCANNERS, "not-applicable"
    )


@pytest.mark.parametrize("name", SCANNERS)
def test_a_head_under_each_scanners_header_has_the_same_width_or_none(
    name, head, expected_width, analyse_and_validate, tmp_path
):
    data, frame = build_scanner_file(name, head)
    (tmp_path / "image.dcm").write_bytes(data)
    study, objects = analyse_and_validate(tmp_path / "image.dcm")
    (image,) = study.images
    assert image.frame == frame
    if SCANNERS[name]:
        assert get_numeric_values(objects["sr"], WIDTH_CODE)[0] == study.conclusion.width_mm == expected_width
    else:
        assert (image.status, image.findings.measurements) == ("uncalibrated", {})
        assert study.conclusion.category == "not-assessed"
        assert not find_content_items(objects["sr"], WIDTH_CODE)


@pytest.mark.parametrize("name", REPLACEMENT_SPACINGS_MM)
def test_a_head_too_large_or_too_small_for_a_scanners_own_scale_gets_no_measurements(name, head, analysers):
    (result,) = analyse_files([Instance(build_scanner_file(name, head, rescaled=False)[0])], analysers)
    assert result.status == "not-applicable"


@pytest.mark.parametrize("spacing_mm", [(0.15, 0.25), (0.25, 0.15)])
def test_non_square_pixels_give_the_same_width(
    spacing_mm, head, expected_width, analyse_and_validate, tmp_path
):
    image = build_ultrasound_instance(head.resample((600, 700), spacing_mm), spacing_mm)
    assert get_widths(analyse_and_validate(save_dataset(image, tmp_path / "a.dcm"))[0]) == [expected_width]


def test_two_zooms_in_one_series_give_the_same_width(head, expected_width, analyse_and_validate, tmp_path):
    series = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4"}
    paths = [
        save_dataset(
            build_ultrasound_instance(head.resample((600, 800), spacing_mm), spacing_mm, **series),
            tmp_path / f"{spacing_mm}.dcm",
        )
        for spacing_mm in (0.14, 0.24)
    ]
    study, _ = analyse_and_validate(*paths)
    assert get_widths(study) == [expected_width] * 2
    assert study.conclusion.notes == ()


def test_two_scales_on_a_dual_screen_give_the_same_width(
    head, expected_width, analyse_and_validate, tmp_path
):
    regions = [build_tissue_region((0, 0, 499, 519), 0.17), build_tissue_region((500, 0, 999, 519), 0.26)]
    pixels = np.hstack([head.resample((520, 500), 0.17), head.resample((520, 500), 0.26)])
    image = build_ultrasound_instance(pixels, None, SequenceOfUltrasoundRegions=regions)
    study, objects = analyse_and_validate(save_dataset(image, tmp_path / "a.dcm"))
    assert get_widths(study) == [expected_width] * 2
    left_mask, right_mask = objects["seg"].pixel_array[:2]
    assert left_mask[:, :500].any() and right_mask[:, 500:].any()
    assert not left_mask[:, 500:].any() and not right_mask[:, :500].any()


def test_a_head_that_a_doppler_strip_covers_in_part_gets_no_measurements(head, analysers, tmp_path):
    strip = build_tissue_region((0, 380, 799, 599), 0.15)
    strip.RegionSpatialFormat = 3
    image = build_ultrasound_instance(head.resample((600, 800), 0.15), 0.15)
    image.SequenceOfUltrasoundRegions.append(strip)
    assert analyse_files([save_dataset(image, tmp_path / "a.dcm")], analysers)[0].status == "not-applicable"


def test_a_jpeg_cine_names_the_frame_that_shows_the_head(
    head, expected_width, analyse_and_validate, tmp_path
):
    frames = [load_real_abdomen((600, 800))] * 40
    frames[22] = head.resample((600, 800), 0.15)
    study, objects = analyse_and_validate(save_dataset(build_jpeg_cine(frames, 0.15), tmp_path / "a.dcm"))
    assert get_widths(study) == [expected_width]
    assert study.to_public_dict()["csp"]["frame"] == 23
    for result in objects.values():
        named_frames = {
            element.value for element in result.iterall() if element.keyword == "ReferencedFrameNumber"
        }
        assert named_frames == {23}
