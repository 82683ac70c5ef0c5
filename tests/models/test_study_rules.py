from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.charts import TableChart
from models.exam import ClinicalContext, ExamImage, GestationalAge, Standards
from models.fetus_rules import CSP_MISSING_AT_UNKNOWN_AGE
from models.findings import Findings, Outline
from models.study_rules import FETUSES_NOT_DISTINGUISHED, conclude_exam
from models.tasks.definitions import update_measurements

TRIANGLE = ((0, 0), (1, 0), (1, 1))
NO_HEAD = Findings("not-applicable", "no head")
TWINS = ClinicalContext(fetus_count=2)


def make_head(width_mm=4.0, bpd_mm=51.0, plane="trans-thalamic", ventricle_mm=None, index=0.8, **fields):
    """Build the findings of one head.

    `width_mm` 0 is an adequate view with no CSP, and None a poor view. BPD 51 mm is about 21 weeks.
    """
    sizes = {"csp_width_mm": width_mm or None, "ventricle_width_mm": ventricle_mm}
    measurements = update_measurements({}, sizes | {"bpd_mm": bpd_mm, "ofd_mm": bpd_mm / index})
    structures = ["head", *(["csp"] if width_mm else []), *(["ventricle"] if ventricle_mm else [])]
    findings = Findings(
        "measured",
        plane=plane,
        adequate=width_mm is not None,
        confidence=0.9,
        outlines=tuple(Outline(name, TRIANGLE) for name in structures),
        measurements=measurements,
        missing=("csp",) if width_mm == 0 else (),
    )
    return replace(findings, **fields)


def make_context(weeks, **fields):
    return ClinicalContext(GestationalAge(round(weeks * 7), "scanner-report"), **fields)


def get_checklist(conclusion):
    return {item.structure: item.status for item in conclusion.checklist}


UNRECOGNISED = make_head(None, brain_recognised=False)
DOUBTFULLY_UNRECOGNISED = replace(UNRECOGNISED, confidence=0.3)
NORMAL_TWINS = [ExamImage(make_head(), label) for label in "AB"]
ZOOMED_WIDE = make_head(measurements={"csp_width_mm": 8.6})
SCANNER_AT_21_WEEKS = ClinicalContext(scanner_biometry={"": {"bpd_mm": 51}})
UNCALIBRATED_WITHOUT_CSP = make_head(0, status="uncalibrated", measurements={})


