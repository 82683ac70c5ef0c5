"""API routes for the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from worker.auth import audit_search
from worker.auth.audit_search import AuditFilter, AuditRow
from worker.web.dependencies import MAX_ID, Admin

router = APIRouter(tags=["Access"])


class AuditQuery(AuditFilter):
    before: int | None = Field(None, ge=1, le=MAX_ID)
    limit: int = Field(100, ge=1, le=1000)


@router.get("/audit")
def list_audit(context: Admin, query: Annotated[AuditQuery, Query()]) -> list[AuditRow]:
    """The newest first. For the next page, give the last `id` as `before`."""
    context.record_access("viewed the audit trail", detail=str(query))
    with context.database.read() as session:
        return audit_search.search_entries(session, query, query.limit, query.before)


@router.get("/audit.csv", response_class=StreamingResponse)
def export_audit(context: Admin, audit_filter: Annotated[AuditFilter, Query()]) -> StreamingResponse:
    context.record_access("exported the audit trail", detail=str(audit_filter))
    return StreamingResponse(
        audit_search.generate_csv(context.database, audit_filter),
        media_type="text/csv",
        headers={"Content-Disposition": 'attachment; filename="audit.csv"'},
    )
