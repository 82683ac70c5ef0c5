"""The study page's reference charts, in SVG coordinates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from models import charts
from models.conclusion import Conclusion
from models.tasks.definitions import BPD, CSP_WIDTH, HC
from worker.pipeline import report_text
from worker.pipeline.study_result import StudyResult
from worker.review.earlier_exams import EarlierExam

PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 34, 350, 10, 170
CURVE_POINT_COUNT = 24
MAX_TICK_COUNT = 8
AXIS_LABELS: dict[charts.Axis, str] = {"bpd_mm": "BPD, mm", "age_weeks": "Clinical age, weeks"}


@dataclass(frozen=True)
class ChartPoint:
    x: float
    value_mm: float
    kind: Literal["reported", "other-image", "earlier-exam"]
    description: str
    exam: EarlierExam | None = None
    fetus: str = ""
    """The label beside the point. Empty unless the study has several fetuses."""


@dataclass(frozen=True)
class Chart:
    measurement: str
    reference_name: str
    axis_label: str
    z_limit: float
    curve: list[tuple[float, float, float]]
    """The reference: a value of the x axis, and the mean and SD in mm."""
    points: list[ChartPoint]
    x_ticks: range
    y_ticks: range

    def scale_x(self, x: float) -> float:
        return _project_to_axis(x, self.x_ticks, PLOT_LEFT, PLOT_RIGHT)

    def scale_y(self, value_mm: float) -> float:
        return _project_to_axis(value_mm, self.y_ticks, PLOT_BOTTOM, PLOT_TOP)

    def format_curve(self, *z_scores: float) -> str:
        """Return SVG points along each z-score's curve, in alternating directions so that two form a band."""
        return " ".join(
            f"{self.scale_x(x)},{self.scale_y(max(mean_mm + z_score * sd_mm, 0))}"
            for index, z_score in enumerate(z_scores)
            for x, mean_mm, sd_mm in self.curve[:: -1 if index % 2 else 1]
        )


def build_charts(result: StudyResult, earlier_exams: Sequence[EarlierExam]) -> list[Chart]:
    """Return the charts of CSP width and of HC, each only if there is a value to plot."""
    if result.rejected:
        return []
    standards, page_charts = result.standards, []
    for name, z_limit in ((CSP_WIDTH, standards.csp_z_limit), (HC, standards.head_z_limit)):
        reference = standards.get_chart(name)
        points = [
            *(
                point
                for exam in earlier_exams
                for point in _list_reported_points(exam.result, name, reference.axis, exam)
            ),
            *(_list_other_image_points(result) if (name, reference.axis) == (CSP_WIDTH, "bpd_mm") else ()),
            *_list_reported_points(result, name, reference.axis),
        ]
        if points:
            page_charts.append(_build_chart(name, reference, z_limit, points))
    return page_charts


def _build_chart(name: str, reference: charts.Chart, z_limit: float, points: list[ChartPoint]) -> Chart:
    start, end = reference.domain
    curve_xs = (start + (end - start) * index / (CURVE_POINT_COUNT - 1) for index in range(CURVE_POINT_COUNT))
    curve = [(x, *reference.evaluate(x)) for x in curve_xs]
    xs = [start, end, *(point.x for point in points)]
    values_mm = [
        *(mean_mm + z_limit * sd_mm for _, mean_mm, sd_mm in curve),
        *(point.value_mm for point in points),
    ]
    ticks = _build_ticks(min(xs), max(xs)), _build_ticks(0, max(values_mm))
    return Chart(name, reference.name, AXIS_LABELS[reference.axis], z_limit, curve, points, *ticks)


def _list_reported_points(
    result: StudyResult, name: str, axis: charts.Axis, exam: EarlierExam | None = None
) -> Iterator[ChartPoint]:
    for fetus in result.conclusion.per_fetus:
        measurement = fetus.get_measurement(name)
        if measurement and (x := _get_axis_value(result, fetus, measurement.image, axis)):
            prefix = f"{report_text.format_fetus(fetus)}: " if result.conclusion.fetuses else ""
            description = prefix + _describe_point(name, measurement.value, axis, x)
            label = (fetus.fetus or "?") if result.conclusion.fetuses else ""
            yield ChartPoint(
                x, measurement.value, "earlier-exam" if exam else "reported", description, exam, label
            )


def _get_axis_value(
    result: StudyResult, fetus: Conclusion, image_index: int, axis: charts.Axis
) -> float | None:
    if axis == "age_weeks":
        return fetus.gestational_age.weeks if fetus.gestational_age else None
    bpd = fetus.get_measurement(BPD)
    return bpd.value if bpd else result.images[image_index].findings.measurements.get(BPD)


def _list_other_image_points(result: StudyResult) -> Iterator[ChartPoint]:
    reported_indices = {fetus.best for fetus in result.conclusion.per_fetus}
    for index, image in enumerate(result.images):
        values = image.findings.measurements
        if index not in reported_indices and {BPD, CSP_WIDTH} <= values.keys():
            description = _describe_point(CSP_WIDTH, values[CSP_WIDTH], "bpd_mm", values[BPD])
            yield ChartPoint(values[BPD], values[CSP_WIDTH], "other-image", description)


def _describe_point(name: str, value_mm: float, axis: charts.Axis, x: float) -> str:
    position = (
        report_text.format_measurement(BPD, x) if axis == "bpd_mm" else report_text.format_age(round(x * 7))
    )
    return f"{report_text.format_value(name, value_mm)} at {position}"


def _build_ticks(minimum: float, maximum: float) -> range:
    """Return round ticks that span `minimum` to `maximum`."""
    min_step = max((maximum - minimum) / MAX_TICK_COUNT, 1)
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    return range(math.floor(minimum / step) * step, math.ceil(maximum / step) * step + 1, step)


def _project_to_axis(value: float, ticks: range, start: float, end: float) -> float:
    return round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), 1)
