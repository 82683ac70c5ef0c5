"""The OpenID Connect authorisation code flow, with PKCE."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from joserfc.errors import JoseError
from pydantic import BaseModel

from worker.config.oidc import OidcSettings
from worker.errors import RequestError

log = logging.getLogger(__name__)
# Authlib logs the PKCE verifier and token responses at the debug level.
logging.getLogger("authlib").setLevel(logging.WARNING)

PROVIDER_TIMEOUT_S = 10


class ProviderError(RequestError):
    """The identity provider is unreachable, or its response is invalid."""

    status = 502


class PendingSignOn(BaseModel):
    """The values that bind the provider's callback to the browser that started the flow."""

    state: str
    nonce: str
    code_verifier: str
    next_url: str


class _Client(OAuth2Mixin[requests.Response], OpenIDMixin, BaseApp[requests.Response]):
    client_cls = OAuth2Session


def start_sign_on(
    settings: OidcSettings, redirect_uri: str, next_url: str, *, reauthenticate: bool
) -> tuple[str, PendingSignOn]:
    """Return the provider's authorisation URL. With `reauthenticate` it must not reuse its own session."""
    prompt = {"prompt": "login"} if reauthenticate else {}
    with _convert_to_provider_errors(settings):
        authorisation = _get_client(settings).create_authorization_url(redirect_uri, **prompt)
    return authorisation["url"], PendingSignOn(**authorisation, next_url=next_url)


def fetch_claims(
    settings: OidcSettings, redirect_uri: str, pending: PendingSignOn, callback: Mapping[str, str]
) -> dict[str, Any]:
    """Exchange the code in `callback` for the claims of a verified ID token, and of the UserInfo endpoint."""
    if not secrets.compare_digest(callback.get("state", "").encode(), pending.state.encode()):
        raise RequestError("This sign-on was superseded, or was started in another browser. Try again.")
    if "code" not in callback:
        raise RequestError(f"The identity provider refused the sign-on ({callback.get('error', '')[:64]}).")
    client = _get_client(settings)
    with _convert_to_provider_errors(settings):
        token = client.fetch_access_token(
            redirect_uri, code=callback["code"], code_verifier=pending.code_verifier
        )
        token["userinfo"] = claims = client.parse_id_token(token, pending.nonce)
        if claims is None:
            raise ProviderError("The identity provider returned no ID token.")
        required_claims = {"name", settings.name_claim, settings.groups_claim}
        # A provider may put the claims of a scope in the UserInfo response only.
        if required_claims - claims.keys() and "userinfo_endpoint" in client.server_metadata:
            return {**client.userinfo(token=token), **claims}
    return dict(claims)


@cache
def _get_client(settings: OidcSettings) -> _Client:
    """Cached, because a client holds the provider's discovery document and signing keys."""
    return _Client(
        FrameworkIntegration("oidc"),
        client_id=settings.client_id,
        client_secret=settings.client_secret.get_secret_value() if settings.client_secret else None,
        issuer=settings.issuer,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(settings.scopes),
            "code_challenge_method": "S256",
            "default_timeout": PROVIDER_TIMEOUT_S,
            "verify": str(settings.ca_file) if settings.ca_file else True,
            # Otherwise REQUESTS_CA_BUNDLE would override `verify`.
            "trust_env": settings.ca_file is None,
        },
    )


@contextmanager
def _convert_to_provider_errors(settings: OidcSettings) -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, AuthlibBaseError, JoseError) as error:
        log.warning("single sign-on with %s failed: %s", settings.issuer, str(error))
        cause = getattr(error, "error", None) or type(error).__name__
        raise ProviderError(
            f"Single sign-on with {settings.issuer} failed ({cause}). A local account still works."
        ) from error
