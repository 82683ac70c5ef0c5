import io
from dataclasses import replace
from datetime import UTC, datetime

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom import uid

from dicom_io.header import read_header
from dicom_io.seg_reader import read_masks
from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.tasks.definitions import STRUCTURES_BY_CODE
from tests.dicom_files import (
    CAVUM_INTENSITY,
    FakeAnalyser,
    build_jpeg_cine,
    build_task_analyser,
    draw_head,
    find_content_items,
    get_numeric_values,
    get_report_text,
    read_encoded,
    save_dataset,
)
from tests.scanner_reports import LMP, LMP_AT_22_WEEKS, build_date, build_fetus, build_scanner_report
from tests.validators import run_dciodvfy, run_pixelmed
from tests.worker.pipeline.analysers import DetailedAnalyser
from worker.pipeline.corrections import correct_caliper, sign_result
from worker.pipeline.outputs import write_rejection_note
from worker.pipeline.study_result import Review

WIDTH_CODE, NORMALITY_CODE = "103355008", "121402"
NOON = datetime(2026, 3, 4, 12, 0, tzinfo=UTC)
WIDE_CALIPER = (240, 120), (240, 180)


def read_single_dataset(kind, instances):
    (dataset,) = [read_encoded(result) for result in instances if result.kind == kind]
    return dataset


def get_code_values(report, name):
    return [item.ConceptCodeSequence[0].CodeValue for item in find_content_items(report, name)]


def save_result(result, directory):
    path = directory / f"{result.sop_instance_uid}.dcm"
    path.write_bytes(result.data)
    return path


def write_reviewed_results(exam, verdict, study=None):
    review = Review(verdict, "Müller^Anna", NOON, "St Elsewhere", "Checked.")
    return exam.write_results(
        sign_result(study or exam.study, review), revision=2, previous=exam.write_results()
    )


def write_mixed_study(exam):
    """Write the results of a study that has each kind of measurement group."""
    custom_analyser = build_task_analyser(
        "own",
        structure="symphysis-pubis-left",
        names=("symphysis_pubis_left_width_mm", "symphysis_pubis_left_area_cm2"),
    )
    exam.add(60, StudyDescription="Twins").add(0).add(mm_per_pixel=None).add(Rows=900)
    exam.add(dataset=build_jpeg_cine([draw_head()] * 3, 0.2))
    return (
        exam.add(30, [build_task_analyser("levator-hiatus")], ImageComments="Valsalva")
        .add(30, [custom_analyser])
        .write_results()
    )


def write_twins(exam):
    exam.add(40, [DetailedAnalyser()], ImageComments="Twin A").add(0, ImageComments="Twin B")
    report = build_scanner_report(
        build_fetus("A"), build_fetus("B"), summary=[build_date(LMP, LMP_AT_22_WEEKS)]
    )
    return exam.add(dataset=report).write_results()


REPORT_WRITERS = {
    "twins": write_twins,
    "head-not-found": lambda exam: exam.add(dataset=build_scanner_report(build_fetus())).write_results(),
    "measured": write_mixed_study,
    "not-visualised": lambda exam: exam.add(0).write_results(),
    "uncalibrated": lambda exam: exam.add(mm_per_pixel=None).write_results(),
    "corrected": lambda exam: write_reviewed_results(
        exam, "corrected", correct_caliper(exam.add().study, 0, "csp_width_mm", WIDE_CALIPER)
    ),
    "rejected": lambda exam: write_reviewed_results(exam.add(), "rejected"),
}


@pytest.mark.parametrize("kind", REPORT_WRITERS)
def test_every_kind_of_result_passes_both_validators(kind, exam, tmp_path):
    instances = REPORT_WRITERS[kind](exam)
    for result in [*instances, write_rejection_note(tmp_path / "1.dcm", instances)]:
        assert run_dciodvfy(save_result(result, tmp_path)) == [], result.kind
    (report,) = [result for result in instances if result.kind == "sr"]
    assert run_pixelmed(save_result(report, tmp_path)) == []


