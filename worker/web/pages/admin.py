"""The administrator's pages."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response

from worker.auth import tokens, users
from worker.db.heartbeats import list_live_processes
from worker.diagnostics import status as overview
from worker.diagnostics.installed_models import list_installed_models
from worker.errors import RequestError
from worker.quality.trends import list_drift_notices
from worker.replay import progress, requests
from worker.review.filters import StudyFilter
from worker.web.api import replays
from worker.web.dependencies import Admin, Id
from worker.web.forms import parse_form
from worker.web.rendering import render_page

router = APIRouter()
PAGE_SIZE = 50


class ReplayForm(StudyFilter):
    action: Literal["analyse", "compare", "resend"] | None = None
    model: str | None = None
    send: bool = False
    replace_reviewed: bool = False

    def build_request(self) -> requests.ReplayRequest:
        """Omit the fields that do not apply to `action`: the form hides but still submits them."""
        return requests.ReplayRequest(
            selection=StudyFilter.model_validate(self.filters),
            action=self.action or "compare",
            model=None if self.action == "resend" else self.model,
            send=self.action == "resend" or (self.action == "analyse" and self.send),
            replace_reviewed=self.action == "analyse" and self.replace_reviewed,
        )


@router.get("/operations")
def show_operations(context: Admin) -> Response:
    with context.database.read() as session:
        status = overview.get_overview(session, context.settings)
        drifted_scanners = [name for name, notices in list_drift_notices(session).items() if notices]
    models, problems = list_installed_models(context.settings)
    return render_page(
        context.request,
        "operations.html",
        drifted_scanners=drifted_scanners,
        status=status,
        models=models,
        problems=status.problems + problems,
    )


@router.get("/replays")
def show_replays(context: Admin) -> Response:
    form, error_message = parse_form(ReplayForm, context.request)
    status, request_body, preview = 422 if error_message else 200, None, None
    if form.action and not error_message:
        try:
            request = form.build_request()
            preview = replays.preview_replay(context, request, PAGE_SIZE)
            request_body = request.model_dump(mode="json") | {"preview": preview.preview}
        except RequestError as error:
            error_message = str(error)
    with context.database.read() as session:
        recent_replays = progress.list_recent_replays(session)
    models, _ = list_installed_models(context.settings)
    return render_page(
        context.request,
        "replays.html",
        status,
        form=form,
        request_body=request_body,
        preview=preview,
        error_message=error_message,
        recent=recent_replays,
        models=models,
    )


@router.get("/replays/{replay_id}")
def show_replay(context: Admin, replay_id: Id, offset: replays.Offset = 0) -> Response:
    replay = replays.get_replay(context, replay_id, PAGE_SIZE + 1, offset)
    with context.database.read() as session:
        running_roles = {heartbeat.role for heartbeat in list_live_processes(session)}
    return render_page(
        context.request,
        "replay.html",
        replay=replay,
        offset=offset,
        page_size=PAGE_SIZE,
        stopped_roles=sorted({"worker", "delivery"} - running_roles),
    )


@router.get("/access")
def show_access(context: Admin) -> Response:
    with context.database.read() as session:
        return render_page(
            context.request,
            "access.html",
            users=users.list_users(session),
            tokens=tokens.list_tokens(session),
        )
