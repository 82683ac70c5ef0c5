import time
from dataclasses import replace
from datetime import UTC, datetime

import pydicom
import pytest
from pydicom.charset import encode_string

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.dicom_files import (
    draw_head,
    find_content_items,
    get_numeric_values,
    get_report_text,
    iterate_content_items,
    read_encoded,
)
from tests.scanner_reports import EXAM_DATE, build_fetus, build_scanner_report
from tests.worker.pipeline.analysers import DetailedAnalyser
from worker.pipeline import report_text
from worker.pipeline.annotation import build_annotation
from worker.pipeline.corrections import sign_result
from worker.pipeline.study_result import Review

NORMALITY_CODE, NORMAL_CODE, HC, AGE_FROM_HC = "121402", "17621005", "11984-2", "11930-5"
AT_20_WEEKS = {"StudyDate": EXAM_DATE, "LastMenstrualDate": "20251015"}


def read_report(exam, kind="sr", **options):
    (report,) = exam.write_results(outputs=[kind], **options)
    return read_encoded(report)


def get_code_values(item, name):
    return [content_item.ConceptCodeSequence[0].CodeValue for content_item in find_content_items(item, name)]


@pytest.mark.parametrize("kind", ["sr", "ob-sr"])
def test_a_width_that_is_wide_for_the_head_is_flagged_and_nothing_is_coded_normal(kind, exam):
    report = read_report(exam.add(20).add(43, [DetailedAnalyser()]), kind)
    assert NORMAL_CODE not in get_code_values(report, NORMALITY_CODE)
    assert [item.ConceptCodeSequence[0].CodeMeaning for item in find_content_items(report, "flag")] == [
        "CSP wide for head size"
    ]
    assert get_numeric_values(report, "121416" if kind == "sr" else "125013") == [8.7]
    assert (get_numeric_values(report, "interval-lower"), get_code_values(report, "incomplete")) == (
        [8.1],
        ["66720007"],
    )
    assert get_report_text(report).count("CSP wide for head size (8.6 mm, z +8.7)") == 1
    assert "CSP wide for head size" in report.SeriesDescription


def test_the_report_names_each_measurements_interval_chart_convention_plane_and_image(exam):
    text = get_report_text(read_report(exam.add(20, [DetailedAnalyser()], **AT_20_WEEKS)))
    assert (
        "CSP width 4.0 mm (90% interval 3.5 to 4.5): z +0.5, centile 68, expected 3.7 mm (Abele 2013);"
        " inner to inner; trans-ventricular plane; image 1."
    ) in text
    assert "BPD 48.2 mm: z -0.1, centile 46, expected 48.4 mm (INTERGROWTH-21st); outer to outer" in text
    assert "Age from HC 19+6 weeks" in text
    assert "Checklist. Head: seen; CSP: seen; Ventricle: no adequate view." in text


def test_head_biometry_from_the_trans_cerebellar_plane_is_left_out(exam):
    exam.add(20, [DetailedAnalyser(plane="trans-cerebellar")])
    assert get_numeric_values(read_report(exam), HC) == []
    exam.add(0, [DetailedAnalyser()], mm_per_pixel=0.21)
    assert (
        get_numeric_values(read_report(exam), HC)
        == get_numeric_values(read_report(exam, "ob-sr"), HC)
        == [179.3]
    )


def test_the_obstetric_report_has_ages_in_days_coded_equations_and_numbers_only_in_biometry_groups(exam):
    report = read_report(exam.add(20, [DetailedAnalyser(ventricle_mm=6)], **AT_20_WEEKS), "ob-sr")
    (age,) = find_content_items(report, AGE_FROM_HC)
    measured_value = age.MeasuredValueSequence[0]
    assert (measured_value.NumericValue, measured_value.MeasurementUnitsCodeSequence[0].CodeValue) == (
        139,
        "d",
    )
    assert {item.ValueType for item in find_content_items(report, "121420")} == {"CODE"}
    assert not find_content_items(report, "18185-9")

    def count_numbers(item):
        return sum(content_item.ValueType == "NUM" for content_item in iterate_content_items(item))

    assert count_numbers(report) == sum(map(count_numbers, find_content_items(report, "125005"))) > 10


def test_every_tracked_structure_has_coordinates_as_ohif_requires(exam):
    exam.add(20, [DetailedAnalyser()], **AT_20_WEEKS).add(0).add(mm_per_pixel=None)
    report = read_report(exam.add(0, [DetailedAnalyser(plane="trans-cerebellar")]))
    value_types = {}
    for group in find_content_items(report, "125007"):
        (tracking_item,) = find_content_items(group, "112040")
        value_types.setdefault(tracking_item.UID, set()).update(
            item.ValueType for item in iterate_content_items(group)
        )
    assert len(value_types) == 4 and all("SCOORD" in types for types in value_types.values())
    assert get_code_values(report, "visualisation").count("not-visualised") == 2


