"""The Quality and Agreement pages."""

from fastapi import APIRouter
from fastapi.responses import Response

from worker.quality import queries, trends
from worker.quality.agreement import REFERENCE_LABELS, Reference
from worker.quality.filters import AgreementFilter
from worker.web.api.quality import WeekCount, get_quality
from worker.web.dependencies import Viewer
from worker.web.forms import parse_form
from worker.web.quality_charts import build_bland_altman_plots, build_trend_charts
from worker.web.rendering import render_page

router = APIRouter()


@router.get("/quality")
def show_quality(context: Viewer, weeks: WeekCount = trends.DEFAULT_WEEK_COUNT) -> Response:
    report = get_quality(context, weeks)
    return render_page(
        context.request,
        "quality/trends.html",
        report=report,
        week_count=weeks,
        charts=build_trend_charts(report),
        min_drift_study_count=trends.MIN_DRIFT_STUDY_COUNT,
    )


@router.get("/quality/agreement")
def show_agreement(context: Viewer) -> Response:
    form, error_message = parse_form(AgreementFilter, context.request)
    context.record_access("viewed the agreement report")
    with context.database.read() as session:
        names_by_reference = queries.list_compared_measurements(session)
        default_reference = next(filter(names_by_reference.get, Reference), Reference.SCANNER)
        reference = next((member for member in Reference if member == form.reference), default_reference)
        measurement_names = names_by_reference[reference]
        default_name = next(iter(measurement_names), None)
        selected_name = form.measurement if form.measurement in measurement_names else default_name
        report = (
            queries.get_report(session, reference, selected_name, form)
            if selected_name and not error_message
            else None
        )
    return render_page(
        context.request,
        "quality/agreement.html",
        400 if error_message else 200,
        form=form,
        error_message=error_message,
        reference=reference,
        reference_labels=REFERENCE_LABELS,
        names=measurement_names,
        selected_name=selected_name,
        report=report,
        plots=build_bland_altman_plots(report) if report else [],
    )