@pytest.mark.parametrize(
    ("images", "context", "flags"),
    [
        ([make_head()], make_context(21), ()),
        ([make_head(8.6)], None, ("csp-wide-for-size",)),
        ([make_head(8.6, confidence=0.7), make_head(4)], None, ("csp-wide-for-size",)),
        ([make_head(8.6, confidence=0.5), make_head(4)], None, ()),
        ([make_head(2.5, 80)], None, ("csp-narrow-for-size",)),
        ([make_head(12)], None, ("csp-enlarged", "csp-wide-for-size")),
        ([make_head(9.0, 92)], None, ()),
        ([make_head(9.9, 92)], None, ("csp-wide-for-size",)),
        ([make_head(3, 92)], None, ()),
        ([make_head(6, 36)], None, ("csp-wide-for-size",)),
        ([ZOOMED_WIDE], None, ()),
        ([ZOOMED_WIDE], make_context(21), ("csp-wide-for-size",)),
        ([ZOOMED_WIDE], SCANNER_AT_21_WEEKS, ("csp-wide-for-size",)),
        ([ZOOMED_WIDE, make_head(4, 51), make_head(4, 62)], None, ("csp-wide-for-size",)),
        ([UNCALIBRATED_WITHOUT_CSP], SCANNER_AT_21_WEEKS, ("csp-not-visualised",)),
        ([make_head(None, 40, "trans-cerebellar")], make_context(23), ("head-small",)),
        ([make_head(None, 48, "trans-cerebellar")], make_context(22), ()),
        ([make_head(0), make_head(8.6)], TWINS, ("csp-not-visualised", "csp-wide-for-size")),
        ([make_head(0, 38)], None, ()),
        ([make_head(0, 38)], make_context(22), ("csp-not-visualised", "head-small")),
        ([make_head(0, 45)], make_context(17.5), ()),
        ([make_head(0, 90)], make_context(37.9), ("csp-not-visualised",)),
        ([UNCALIBRATED_WITHOUT_CSP], None, ()),
        ([UNCALIBRATED_WITHOUT_CSP], make_context(22), ("csp-not-visualised",)),
        ([make_head(4, 62)], make_context(20), ("head-large",)),
        ([make_head()], make_context(12), ("head-large",)),
        ([make_head(None, 22)], make_context(12), ()),
        ([make_head(5, 70)], make_context(41), ("head-small",)),
        ([make_head(index=0.6)], None, ("head-shape",)),
        ([make_head(index=0.99)], None, ("head-shape",)),
        ([make_head(None, 20, index=0.99)], None, ()),
        ([make_head(plane="trans-ventricular", ventricle_mm=9.9)], None, ()),
        (
            [make_head(plane="trans-ventricular", ventricle_mm=width_mm) for width_mm in (6, 10)],
            None,
            ("ventricle-wide",),
        ),
        ([UNRECOGNISED, NO_HEAD], None, ("brain-not-recognised",)),
        ([UNRECOGNISED, make_head()], None, ()),
        ([UNRECOGNISED, make_head(None, plane="trans-ventricular", ventricle_mm=6)], None, ()),
        ([UNRECOGNISED, make_head(None)], None, ("brain-not-recognised",)),
        ([UNRECOGNISED, make_head(5, 70)], None, ("brain-not-recognised",)),
        ([UNRECOGNISED, UNRECOGNISED, *[make_head()] * 3], None, ("brain-not-recognised",)),
        ([ExamImage(UNRECOGNISED, is_loop=True), make_head()], None, ("brain-not-recognised",)),
        ([UNRECOGNISED, UNRECOGNISED, ExamImage(make_head(), deciding=True)], None, ()),
        ([DOUBTFULLY_UNRECOGNISED, make_head(None, 70)], None, ()),
        ([*[DOUBTFULLY_UNRECOGNISED] * 2, make_head(None)], None, ("brain-not-recognised",)),
        ([*[DOUBTFULLY_UNRECOGNISED] * 3, make_head()], None, ()),
        ([*NORMAL_TWINS, UNRECOGNISED], None, ()),
        ([*NORMAL_TWINS, UNRECOGNISED, UNRECOGNISED], None, ("brain-not-recognised",)),
        ([NO_HEAD], None, ()),
        ([NO_HEAD], ClinicalContext(expects_head=True), ("head-not-found",)),
        ([], ClinicalContext(scanner_biometry={"A": {"hc_mm": 170}}), ("head-not-found",)),
        ([NO_HEAD], ClinicalContext(scanner_biometry={"A": {}}), ()),
        ([make_head()], ClinicalContext(scanner_biometry={"A": {"bpd_mm": 47.3}}), ()),
        ([make_head()], ClinicalContext(scanner_biometry={"A": {"bpd_mm": 47.1}}), ("differs-from-scanner",)),
        (
            [make_head(plane="trans-cerebellar")],
            ClinicalContext(scanner_biometry={"": {"hc_mm": 150}}),
            ("differs-from-scanner",),
        ),
        ([make_head(), make_head(0)], None, ()),
        ([make_head(), make_head(0)], TWINS, ("csp-not-visualised",)),
        ([make_head(), UNRECOGNISED], TWINS, ("brain-not-recognised",)),
        ([make_head(4, 60), make_head(0, 48)], None, ("csp-not-visualised",)),
        ([make_head(4, 57), make_head(None, 52), make_head(0, 48)], None, ("csp-not-visualised",)),
        ([UNRECOGNISED, make_head(None), make_head(4, 62)], None, ("brain-not-recognised",)),
        ([*NORMAL_TWINS, make_head(0)], None, ()),
        (
            [NORMAL_TWINS[0], ExamImage(make_head(confidence=0.42), "B"), make_head(0)],
            None,
            ("csp-not-visualised",),
        ),
        (
            [make_head(4, 53, confidence=0.95), make_head(3.7, 48)],
            make_context(22, fetus_count=2),
            ("head-small",),
        ),
        ([make_head(confidence=0.95), make_head(3.5, 43, index=0.6)], TWINS, ("head-shape",)),
    ],
)
def test_flags_follow_the_reporting_rules_in_any_order(images, context, flags):
    assert conclude_exam(images, context).flags == conclude_exam(images[::-1], context).flags == flags


