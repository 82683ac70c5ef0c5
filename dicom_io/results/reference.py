"""The kinds of result object, a reference to one, and one in encoded form."""

from dataclasses import dataclass, field
from typing import Literal

ResultKind = Literal["seg", "sr", "capture", "ob-sr", "pdf", "rejection"]
OUTPUTS: tuple[ResultKind, ...] = ("seg", "sr", "capture", "ob-sr", "pdf")
DEFAULT_OUTPUTS: tuple[ResultKind, ...] = ("seg", "sr", "capture")


@dataclass(frozen=True)
class ResultReference:
    kind: ResultKind
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str


@dataclass(frozen=True)
class EncodedInstance(ResultReference):
    data: bytes = field(repr=False)
    """A whole DICOM file, in Explicit VR Little Endian."""
