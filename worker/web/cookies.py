"""The console's cookies: the session, and those of single sign-on."""

from starlette.responses import Response

from worker.config import Settings

PENDING_SIGN_ON_SUFFIX = "-sign-on"
"""Holds the state of a sign-on while the browser is at the identity provider."""
LOGGED_OUT_SUFFIX = "-logged-out"
"""Set at logout, so that the next person at a shared workstation does not reuse the provider's session."""


def get_cookie_name(settings: Settings, suffix: str = "") -> str:
    """Include the port in the name, since browsers share cookies between the ports of a host."""
    return f"{'__Host-' if settings.web.https else ''}cavum-{settings.web.port}{suffix}"


def set_cookie(
    response: Response, settings: Settings, value: str, suffix: str = "", max_age_s: int | None = None
) -> None:
    """Set the cookie with `suffix`, by default the session's, or delete it if `value` is empty."""
    response.set_cookie(
        get_cookie_name(settings, suffix),
        value,
        max_age_s if value else 0,
        httponly=True,
        samesite="lax",
        secure=settings.web.https,
    )
