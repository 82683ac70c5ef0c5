"""Lays out the PDF: patient, conclusion, checklist, notes, key images, measurements and charts."""

import io
import threading
from collections.abc import Callable, Iterator
from typing import Any

from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Frame, KeepInFrame, Spacer, Table

from dicom_io.header import PRODUCT, Header
from dicom_io.instance import Instance
from models.tasks.definitions import HC, get_structure
from worker.formatting.text import format_person_name, parse_dicom_date
from worker.pipeline import report_text
from worker.pipeline.annotation import list_source_outlines, select_calipers
from worker.pipeline.image_result import ImageResult
from worker.pipeline.pdf import style
from worker.pipeline.pdf.charts import build_charts
from worker.pipeline.pdf.key_image import KeyImage
from worker.pipeline.pdf.style import build_paragraph
from worker.pipeline.pdf.tables import build_checklist_table, build_measurement_table
from worker.pipeline.study_result import StudyResult

# All lengths are in points.
PAGE_MARGIN, GAP = 36, 10
CONTENT_WIDTH, CONTENT_HEIGHT = A4[0] - 2 * PAGE_MARGIN, A4[1] - 2 * PAGE_MARGIN
MAX_IMAGE_WIDTH, MAX_IMAGE_COUNT = 300, 4
MAX_CHART_WIDTH, CHART_HEIGHT = 220, 125
MAX_NOTE_COUNT = 16
NO_CLINICAL_AGE = "No clinical age (LMP or EDD) was given, so the head's size is not compared with a chart."
# ReportLab's fonts are shared by all documents, and are not thread-safe.
_render_lock = threading.Lock()


def render_pdf(
    study: StudyResult, header: Header, revision: int, open_source: Callable[[str], Instance]
) -> bytes:
    """Return one A4 page. Equal arguments give equal bytes, since the instance's UID derives from them."""
    with _render_lock:
        sections = [_build_heading(study, header, revision), _build_banner(study)]
        if not study.rejected:
            sections += _iterate_findings(study, open_source)
        sections.append([build_paragraph(" ".join(report_text.list_provenance(study)), 7.5, style.MUTED)])
        flowables = [flowable for section in sections for flowable in (*section, Spacer(0, GAP))]
        buffer = io.BytesIO()
        canvas = Canvas(buffer, A4, invariant=True, initialFontName=style.REGULAR, lang="en")
        canvas.setTitle(_get_title(study))
        canvas.setAuthor(PRODUCT)
        frame = Frame(PAGE_MARGIN, PAGE_MARGIN, CONTENT_WIDTH, CONTENT_HEIGHT, 0, 0, 0, 0)
        frame.addFromList([KeepInFrame(CONTENT_WIDTH, CONTENT_HEIGHT, flowables, mode="shrink")], canvas)
        canvas.save()
        return buffer.getvalue()


def _get_title(study: StudyResult) -> str:
    return "Fetal head measurements" if study.concerns_csp else "Ultrasound measurements"


def _build_heading(study: StudyResult, header: Header, revision: int) -> list[Flowable]:
    age = study.conclusion.gestational_age
    name_groups = filter(style.is_printable, header.patient_name.split("="))
    name = format_person_name("=".join(name_groups)) or (
        "See the DICOM header" if header.patient_name else ""
    )
    fields = {
        "Patient": (name, 0.26),
        "Patient ID": (header.patient_id, 0.16),
        "Born": (_format_date(header.patient_birth_date), 0.13),
        "Accession": (header.accession_number, 0.17),
        "Exam": (_format_date(header.study_date), 0.13),
        "Clinical age": (report_text.format_age(age.days) if age else "", 0.15),
    }
    cells = [
        [
            build_paragraph(label, 7.5, style.MUTED),
            build_paragraph(value or "Not given", 9.5, bold=bool(value)),
        ]
        for label, (value, _) in fields.items()
    ]
    status = f"Revision {revision}. {report_text.format_verification_status(study)}"
    return [
        build_paragraph(_get_title(study), 16, bold=True),
        build_paragraph(status, 8.5, style.MUTED),
        Spacer(0, GAP),
        _build_row(cells, [fraction * CONTENT_WIDTH for _, fraction in fields.values()]),
    ]


