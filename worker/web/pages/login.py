"""The pages that need no authentication: login and invitations."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request
from fastapi.responses import RedirectResponse, Response

from worker.auth import invitations, passwords, sessions, users
from worker.errors import NotFoundError, RequestError
from worker.web.auth_middleware import get_client_address
from worker.web.cookies import set_cookie
from worker.web.rendering import render_page

FormField = Annotated[str, Form()]
NextUrl = Annotated[str, Query(alias="next")]


async def _require_same_origin(request: Request) -> None:
    """Check the Origin header, since there is no session yet to derive a CSRF token from."""
    origin = request.headers.get("origin")
    allowed_hosts = request.headers.get("host"), urlsplit(request.app.state.settings.web.url).netloc
    if origin is not None and origin.partition("://")[2] not in allowed_hosts:
        raise HTTPException(403, "That form came from another site. Behind a proxy, set web.public_url.")


router = APIRouter(prefix="/login")


@router.get("")
def show_login(request: Request) -> Response:
    return render_login(request)


@router.post("", dependencies=[Depends(_require_same_origin)])
def log_in(
    request: Request, name: FormField = "", password: FormField = "", next_url: NextUrl = "/"
) -> Response:
    try:
        secret = sessions.log_in(request.app.state.database, name, password, get_client_address(request))
    except RequestError as error:
        return render_login(request, error, name)
    return redirect_with_session(request, secret, next_url)


@router.get("/{secret}")
def show_invitation(request: Request, secret: str) -> Response:
    """A GET does not consume the invitation, since mail scanners fetch links too."""
    database = request.app.state.database
    with database.read() as session:
        invitation = invitations.get_invitation(session, secret)
    if invitation.kind != "demo":
        return _render_invitation(request, secret, None)
    with database.write() as session:
        assert invitation.user
        return redirect_with_session(
            request, sessions.start_session(session, invitation.user, get_client_address(request)), "/"
        )


@router.post("/{secret}", dependencies=[Depends(_require_same_origin)])
def accept_invitation(
    request: Request,
    secret: str,
    name: FormField = "",
    full_name: FormField = "",
    password: FormField = "",
    again: FormField = "",
) -> Response:
    try:
        if password != again:
            raise RequestError("The two passwords differ.")
        session_secret = invitations.accept_invitation(
            request.app.state.database, secret, name, full_name, password, get_client_address(request)
        )
    except NotFoundError:
        raise
    except RequestError as error:
        return _render_invitation(request, secret, str(error), name=name, full_name=full_name)
    return redirect_with_session(request, session_secret, "/")


def _render_invitation(
    request: Request, secret: str, error_message: str | None, **form_values: str
) -> Response:
    with request.app.state.database.read() as session:
        user = invitations.get_invitation(session, secret).user
    status = 400 if error_message else 200
    return render_page(
        request,
        "invitation.html",
        status,
        user=user,
        error_message=error_message,
        form_values=form_values,
        min_password_length=passwords.MIN_PASSWORD_LENGTH,
    )


def render_login(request: Request, error: RequestError | None = None, name: str | None = None) -> Response:
    """Render the login page. `name` is the name submitted in the local form, or None if it was not used."""
    web = request.app.state.settings.web
    with request.app.state.database.read() as session:
        has_admin = bool(users.list_active_admins(session))
    return render_page(
        request,
        "login.html",
        error.status if error else 200,
        name=name,
        error_message=str(error or ""),
        has_admin=has_admin,
        next_url=request.query_params.get("next"),
        # Absolute, so that the state cookie is set on the host to which the provider redirects.
        sign_on_url=f"{web.url}/login/sso" if web.oidc else None,
    )


def redirect_with_session(request: Request, secret: str, next_url: str) -> Response:
    """Set the session cookie and redirect to `next_url`, or to the worklist if that is not a local path."""
    response = RedirectResponse(next_url if re.fullmatch(r"/(\w[!-~]*|\?[!-~]*)?", next_url) else "/", 303)
    set_cookie(response, request.app.state.settings, secret)
    return response
