"""Settings of the HL7, FHIR and webhook destinations."""

import base64
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)

from worker.config.web import is_loopback

WEBHOOK_SECRET_PREFIX = "whsec_"


class _Destination(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(min_length=1, max_length=64)
    timeout_s: float = Field(30, gt=0)
    """The timeout for connecting, and again for the response."""
    ca_file: FilePath | None = None
    """The CA certificate that verifies the peer. Default: the system's certificate authorities."""


class Hl7Destination(_Destination):
    kind: Literal["hl7"] = "hl7"
    host: str
    port: int = Field(ge=1, le=65535)
    tls: bool = False
    sending_application: str = "CAVUM"
    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""
    assigning_authority: str = ""
    """For PID-3, where the images name no Issuer of Patient ID."""

    @model_validator(mode="after")
    def _validate_ca_file(self) -> Self:
        if self.ca_file and not self.tls:
            raise ValueError("ca_file needs tls = true")
        return self

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


class _HttpDestination(_Destination):
    url: HttpUrl
    allow_http: bool = False
    """Allow an http URL on another host, which sends patient details unencrypted."""

    @model_validator(mode="after")
    def _validate_url_scheme(self) -> Self:
        if self._is_insecure(self.url):
            raise ValueError("url would carry patient details in the clear: use https, or allow_http = true")
        return self

    def _is_insecure(self, url: HttpUrl) -> bool:
        return url.scheme == "http" and not (self.allow_http or is_loopback(url.host or ""))

    @property
    def address(self) -> str:
        return format_origin(self.url)


class FhirDestination(_HttpDestination):
    kind: Literal["fhir"] = "fhir"
    token: SecretStr | None = None
    """A fixed bearer token."""
    token_url: HttpUrl | None = None
    """An OAuth 2 token endpoint, from which bearer tokens are fetched by the client credentials grant."""
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = None
    """The scopes to request, separated by spaces."""
    patient_system: str | None = None
    """The identifier system of the site's patient IDs."""
    accession_system: str | None = None
    """The identifier system of the site's accession numbers."""

    @model_validator(mode="after")
    def _validate_client_credentials(self) -> Self:
        required_values = self.token_url, self.client_id, self.client_secret
        if (any(required_values) or self.scope) and not all(required_values):
            raise ValueError("OAuth 2 needs all of token_url, client_id and client_secret")
        if self.token_url and self.token:
            raise ValueError("set token or token_url, not both")
        if self.token_url and self._is_insecure(self.token_url):
            raise ValueError("token_url would carry client_secret in the clear: use https")
        return self


class WebhookDestination(_HttpDestination):
    kind: Literal["webhook"] = "webhook"
    secret: SecretStr = Field(min_length=16)
    """The key of each message's HMAC-SHA256 signature: plain text, or base64 after `whsec_`."""

    @field_validator("secret")
    @classmethod
    def _validate_secret(cls, secret: SecretStr) -> SecretStr:
        try:
            _decode_webhook_secret(secret)
        except ValueError:
            raise ValueError(f"what follows {WEBHOOK_SECRET_PREFIX} must be base64") from None
        return secret

    @property
    def signing_key(self) -> bytes:
        return _decode_webhook_secret(self.secret)


def _decode_webhook_secret(secret: SecretStr) -> bytes:
    text = secret.get_secret_value()
    if not text.startswith(WEBHOOK_SECRET_PREFIX):
        return text.encode()
    encoded_key = text.removeprefix(WEBHOOK_SECRET_PREFIX).rstrip("=")
    return base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)


def format_origin(url: HttpUrl) -> str:
    """Return `url` without its path and query, which for a webhook often contain a secret."""
    return f"{url.scheme}://{url.host}:{url.port}"


MessageDestination = Hl7Destination | FhirDestination | WebhookDestination