def _build_banner(study: StudyResult) -> list[Flowable]:
    if study.rejected or study.flagged:
        label = "REJECTED" if study.rejected else "FLAGGED" if study.review else "FLAGGED FOR REVIEW"
        colour, fill = style.FLAGGED, style.FLAGGED_FILL
    elif study.incomplete or study.conclusion.is_borderline:
        label = "INCOMPLETE" if study.incomplete else "BORDERLINE"
        colour, fill = style.INCOMPLETE, style.INCOMPLETE_FILL
    else:
        label, colour, fill = "NO FLAG IN WHAT WAS ASSESSED", style.NEUTRAL, style.NEUTRAL_FILL
    lines = [
        build_paragraph(label, 8, colour, bold=True),
        build_paragraph(report_text.format_headline(study), 12, bold=True),
    ]
    if study.review and study.review.comment:
        lines.append(build_paragraph(f"Reviewer's comment: {study.review.comment}", 9.5))
    if study.flagged and study.incomplete:
        lines.append(build_paragraph("The study is also incomplete.", 9.5, style.INCOMPLETE, bold=True))
    for line in report_text.list_provenance(study):
        if report_text.NOT_VALIDATED in line:
            lines.append(build_paragraph(line, 9.5, style.INCOMPLETE, bold=True))
    cell = (0, 0), (0, 0)
    commands = [("BACKGROUND", *cell, fill), ("LINEBEFORE", *cell, 3, colour), ("LEFTPADDING", *cell, GAP)]
    commands += [("TOPPADDING", *cell, 6), ("BOTTOMPADDING", *cell, 9)]
    return [Table([[lines]], [CONTENT_WIDTH], style=commands, hAlign="LEFT")]


def _iterate_findings(study: StudyResult, open_source: Callable[[str], Instance]) -> Iterator[list[Flowable]]:
    if study.conclusion.checklist:
        yield [build_checklist_table(study, CONTENT_WIDTH)]
    yield _build_notes(study)
    if views := _select_views(study):
        width = min(MAX_IMAGE_WIDTH, (CONTENT_WIDTH + GAP) / len(views) - GAP)
        cells = [
            _build_figure(study, image, structure, open_source(image.sop_instance_uid), width)
            for image, structure in views
        ]
        yield [_build_row(cells, [width + GAP] * (len(cells) - 1) + [width])]
    if study.measurements or any(fetus.measurements for fetus in study.conclusion.fetuses):
        yield [build_measurement_table(study, CONTENT_WIDTH)]
    if charts := build_charts(study, MAX_CHART_WIDTH, CONTENT_WIDTH, CHART_HEIGHT):
        yield [_build_row(charts, [chart.width for chart in charts])]


def _select_views(study: StudyResult) -> list[tuple[ImageResult, str]]:
    """Return each key image with the structure to crop it to. Abnormal values come before normal ones."""
    images = {id(image): image for image in (*study.capture_images, *study.key_images)}
    views = [(image, "head") for image in images.values()]
    if len(views) == 1 and views[0][0].findings.get_outline("csp"):
        views.append((views[0][0], "csp"))
    return views[:MAX_IMAGE_COUNT]


def _build_figure(
    study: StudyResult, image: ImageResult, structure: str, source: Instance, width: float
) -> list[Flowable]:
    """Return the image with the calipers and values that the report takes from it."""
    measurements = study.list_measurements_from(image)
    values = [
        report_text.format_measurement(measurement.name, measurement.value).replace(" ", "\xa0")
        for measurement in measurements
        if measurement.name in select_calipers(image) or measurement.name == HC
    ]
    fetus = report_text.format_fetus(study.get_conclusion(image)) if study.conclusion.fetuses else None
    location = ", ".join(
        filter(None, [fetus, report_text.format_image_location(image), image.findings.plane])
    )
    caption = ": ".join(filter(None, [location[0].upper() + location[1:], ", ".join(values)]))
    if structure != "head":
        caption = f"The {get_structure(structure).label} in the same image, magnified"
    caliper_names = [measurement.name for measurement in measurements]
    return [
        KeyImage(
            image,
            source.get_frame(image.frame),
            list_source_outlines(study, image),
            caliper_names,
            width,
            structure,
        ),
        Spacer(0, 2),
        build_paragraph(caption, 7.5, style.MUTED),
    ]


def _build_notes(study: StudyResult) -> list[Flowable]:
    age = study.conclusion.gestational_age
    notes = [*report_text.list_notes(study), *report_text.list_unreadable_images(study)]
    if len(notes) > MAX_NOTE_COUNT:
        notes[MAX_NOTE_COUNT:] = [f"{len(notes) - MAX_NOTE_COUNT} more notes are in the structured report."]
    if age or study.conclusion.get_measurement(HC):
        notes.append(report_text.format_clinical_age(age) if age else NO_CLINICAL_AGE)
    return [build_paragraph(" ".join([*notes, report_text.OTHER_STRUCTURES_NOT_ASSESSED]))]


def _build_row(cells: list[Any], widths: list[float]) -> Table:
    all_cells = (0, 0), (-1, -1)
    paddings = [(f"{side}PADDING", *all_cells, 0) for side in ("LEFT", "RIGHT", "TOP", "BOTTOM")]
    return Table([cells], widths, style=[*paddings, ("VALIGN", *all_cells, "TOP")], hAlign="LEFT")


def _format_date(dicom_date: str) -> str:
    value = parse_dicom_date(dicom_date)
    return f"{value.day} {value:%b %Y}" if value else ""
