import math

import numpy as np
import pytest

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.biometry import compute_hc_mm, estimate_age_weeks
from tests.dicom_files import get_numeric_values, get_report_text, read_encoded
from tests.worker.pipeline.analysers import DetailedAnalyser
from worker.pipeline.corrections import (
    assert_csp_absent,
    choose_deciding_image,
    correct_caliper,
    correct_head_ellipse,
    discard_measurement,
)

BPD_50_MM, OFD_70_MM = ((200, 25), (200, 275)), ((25, 150), (375, 150))
CSP_4_MM = (240, 140), (240, 160)


def get_values(study):
    return {measurement.name: measurement.value for measurement in study.measurements}


def test_corrected_diameters_update_the_circumference_the_age_the_score_and_the_outline(exam):
    study = exam.add(20, [DetailedAnalyser()]).study
    corrected_study = correct_caliper(correct_caliper(study, 0, "bpd_mm", BPD_50_MM), 0, "ofd_mm", OFD_70_MM)
    assert corrected_study == correct_head_ellipse(study, 0, BPD_50_MM, OFD_70_MM)
    values, hc_mm = get_values(corrected_study), compute_hc_mm(50, 70)
    assert values["hc_mm"] == round(hc_mm, 1) == 189.8
    assert values["gestational_age_weeks"] == round(estimate_age_weeks(hc_mm), 1)
    assert corrected_study.conclusion.get_measurement("csp_width_mm").score.expected == 3.9
    outline = np.array(corrected_study.best.findings.get_outline("head").points)
    assert (outline.min(axis=0).tolist(), outline.max(axis=0).tolist()) == ([25, 25], [375, 275])


def test_a_corrected_width_has_no_interval_and_does_not_change_the_head(exam):
    study = exam.add(30, [DetailedAnalyser()]).study
    corrected_study = correct_caliper(study, 0, "csp_width_mm", CSP_4_MM)
    assert (study.flags, corrected_study.flags) == (("csp-wide-for-size",), ())
    assert corrected_study.conclusion.get_measurement("csp_width_mm").interval is None
    assert get_values(corrected_study) == get_values(study) | {
        "csp_width_mm": 4.0,
        "csp_length_to_width_ratio": 2.0,
    }


def test_discarding_a_measurement_discards_those_derived_from_it(exam):
    study = discard_measurement(exam.add(20, [DetailedAnalyser()]).study, 0, "ofd_mm")
    assert not {"ofd_mm", "hc_mm", "gestational_age_weeks"} & get_values(study).keys()
    with pytest.raises(ValueError, match="no measurement hc_mm"):
        discard_measurement(study, 0, "hc_mm")


def test_discarding_the_only_width_leaves_the_study_incomplete_and_not_normal(exam):
    study = discard_measurement(exam.add(60).study, 0, "csp_width_mm")
    assert (study.conclusion.category, study.flags, study.incomplete) == ("not-assessed", (), ("csp",))


def test_the_chosen_image_decides_even_over_an_abnormal_one(exam):
    study = exam.add(60).add(20).add(0).study
    assert choose_deciding_image(study, 1).conclusion.width_mm == 4.0
    assert choose_deciding_image(choose_deciding_image(study, 1), 2).flags == ("csp-not-visualised",)


def test_an_absent_csp_stays_flagged_and_no_width_is_reported(exam):
    study = assert_csp_absent(exam.add(20).add(22).study, 0)
    assert (study.conclusion.category, study.flags) == ("absent", ("csp-not-visualised",))
    report = read_encoded(*exam.write_results(study, ["sr"]))
    assert get_numeric_values(report, "103355008") == [] and "CSP absent" in get_report_text(report)
    assert correct_caliper(study, 1, "csp_width_mm", CSP_4_MM).conclusion.category == "normal"


def test_one_twins_absent_csp_leaves_the_others_width(exam):
    study = assert_csp_absent(exam.add(ImageComments="Twin A").add(ImageComments="Twin B").study, 1)
    assert [(fetus.category, fetus.width_mm) for fetus in study.conclusion.fetuses] == [
        ("normal", 4.0),
        ("absent", None),
    ]


def test_a_skipped_image_can_be_measured(exam):
    study = exam.add(dataset=build_ultrasound_instance(np.zeros((300, 400), np.uint8), 0.2)).study
    corrected_study = correct_caliper(study, 0, "csp_width_mm", ((100, 100), (130, 140)))
    assert (study.sendable, corrected_study.sendable) == (False, True)
    assert corrected_study.conclusion.width_mm == math.hypot(30, 40) * 0.2
    assert [result.kind for result in exam.write_results(corrected_study)] == ["capture", "sr", "ob-sr"]