def test_a_width_far_from_the_chart_keeps_its_category_but_is_not_interpreted_as_normal():
    conclusion = conclude_exam([make_head(7.4)])
    width = conclusion.get_measurement("csp_width_mm")
    assert (conclusion.category, width.score.z, width.interpretation) == ("normal", 5.9, "high")
    assert get_checklist(conclusion)["csp"] == "abnormal"


def make_head_with_intervals(width_mm=4.0, bpd_mm=51.0, ventricle_mm=6.0):
    intervals = {
        "csp_width_mm": (0.8 * width_mm, 1.2 * width_mm),
        "ventricle_width_mm": (0.75 * ventricle_mm, 1.25 * ventricle_mm),
    }
    return make_head(width_mm, bpd_mm, "trans-ventricular", ventricle_mm, intervals=intervals)


@pytest.mark.parametrize(
    ("width_mm", "bpd_mm", "expected"),
    [
        (4.9, 51, "normal"),
        (5.2, 51, "borderline"),
        (2.5, 51, "borderline"),
        (1.8 * 3.92, 51, "high"),
        (6.5, 95, "normal"),
        (8.5, 95, "borderline"),
        (3.0, 95, None),
        (3.0, 36, None),
    ],
)
def test_a_width_is_normal_only_if_it_is_compared_with_the_heads_size(width_mm, bpd_mm, expected):
    conclusion = conclude_exam([make_head_with_intervals(width_mm, bpd_mm)])
    assert conclusion.get_measurement("csp_width_mm").interpretation == expected
    assert (conclusion.flagged, conclusion.is_normal) == (expected == "high", expected == "normal")


def test_a_width_with_no_head_size_is_not_interpreted_and_a_note_says_why():
    conclusion = conclude_exam([ZOOMED_WIDE])
    assert conclusion.get_measurement("csp_width_mm").interpretation is None
    assert conclusion.notes == ("The CSP width has no z-score: no BPD was measured.",)


def test_a_site_chart_that_needs_an_age_does_not_hide_a_wide_cavum_without_one():
    standards = Standards(charts={"csp_width_mm": TableChart("Local", "age_weeks", ((18, 3, 1), (30, 6, 1)))})
    conclusion = conclude_exam([make_head(8.6)], standards=standards)
    assert (conclusion.flags, conclusion.get_measurement("csp_width_mm").score) == (
        ("csp-wide-for-size",),
        None,
    )


@pytest.mark.parametrize(
    ("widths_mm", "limit_mm", "expected"),
    [([7.9], 10, "normal"), ([8.0], 10, "borderline"), ([6, 11], 15, "borderline"), ([6, 15], 15, "high")],
)
def test_a_ventricle_near_the_limit_or_over_10_mm_is_never_normal(widths_mm, limit_mm, expected):
    images = [make_head_with_intervals(ventricle_mm=width_mm) for width_mm in widths_mm]
    conclusion = conclude_exam(images, standards=Standards(ventricle_wide_mm=limit_mm))
    assert conclusion.get_measurement("ventricle_width_mm").interpretation == expected
    assert (conclusion.flagged, conclusion.is_normal) == (expected == "high", expected == "normal")


def test_a_cleared_image_prevents_a_normal_result_only_if_it_is_confident():
    assert not conclude_exam([make_head(), UNRECOGNISED]).is_normal
    assert conclude_exam([make_head(), DOUBTFULLY_UNRECOGNISED]).is_normal


