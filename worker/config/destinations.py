"""The `[[destinations]]` settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FilePath, HttpUrl, SecretStr, model_validator

from worker.config.base import AeTitle, Name, Outputs, Port, Section
from worker.config.message_destinations import MessageDestination
from worker.config.web import is_loopback


class _ArchiveDestination(Section):
    """A destination that takes DICOM objects."""

    name: Name
    outputs: Outputs | None = None
    """The output kinds that it accepts. Default: the route's outputs, or else seg, sr and capture."""
    rejection_notes: bool = False
    """Whether it is sent IOCM rejection notes for withdrawn objects."""
    all_segmentations: bool = False
    """Send a SEG for every recognised image, not only for those with a reported measurement."""
    timeout_s: float = Field(30, gt=0)
    """The timeout for each response."""
    ca_file: FilePath | None = None
    """The CA certificate for verifying the peer. Default: the system's trust store."""
    cert: FilePath | None = None
    """The TLS client certificate."""
    key: FilePath | None = None
    """Its private key, unless `cert` holds it too."""

    @model_validator(mode="after")
    def _validate_key_has_cert(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("key needs cert")
        return self


class DicomDestination(_ArchiveDestination):
    kind: Literal["dicom"] = "dicom"
    ae_title: AeTitle
    host: str = Field(min_length=1)
    port: Port
    calling_ae_title: AeTitle | None = None
    """Default: the listener's AE title."""
    tls: bool = False
    storage_commitment: bool = False
    """Keep each result until the destination has committed to storing it."""
    retrieve: Literal["get", "move", "never"] = "get"
    """How images are fetched from it."""

    @model_validator(mode="after")
    def _validate_certificates_need_tls(self) -> Self:
        if (self.ca_file or self.cert) and not self.tls:
            raise ValueError("ca_file and cert need tls = true")
        return self

    @property
    def address(self) -> str:
        return f"{self.ae_title} at {self.host}:{self.port}"


class DicomWebDestination(_ArchiveDestination):
    kind: Literal["dicomweb"] = "dicomweb"
    url: HttpUrl
    """The service root: the parent of `/studies`."""
    token: SecretStr | None = None
    """Sent as a bearer token."""
    username: str | None = None
    password: SecretStr | None = None
    allow_http: bool = False
    """Send patient details unencrypted to another machine."""
    retrieve: Literal["wado", "never"] = "wado"

    @model_validator(mode="after")
    def _validate_encryption(self) -> Self:
        if self.url.scheme == "http" and not (self.allow_http or is_loopback(self.url.host or "")):
            raise ValueError("url would carry patient details in the clear: use https, or allow_http = true")
        return self

    @property
    def address(self) -> str:
        return f"{self.url.scheme}://{self.url.host}:{self.url.port}{self.url.path}"


def _apply_default_kind(value: Any) -> Any:
    return {"kind": "dicom"} | value if isinstance(value, dict) else value


ArchiveDestination = DicomDestination | DicomWebDestination
Destination = Annotated[
    ArchiveDestination | MessageDestination, Field(discriminator="kind"), BeforeValidator(_apply_default_kind)
]
