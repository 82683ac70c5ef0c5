"""FastAPI dependencies: the settings, the database, and an actor with the route's permission."""

import hmac
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Request
from fastapi.security import HTTPBearer

from worker.auth import audit
from worker.auth.roles import ROLES_BY_PERMISSION, Actor
from worker.config import Settings
from worker.db import Database

MAX_ID = 2**31 - 1
Id = Annotated[int, Path(ge=1, le=MAX_ID)]
# AuthMiddleware verifies the token; this only declares the scheme in the OpenAPI schema.
_bearer = HTTPBearer(auto_error=False, description="From `cavum tokens add`, or the console's Access page.")


@dataclass(frozen=True)
class RequestContext:
    request: Request
    settings: Settings
    database: Database
    actor: Actor

    def record_access(self, action: str, study_id: int | None = None, detail: str = "") -> None:
        audit.record_access(self.database, self.actor, action, study_id, detail)


def compute_csrf_token(session_secret: str) -> str:
    """Derive the CSRF token from `session_secret`, which other origins cannot read."""
    return hmac.new(session_secret.encode(), b"csrf", "sha256").hexdigest()


def require_permission(permission: str) -> Any:
    async def check_permission(request: Request, _: Annotated[object, Depends(_bearer)]) -> RequestContext:
        actor, session_secret = request.state.actor, request.state.session_secret
        if not actor.has_permission(permission):
            raise HTTPException(
                403, f"This needs the role {' or '.join(sorted(ROLES_BY_PERMISSION[permission]))}."
            )
        submitted_token = request.headers.get("x-csrf-token", "").encode()
        if (
            session_secret
            and request.method not in ("GET", "HEAD")
            and not hmac.compare_digest(submitted_token, compute_csrf_token(session_secret).encode())
        ):
            raise HTTPException(403, "This page is from an earlier login. Reload it, and try again.")
        return RequestContext(request, request.app.state.settings, request.app.state.database, actor)

    return Depends(check_permission)


Viewer = Annotated[RequestContext, require_permission("view")]
Reviewer = Annotated[RequestContext, require_permission("review")]
Admin = Annotated[RequestContext, require_permission("administer")]
