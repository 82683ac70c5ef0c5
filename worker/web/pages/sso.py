"""The redirect to the identity provider, and its callback."""

from urllib.parse import quote, unquote

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import ValidationError

from worker.auth import oidc, oidc_users
from worker.config import Settings
from worker.config.oidc import OidcSettings
from worker.errors import NotFoundError, RequestError
from worker.web.auth_middleware import get_client_address
from worker.web.cookies import LOGGED_OUT_SUFFIX, PENDING_SIGN_ON_SUFFIX, get_cookie_name, set_cookie
from worker.web.pages.login import NextUrl, redirect_with_session, render_login

router = APIRouter(prefix="/login/sso")
SIGN_ON_TIMEOUT_S = 900


@router.get("")
def start_sign_on(request: Request, next_url: NextUrl = "/") -> Response:
    settings = request.app.state.settings
    provider = _get_provider(settings)
    was_logged_out = get_cookie_name(settings, LOGGED_OUT_SUFFIX) in request.cookies
    try:
        url, pending_sign_on = oidc.start_sign_on(
            provider, _get_redirect_uri(settings), next_url, reauthenticate=was_logged_out
        )
    except RequestError as error:
        return render_login(request, error)
    response = RedirectResponse(url, 303)
    cookie = quote(pending_sign_on.model_dump_json(), safe="")
    set_cookie(response, settings, cookie, PENDING_SIGN_ON_SUFFIX, SIGN_ON_TIMEOUT_S)
    return response


@router.get("/callback")
def finish_sign_on(request: Request) -> Response:
    settings, database = request.app.state.settings, request.app.state.database
    provider = _get_provider(settings)
    try:
        pending_sign_on = _read_pending_sign_on(request, settings)
        claims = oidc.fetch_claims(
            provider, _get_redirect_uri(settings), pending_sign_on, request.query_params
        )
        secret = oidc_users.sign_on(database, provider, claims, get_client_address(request))
    except RequestError as error:
        return render_login(request, error)
    response = redirect_with_session(request, secret, pending_sign_on.next_url)
    for suffix in (PENDING_SIGN_ON_SUFFIX, LOGGED_OUT_SUFFIX):
        set_cookie(response, settings, "", suffix)
    return response


def _get_provider(settings: Settings) -> OidcSettings:
    if settings.web.oidc is None:
        raise NotFoundError("Single sign-on is not configured: the settings have no [web.oidc] section.")
    return settings.web.oidc


def _get_redirect_uri(settings: Settings) -> str:
    return f"{settings.web.url}{router.prefix}/callback"


def _read_pending_sign_on(request: Request, settings: Settings) -> oidc.PendingSignOn:
    cookie = request.cookies.get(get_cookie_name(settings, PENDING_SIGN_ON_SUFFIX), "")
    try:
        return oidc.PendingSignOn.model_validate_json(unquote(cookie))
    except ValidationError:
        raise RequestError("This sign-on has expired, or began in another browser. Try again.") from None
