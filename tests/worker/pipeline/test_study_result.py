import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.study_rules import FETUSES_NOT_DISTINGUISHED
from tests.dicom_files import FakeAnalyser, build_task_analyser, draw_head
from tests.worker.pipeline.analysers import DetailedAnalyser
from worker.pipeline import report_text
from worker.pipeline.annotation import build_image_annotation
from worker.pipeline.image_result import InstanceResult
from worker.pipeline.study_result import StudyResult, conclude_study


def build_blank_image():
    return build_ultrasound_instance(np.zeros((300, 400), np.uint8), 0.2)


def test_results_round_trip_through_json_and_contain_no_patient_details(exam):
    exam.add(PatientName="Secret^Name", AccessionNumber="SECRET1", PatientID="SECRET2").add(
        dataset=build_blank_image()
    )
    assert [InstanceResult.from_json(result.to_json()) for result in exam.results] == exam.results
    assert StudyResult.from_json(exam.study.to_json()) == exam.study
    assert "secret" not in exam.study.to_json().lower()


def test_a_result_in_a_later_format_is_refused(exam):
    future_json = exam.add().results[0].to_json().replace('"format":1', '"format":2')
    with pytest.raises(ValidationError):
        InstanceResult.from_json(future_json)


def test_the_public_form_lists_every_instance(exam):
    public_result = (
        exam.add(60)
        .add(dataset=build_blank_image())
        .add(mm_per_pixel=None)
        .add(Rows=900)
        .study.to_public_dict()
    )
    assert [image["status"] for image in public_result["images"]] == [
        "measured",
        "not-applicable",
        "uncalibrated",
        "unreadable",
    ]
    assert all(image["reason"] and image["measurements"] == {} for image in public_result["images"][1:])
    first_uid = public_result["images"][0]["sop_instance_uid"]
    assert (
        public_result["csp"].items()
        >= {"category": "enlarged", "width_mm": 12.0, "sop_instance_uid": first_uid, "frame": 1}.items()
    )


def test_the_order_of_arrival_changes_nothing(exam):
    exam.add().add().add(24)
    assert conclude_study(reversed(exam.results)) == exam.study


def test_only_a_late_image_that_changes_the_findings_changes_the_fingerprint(exam):
    initial_fingerprint = exam.add().study.fingerprint
    assert exam.add(dataset=build_blank_image()).add(Rows=900).study.fingerprint == initial_fingerprint
    assert exam.add(24).study.fingerprint != initial_fingerprint


def test_a_study_with_no_head_has_nothing_to_send_and_says_why(exam):
    study = exam.add(dataset=build_blank_image()).study
    assert (study.sendable, study.conclusion.reason, exam.write_results()) == (False, "no head", [])


def test_not_visualised_waits_and_names_what_could_not_be_read(exam):
    initial_study = exam.add(0).study
    updated_study = exam.add(Rows=900).study
    assert initial_study.only_not_found and updated_study.fingerprint != initial_study.fingerprint
    assert any(
        line.startswith("Could not read image 2") for line in report_text.list_statements(updated_study)
    )
    assert not exam.add(20).study.only_not_found


def test_one_images_overlay_never_calls_the_csp_possibly_absent(exam):
    no_csp_annotation, wide_annotation = map(build_image_annotation, exam.add(0).add(60).study.images)
    assert ("absent" in no_csp_annotation.headline, no_csp_annotation.flagged) == (False, False)
    assert (wide_annotation.headline, wide_annotation.flagged) == (
        "This image: CSP enlarged: over 10 mm (12.0 mm)",
        True,
    )


def test_twins_in_the_header_are_not_told_apart(exam):
    assert exam.add(StudyDescription="OB twins").study.conclusion.notes == (FETUSES_NOT_DISTINGUISHED,)


def build_sagittal_analyser():
    return build_task_analyser("fetal-sagittal", structure="csp", names=("csp_width_mm", "csp_area_cm2"))


