"""The worklist, study and account pages."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from worker.db.states import StudyState
from worker.diagnostics.installed_models import list_installed_models
from worker.review import worklist
from worker.studies import state
from worker.studies.queries import find_study
from worker.web.api.studies import Paging
from worker.web.auth_middleware import is_refresh
from worker.web.dependencies import Viewer
from worker.web.rendering import render_page
from worker.web.study_view import build_study_view

router = APIRouter()


@router.get("/")
def show_worklist(context: Viewer, query: Annotated[Paging, Query()]) -> Response:
    context.record_access("listed studies", detail=str(query))
    with context.database.read() as session:
        entries, has_more = worklist.get_page(session, query, query.limit, query.offset)
        counts = worklist.count_views(session)
    listener = context.settings.listener
    return render_page(
        context.request,
        "worklist.html",
        query=query,
        entries=entries,
        has_more=has_more,
        counts=counts,
        listener=listener,
    )


@router.get("/studies/{study}")
def show_study(
    context: Viewer,
    study: str,
    revision: int | None = None,
    visited: Annotated[str, Query(pattern=r"^([0-9]{1,9}(-[0-9]{1,9})*)?$")] = "",
) -> Response:
    """`visited` holds the IDs that "Next study" has already shown, so that it never returns to one."""
    with context.database.read() as session:
        study_row = find_study(session, study)
        view = build_study_view(
            session, context.settings, study_row, revision, context.actor.has_permission("review")
        )
        visited_ids = {study_row.id, *map(int, filter(None, visited.split("-")))}
        next_id, waiting_ids = worklist.find_next_study(session, visited_ids)
        models = (
            list_installed_models(context.settings)[0] if context.actor.has_permission("administer") else []
        )
        page = render_page(
            context.request,
            "study.html",
            view=view,
            study=study_row,
            next_id=next_id,
            visited="-".join(map(str, waiting_ids)),
            models=models,
        )
    context.record_access("viewed study", study_row.id)
    has_final_state = study_row.revision_id or study_row.state == StudyState.FAILED
    if study_row.read_at is None and has_final_state and not is_refresh(context.request):
        with context.database.write() as session:
            locked_study = state.lock_study(session, study_row.id)
            # A revision published during rendering was not displayed, so the study stays unread.
            if (view.revision and view.revision.id) == locked_study.revision_id:
                worklist.set_read_status(locked_study, read=True)
    return page


@router.get("/account")
def show_account(context: Viewer) -> Response:
    return render_page(context.request, "account.html")
