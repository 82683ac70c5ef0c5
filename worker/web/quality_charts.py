"""The geometry of the Bland-Altman plots and the weekly charts, in SVG coordinates."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from worker.formatting.axis import Axis
from worker.quality.agreement import AgreementPoint, AgreementReport, AgreementStatistics
from worker.quality.indicators import INDICATORS, Indicator
from worker.quality.trends import QualityPeriod, QualityReport, ScannerQuality

# Left, right, bottom and top, within the view boxes that quality/macros.html sets.
PLOT_BOX, TREND_BOX = (40, 356, 200, 10), (38, 212, 74, 8)


@dataclass(frozen=True)
class PlotMarker:
    x: float
    y: float
    point: AgreementPoint
    is_clipped: bool
    """Whether its difference is beyond the axis, at whose end it is drawn."""


@dataclass(frozen=True)
class BlandAltmanPlot:
    statistics: AgreementStatistics
    x_axis: Axis
    y_axis: Axis
    markers: list[PlotMarker]


@dataclass(frozen=True)
class TrendChart:
    indicator: Indicator
    mean: float
    x_axis: Axis
    y_axis: Axis
    markers: list[tuple[float, float, QualityPeriod]]
    drift_x: float | None
    """Where a notice dates the change."""
    dates: tuple[date, date]
    """The ends of `x_axis`."""


def build_bland_altman_plots(report: AgreementReport) -> list[BlandAltmanPlot]:
    """Return a plot for each scanner. They share their axes, so that they can be compared."""
    if not report.points:
        return []
    means = [(point.value + point.reference_value) / 2 for point in report.points]
    differences = [point.value - point.reference_value for point in report.points]
    limits = [limit for scanner in report.scanners for limit in scanner.limits or (scanner.bias or 0,)]
    # One typing error in the reference must not flatten every other point.
    y_axis = Axis.fit([0, *limits, *np.percentile(differences, [3, 97]).tolist()], *PLOT_BOX[2:])
    x_axis = Axis.fit(means, *PLOT_BOX[:2])
    plots = {
        statistics.scanner: BlandAltmanPlot(statistics, x_axis, y_axis, [])
        for statistics in report.scanners
        if statistics.count
    }
    for point, mean, difference in zip(report.points, means, differences, strict=True):
        clipped_difference = min(max(difference, y_axis.ticks[0]), y_axis.ticks[-1])
        marker = PlotMarker(
            x_axis.project(mean), y_axis.project(clipped_difference), point, clipped_difference != difference
        )
        plots[point.scanner].markers.append(marker)
    return list(plots.values())


def build_trend_charts(report: QualityReport) -> dict[str, list[TrendChart]]:
    """Return each scanner's charts, one for each indicator that it has. Scanners share their axes."""
    first_date = min((scanner.weeks[0].start for scanner in report.scanners), default=report.since)
    x_axis = Axis((first_date.toordinal() - 3, report.until.toordinal() + 3), *TREND_BOX[:2])
    charts: dict[str, list[TrendChart]] = {scanner.scanner: [] for scanner in report.scanners}
    for indicator in INDICATORS:
        means = [week.means[indicator.name] for scanner in report.scanners for week in scanner.weeks]
        if not (values := [mean for mean in means if mean is not None]):
            continue
        # The axis spans at least a noticeable change, so that noise looks like noise.
        centre = float(np.median(values))
        bounds = [centre - indicator.min_change, centre + indicator.min_change]
        y_axis = Axis.fit(
            [*values, *(np.clip(bounds, 0, 1).tolist() if indicator.is_rate else bounds)], *TREND_BOX[2:], 2
        )
        for scanner in report.scanners:
            if (mean := scanner.total.means[indicator.name]) is not None:
                markers = [
                    (x_axis.project(week.start.toordinal()), y_axis.project(week_mean), week)
                    for week in scanner.weeks
                    if (week_mean := week.means[indicator.name]) is not None
                ]
                drift_date = _get_drift_date(scanner, indicator)
                drift_x = x_axis.project(max(drift_date, first_date).toordinal() - 3) if drift_date else None
                charts[scanner.scanner].append(
                    TrendChart(indicator, mean, x_axis, y_axis, markers, drift_x, (first_date, report.until))
                )
    return charts


def _get_drift_date(scanner: ScannerQuality, indicator: Indicator) -> date | None:
    return next((notice.since for notice in scanner.notices if notice.indicator == indicator.name), None)