def test_a_ventricle_without_a_scale_does_not_complete_a_calibrated_study():
    assessed_structures = ("head", "csp", "ventricle")
    uncalibrated_head = make_head(
        None, ventricle_mm=14, status="uncalibrated", measurements={}, assessed=assessed_structures
    )
    assert conclude_exam([make_head(), uncalibrated_head]).incomplete == ("ventricle",)


def test_a_missing_csp_at_an_unknown_age_is_stated_and_outranks_a_doubtful_outline():
    low_confidence_head = make_head(status="uncalibrated", measurements={}, confidence=0.5)
    conclusion = conclude_exam([low_confidence_head, UNCALIBRATED_WITHOUT_CSP])
    assert (conclusion.best, conclusion.notes) == (1, (CSP_MISSING_AT_UNKNOWN_AGE,))


def test_nothing_is_interpreted_as_normal_when_the_scale_is_in_doubt():
    conclusion = conclude_exam([make_head()], make_context(21, scanner_biometry={"": {"hc_mm": 220}}))
    assert {measurement.interpretation for measurement in conclusion.measurements} == {None}
    assert "scanner's 220.0 mm" in conclusion.notes[0]


def test_a_wrongly_scaled_image_is_flagged_but_the_head_that_the_scanner_confirms_is_reported():
    context = make_context(21, scanner_biometry={"A": {"bpd_mm": 50}})
    conclusion = conclude_exam([make_head(None, 90), make_head(4, 51)], context)
    assert (conclusion.flags, conclusion.incomplete) == (("differs-from-scanner",), ())
    assert (conclusion.width_mm, conclusion.get_measurement("bpd_mm").value) == (4, 51)


def test_the_expected_width_is_the_one_that_the_score_uses():
    conclusion = conclude_exam([make_head(4, 55, "trans-cerebellar"), make_head(None, 51)])
    expected_mm = conclusion.get_measurement("csp_expected_width_mm").value
    assert expected_mm == conclusion.get_measurement("csp_width_mm").score.expected == 3.9


def test_each_measurement_comes_from_its_own_plane():
    images = [
        make_head(4.2, 53, "trans-cerebellar", ventricle_mm=11, confidence=0.99),
        make_head(4.0, 51, "trans-thalamic", intervals={"hc_mm": (178.0, 184.0)}),
        make_head(None, 50, "trans-ventricular", ventricle_mm=6),
    ]
    conclusion = conclude_exam(images)
    sources = {measurement.name: measurement.image for measurement in conclusion.measurements}
    names = ("csp_width_mm", "hc_mm", "bpd_mm", "ventricle_width_mm")
    assert [sources[name] for name in names] == [0, 1, 1, 2]
    assert conclusion.get_measurement("hc_mm").interval == (178.0, 184.0)


@pytest.mark.parametrize(
    ("image", "incomplete", "ventricle_status"),
    [
        (make_head(), (), "not-assessed"),
        (make_head(None), ("csp",), "not-assessed"),
        (make_head(plane="trans-cerebellar"), ("head",), "not-assessed"),
        (make_head(assessed=("head", "csp", "ventricle")), ("ventricle",), "no-adequate-view"),
        (make_head(None, 30, assessed=("head", "csp", "ventricle")), (), "not-assessed"),
        (make_head(plane="trans-ventricular", ventricle_mm=6, assessed=("csp", "ventricle")), (), "seen"),
    ],
)
def test_incomplete_lists_expected_structures_without_a_view_and_does_not_flag(
    image, incomplete, ventricle_status
):
    conclusion = conclude_exam([image])
    assert (conclusion.incomplete, conclusion.flagged) == (incomplete, False)
    assert get_checklist(conclusion)["ventricle"] == ventricle_status


def test_a_site_sets_its_own_chart_and_limits():
    chart = TableChart("Local", "bpd_mm", ((40, 6, 1), (60, 8, 1)))
    standards = Standards(csp_z_limit=2, charts={"csp_width_mm": chart})
    conclusion = conclude_exam([make_head(5, 50)], standards=standards)
    score = conclusion.get_measurement("csp_width_mm").score
    assert (conclusion.flags, score.z, score.chart) == (("csp-narrow-for-size",), -2, "Local")


