"""The Audit page."""

from fastapi import APIRouter
from fastapi.responses import Response

from worker.web.api.audit import AuditQuery, list_audit
from worker.web.dependencies import Admin
from worker.web.forms import parse_form
from worker.web.rendering import render_page

router = APIRouter()


@router.get("/audit")
def show_audit(context: Admin) -> Response:
    query, error_message = parse_form(AuditQuery, context.request)
    return render_page(
        context.request,
        "audit.html",
        422 if error_message else 200,
        query=query,
        entries=[] if error_message else list_audit(context, query),
        error_message=error_message,
    )
