"""The `[web]` settings."""

import ipaddress
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, FilePath, HttpUrl, field_validator, model_validator

from worker.config.oidc import OidcSettings


class WebSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs `tls_cert` or `public_url`."""
    port: int = Field(8000, ge=1, le=65535)
    tls_cert: FilePath | None = None
    """A PEM certificate chain, with which the console serves HTTPS directly."""
    tls_key: FilePath | None = None
    """The certificate's private key, unless `tls_cert` holds it too."""
    public_url: HttpUrl | None = None
    """The address that browsers use: a TLS proxy's, or a container's port published on loopback."""
    trusted_proxies: tuple[str, ...] = ("127.0.0.1", "::1")
    """Addresses or networks whose X-Forwarded-For header is trusted."""
    viewer_url: str | None = None
    """A link into the site's viewer, with {study_uid}, {accession} or {patient_id} in it."""
    organisation: str = Field("Unnamed organisation", min_length=1, max_length=64)
    """The verifying organisation that reviewed reports name."""
    idle_minutes: int = Field(60, ge=1)
    """A session expires after this long without user activity. Automatic refreshes do not count."""
    oidc: OidcSettings | None = None
    """Single sign-on. Omitted: local accounts only."""

    @field_validator("oidc")
    @classmethod
    def _validate_issuer_encryption(cls, oidc: OidcSettings | None) -> OidcSettings | None:
        if oidc:
            url = urlsplit(oidc.issuer)
            if not (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))):
                raise ValueError("issuer must be an https URL, or an http URL on loopback")
        return oidc

    @field_validator("viewer_url")
    @classmethod
    def _validate_viewer_url(cls, url: str | None) -> str | None:
        try:
            (url or "").format(study_uid="", accession="", patient_id="")
        except (KeyError, IndexError, ValueError, AttributeError) as error:
            raise ValueError("may hold only {study_uid}, {accession} and {patient_id} in braces") from error
        return url

    @model_validator(mode="after")
    def _validate_encryption(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if self.public_url and self.public_url.path not in (None, "/"):
            raise ValueError("public_url must have no path: give the console a host name or port of its own")
        is_local = is_loopback(self.public_url.host or "" if self.public_url else self.host)
        if not (self.https or is_local):
            raise ValueError(
                "beyond loopback the console would send passwords and patient details in the clear: "
                "set tls_cert and tls_key, or set public_url to the https address of a proxy in front of it"
            )
        return self

    @property
    def https(self) -> bool:
        return self.public_url.scheme == "https" if self.public_url else self.tls_cert is not None

    @property
    def url(self) -> str:
        """The console's base URL, without a trailing slash."""
        if self.public_url:
            return str(self.public_url).rstrip("/")
        host = "localhost" if self.host in ("0.0.0.0", "::") else self.host
        return f"{'https' if self.https else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