def summarise_fetuses(conclusion):
    return [(fetus.fetus, fetus.category, fetus.flags) for fetus in conclusion.fetuses]


def test_labelled_twins_are_reported_separately_and_the_abnormal_one_is_primary():
    images = [ExamImage(make_head(), "A"), ExamImage(make_head(0), "A"), ExamImage(make_head(0), "B")]
    conclusion = conclude_exam(images)
    assert summarise_fetuses(conclusion) == [
        ("A", "normal", ()),
        ("B", "not-visualised", ("csp-not-visualised",)),
    ]
    assert (conclusion.fetus, conclusion.category, conclusion.best) == ("B", "not-visualised", 2)


def test_a_twin_with_no_image_never_gets_the_result_of_the_other():
    conclusion = conclude_exam([ExamImage(make_head(), "A")], TWINS)
    assert (conclusion.category, conclusion.incomplete, conclusion.flags) == ("not-assessed", ("head",), ())
    biometry = {"A": {"bpd_mm": 51}, "B": {"bpd_mm": 50}}
    conclusion = conclude_exam([ExamImage(make_head(), "A")], ClinicalContext(scanner_biometry=biometry))
    assert summarise_fetuses(conclusion) == [("A", "normal", ()), ("B", "not-assessed", ("head-not-found",))]
    assert conclude_exam([make_head()], TWINS).incomplete == ("head", "csp")


def test_two_views_of_one_unlabelled_twin_do_not_answer_for_the_other():
    conclusion = conclude_exam([make_head(), make_head(), make_head(None, 60)], TWINS)
    assert conclusion.incomplete == ("csp",)
    same_size_conclusion = conclude_exam([make_head(), make_head()], TWINS)
    assert (same_size_conclusion.incomplete, same_size_conclusion.flags, same_size_conclusion.is_normal) == (
        (),
        (),
        False,
    )
    assert conclude_exam(NORMAL_TWINS).is_normal


def test_twins_are_matched_by_size_only_where_the_scanners_values_are_far_apart():
    images = [make_head(4, 51), make_head(0, 45)]
    distinct_context = ClinicalContext(scanner_biometry={"1": {"hc_mm": 180}, "2": {"hc_mm": 160}})
    assert [fetus.category for fetus in conclude_exam(images, distinct_context).fetuses] == [
        "normal",
        "not-visualised",
    ]
    similar_context = ClinicalContext(scanner_biometry={"1": {"hc_mm": 172}, "2": {"hc_mm": 168}})
    conclusion = conclude_exam(images, similar_context)
    assert (conclusion.fetuses, conclusion.category) == ((), "not-visualised")
    assert FETUSES_NOT_DISTINGUISHED in conclusion.notes


def test_an_unlabelled_view_without_a_csp_counts_until_every_twin_has_shown_one():
    images = [ExamImage(make_head(), "A"), make_head(0)]
    assert conclude_exam(images, TWINS).flags == ("csp-not-visualised",)
    assert conclude_exam([*images, ExamImage(make_head(), "B")], TWINS).flags == ()


@pytest.mark.parametrize(
    ("other_images", "flags"),
    [([make_head(0)], ("csp-not-visualised",)), ([UNRECOGNISED], ("brain-not-recognised",)), ([], ())],
)
def test_an_unlabelled_normal_view_may_show_the_labelled_twin_again(other_images, flags):
    conclusion = conclude_exam([ExamImage(make_head(), "A"), make_head(), *other_images], TWINS)
    assert (conclusion.flags, conclusion.is_normal) == (flags, False)


