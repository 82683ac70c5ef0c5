"""The result of analysing one instance. It is stored in the database, and holds no patient details."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from dicom_io.header import Header
from dicom_io.scanner_report import ObstetricData
from models.findings import Findings, ModelIdentity, Status

_get_type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class JsonSerialisable:
    """JSON serialisation for a dataclass. Its `format` field rejects what a later release wrote."""

    def to_json(self) -> str:
        return _get_type_adapter(type(self)).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return _get_type_adapter(cls).validate_json(text)


@dataclass(frozen=True)
class Stability:
    """How a cine's main measurement varies over the reported frame and its neighbours."""

    measurement: str
    frames_examined: int
    frames_measured: int
    lowest: float
    highest: float


@dataclass(frozen=True)
class ImageResult:
    """One pane of one frame. Its outlines and calipers are in pixels of the whole frame."""

    study_uid: str
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    findings: Findings
    model: ModelIdentity | None = None
    frame: int = 1
    frames: int = 1
    pane: int = 1
    panes: int = 1
    box: tuple[int, int, int, int] | None = None
    """The pane's left, top, right and bottom; right and bottom are exclusive."""
    rows: int = 0
    columns: int = 0
    spacing_mm: tuple[float, float] | None = None
    aspect: float = 1.0
    """A pixel's height over its width."""
    instance_number: int | None = None
    valsalva: bool = False
    several_fetuses: bool = False
    stability: Stability | None = None
    damaged_frames: tuple[int, ...] = ()
    """The frames of the loop that could not be decoded, and were skipped."""
    is_additional_frame: bool = False
    """Whether it is reported beside its loop's best frame, for a finding which that frame lacks."""
    corrected: tuple[str, ...] = ()
    """The measurements whose calipers a reviewer placed."""
    discarded: tuple[str, ...] = ()
    """The measurements that a reviewer removed."""
    deciding: bool = False
    """Whether a reviewer chose it as the deciding image."""
    csp_absent: bool = False
    """Whether a reviewer asserted on this image that the CSP is absent."""
    fetus: str | None = None
    """The label that its header, or the scanner's report, gives the fetus."""
    obstetric_data: ObstetricData | None = None
    scanner: str = ""

    @property
    def task(self) -> str:
        return self.model.task if self.model else ""

    @property
    def status(self) -> Status:
        return self.findings.status

    @property
    def recognised(self) -> bool:
        """Whether a model found its task's anatomy in it."""
        return self.status in ("measured", "uncalibrated")


@dataclass(frozen=True)
class InstanceResult(JsonSerialisable):
    images: tuple[ImageResult, ...]
    """Each recognised pane and additional frame or, where there is none, one entry that says why."""
    format: Literal[1] = 1

    @property
    def status(self) -> Status:
        return self._primary_image.status

    @property
    def reason(self) -> str | None:
        return self._primary_image.findings.reason

    @property
    def _primary_image(self) -> ImageResult:
        return max(self.images, key=lambda image: image.status == "measured")


def build_image_result(header: Header | None, findings: Findings, **details: Any) -> ImageResult:
    if header is None:
        return ImageResult("", "", "", "", findings, **details)
    uids = header.study_uid, header.series_uid, header.sop_class_uid, header.sop_instance_uid
    return ImageResult(*uids, findings, scanner=header.scanner, **details)


def build_unreadable_result(header: Header | None, cause: str) -> InstanceResult:
    return InstanceResult((build_image_result(header, Findings("unreadable", cause)),))
