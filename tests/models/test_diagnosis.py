import pytest

from models.biometry import estimate_age_weeks
from models.exam import ClinicalContext
from models.findings import Findings, Outline
from models.study_rules import FETUSES_NOT_DISTINGUISHED, conclude_exam

CSP = (Outline("csp", ((0, 0), (1, 0), (1, 1))),)
TWENTY_WEEKS = {"hc_mm": 175.0, "bpd_mm": 48.0}
FOURTEEN_WEEKS = {"hc_mm": 100.0, "bpd_mm": 28.0}
TERM = {"hc_mm": 345.0, "bpd_mm": 95.0}
ZOOMED = {}


def build_measured_findings(width_mm, confidence=0.9, head=TWENTY_WEEKS):
    sizes = {"csp_width_mm": width_mm, **head}
    return Findings("measured", adequate=True, confidence=confidence, outlines=CSP, measurements=sizes)


def build_not_visualised_findings(head=TWENTY_WEEKS):
    return Findings("measured", adequate=True, confidence=0.99, measurements=head, missing=("csp",))


POOR_VIEW = Findings("measured", "a poor view", measurements=TWENTY_WEEKS)
NO_SCALE = Findings("uncalibrated", "no scale", adequate=True, confidence=0.99, outlines=CSP)
NO_HEAD = Findings("not-applicable", "no head")


def test_age_matches_the_published_example():
    assert estimate_age_weeks(175) == pytest.approx(20.22, abs=0.01)


@pytest.mark.parametrize(
    ("images", "category", "width_mm"),
    [
        ([build_measured_findings(1.99)], "narrow", 1.99),
        ([build_measured_findings(2.0)], "normal", 2.0),
        ([build_measured_findings(10.0)], "normal", 10.0),
        ([build_measured_findings(10.01)], "enlarged", 10.01),
        ([build_measured_findings(1.5, head=FOURTEEN_WEEKS)], "not-assessed", 1.5),
        ([build_measured_findings(3, head=FOURTEEN_WEEKS)], "normal", 3),
        ([build_measured_findings(11, head=TERM)], "enlarged", 11),
        ([build_not_visualised_findings(), POOR_VIEW, NO_HEAD], "not-visualised", None),
        ([build_not_visualised_findings(TERM)], "not-assessed", None),
        ([POOR_VIEW], "not-assessed", None),
        ([NO_SCALE], "not-assessed", None),
        ([], "not-assessed", None),
        ([build_not_visualised_findings(), build_measured_findings(4, 0.6)], "normal", 4),
        ([build_not_visualised_findings(), build_measured_findings(4, 0.4)], "not-visualised", None),
        ([build_not_visualised_findings(), NO_SCALE], "not-assessed", None),
        ([build_measured_findings(4, 0.7), build_measured_findings(5, 0.9), NO_SCALE], "normal", 5),
        ([build_measured_findings(4, 0.99), build_measured_findings(12, 0.8)], "enlarged", 12),
        ([build_measured_findings(4, 0.9), build_measured_findings(1.5, 0.3)], "normal", 4),
        ([build_measured_findings(1.5, head=ZOOMED)], "not-assessed", 1.5),
        ([build_measured_findings(1.5, head=ZOOMED), POOR_VIEW], "narrow", 1.5),
        ([build_measured_findings(1.5, 0.8, ZOOMED), build_measured_findings(3, 0.9)], "narrow", 1.5),
        ([build_measured_findings(1.5, 0.9, ZOOMED), build_measured_findings(1.7, 0.8)], "narrow", 1.7),
        (
            [build_measured_findings(1.5, 0.9, ZOOMED), build_measured_findings(1.7, 0.8, FOURTEEN_WEEKS)],
            "not-assessed",
            1.5,
        ),
    ],
)
def test_the_study_follows_the_reporting_rules_in_any_order(images, category, width_mm):
    for ordered_images in (images, images[::-1]):
        conclusion = conclude_exam(ordered_images)
        assert (conclusion.category, conclusion.width_mm) == (category, width_mm)
        assert bool(conclusion.reason) == (category == "not-assessed")


def test_heads_of_two_sizes_or_a_header_with_twins_are_noted():
    assert conclude_exam([build_measured_findings(4), build_measured_findings(4)]).notes == ()
    assert conclude_exam([build_measured_findings(4), build_measured_findings(4, head=TERM)]).notes == (
        FETUSES_NOT_DISTINGUISHED,
    )
    assert conclude_exam([build_measured_findings(4)], ClinicalContext(fetus_count=2)).notes == (
        FETUSES_NOT_DISTINGUISHED,
    )
