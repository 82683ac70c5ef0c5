"""The Jinja environment, with the filters and globals that all templates share."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from models.conclusion import CHECKLIST_LABELS, FLAG_LABELS, ReportedMeasurement
from models.tasks.definitions import get_measurement, get_structure
from worker.formatting import labels
from worker.formatting.text import format_person_name
from worker.pipeline import report_text
from worker.pipeline.review_merge import get_image_key
from worker.web.dependencies import compute_csrf_token


def _format_timestamp(timestamp: datetime | None) -> str:
    """Render a `<time>` element in UTC, which live.js converts to the browser's time zone."""
    if timestamp is None:
        return ""
    return Markup('<time datetime="{}">{}</time>').format(
        timestamp.isoformat(timespec="seconds"), f"{timestamp:%Y-%m-%d %H:%M} UTC"
    )


def _format_date(value: date | None) -> str:
    return f"{value.day} {value:%b %Y}" if value else ""


def _build_url(path: str, parameters: dict[str, Any], **overrides: Any) -> str:
    query = urlencode({name: value for name, value in (parameters | overrides).items() if value})
    return f"{path}?{query}" if query else path


def _group_by_image(
    measurements: Iterable[ReportedMeasurement],
) -> list[tuple[int, list[ReportedMeasurement]]]:
    """Group by image index, in order of first appearance. Groups with an abnormal value come first."""
    groups: dict[int, list[ReportedMeasurement]] = {}
    for measurement in measurements:
        groups.setdefault(measurement.image, []).append(measurement)
    return sorted(
        groups.items(), key=lambda group: not any(measurement.is_abnormal for measurement in group[1])
    )


templates = Environment(
    loader=PackageLoader("worker.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(
    group_by_image=_group_by_image,
    timestamp=_format_timestamp,
    date=_format_date,
    person_name=format_person_name,
    thousands="{:,}".format,
    sentence=lambda text: text[:1].upper() + text[1:],
    colour=lambda name: "#{:02x}{:02x}{:02x}".format(*get_structure(name).colour),
)
templates.globals.update(
    CHECKLIST_LABELS=CHECKLIST_LABELS,
    FLAG_LABELS=FLAG_LABELS,
    get_image_key=get_image_key,
    build_url=_build_url,
    labels=labels,
    report_text=report_text,
    get_measurement=get_measurement,
    get_structure=get_structure,
)


def render_page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    actor = getattr(request.state, "actor", None)
    session_secret = getattr(request.state, "session_secret", None)
    html = templates.get_template(template).render(
        actor=actor,
        csrf=compute_csrf_token(session_secret) if actor and session_secret else "",
        path=request.scope["path"],
        **values,
    )
    return HTMLResponse(html, status)