@pytest.mark.parametrize(
    ("other_head", "context", "expected"),
    [
        (make_head(None, 62), None, None),
        (make_head(12, 62), SCANNER_AT_21_WEEKS, None),
        (make_head(5, 62), None, "normal"),
    ],
)
def test_a_width_is_normal_only_if_a_head_of_another_size_is_normal_too(other_head, context, expected):
    conclusion = conclude_exam([make_head(), other_head], context)
    assert conclusion.get_measurement("csp_width_mm").interpretation == expected


def test_a_missing_view_or_borderline_width_in_a_head_of_another_size_is_reported():
    poor_view = make_head(None, 62, assessed=("head", "csp"))
    assert conclude_exam([make_head(), poor_view]).incomplete == ("csp",)
    intervals = {"ventricle_width_mm": (7.2, 12.0)}
    borderline_head = make_head(3.6, 44, "trans-ventricular", 9.6, confidence=0.7, intervals=intervals)
    conclusion = conclude_exam([make_head(4, 51, "trans-ventricular", 6), borderline_head])
    assert [measurement.value for measurement in conclusion.borderline_measurements] == [9.6]


@pytest.mark.parametrize("label", ["B", None])
def test_a_borderline_ventricle_of_any_twin_represents_the_study(label):
    intervals = {"ventricle_width_mm": (7.4, 12.2)}
    borderline_head = make_head(4, 51, "trans-ventricular", 9.8, intervals=intervals)
    conclusion = conclude_exam([*NORMAL_TWINS, ExamImage(borderline_head, label)])
    assert not conclusion.is_normal
    assert conclusion.get_measurement("ventricle_width_mm").value == 9.8


def test_a_wide_ventricle_is_reported_with_its_image_beside_another_heads_abnormal_csp():
    images = [make_head(11, 58, "trans-ventricular", 6), make_head(3.6, 46, "trans-ventricular", 15)]
    conclusion = conclude_exam(images)
    ventricle = conclusion.get_measurement("ventricle_width_mm")
    assert (conclusion.width_mm, ventricle.value, ventricle.image) == (11, 15, 1)


def test_a_note_on_another_head_does_not_round_a_narrow_width_to_its_limit():
    notes = conclude_exam([make_head(12, 60), make_head(1.96, 48, confidence=0.7)]).notes
    assert any("CSP width 1.9 mm" in note for note in notes)


HEAD_FINDINGS = st.builds(
    make_head,
    st.sampled_from([None, 0, 1.5, 4, 8, 12]),
    st.sampled_from([30, 50, 52, 70, 95]),
    st.sampled_from(["trans-thalamic", "trans-ventricular", "trans-cerebellar"]),
    st.sampled_from([None, 6, 12]),
    confidence=st.floats(0, 1),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.builds(ExamImage, HEAD_FINDINGS, st.sampled_from([None, "A", "B"])), min_size=1, max_size=5),
    st.sampled_from([ClinicalContext(), TWINS, make_context(21)]),
)
def test_no_confident_abnormal_image_is_hidden_by_other_images(images, context):
    conclusion = conclude_exam(images, context)
    for findings in (image.findings for image in images):
        if findings.measurements.get("csp_width_mm") == 12 and findings.confidence >= 0.6:
            assert {"csp-enlarged", "csp-narrow"} & set(conclusion.flags)
        if findings.measurements.get("ventricle_width_mm") == 12 and findings.plane == "trans-ventricular":
            assert "ventricle-wide" in conclusion.flags
    for measurement in filter(None, map(conclusion.get_measurement, ("csp_width_mm", "hc_mm"))):
        assert images[measurement.image].findings.measurements[measurement.name] == measurement.value


def test_an_unlabelled_unrecognised_brain_counts_against_labelled_twins():
    conclusion = conclude_exam([*NORMAL_TWINS, UNRECOGNISED])
    assert not conclusion.flagged
    assert not any(fetus.is_normal for fetus in conclusion.fetuses)
    assert conclude_exam([*NORMAL_TWINS, DOUBTFULLY_UNRECOGNISED]).is_normal

    images = [*NORMAL_TWINS, UNRECOGNISED, ExamImage(UNRECOGNISED, "A")]
    assert conclude_exam(images).flags == ("brain-not-recognised",)