def test_a_sagittal_image_shows_that_there_is_a_csp_but_gives_no_width(exam):
    conclusion = exam.add(0).add(60, [build_sagittal_analyser()]).study.conclusion
    assert (conclusion.category, conclusion.width_mm) == ("not-assessed", None)
    assert "seen in a sagittal image" in conclusion.reason
    study = exam.add(20).study
    assert (study.conclusion.category, study.conclusion.width_mm) == ("normal", 4.0)
    assert [image.model.task for image in study.key_images] == ["fetal-axial", "fetal-sagittal"]
    assert any(
        "fetal-sagittal-ruler" in line and "not validated" in line
        for line in report_text.list_statements(study)
    )


def test_each_image_goes_to_the_first_analyser_that_recognises_it(exam):
    analysers = [build_task_analyser("levator-hiatus"), FakeAnalyser()]
    assert [image.model.task for image in exam.add(20, analysers).add(0, analysers).study.images] == [
        "levator-hiatus",
        "fetal-axial",
    ]


def test_a_hiatus_is_graded_only_on_valsalva_and_says_nothing_of_the_csp(exam):
    analysers = [build_task_analyser("levator-hiatus")]
    study = exam.add(40, analysers, ImageComments="rest").add(30, analysers, ImageComments="Valsalva").study
    assert [image.findings.grade for image in study.images] == [None, "mild ballooning"]
    assert report_text.format_headline(study) == "Hiatal area 0.48 cm²; on Valsalva: mild ballooning"
    assert "CSP" not in " ".join(report_text.list_statements(study))


def build_cine(widths):
    return build_ultrasound_instance([draw_head(width) for width in widths], 0.2)


def test_a_long_loop_is_sampled_and_its_width_compared_with_the_neighbours(exam):
    analyser = FakeAnalyser()
    (image,) = exam.add(analysers=[analyser], dataset=build_cine([20, 22, 24] * 50)).study.images
    assert analyser.analysed_count < 35
    assert (image.stability.lowest, image.stability.highest) == (4.0, 4.8)
    assert "4.0 mm to 4.8 mm" in report_text.format_stability(image)


def test_a_loop_is_not_visualised_only_if_no_frame_shows_the_csp(exam):
    widths = [0] * 150
    widths[40] = 20
    (image,) = exam.add(dataset=build_cine(widths)).study.images
    assert (image.frame, image.findings.measurements["csp_width_mm"]) == (41, 4.0)
    assert (image.stability.frames_measured, image.stability.frames_examined) == (1, 5)


def test_reading_headers_and_concluding_import_neither_torch_nor_highdicom():
    modules = ", ".join(
        f"worker.pipeline.{name}" for name in ("analysis", "corrections", "report_text", "frame_png")
    )
    script = f"import sys, {modules}; print(*{{'torch', 'highdicom'}} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
    )


def test_another_missing_structure_is_noted_as_unvalidated(exam):
    (image,) = exam.add().study.images
    image = replace(image, findings=replace(image.findings, missing=("thalamus",)))
    (note,) = report_text.list_notes(conclude_study([InstanceResult((image,))]))
    assert "thalamus" in note and "not validated" in note


def test_a_sweep_shows_one_fetus_so_a_frame_without_a_csp_does_not_outrank_one_with_it(exam):
    frames = [draw_head(0, hc_scale=1.2), draw_head(20), draw_head(0)]
    study = exam.add(dataset=build_ultrasound_instance(frames, 0.2, StudyDescription="Twins")).study
    assert (study.best.frame, study.flags) == (2, ())


def test_a_frame_with_a_wide_ventricle_is_not_hidden_by_a_frame_with_a_normal_csp(exam):
    class WideVentricleAnalyser(DetailedAnalyser):
        def build_findings(self, image):
            self.ventricle_mm = 13 if np.array_equal(image.pixels, draw_head(22)) else None
            return super().build_findings(image)

    assert exam.add(analysers=[WideVentricleAnalyser()], dataset=build_cine([20, 22, 20])).study.flags == (
        "ventricle-wide",
    )