def test_highdicom_reads_the_seg_and_the_report_and_they_are_linked(exam):
    instances = exam.add().write_results()
    seg = hd.seg.Segmentation.from_dataset(read_single_dataset("seg", instances))
    cavum = seg.get_pixels_by_source_instance(list(exam.sources), segment_numbers=[1])[0, ..., 0]
    assert np.array_equal(cavum, draw_head() == CAVUM_INTENSITY)
    assert seg.SegmentSequence[0].SegmentDescription == "Found by its brightness."
    group = hd.sr.Comprehensive3DSR.from_dataset(
        read_single_dataset("sr", instances)
    ).content.get_image_measurement_groups()[0]
    assert (group.tracking_uid, group.get_measurements()[0].value) == (
        seg.SegmentSequence[0].TrackingUID,
        4.0,
    )


def test_the_head_segment_is_a_rim_that_reads_back_filled(exam, tmp_path):
    (seg,) = exam.add().write_results(outputs=["seg"])
    rim = read_encoded(seg).pixel_array[1]
    assert rim.any() and not rim[100:200, 100:300].any()
    ((source, masks),) = read_masks(save_result(seg, tmp_path), STRUCTURES_BY_CODE).items()
    assert source == (*exam.sources, 1)
    assert (masks["head"] != (draw_head() > 0)).mean() < 0.01
    assert np.array_equal(masks["csp"], draw_head() == CAVUM_INTENSITY)


def test_a_seg_has_one_frame_at_image_sizes_that_ohif_misreads(exam):
    seg = read_single_dataset(
        "seg", exam.add(dataset=build_ultrasound_instance(draw_head(shape=(301, 401)), 0.2)).write_results()
    )
    assert np.array_equal(seg.pixel_array, draw_head(shape=(301, 401)) == CAVUM_INTENSITY)


def test_the_calipers_ends_are_on_the_cavums_edges_in_dicoms_coordinates(exam):
    caliper = find_content_items(read_single_dataset("sr", exam.add().write_results()), WIDTH_CODE)[
        0
    ].ContentSequence[-1]
    assert caliper.GraphicData == [240, 140, 240, 160]


@pytest.mark.parametrize(
    ("width_px", "category", "normality"),
    [
        (20, "within-range", "17621005"),
        (60, "260376009", "263654008"),
        (8, "134223000", "263654008"),
        (0, "not-visualised", "371934000"),
    ],
)
def test_the_conclusion_is_coded(width_px, category, normality, exam):
    for result in exam.add(width_px).write_results(outputs=["sr", "ob-sr"]):
        report = read_encoded(result)
        assert get_code_values(report, "csp-category") == [category]
        assert set(get_code_values(report, NORMALITY_CODE)) == {normality}
        assert report.VerificationFlag == "UNVERIFIED"
        assert "Not from a certified medical device" in get_report_text(report)
        assert "not named here were not assessed" in get_report_text(report)
        assert "Model ruler 1, engine threshold" in get_report_text(report)


def test_a_narrow_width_in_a_zoomed_image_takes_the_heads_size_from_another(exam):
    class ZoomedAnalyser(FakeAnalyser):
        def build_findings(self, image):
            findings = super().build_findings(image)
            return replace(findings, measurements={"csp_width_mm": findings.measurements["csp_width_mm"]})

    report = read_single_dataset("sr", exam.add(20).add(8, [ZoomedAnalyser()]).write_results())
    assert get_code_values(report, "csp-category") == ["134223000"]
    assert set(get_code_values(report, NORMALITY_CODE)) == {"263654008"}


def test_the_report_lists_every_image_but_the_obstetric_one_has_one_value_each(exam):
    instances = exam.add(20).add(60).add(0).write_results()
    assert get_numeric_values(read_single_dataset("sr", instances), WIDTH_CODE) == [12.0, 4.0]
    assert len(get_numeric_values(read_single_dataset("sr", instances), "11820-8")) == 3
    obstetric_report = read_single_dataset("ob-sr", instances)
    assert obstetric_report.ConceptNameCodeSequence[0].CodeValue == "125000"
    assert get_numeric_values(find_content_items(obstetric_report, "125004")[0], WIDTH_CODE) == [12.0]
    assert get_numeric_values(find_content_items(obstetric_report, "125002")[0], "11820-8") == [48.2]


