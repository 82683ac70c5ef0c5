"""Reference charts, which give a measurement its z-score and centile."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from models.biometry import compute_expected_csp_width_mm
from models.tasks.definitions import BPD, CSP_WIDTH, HC, OFD

Axis = Literal["age_weeks", "bpd_mm"]
CSP_SD_FRACTION = 0.15
"""The SD about Abele's mean: 0.61 of 4.1 mm in 6,042 fetuses (doi:10.1080/01443615.2022.2114323)."""


@dataclass(frozen=True)
class Score:
    z: float
    centile: float
    expected: float
    """The chart's mean."""
    chart: str
    """The chart's name."""
    x: float = 0.0
    """The value on the chart's axis at which it was scored."""


@dataclass(frozen=True)
class FormulaChart:
    name: str
    axis: Axis
    domain: tuple[float, float]
    evaluate: Callable[[float], tuple[float, float]]
    """Returns the mean and the SD in mm, for a value of `axis` within `domain`."""


@dataclass(frozen=True)
class TableChart:
    """A site's own chart, interpolated linearly."""

    name: str
    axis: Axis
    rows: tuple[tuple[float, float, float], ...]
    """The value of `axis` (ascending), the mean and the SD in mm. At least two rows."""

    @property
    def domain(self) -> tuple[float, float]:
        return self.rows[0][0], self.rows[-1][0]

    def evaluate(self, x: float) -> tuple[float, float]:
        index = bisect_left(self.rows, x, 1, len(self.rows) - 1, key=lambda row: row[0])
        (x0, mean0, sd0), (x1, mean1, sd1) = self.rows[index - 1 : index + 1]
        fraction = (x - x0) / (x1 - x0)
        return mean0 + fraction * (mean1 - mean0), sd0 + fraction * (sd1 - sd0)


Chart = FormulaChart | TableChart


def compute_score(chart: Chart, x: float | None, value_mm: float) -> Score | None:
    """Score `value_mm` at `x` on the chart's axis. Return None outside its domain: never extrapolate."""
    if x is None or not chart.domain[0] <= x <= chart.domain[1]:
        return None
    mean_mm, sd_mm = chart.evaluate(x)
    z_score = (value_mm - mean_mm) / sd_mm
    centile = 50 * math.erfc(-z_score / math.sqrt(2))
    # Adding 0.0 turns -0.0 into 0.0.
    return Score(round(z_score, 1) + 0.0, round(centile, 1), round(mean_mm, 1), chart.name, round(x, 2))


def _evaluate_csp_width(bpd_mm: float) -> tuple[float, float]:
    mean_mm = compute_expected_csp_width_mm(bpd_mm)
    return mean_mm, CSP_SD_FRACTION * mean_mm


# INTERGROWTH-21st fetal growth standards (Papageorghiou 2014); diameters are outer to outer.
def _evaluate_hc(weeks: float) -> tuple[float, float]:
    log_weeks = math.log(weeks)
    mean_mm = -28.2849 + weeks**2 * (1.69267 - 0.397485 * log_weeks)
    return mean_mm, 1.98735 + weeks**3 * (0.0136772 - 0.00726264 * log_weeks + 0.000976253 * log_weeks**2)


def _evaluate_bpd(weeks: float) -> tuple[float, float]:
    log_weeks = math.log(weeks)
    mean_mm = 5.60878 + 0.158369 * weeks**2 - 0.00256379 * weeks**3
    return mean_mm, math.exp(
        0.101242 + weeks**3 * (0.00150557 - 0.000771535 * log_weeks + 0.0000999638 * log_weeks**2)
    )


def _evaluate_ofd(weeks: float) -> tuple[float, float]:
    log_weeks = math.log(weeks)
    mean_mm = -12.4097 + weeks**2 * (0.626342 - 0.148075 * log_weeks)
    return mean_mm, math.exp(
        -0.880034 + weeks**2 * (0.0631165 - 0.0317136 * log_weeks + 0.00408302 * log_weeks**2)
    )


DEFAULT_CHARTS: dict[str, Chart] = {
    # The width plateaus from about 33 weeks, so the line ends at a BPD of 88 mm.
    CSP_WIDTH: FormulaChart("Abele 2013", "bpd_mm", (40, 88), _evaluate_csp_width),
    HC: FormulaChart("INTERGROWTH-21st", "age_weeks", (14, 40), _evaluate_hc),
    BPD: FormulaChart("INTERGROWTH-21st", "age_weeks", (14, 40), _evaluate_bpd),
    OFD: FormulaChart("INTERGROWTH-21st", "age_weeks", (14, 40), _evaluate_ofd),
}
