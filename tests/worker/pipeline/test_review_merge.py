from datetime import UTC, datetime

import pytest

from tests.dicom_files import FakeAnalyser, write_head_file
from tests.worker.pipeline.analysers import UNRECOGNISED, WIDE_VENTRICLE, AbnormalAnalyser
from worker.pipeline import corrections
from worker.pipeline.analysis import analyse_files
from worker.pipeline.review_merge import merge_review
from worker.pipeline.study_result import Review, conclude_study

# With 0.2 mm pixels: no CSP, then widths of 1.4, 4, 4.4 and 12 mm.
WIDTHS_PX = {"unseen": 0, "narrow": 7, "normal": 20, "also-normal": 22, "enlarged": 60}


@pytest.fixture(scope="module")
def conclude(tmp_path_factory):
    directory = tmp_path_factory.mktemp("heads")
    paths = [
        write_head_file(directory / name, width_px, InstanceNumber=number)
        for number, (name, width_px) in enumerate(WIDTHS_PX.items(), 1)
    ]
    results = dict(zip(WIDTHS_PX, analyse_files(paths, [FakeAnalyser()]), strict=True))
    return lambda *names: conclude_study(results[name] for name in names)


def sign(result, verdict="corrected"):
    return corrections.sign_result(result, Review(verdict, "Ann", datetime.now(UTC)))


def test_a_discard_follows_its_image_when_a_late_one_sorts_before_it(conclude):
    signed_result = sign(corrections.discard_measurement(conclude("enlarged"), 0, "csp_width_mm"))
    merged_result = merge_review(signed_result, conclude("normal", "enlarged")).result

    assert (merged_result.conclusion.width_mm, merged_result.flags, merged_result.review) == (4, (), None)
    assert [image.discarded for image in merged_result.images] == [(), ("csp_width_mm",)]


def test_a_choice_of_image_is_kept_unless_a_late_image_is_abnormal(conclude):
    signed_result = sign(corrections.choose_deciding_image(conclude("narrow", "normal"), 1))
    assert (
        merge_review(signed_result, conclude("narrow", "normal", "also-normal")).result.conclusion.width_mm
        == 4
    )

    merge = merge_review(signed_result, conclude("narrow", "normal", "enlarged"))
    assert merge.result.flagged and not any(image.deciding for image in merge.result.images)
    assert "(12.0 mm)" in merge.summary and "choice of image 3" in merge.summary


def test_an_absent_csp_is_kept_unless_a_late_image_shows_one(conclude):
    signed_result = sign(corrections.assert_csp_absent(conclude("narrow"), 0))
    assert merge_review(signed_result, conclude("unseen", "narrow")).result.conclusion.category == "absent"

    merge = merge_review(signed_result, conclude("narrow", "normal"))
    assert merge.result.conclusion.category == "normal" and "absent CSP in image 2" in merge.summary


def test_a_rejection_persists_through_later_reviews(conclude):
    first_merge = merge_review(sign(conclude("narrow"), "rejected"), conclude("narrow", "normal"))
    second_merge = merge_review(
        sign(first_merge.result, "accepted"), conclude("narrow", "normal", "also-normal")
    )

    assert not second_merge.result.flagged and len(second_merge.result.reported) == 2
    assert second_merge.summary == "CSP width within 2 to 10 mm (4.4 mm)"


@pytest.mark.parametrize(
    ("signed_width_px", "late_width_px", "expected"),
    [
        (20, UNRECOGNISED, "Brain not recognised in image 2"),
        (WIDE_VENTRICLE, WIDE_VENTRICLE, "Ventricle wide (14.0 mm)"),
    ],
)
def test_the_summary_names_a_late_finding_that_raises_no_new_flag(
    exam, signed_width_px, late_width_px, expected
):
    signed_result = sign(exam.add(signed_width_px, [AbnormalAnalyser()]).study, "accepted")
    merge = merge_review(signed_result, exam.add(late_width_px, [AbnormalAnalyser()]).study)

    assert merge.result.flags == signed_result.flags and merge.summary.endswith(expected)