def test_each_twin_has_its_own_sections_and_capture(exam):
    exam.add(20, ImageComments="Twin A").add(60, ImageComments="Twin B")
    sections = find_content_items(read_report(exam, "ob-sr"), "125004")
    widths = {get_report_text(section): get_numeric_values(section, "103355008") for section in sections}
    assert widths == {"A": [4.0], "B": [12.0]}
    assert len(exam.write_results(outputs=["capture"])) == 2


def test_a_wide_ventricle_leads_the_headline_and_its_image_gets_a_capture(exam):
    study = exam.add(20).add(0, [DetailedAnalyser(ventricle_mm=12)]).study
    assert (
        report_text.format_headline(study) == "Ventricle wide (12.0 mm); CSP width within 2 to 10 mm (4.0 mm)"
    )
    assert [image.instance_number for image in study.capture_images] == [1, 2]


def test_a_study_with_no_head_gets_a_capture_that_shows_no_unrelated_image(exam):
    (capture,) = exam.add(dataset=build_scanner_report(build_fetus())).write_results(outputs=["capture"])
    assert "SourceImageSequence" not in read_encoded(capture)
    annotation = build_annotation(exam.study, None)
    assert annotation.flagged and annotation.headline.startswith("Head not found")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("csp_width_mm", 4.26, "4.3 mm"),
        ("csp_width_mm", 1.97, "1.9 mm"),
        ("csp_width_mm", 10.02, "10.1 mm"),
        ("gestational_age_weeks", 20.9, "20+6 weeks"),
    ],
)
def test_values_read_as_clinicians_write_them_and_never_round_onto_a_limit(name, value, expected):
    assert report_text.format_value(name, value) == expected


@pytest.fixture
def server_in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(("scanner_offset", "expected_offset"), [("+1100", "+1100"), ("", "-0500")])
def test_revisions_sort_in_order_whatever_the_time_zones(
    exam, server_in_new_york, scanner_offset, expected_offset
):
    exam.add(ContentDate="20260304", ContentTime="200000", TimezoneOffsetFromUTC=scanner_offset)
    ten_minutes_later = datetime(2026, 3, 4, 9, 10, tzinfo=UTC)
    signed_result = sign_result(exam.study, Review("accepted", "Doe^Ann", ten_minutes_later))
    reports = [
        read_report(exam),
        read_report(exam, study=signed_result, revision=2),
        read_report(exam, revision=3, created_at=ten_minutes_later),
    ]
    times = [report.ContentDate + report.ContentTime for report in reports]
    assert times == sorted(set(times))
    assert {report.TimezoneOffsetFromUTC for report in reports} == {expected_offset}


@pytest.mark.parametrize(
    ("character_set", "name_bytes"),
    [
        ("ISO_IR 100", "Müller^Zoë".encode()),
        ("\\ISO 2022 IR 58", b"Zhang^Li=\x1b$)A" + "张^丽".encode("gb2312")),
        ("\\ISO 2022 IR 87", b"Yamada=" + encode_string("山田", ["iso8859", "iso2022_jp"])),
        ("ISO_IR 144", "Иванова^Мария".encode("iso8859_5")),
    ],
)
def test_results_have_the_sources_name_bytes_and_character_set(exam, character_set, name_bytes):
    dataset = build_ultrasound_instance(draw_head(), 0.2, SpecificCharacterSet=character_set)
    dataset.PatientName = "X" * len(name_bytes)
    (path,) = exam.add(dataset=dataset).sources.values()
    path.write_bytes(path.read_bytes().replace(b"X" * len(name_bytes), name_bytes, 1))
    for result in exam.write_results():
        result_dataset = read_encoded(result)
        assert result_dataset.get_item("PatientName").value.rstrip() == name_bytes
        assert result_dataset.SpecificCharacterSet == pydicom.dcmread(path).SpecificCharacterSet


def test_a_reviewers_name_outside_the_sources_character_set_makes_the_report_utf_8(exam):
    exam.add(SpecificCharacterSet="ISO_IR 144", PatientName="Иванова^Мария")
    signed_result = replace(
        exam.study, review=Review("accepted", "Wałęsa^Anna", datetime(2026, 3, 4, tzinfo=UTC))
    )
    report = read_report(exam, study=signed_result)
    assert (report.SpecificCharacterSet, report.PatientName) == ("ISO_IR 192", "Иванова^Мария")
    assert report.VerifyingObserverSequence[0].VerifyingObserverName == "Wałęsa^Anna"


@pytest.mark.parametrize("verdict", ["accepted", "rejected"])
def test_a_review_of_head_not_found_is_written_like_any_other(exam, verdict):
    exam.add(dataset=build_scanner_report(build_fetus()))
    signed_result = sign_result(exam.study, Review(verdict, "Doe^Ann", datetime(2026, 3, 4, tzinfo=UTC)))
    assert [result.kind for result in exam.write_results(signed_result, ["capture", "sr"])] == [
        "capture",
        "sr",
    ]
    assert read_report(exam, study=signed_result).VerificationFlag == "VERIFIED"
