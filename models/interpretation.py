"""Whether a measurement is normal, borderline, low or high, by a site's limits and charts."""

from collections.abc import Iterable

from models.charts import DEFAULT_CHARTS, Chart, compute_score
from models.conclusion import Interpretation
from models.exam import GestationalAge, Standards
from models.tasks.definitions import CSP_WIDTH, HC

Interval = tuple[float, float]
MIN_BORDERLINE_Z = 2.0
"""Nearer to the mean, a width is normal even if its interval reaches the limit."""


def get_unanimous_interpretation(interpretations: Iterable[Interpretation | None]) -> Interpretation | None:
    distinct_values = set(interpretations)
    return distinct_values.pop() if len(distinct_values) == 1 else None


def interpret_csp_width(
    width_mm: float,
    interval: Interval | None,
    bpd_mm: float | None,
    age: GestationalAge | None,
    standards: Standards,
) -> Interpretation | None:
    """Compare the width with the head's size. Return None if the comparison cannot show it to be normal.

    Where the site's chart does not apply, the default chart does, at its nearest BPD.
    """
    chart = standards.get_chart(CSP_WIDTH)
    x = bpd_mm if chart.axis == "bpd_mm" else age.weeks if age else None
    if x is not None and x == _clamp_to_domain(chart, x):
        return _compare_with_chart(chart, x, width_mm, standards.csp_z_limit, interval)
    if bpd_mm is None:
        return None
    chart = DEFAULT_CHARTS[CSP_WIDTH]
    nearest_bpd_mm = _clamp_to_domain(chart, bpd_mm)
    interpretation = _compare_with_chart(chart, nearest_bpd_mm, width_mm, standards.csp_z_limit, interval)
    if bpd_mm < nearest_bpd_mm:
        return interpretation if interpretation == "high" else None
    # Above the domain the mean is constant, but the cavum of a normal fetus may be closing.
    return None if bpd_mm > nearest_bpd_mm and interpretation == "low" else interpretation


def interpret_hc(hc_mm: float, age: GestationalAge | None, standards: Standards) -> Interpretation | None:
    """Interpret `hc_mm` for `age`. Before the chart's ages it can only be high, and after them only low."""
    if age is None:
        return None
    chart = standards.get_chart(HC)
    nearest_weeks = _clamp_to_domain(chart, age.weeks)
    interpretation = _compare_with_chart(chart, nearest_weeks, hc_mm, standards.head_z_limit)
    if nearest_weeks == age.weeks:
        return interpretation
    return interpretation if interpretation == ("high" if age.weeks < nearest_weeks else "low") else None


def interpret_ventricle_width(
    width_mm: float, interval: Interval | None, standards: Standards
) -> Interpretation:
    """Interpret `width_mm` against `ventricle_wide_mm`.

    A `ventricle_wide_mm` above the default removes the flag, but does not make the width normal.
    """
    if width_mm >= standards.ventricle_wide_mm:
        return "high"
    upper_bound_mm = interval[1] if interval else width_mm
    is_borderline = upper_bound_mm >= standards.ventricle_wide_mm or width_mm >= Standards.ventricle_wide_mm
    return "borderline" if is_borderline else "normal"


def _clamp_to_domain(chart: Chart, x: float) -> float:
    return min(max(x, chart.domain[0]), chart.domain[1])


def _compare_with_chart(
    chart: Chart, x: float, value_mm: float, z_limit: float, interval: Interval | None = None
) -> Interpretation:
    """Interpret `value_mm` by its z-score at `x`, which must be within the domain of `chart`."""
    scores = (compute_score(chart, x, length_mm) for length_mm in (value_mm, *(interval or ())))
    z_score, *bound_z_scores = (score.z for score in scores if score)
    if abs(z_score) >= z_limit:
        return "high" if z_score > 0 else "low"
    reaches_limit = any(abs(bound_z_score) >= z_limit for bound_z_score in bound_z_scores)
    return "borderline" if reaches_limit and abs(z_score) >= MIN_BORDERLINE_Z else "normal"
