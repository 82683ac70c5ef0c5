"""Access tokens by the OAuth 2 client credentials grant (RFC 6749, section 4.4)."""

import math
import time
from dataclasses import dataclass, field
from urllib.parse import quote_plus

from pydantic import BaseModel, Field, ValidationError

from worker.config.message_destinations import FhirDestination
from worker.delivery.messages import http
from worker.delivery.messages.errors import HttpStatusError, MessageError

EXPIRY_MARGIN_S = 30


class TokenResponse(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$")
    expires_in: float = math.inf
    """If the server omits it, the token is used until a request gets HTTP 401."""


@dataclass(frozen=True)
class AccessToken:
    value: str = field(repr=False)
    expires_at: float
    """On the `time.monotonic` clock."""


_token_cache: dict[FhirDestination, AccessToken] = {}


def get_access_token(destination: FhirDestination, *, refresh: bool = False) -> str:
    """Return the cached token, or fetch one if there is none, it has expired, or `refresh` is set."""
    token = _token_cache.get(destination)
    if refresh or token is None or token.expires_at <= time.monotonic():
        token = _token_cache[destination] = _fetch_access_token(destination)
    return token.value


def _fetch_access_token(destination: FhirDestination) -> AccessToken:
    assert destination.token_url and destination.client_id and destination.client_secret
    credentials = quote_plus(destination.client_id), quote_plus(destination.client_secret.get_secret_value())
    form = {"grant_type": "client_credentials", "scope": destination.scope}
    try:
        response = http.send_request(destination, "POST", destination.token_url, data=form, auth=credentials)
        token = TokenResponse.model_validate_json(response.content)
    except HttpStatusError as error:
        # Transient whatever the status: the message is valid, and is sent once the settings are corrected.
        raise MessageError(f"no access token: {error}; check client_id, client_secret and scope") from None
    except ValidationError:
        raise MessageError("no access token: the response from token_url is not an OAuth 2 token") from None
    return AccessToken(token.access_token, time.monotonic() + token.expires_in - EXPIRY_MARGIN_S)
