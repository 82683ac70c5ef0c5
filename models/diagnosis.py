"""The CSP category of one image. `models.study_rules` combines images into a study's conclusion."""

from collections.abc import Sequence
from typing import Literal

from models.biometry import VISIBLE_AGE_WEEKS, VISIBLE_BPD_MM, estimate_age_weeks
from models.exam import GestationalAge
from models.findings import Findings
from models.tasks.definitions import BPD, CSP_WIDTH, HC

Category = Literal["normal", "narrow", "enlarged", "not-visualised", "absent", "not-assessed"]

NARROW_BELOW_MM = 2.0
ENLARGED_ABOVE_MM = 10.0
MIN_CONFIDENCE = 0.6
"""A finding below this confidence does not outrank a contradicting image."""

FLAGGED_CATEGORIES: tuple[Category, ...] = ("narrow", "enlarged", "not-visualised", "absent")
CATEGORY_LABELS: dict[Category, str] = {
    "normal": "CSP width within 2 to 10 mm",
    "narrow": "CSP narrow: under 2 mm",
    "enlarged": "CSP enlarged: over 10 mm",
    "not-visualised": "CSP not visualised: possibly absent, for review",
    "absent": "CSP absent, as judged by the reviewer",
    "not-assessed": "CSP not assessed",
}
OUTSIDE_WINDOW = "the head's size is outside 18 to 37 weeks, when a small or unseen CSP can be normal"
AGE_OUTSIDE_WINDOW = "the clinical age is outside 18 to 37 weeks, when a small or unseen CSP can be normal"
SIZE_UNKNOWN = "the head's size could not be measured, and early or late a small CSP can be normal"


def round_away_from_limits(name: str, value: float) -> float:
    """Keep an abnormal CSP width from rounding onto its limit in text: 1.96 mm reads 1.9 mm."""
    if name == CSP_WIDTH and value < NARROW_BELOW_MM:
        return min(value, NARROW_BELOW_MM - 0.1)
    if name == CSP_WIDTH and value > ENLARGED_ABOVE_MM:
        return max(value, ENLARGED_ABOVE_MM + 0.1)
    return value


def has_head_size(findings: Findings) -> bool:
    return BPD in findings.measurements or HC in findings.measurements


def lacks_csp(findings: Findings) -> bool:
    """Return whether the image is an adequate view with no CSP."""
    return findings.adequate and "csp" in findings.missing


def _is_age_in_window(age_weeks: float) -> bool:
    return VISIBLE_AGE_WEEKS[0] <= age_weeks <= VISIBLE_AGE_WEEKS[1]


def is_csp_expected(findings: Findings) -> bool:
    """Return whether the head in this image has a size at which every normal fetus shows a CSP."""
    bpd_mm, hc_mm = findings.measurements.get(BPD), findings.measurements.get(HC)
    is_expected_by_bpd = bpd_mm is not None and VISIBLE_BPD_MM[0] <= bpd_mm <= VISIBLE_BPD_MM[1]
    return is_expected_by_bpd or (hc_mm is not None and _is_age_in_window(estimate_age_weeks(hc_mm)))


def get_exemption_reason(
    findings: Findings, other_findings: Sequence[Findings] = (), age: GestationalAge | None = None
) -> str | None:
    """Return why a narrow or unseen CSP is not abnormal for this image, or None if it is.

    The clinical `age` decides, in completed weeks. Without it the head's size does, which an image
    zoomed past the skull takes from `other_findings`.
    """
    if age:
        return None if _is_age_in_window(age.days // 7) else AGE_OUTSIDE_WINDOW
    measured_heads = [findings] if has_head_size(findings) else list(filter(has_head_size, other_findings))
    if not measured_heads:
        return SIZE_UNKNOWN
    return None if all(map(is_csp_expected, measured_heads)) else OUTSIDE_WINDOW


def categorise_image(
    findings: Findings, other_findings: Sequence[Findings] = (), age: GestationalAge | None = None
) -> tuple[Category, str | None]:
    """Return one image's category and, if that is `not-assessed`, the reason."""
    width_mm = findings.measurements.get(CSP_WIDTH)
    if width_mm is not None and width_mm >= NARROW_BELOW_MM:
        return "enlarged" if width_mm > ENLARGED_ABOVE_MM else "normal", None
    if width_mm is None and not lacks_csp(findings):
        return "not-assessed", findings.reason or "no CSP width was measured"
    if reason := get_exemption_reason(findings, other_findings, age):
        return "not-assessed", findings.reason if findings.status == "uncalibrated" and not age else reason
    return "not-visualised" if width_mm is None else "narrow", None
