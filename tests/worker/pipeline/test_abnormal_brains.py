"""An unrecognised brain or a wide ventricle reaches every output, whatever else the study contains."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pydicom.uid import JPEGBaseline8Bit

from dicom_io.results.reference import OUTPUTS
from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.findings import Findings
from models.tasks.definitions import SAGITTAL
from tests.dicom_files import (
    FakeAnalyser,
    build_task_analyser,
    draw_head,
    encode_jpeg,
    get_report_text,
    read_encoded,
    set_encapsulated_frames,
)
from tests.worker.pipeline.analysers import (
    CUT_OFF,
    UNCLEAR,
    UNRECOGNISED,
    UNSIZED,
    WIDE_VENTRICLE,
    WIDE_VENTRICLE_NO_CSP,
    AbnormalAnalyser,
)
from worker.pipeline import corrections
from worker.pipeline.annotation import build_image_annotation
from worker.pipeline.report_text import format_headline, list_notes
from worker.pipeline.review_merge import get_image_key
from worker.pipeline.study_result import StudyResult, conclude_images


class SagittalAnalyser(FakeAnalyser):
    def __init__(self):
        super().__init__(replace(FakeAnalyser().identity, task=SAGITTAL))

    def build_findings(self, image):
        return Findings("measured", adequate=True, confidence=0.9, missing=("csp",))


ANALYSERS = [AbnormalAnalyser()]


def add_loop(exam, widths_px):
    frames = [draw_head(width_px) for width_px in widths_px]
    return exam.add(analysers=ANALYSERS, dataset=build_ultrasound_instance(frames, 0.2))


@pytest.mark.parametrize(
    ("width_px", "mm_per_pixel", "label"),
    [
        (UNRECOGNISED, 0.2, "Brain not recognised"),
        (UNRECOGNISED, None, "Brain not recognised"),
        (UNSIZED, 0.2, "Brain not recognised"),
        (WIDE_VENTRICLE, 0.2, "Ventricle wide"),
    ],
)
def test_the_flag_is_in_every_output(exam, width_px, mm_per_pixel, label):
    study = exam.add(width_px, ANALYSERS, mm_per_pixel=mm_per_pixel).study
    instances = {instance.kind: instance for instance in exam.write_results(outputs=OUTPUTS)}

    assert instances.keys() == set(OUTPUTS)
    assert format_headline(study).startswith(label)
    for kind in ("sr", "ob-sr"):
        assert label in get_report_text(read_encoded(instances[kind]))
    assert json.loads(json.dumps(study.to_public_dict()))["flagged"]
    assert StudyResult.from_json(study.to_json()).flags == study.flags
    assert study.images[0].findings.reason == "no CSP is measured"


def test_a_head_that_cannot_be_measured_is_reported_as_incomplete(exam):
    blank_image = build_ultrasound_instance(np.zeros((300, 400), np.uint8), 0.2)
    study_without_head = exam.add(dataset=blank_image).study
    study = exam.add(CUT_OFF, ANALYSERS).study
    instances = {instance.kind: instance for instance in exam.write_results(outputs=OUTPUTS)}

    assert (study_without_head.sendable, study.flagged, study.incomplete) == (False, False, ("head",))
    assert study.only_not_found and study.fingerprint != study_without_head.fingerprint
    assert instances.keys() == set(OUTPUTS) - {"seg"}
    assert "not measured: the head is cut off" in get_report_text(read_encoded(instances["sr"]))
    assert exam.add(20, ANALYSERS).study.incomplete == ("ventricle",)


def test_a_sagittal_image_without_a_csp_does_not_clear_an_unrecognised_brain(exam):
    study = exam.add(UNRECOGNISED, ANALYSERS).add(analysers=[SagittalAnalyser()]).study
    assert (study.flags, study.conclusion.best) == (("brain-not-recognised",), 0)


@pytest.mark.parametrize(
    ("widths_px", "flags"),
    [
        ([UNRECOGNISED] * 20 + [UNCLEAR] + [UNRECOGNISED] * 9, ("brain-not-recognised",)),
        ([UNCLEAR] * 20 + [UNRECOGNISED] + [UNCLEAR] * 9, ()),
        ([UNRECOGNISED] * 20 + [20] + [UNRECOGNISED] * 9, ("brain-not-recognised",)),
        ([UNRECOGNISED] * 8 + [0], ("brain-not-recognised",)),
        ([UNRECOGNISED] * 3 + [20] * 9, ()),
        (
            [UNRECOGNISED] * 20 + [WIDE_VENTRICLE] + [UNRECOGNISED] * 9,
            ("brain-not-recognised", "ventricle-wide"),
        ),
        ([WIDE_VENTRICLE, 0], ("csp-not-visualised", "ventricle-wide")),
        ([WIDE_VENTRICLE, 60, 20], ("csp-enlarged", "ventricle-wide", "csp-wide-for-size")),
        ([20, 20, WIDE_VENTRICLE_NO_CSP], ("ventricle-wide",)),
        ([UNCLEAR, WIDE_VENTRICLE_NO_CSP], ("csp-not-visualised", "ventricle-wide")),
    ],
)
def test_a_loop_is_flagged_for_what_its_frames_show_together(exam, widths_px, flags):
    assert add_loop(exam, widths_px).study.flags == flags


def test_a_loop_reports_a_second_frame_only_for_a_finding_that_its_best_frame_lacks(exam):
    study = add_loop(exam, [UNCLEAR, WIDE_VENTRICLE, 20, 20]).study
    instances = exam.write_results(outputs=OUTPUTS)

    assert [(image.frame, image.is_additional_frame) for image in study.images] == [(3, False), (2, True)]
    assert (study.conclusion.width_mm, study.flags) == (4.0, ("ventricle-wide",))
    assert len(set(map(get_image_key, study.images))) == 2
    assert StudyResult.from_json(study.to_json()) == study
    assert [instance.kind for instance in instances].count("capture") == 2
    (seg,) = (read_encoded(instance) for instance in instances if instance.kind == "seg")
    frame_by_label = {
        segment.SegmentLabel: groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber
        for segment, groups in zip(seg.SegmentSequence, seg.PerFrameFunctionalGroupsSequence, strict=True)
    }
    assert (frame_by_label["CSP"], frame_by_label["Ventricle"]) == (3, 2)
    assert len(add_loop(exam, [UNCLEAR, 20, 20]).study.images) == 3


def test_a_sagittal_image_does_not_stand_for_an_axial_head_that_cannot_be_measured(exam):
    study = exam.add(CUT_OFF, ANALYSERS).add(analysers=[SagittalAnalyser()]).study
    assert study.incomplete == ("head",)
    context = replace(study.context, expects_head=True)
    assert conclude_images(study.images, context, study.standards).flags == ("head-not-found",)


@pytest.mark.parametrize(
    ("width_px", "label"), [(UNRECOGNISED, "Brain not recognised"), (WIDE_VENTRICLE_NO_CSP, "Ventricle wide")]
)
def test_an_overlay_shows_the_flag_of_an_image_with_no_csp_width(exam, width_px, label):
    annotation = build_image_annotation(exam.add(width_px, ANALYSERS).study.images[0])
    assert annotation.flagged and annotation.headline.startswith(f"This image: {label}")
    assert "CSP not visualised" not in annotation.headline


def test_unrecognised_images_that_a_normal_one_does_not_clear_are_shown_and_sent_at_once(exam):
    study = exam.add(20, ANALYSERS).add(UNRECOGNISED, ANALYSERS).add(UNRECOGNISED, ANALYSERS).study

    assert format_headline(study) == "Brain not recognised; CSP width within 2 to 10 mm (4.0 mm)"
    assert "Not recognised as a normal brain, unlike the other images: image 2; image 3." in list_notes(study)
    assert [image.instance_number for image in study.capture_images] == [1, 2]
    assert not study.only_not_found
    assert not corrections.choose_deciding_image(study, 0).flagged


def test_a_reviewers_decision_on_an_unrecognised_brain_is_kept(exam):
    study = exam.add(20, ANALYSERS).add(UNRECOGNISED, ANALYSERS).study
    assert not study.flagged

    assert corrections.assert_csp_absent(study, 1).conclusion.category == "absent"
    assert corrections.choose_deciding_image(study, 1).flags == ("brain-not-recognised",)
    corrected_study = corrections.correct_caliper(study, 1, "ventricle_width_mm", ((120, 150), (120, 220)))
    assert corrected_study.flags == ("ventricle-wide",)


def test_a_corrected_head_is_reported_although_it_differs_in_size_from_the_others(exam):
    study = exam.add(20, ANALYSERS).add(UNCLEAR, ANALYSERS).study
    corrected_study = corrections.correct_head_ellipse(
        study, 1, ((200, 5), (200, 290)), ((20, 150), (380, 150))
    )
    assert corrected_study.conclusion.get_measurement("bpd_mm").value == 57.0
    assert corrected_study.conclusion.width_mm == 4.0


def test_with_unlabelled_twins_the_unrecognised_brain_decides(exam):
    study = exam.add(20, ANALYSERS).add(UNRECOGNISED, ANALYSERS, StudyDescription="Twins").study
    assert (study.flags, study.conclusion.category) == (("brain-not-recognised",), "not-assessed")
    assert study.capture_images == [study.images[1]]


@pytest.mark.parametrize("other_width_px", [0, 4])
def test_with_unlabelled_twins_one_abnormal_csp_does_not_hide_another(exam, other_width_px):
    study = exam.add(60, ANALYSERS).add(other_width_px, ANALYSERS, StudyDescription="Twins").study
    assert {"csp-enlarged", "csp-narrow" if other_width_px else "csp-not-visualised"} <= set(study.flags)
    assert "CSP narrow (12" not in format_headline(study)


def test_a_correction_does_not_hide_a_missing_csp_in_a_head_of_another_size(exam):
    study = exam.add(20, ANALYSERS).add(0, ANALYSERS, mm_per_pixel=0.25).study
    corrected_study = corrections.correct_head_ellipse(
        study, 0, ((200, 31), (200, 270)), ((51, 150), (350, 150))
    )
    assert corrected_study.flags == study.flags == ("csp-not-visualised",)


def test_an_abnormal_frame_found_in_the_last_refinement_step_is_reported(exam):
    abnormal_number = 9

    class RisingConfidenceAnalyser(FakeAnalyser):
        """Confidence rises with the first pixel, which holds the frame number up to `abnormal_number`."""

        def build_findings(self, image):
            number = int(image.pixels[0, 0])
            if number == abnormal_number:
                image = replace(image, pixels=draw_head(60))
            return replace(super().build_findings(image), confidence=0.7 + number / 100)

    frames = [draw_head(20) for _ in range(160)]
    for number in range(1, abnormal_number + 1):
        frames[number - 1][0, 0] = number
    # These frames become the screening's outliers, so that only refinement reaches `abnormal_number`.
    for index, hc_scale in ((40, 0.9), (80, 0.8), (120, 1.1)):
        frames[index] = draw_head(20, hc_scale=hc_scale)
    study = exam.add(
        analysers=[RisingConfidenceAnalyser()], dataset=build_ultrasound_instance(frames, 0.2)
    ).study

    assert (study.conclusion.width_mm, study.best.frame) == (12.0, abnormal_number)


def test_an_unmeasurable_skull_in_a_loop_with_a_damaged_frame_is_reported(exam):
    frames = [draw_head(CUT_OFF)] * 3
    encoded_frames = [encode_jpeg(frames[0], quality=100), bytes(64), encode_jpeg(frames[0], quality=100)]
    dataset = set_encapsulated_frames(
        build_ultrasound_instance(frames, 0.2), JPEGBaseline8Bit, encoded_frames
    )
    study = exam.add(analysers=ANALYSERS, dataset=dataset).study

    assert (study.sendable, study.incomplete, study.images[0].damaged_frames) == (True, ("head",), (2,))


@pytest.mark.parametrize("frame_count", [1, 3])
def test_an_unmeasurable_skull_is_reported_when_the_axial_task_is_not_first(exam, frame_count):
    other_analyser = build_task_analyser("levator-hiatus")
    other_analyser.build_findings = lambda image: Findings("not-applicable", "no levator hiatus")
    dataset = build_ultrasound_instance([draw_head(CUT_OFF)] * frame_count, 0.2)
    study = exam.add(analysers=[other_analyser, *ANALYSERS], dataset=dataset).study

    assert (study.sendable, study.incomplete) == (True, ("head",))
