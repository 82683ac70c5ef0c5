"""The agreement report as one self-contained HTML file."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

from markupsafe import Markup

from worker.quality.agreement import REFERENCE_LABELS, AgreementReport, Reference
from worker.quality.matching import SpreadsheetSummary
from worker.web.quality_charts import build_bland_altman_plots
from worker.web.rendering import templates

STYLESHEETS = ("console.css", "admin.css", "quality.css")
CaseImages = Mapping[tuple[Reference, str], Mapping[tuple[str, str, str], str]]
"""Data URLs by a report's reference and measurement, then by a case's study UID, accession and fetus."""


def render_agreement_file(
    reports: Sequence[AgreementReport],
    spreadsheet: SpreadsheetSummary | None,
    scope: str,
    console_url: str,
    images: CaseImages,
) -> str:
    static_files = files("worker.web") / "static"
    return templates.get_template("quality/file.html").render(
        sections=[(report, build_bland_altman_plots(report)) for report in reports],
        spreadsheet=spreadsheet,
        scope=scope,
        console_url=console_url,
        images=images,
        reference_labels=REFERENCE_LABELS,
        stylesheet=Markup("\n".join((static_files / name).read_text("utf-8") for name in STYLESHEETS)),
    )
