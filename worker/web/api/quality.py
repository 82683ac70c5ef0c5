"""The agreement report and the scanners' quality indicators."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from worker.auth import audit
from worker.quality import queries, trends
from worker.quality.agreement import AgreementReport
from worker.quality.filters import AgreementFilter
from worker.quality.matching import SpreadsheetSummary
from worker.quality.spreadsheet import read_spreadsheet
from worker.web.dependencies import Admin, Viewer

router = APIRouter(tags=["Quality"])
WeekCount = Annotated[int, Query(ge=1, le=trends.MAX_WEEK_COUNT)]
FILE_BODY = {"requestBody": {"content": {"application/octet-stream": {"schema": {"format": "binary"}}}}}


async def _read_body(request: Request) -> bytes:
    return await request.body()


@router.get("/quality")
def get_quality(context: Viewer, weeks: WeekCount = trends.DEFAULT_WEEK_COUNT) -> trends.QualityReport:
    """Each scanner's indicators by week, and notices of drift. It names no patient."""
    with context.database.read() as session:
        return trends.get_quality_report(session, weeks)


@router.get("/agreement")
def get_agreement(
    context: Viewer, agreement_filter: Annotated[AgreementFilter, Query()]
) -> list[AgreementReport]:
    """One report for each reference and measurement that has data."""
    context.record_access("viewed the agreement report")
    with context.database.read() as session:
        return queries.list_reports(session, agreement_filter)


@router.post("/agreement/spreadsheet", openapi_extra=FILE_BODY)
def import_spreadsheet(context: Admin, content: Annotated[bytes, Depends(_read_body)]) -> SpreadsheetSummary:
    """The body is an .xlsx or CSV file. The values that match a study are stored; the file is not."""
    spreadsheet = read_spreadsheet(content)
    with context.database.read() as session:
        match = queries.match_with_database(session, spreadsheet)
    with context.database.write() as session:
        queries.store_spreadsheet(session, match)
        detail = f"{match.summary.matched_row_count} of {match.summary.row_count} rows matched"
        audit.record_action(session, context.actor, "imported a spreadsheet", detail=detail)
    return match.summary


@router.delete("/agreement/spreadsheet", status_code=204)
def delete_spreadsheet(context: Admin) -> None:
    """Remove every imported value."""
    with context.database.write() as session:
        queries.delete_spreadsheet(session)
        audit.record_action(session, context.actor, "removed the imported spreadsheets")