def test_results_of_an_unvalidated_model_are_marked_unvalidated(exam):
    instances = exam.add(
        30, [build_task_analyser("levator-hiatus")], ImageComments="Valsalva"
    ).write_results()
    assert (
        "ot validated on real" in read_single_dataset("seg", instances).SegmentSequence[0].SegmentDescription
    )
    report = read_single_dataset("sr", instances)
    assert "not validated on real" in get_report_text(report)
    assert (get_numeric_values(report, "42798000"), get_code_values(report, "manoeuvre")) == (
        [0.48],
        ["261039008"],
    )
    assert not find_content_items(report, "csp-category")


def test_a_uid_has_one_content_and_an_unchanged_seg_keeps_its_own(exam):
    first_results = exam.add().write_results()
    assert exam.write_results() == first_results
    second_results = exam.add(24).write_results(revision=2, previous=first_results)
    assert [result.kind for result in first_results if result in second_results] == ["seg"]
    assert (
        len({result.sop_instance_uid for result in first_results + second_results})
        == len(first_results + second_results) - 1
    )
    for kind in ("sr", "ob-sr"):
        series = (
            read_single_dataset(kind, second_results)
            .PredecessorDocumentsSequence[0]
            .ReferencedSeriesSequence[0]
        )
        assert [item.ReferencedSOPInstanceUID for item in series.ReferencedSOPSequence] == [
            read_single_dataset(kind, first_results).SOPInstanceUID
        ]


def test_results_are_recognised_after_a_pacs_rewrites_their_uids_and_manufacturer(exam, tmp_path):
    for result in exam.add().write_results():
        dataset = read_encoded(result)
        dataset.SOPInstanceUID = dataset.SeriesInstanceUID = uid.generate_uid()
        assert read_header(save_dataset(dataset, tmp_path / "back.dcm")).is_own_result
        dataset.Manufacturer = dataset.ManufacturerModelName = "Archive"
        assert read_header(save_dataset(dataset, tmp_path / "back.dcm")).is_own_result
    assert not read_header(tmp_path / "1.dcm").is_own_result


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 144", "Иванова^Мария"),
        (["", "ISO 2022 IR 87"], "Yamada^Hanako=山田^花子=やまだ^はなこ"),
        ("GB18030", "Wang^Xiaoli=王^小丽"),
    ],
)
def test_a_malformed_header_gives_valid_results_for_the_same_patient(character_set, name, exam, tmp_path):
    malformed_attributes = {
        "PatientSex": "u",
        "PatientBirthDate": "1990-01-31",
        "StudyDate": "2026.03.04",
        "StudyTime": "14:28:25",
    }
    malformed_attributes |= {
        "AccessionNumber": "A" * 20,
        "StudyID": "1\\2",
        "StudyDescription": "é" * 70,
        "ContentDate": "00000000",
    }
    if character_set != "ISO_IR 100":
        malformed_attributes["StudyDescription"] = "e" * 70
    exam.add(SpecificCharacterSet=character_set, PatientName=name, **malformed_attributes)
    for result in exam.write_results():
        assert run_dciodvfy(save_result(result, tmp_path)) == []
        dataset = read_encoded(result)
        assert (dataset.PatientName, dataset.PatientID, dataset.StudyInstanceUID) == (name, "P1", "1.2.3")
        assert (dataset.PatientBirthDate, dataset.StudyTime) == ("19900131", "142825")


def test_a_name_that_exceeds_the_length_limit_only_in_utf_8_is_not_truncated(exam):
    name = "Константинопольская^Александра^Владимировна"
    instances = exam.add(SpecificCharacterSet="ISO_IR 144", PatientName=name).write_results()
    assert {str(read_encoded(result).PatientName) for result in instances} == {name}


def test_a_malformed_study_uid_is_kept_so_that_the_pacs_files_the_results_with_the_images(exam):
    instances = exam.add(StudyInstanceUID="1.2.0034.abc").write_results()
    assert {read_encoded(result).StudyInstanceUID for result in instances} == {"1.2.0034.abc"}


