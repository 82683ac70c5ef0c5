"""The per-study values that the Quality page follows."""

from collections.abc import Callable
from dataclasses import dataclass

SCALE_ADVICE = "Check the scanner's calibration, and whether something resizes its images on the way."
IMAGE_ADVICE = "Check for a new preset, probe, software version or kind of exam, or a new model in cavum."


@dataclass(frozen=True)
class Indicator:
    name: str
    """Its public name."""
    column: str
    """The column of `StudySummary`."""
    label: str
    format_value: Callable[[float], str]
    is_rate: bool
    min_change: float
    """The smallest change that raises a drift notice."""
    advice: str


def _format_rate(rate: float) -> str:
    return f"{rate:.0%}"


def _format_z_score(z_score: float) -> str:
    return f"{z_score:+z.1f}"


def _format_ratio(ratio: float) -> str:
    return f"{ratio - 1:+z.1%}"


INDICATORS = (
    Indicator(
        "measured_share", "measured_fraction", "Images measured", _format_rate, True, 0.1, IMAGE_ADVICE
    ),
    Indicator("csp_z_score", "csp_z", "CSP z-score", _format_z_score, False, 0.5, IMAGE_ADVICE),
    Indicator("hc_z_score", "hc_z", "HC z-score", _format_z_score, False, 0.5, SCALE_ADVICE),
    Indicator(
        "scanner_hc_ratio",
        "scanner_hc_ratio",
        "HC against the scanner's",
        _format_ratio,
        False,
        0.02,
        SCALE_ADVICE,
    ),
    Indicator(
        "undated_hc_mm",
        "undated_hc_mm",
        "HC of undated exams",
        "{:.0f} mm".format,
        False,
        8,
        f"{SCALE_ADVICE} A change in the ages scanned has the same effect.",
    ),
    Indicator("flag_rate", "flagged", "Flag rate", _format_rate, True, 0.05, IMAGE_ADVICE),
    Indicator("correction_rate", "corrected", "Correction rate", _format_rate, True, 0.1, IMAGE_ADVICE),
)
