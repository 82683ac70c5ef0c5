"""The PDF's tables of measurements and of the checklist."""

from collections.abc import Iterable, Sequence

from reportlab.platypus import Paragraph, Table

from models.conclusion import CHECKLIST_LABELS, ReportedMeasurement
from models.tasks.definitions import get_measurement, get_structure
from worker.pipeline import report_text
from worker.pipeline.pdf import style
from worker.pipeline.pdf.style import build_paragraph
from worker.pipeline.study_result import StudyResult

MEASUREMENT_COLUMNS = {
    "Measurement": 0.15,
    "Value": 0.17,
    "90% interval": 0.11,
    "z": 0.06,
    "Centile": 0.07,
    "Expected": 0.10,
    "Convention and source": 0.34,
}
"""Each heading, with its fraction of the table's width."""
CHECKLIST_COLOURS = {"abnormal": style.FLAGGED, "no-adequate-view": style.INCOMPLETE, "seen": style.TEXT}


def build_measurement_table(study: StudyResult, width: float) -> Table:
    rows = [_build_headings(MEASUREMENT_COLUMNS)]
    fetuses = study.conclusion.fetuses
    for fetus in fetuses:
        if fetus.measurements:
            rows.append([build_paragraph(report_text.format_fetus(fetus), bold=True)])
        rows += _build_measurement_rows(study, fetus.measurements)
    per_fetus_measurements = study.conclusion.measurements if fetuses else ()
    rows += _build_measurement_rows(
        study,
        [measurement for measurement in study.measurements if measurement not in per_fetus_measurements],
    )
    return _build_table(rows, [fraction * width for fraction in MEASUREMENT_COLUMNS.values()])


def build_checklist_table(study: StudyResult, width: float) -> Table:
    """Return a column for each structure, and a row for each fetus."""
    structures = [item.structure for item in study.conclusion.checklist]
    rows = [_build_headings(["Checklist", *(get_structure(name).label for name in structures)])]
    for fetus in study.conclusion.per_fetus:
        statuses = {item.structure: item.status for item in fetus.checklist}
        row = [
            build_paragraph(report_text.format_fetus(fetus) if study.conclusion.fetuses else "", bold=True)
        ]
        for status in (statuses.get(name, "not-assessed") for name in structures):
            colour = CHECKLIST_COLOURS.get(status, style.MUTED)
            needs_attention = status in ("abnormal", "no-adequate-view")
            row.append(
                build_paragraph(CHECKLIST_LABELS[status].capitalize(), 8.5, colour, bold=needs_attention)
            )
        rows.append(row)
    label_width = MEASUREMENT_COLUMNS["Measurement"] * width
    return _build_table(rows, [label_width, *[(width - label_width) / len(structures)] * len(structures)])


def _build_measurement_rows(
    study: StudyResult, measurements: Sequence[ReportedMeasurement]
) -> list[list[Paragraph]]:
    """Omit the secondary values that are derived, such as the expected width, which has its own column."""
    rows = []
    for measurement in measurements:
        name, score, definition = measurement.name, measurement.score, get_measurement(measurement.name)
        if definition.secondary and definition.derive:
            continue
        is_abnormal = measurement.is_abnormal
        bounds = (report_text.format_value(name, bound).split()[0] for bound in measurement.interval or ())
        value = report_text.format_value(name, measurement.value)
        interpretation = report_text.format_interpretation(measurement)
        cells = [
            definition.label,
            f"{value}, {interpretation}" if interpretation else value,
            " to ".join(bounds),
            f"{score.z:+.1f}" if score else "",
            report_text.format_centile(score.centile).removeprefix("centile ") if score else "",
            report_text.format_value(name, score.expected) if score else "",
        ]
        source = [
            definition.convention,
            measurement.plane,
            report_text.format_image_location(study.images[measurement.image]),
        ]
        colour = style.FLAGGED if is_abnormal else style.TEXT
        row = [
            build_paragraph(cell, 8.5, colour, bold=is_abnormal or index == 1)
            for index, cell in enumerate(cells)
        ]
        rows.append([*row, build_paragraph("; ".join(filter(None, source)), 7.5, style.MUTED)])
    return rows


def _build_headings(headings: Iterable[str]) -> list[Paragraph]:
    return [build_paragraph(heading, 7.5, style.MUTED) for heading in headings]


def _build_table(rows: list[list[Paragraph]], column_widths: list[float]) -> Table:
    all_cells = (0, 0), (-1, -1)
    commands = [("LINEBELOW", *all_cells, 0.4, style.RULE), ("VALIGN", *all_cells, "MIDDLE")]
    paddings = {"LEFT": 0, "RIGHT": 3, "TOP": 1.5, "BOTTOM": 3}
    return Table(
        rows,
        column_widths,
        hAlign="LEFT",
        style=[*commands, *((f"{side}PADDING", *all_cells, size) for side, size in paddings.items())],
    )
