"""The console and the API as one application."""

import logging
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from worker.config import Settings
from worker.db import Database
from worker.errors import RequestError, format_validation_errors
from worker.web.api import (
    access,
    audit,
    conflicts,
    erasures,
    files,
    monitoring,
    operations,
    quality,
    replays,
    stow,
    studies,
)
from worker.web.auth_middleware import API_PATH_PREFIXES, AuthMiddleware
from worker.web.dependencies import Viewer, require_permission
from worker.web.pages import admin, erasure, login, sso
from worker.web.pages import audit as audit_pages
from worker.web.pages import quality as quality_pages
from worker.web.pages import studies as study_pages
from worker.web.rendering import render_page

log = logging.getLogger(__name__)


def create_app(settings: Settings, database: Database) -> FastAPI:
    app = FastAPI(
        title="cavum",
        version=version("cavum"),
        summary="Fetal CSP measurements, their review and their replay. Not a certified medical device.",
        # The OpenAPI schema is served below, with authentication. FastAPI's docs pages load from a CDN.
        openapi_url=None,
        # Traces would contain URLs, whose query strings hold patient searches.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.settings, app.state.database = settings, database
    app.add_middleware(AuthMiddleware, settings=settings, database=database)
    for module in (studies, conflicts, files, replays, operations, access, audit, erasures, quality):
        app.include_router(module.router, prefix="/api")
    # `sso` precedes `login`, whose /login/{secret} would match its path.
    for module in (sso, login, study_pages, admin, audit_pages, erasure, quality_pages):
        app.include_router(module.router, include_in_schema=False)
    app.include_router(stow.create_router(settings, database), dependencies=[require_permission("send")])
    app.include_router(
        monitoring.build_metrics_router(settings, database), dependencies=[require_permission("monitor")]
    )
    app.include_router(
        monitoring.build_health_router(settings, database), dependencies=[require_permission("monitor")]
    )
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.get("/api/openapi.json", include_in_schema=False)
    def get_openapi_schema(_: Viewer) -> JSONResponse:
        return JSONResponse(app.openapi())

    for error_type in (RequestError, HTTPException, RequestValidationError, OperationalError, Exception):
        app.add_exception_handler(error_type, _build_error_response)
    return app


def _build_error_response(request: Request, error: Exception) -> Response:
    headers = None
    match error:
        case RequestError():
            status, detail = error.status, str(error)
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            status, detail = 422, format_validation_errors(error.errors())
        case OperationalError():
            log.error("database operation failed: %s", error.orig)
            status, detail = 503, "The database is unavailable. Try again shortly."
        case _:
            status, detail = 500, "Internal error in cavum. The service log has the traceback."
    if request.scope["path"].startswith(API_PATH_PREFIXES):
        return JSONResponse({"detail": detail}, status, headers)
    return render_page(request, "error.html", status, status_code=status, detail=detail)
