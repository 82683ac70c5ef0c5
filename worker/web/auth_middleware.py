"""ASGI middleware that authenticates every non-public request before it is routed or its body is read."""

from datetime import timedelta
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from worker.auth import credentials
from worker.auth.roles import Actor
from worker.config import Settings
from worker.db import Database
from worker.web.cookies import get_cookie_name

PUBLIC_PATHS, PUBLIC_PATH_PREFIXES = ("/login", "/api/live"), ("/login/", "/static/")
API_PATH_PREFIXES = ("/api/", "/dicom-web/", "/metrics")
MAX_BODY_BYTES = 1 << 20
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Query strings hold patient searches, which must not reach other origins.
    "Referrer-Policy": "same-origin",
}


def get_client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def is_refresh(request: Request) -> bool:
    """Return whether `request` is a page's automatic refresh, which does not count as user activity."""
    return "x-refresh" in request.headers


class AuthMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self.app, self.settings, self.database = app, settings, database

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request, path, app = Request(scope), scope["path"], self.app

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = "no-cache" if path.startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(SECURITY_HEADERS | {"Cache-Control": cache_control})
            await send(message)

        request.state.actor = request.state.session_secret = None
        if path not in PUBLIC_PATHS and not path.startswith(PUBLIC_PATH_PREFIXES):
            request.state.actor = await run_in_threadpool(self._authenticate_request, request)
            if request.state.actor is None:
                app = _build_unauthorised_response(request)
        await app(
            scope, receive if path.startswith("/dicom-web/") else _limit_body_size(receive), send_with_headers
        )

    def _authenticate_request(self, request: Request) -> Actor | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return credentials.authenticate_secret(
                self.database, token.strip(), "token", get_client_address(request)
            )
        secret = request.state.session_secret = request.cookies.get(get_cookie_name(self.settings))
        if secret is None:
            return None
        idle_timeout = timedelta(minutes=self.settings.web.idle_minutes)
        return credentials.authenticate_secret(
            self.database, secret, "login", get_client_address(request), idle_timeout, not is_refresh(request)
        )


def _build_unauthorised_response(request: Request) -> Response:
    path, query = request.scope["path"], request.url.query
    if path.startswith(API_PATH_PREFIXES) or is_refresh(request):
        detail = "Log in, or send a token as `Authorization: Bearer TOKEN`."
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
    requested_url = f"{path}?{query}" if query else path
    return RedirectResponse(
        "/login" if requested_url == "/" else f"/login?{urlencode({'next': requested_url})}", 303
    )


def _limit_body_size(receive: Receive) -> Receive:
    received_bytes = 0

    async def receive_with_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > MAX_BODY_BYTES:
            raise HTTPException(413, "The request body exceeds the limit of 1 MB.")
        return message

    return receive_with_limit
