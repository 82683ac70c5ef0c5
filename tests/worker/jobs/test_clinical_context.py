"""A scanner's report, the header's LMP and a route's expectation, through the service."""

import pytest
from pydicom.uid import generate_uid

from tests.dicom_files import get_report_text, save_dataset
from tests.scanner_reports import (
    EXAM_DATE,
    LMP,
    LMP_AT_22_WEEKS,
    build_date,
    build_fetus,
    build_scanner_report,
)
from worker.db import Revision
from worker.pipeline.study_result import StudyResult

LMP_AT_26_WEEKS = "20250903"


def create_report(harness, *fetuses, **options):
    patient = {"StudyInstanceUID": harness.study_uid, "PatientID": "P1", "PatientName": "Doe^Jane"}
    return save_dataset(
        build_scanner_report(*fetuses, **patient | options), harness.directory / generate_uid()
    )


def get_stored_result(harness):
    with harness.database.read() as session:
        return session.get_one(Revision, harness.study.revision_id).result


def get_public_result(harness):
    return StudyResult.from_json(get_stored_result(harness)).to_public_dict()


@pytest.fixture(params=["report first", "report last"])
def process_exam(request, harness):
    """Process the scanner's report and the images in separate associations, and return the public result."""

    def process(report, *images):
        for paths in ([report], images)[:: 1 if request.param == "report first" else -1]:
            harness.process_files(*paths)
        harness.advance_and_run(901)
        return get_public_result(harness)

    return process


def test_ages_from_biometry_are_no_clinical_age(harness, pacs, process_exam):
    result = process_exam(create_report(harness, build_fetus()), harness.create_image())
    assert (result["gestational_age"], result["flags"]) == (None, [])
    assert len(pacs.get_datasets("sr")) == 1, (
        "a report that precedes the images is not sent as head-not-found"
    )


def test_an_lmp_dates_the_exam_and_flags_a_small_head(harness, pacs, process_exam):
    report = create_report(harness, build_fetus(), summary=[build_date(LMP, LMP_AT_26_WEEKS)])
    result = process_exam(report, harness.create_image())
    assert result["gestational_age"] == {"days": 182, "source": "scanner-report"}
    assert harness.study.flags == ("head-small",)
    assert "Clinical age 26+0 weeks" in get_report_text(pacs.get_datasets("sr")[-1])


def test_twins_are_reported_by_the_images_that_the_scanner_cites(harness, pacs, process_exam):
    uids = generate_uid(), generate_uid()
    report = create_report(harness, build_fetus("1", image_uid=uids[0]), build_fetus("2", image_uid=uids[1]))
    images = harness.create_image(20, SOPInstanceUID=uids[0]), harness.create_image(0, SOPInstanceUID=uids[1])
    result = process_exam(report, *images)
    categories = {fetus["fetus"]: fetus["csp"]["category"] for fetus in result["fetuses"]}
    assert (categories, harness.study.flagged) == ({"1": "normal", "2": "not-visualised"}, True)
    assert "Fetus 2: CSP not visualised" in get_report_text(pacs.get_datasets("sr")[-1])


def test_a_wrong_scale_differs_from_the_scanner(harness, process_exam):
    result = process_exam(create_report(harness, build_fetus()), harness.create_image(mm_per_pixel=0.25))
    assert result["flags"] == ["differs-from-scanner"]


def test_head_biometry_with_no_head_is_sent_as_head_not_found_after_the_wait(harness, pacs):
    assert (
        harness.process_files(create_report(harness, build_fetus()), harness.create_image(None)).state
        == "waiting"
    )
    study = harness.advance_and_run(900)
    assert (study.state, study.flags, study.incomplete) == ("delivered", ("head-not-found",), ("head",))
    assert pacs.list_kinds() == ["capture", "sr"]


def test_a_route_that_expects_a_head_flags_a_study_without_one(make_harness):
    harness = make_harness(routes=[{"name": "anomaly scan", "expect_head": True, "not_visualised_s": 0}])
    assert harness.process_files(harness.create_image(None)).flags == ("head-not-found",)


@pytest.mark.parametrize("order", [1, -1])
def test_a_report_that_matches_no_route_is_read_with_its_studys_images(make_harness, order):
    harness = make_harness(routes=[{"name": "images", "match": {"Modality": "US"}}])
    report = create_report(harness, build_fetus(), summary=[build_date(LMP, LMP_AT_26_WEEKS)])
    for path in (report, harness.create_image())[::order]:
        harness.process_files(path)
    assert harness.study.flags == ("head-small",)


def test_an_impossible_lmp_is_ignored_with_a_note_and_the_headers_is_used(harness):
    report = create_report(harness, build_fetus(), summary=[build_date(LMP, "20270101")])
    harness.process_files(
        report, harness.create_image(StudyDate=EXAM_DATE, LastMenstrualDate=LMP_AT_22_WEEKS)
    )
    result = get_public_result(harness)
    assert result["gestational_age"] == {"days": 154, "source": "image-header"}
    assert result["notes"] == ["The LMP in the scanner's report was ignored: it gives an impossible age."]
    assert LMP_AT_22_WEEKS not in get_stored_result(harness)


def test_the_sites_chart_and_limits_decide_the_flags(make_harness, tmp_path):
    (chart := tmp_path / "Unit 2024.csv").write_text("bpd_mm,mean_mm,sd_mm\n40,3,0.5\n60,3,0.5\n")
    harness = make_harness(reporting={"csp_z_limit": 2, "charts": {"csp_width_mm": {"file": chart}}})
    assert harness.process_files(harness.create_image()).flags == ("csp-wide-for-size",)
    assert get_public_result(harness)["reported_measurements"]["csp_width_mm"]["chart"] == "Unit 2024"


def test_a_late_report_of_twins_makes_a_result_with_one_csp_incomplete(harness, pacs):
    assert harness.process_files(harness.create_image()).incomplete == ()

    harness.process_files(create_report(harness, build_fetus("1"), build_fetus("2")))
    assert harness.advance_and_run(601).incomplete == ("head", "csp")
    assert "no adequate view of the head or CSP" in get_report_text(pacs.get_datasets("sr")[-1])