def test_the_capture_changes_under_one_percent_of_the_image(exam):
    pixels = draw_head(shape=(700, 1000))
    capture = read_single_dataset(
        "capture", exam.add(dataset=build_ultrasound_instance(pixels, 0.2)).write_results()
    ).pixel_array
    is_changed = (capture[:700] != pixels[..., np.newaxis]).any(axis=2)
    assert 0 < is_changed.mean() < 0.01
    assert not is_changed[344:356, 525:555].any()
    assert (capture[700:] > 200).any()


def test_a_correction_is_measured_concluded_again_and_signed(exam):
    corrected_study = correct_caliper(exam.add().study, 0, "csp_width_mm", WIDE_CALIPER)
    assert (corrected_study.conclusion.category, corrected_study.conclusion.width_mm) == ("enlarged", 12.0)
    first_results, second_results = (
        exam.write_results(),
        write_reviewed_results(exam, "corrected", corrected_study),
    )
    report = read_single_dataset("sr", second_results)
    (observer,) = report.VerifyingObserverSequence
    assert (report.VerificationFlag, observer.VerifyingObserverName) == ("VERIFIED", "Müller^Anna")
    assert get_numeric_values(report, WIDTH_CODE) == [12.0]
    assert "placed by the reviewer" in get_report_text(report)
    assert (
        read_single_dataset("capture", second_results).PixelData
        != read_single_dataset("capture", first_results).PixelData
    )


def test_a_reviewer_can_measure_a_csp_that_was_not_visualised(exam):
    corrected_study = correct_caliper(exam.add(0).study, 0, "csp_width_mm", ((240, 140), (240, 160)))
    assert (corrected_study.conclusion.category, corrected_study.images[0].findings.missing) == ("normal", ())


@pytest.mark.parametrize(
    ("index", "name", "ends"),
    [
        (1, "csp_width_mm", WIDE_CALIPER),
        (2, "csp_width_mm", WIDE_CALIPER),
        (0, "hc_mm", WIDE_CALIPER),
        (0, "csp_width_mm", ((240, 120), (240, 900))),
        (0, "csp_width_mm", ((240, 120), (240, float("nan")))),
        (0, "csp_width_mm", ((240, 120), (240, 120))),
    ],
)
def test_a_caliper_that_cannot_be_measured_is_refused(index, name, ends, exam):
    with pytest.raises(ValueError):
        correct_caliper(exam.add().add(mm_per_pixel=None).study, index, name, ends)


def test_a_rejection_reports_no_number_and_its_note_names_the_wrong_objects(exam, tmp_path):
    first_results, second_results = exam.add(60).write_results(), write_reviewed_results(exam, "rejected")
    assert [result.kind for result in second_results] == ["capture", "sr", "ob-sr"]
    for kind in ("sr", "ob-sr"):
        assert not find_content_items(read_single_dataset(kind, second_results), WIDTH_CODE)
        assert (
            "12"
            not in get_report_text(read_single_dataset(kind, second_results))
            + read_single_dataset(kind, second_results).SeriesDescription
        )
    note = pydicom.dcmread(io.BytesIO(write_rejection_note(tmp_path / "1.dcm", first_results).data))
    assert note.ConceptNameCodeSequence[0].CodeValue == "113001"
    withdrawn_uids = [item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in note.ContentSequence]
    assert withdrawn_uids == [result.sop_instance_uid for result in first_results]


def test_a_withdrawn_seg_is_rewritten_with_a_new_uid(exam):
    (original_seg,) = exam.add().write_results(outputs=["seg"])
    (rewritten_seg,) = exam.write_results(outputs=["seg"], withdrawn={original_seg.sop_instance_uid})
    assert (
        rewritten_seg.sop_instance_uid != original_seg.sop_instance_uid
        and rewritten_seg.series_uid != original_seg.series_uid
    )
    assert read_encoded(rewritten_seg).PixelData == read_encoded(original_seg).PixelData
