"""Each scored measurement on its reference chart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from reportlab.graphics.shapes import Circle, Drawing, Line, Polygon, PolyLine, String
from reportlab.lib.colors import white

from models.charts import Chart
from models.conclusion import ReportedMeasurement
from models.tasks.definitions import CSP_WIDTH, get_measurement
from worker.formatting.axis import Axis
from worker.pipeline.pdf import style
from worker.pipeline.study_result import StudyResult

AXIS_LABELS = {"bpd_mm": "BPD, mm", "age_weeks": "Clinical age, weeks"}
AGE_WINDOW_WEEKS = 4
"""An age chart shows this much on either side of the exam. Over the whole pregnancy its band is too thin."""
FONT_SIZE = 6.5


@dataclass(frozen=True)
class ChartPoint:
    x: float
    measurement: ReportedMeasurement
    fetus: str


def build_charts(study: StudyResult, max_width: float, total_width: float, height: float) -> list[Drawing]:
    """Return one chart for each measurement that has a z-score, with a point for each fetus."""
    points_by_name: dict[str, list[ChartPoint]] = {}
    for fetus in study.conclusion.per_fetus:
        label = (fetus.fetus or "?") if study.conclusion.fetuses else ""
        for measurement in fetus.measurements:
            if measurement.score:
                point = ChartPoint(measurement.score.x, measurement, label)
                points_by_name.setdefault(measurement.name, []).append(point)
    width = min(max_width, total_width / max(len(points_by_name), 1))
    standards = study.standards
    return [
        _draw_chart(
            standards.get_chart(name),
            standards.csp_z_limit if name == CSP_WIDTH else standards.head_z_limit,
            points,
            Drawing(width, height),
        )
        for name, points in points_by_name.items()
    ]


def _draw_chart(chart: Chart, z_limit: float, points: Sequence[ChartPoint], drawing: Drawing) -> Drawing:
    x_min, x_max = chart.domain
    if chart.axis == "age_weeks":
        centre = 2 * round(points[0].x / 2)
        x_min, x_max = max(x_min, centre - AGE_WINDOW_WEEKS), min(x_max, centre + AGE_WINDOW_WEEKS)
    x_values = np.linspace(x_min, x_max, 25)
    means, deviations = np.transpose([chart.evaluate(x) for x in x_values])
    lower_limits, upper_limits = means - z_limit * deviations, means + z_limit * deviations
    values = [lower_limits.min(), upper_limits.max(), *(point.measurement.value for point in points)]
    x_axis = Axis.fit((x_min, x_max), 18, drawing.width - 10, 4)
    y_axis = Axis.fit(values, 20, drawing.height - 24, 4)

    def project_curve(y_values: np.ndarray, step: int = 1) -> list[float]:
        vertices = list(zip(map(x_axis.project, x_values), map(y_axis.project, y_values), strict=True))
        return [float(coordinate) for vertex in vertices[::step] for coordinate in vertex]

    band = project_curve(lower_limits) + project_curve(upper_limits, -1)
    drawing.add(Polygon(band, fillColor=style.NEUTRAL_FILL, strokeColor=style.NEUTRAL, strokeWidth=0.25))
    _draw_axes(drawing, x_axis, y_axis, AXIS_LABELS[chart.axis])
    drawing.add(PolyLine(project_curve(means), strokeColor=style.NEUTRAL, strokeWidth=0.7))
    for index, point in enumerate(points):
        x, y = x_axis.project(point.x), y_axis.project(point.measurement.value)
        colour = style.FLAGGED if point.measurement.is_abnormal else style.TEXT
        drawing.add(Circle(x, y, 2.8, fillColor=colour, strokeColor=white, strokeWidth=0.6))
        # Twins' points often coincide, so their labels alternate between right and left.
        offset, anchor = (-4, "end") if index % 2 else (4, "start")
        drawing.add(
            _build_label(
                x + offset, y - 2, point.fetus, fontName=style.BOLD, fillColor=colour, textAnchor=anchor
            )
        )
    title = f"{get_measurement(points[0].measurement.name).label}, mm"
    drawing.add(
        _build_label(0, drawing.height - 8, title, fontName=style.BOLD, fontSize=8, fillColor=style.TEXT)
    )
    drawing.add(_build_label(0, drawing.height - 17, f"{chart.name[:24]}, mean ± {z_limit:g} SD"))
    return drawing


def _draw_axes(drawing: Drawing, x_axis: Axis, y_axis: Axis, x_label: str) -> None:
    for tick in y_axis.ticks:
        y = y_axis.project(tick)
        drawing.add(Line(x_axis.start, y, x_axis.end, y, strokeColor=style.RULE, strokeWidth=0.25))
        drawing.add(_build_label(x_axis.start - 3, y - 2, f"{tick:g}", textAnchor="end"))
    for tick in x_axis.ticks:
        drawing.add(_build_label(x_axis.project(tick), y_axis.start - 9, f"{tick:g}", textAnchor="middle"))
    drawing.add(_build_label((x_axis.start + x_axis.end) / 2, 2, x_label, textAnchor="middle"))


def _build_label(x: float, y: float, text: str, **options: object) -> String:
    defaults = {"fontName": style.REGULAR, "fontSize": FONT_SIZE, "fillColor": style.MUTED}
    return String(x, y, text, **defaults | options)
