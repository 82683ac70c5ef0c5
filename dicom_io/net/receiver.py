"""The interfaces through which C-STORE, C-GET, STOW-RS and WADO-RS deliver incoming objects."""

from collections.abc import Iterable
from typing import Protocol

OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000


class StoreError(Exception):
    """An object was not stored. `status` is the DIMSE status for its sender."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Sink(Protocol):
    """Receives one object as the bytes of a DICOM file."""

    def write(self, data: bytes | memoryview) -> None:
        """Append `data`. Never raises `StoreError`, because the rest of the object must still be read."""

    def finish(self) -> None:
        """Return once the object is stored durably, or raise `StoreError`."""

    def discard(self) -> None:
        """Delete the incomplete object."""


class Receiver(Protocol):
    """Creates a sink for each object of one association or request."""

    def begin(self) -> Sink: ...

    def close(self) -> None: ...


def copy_to_sink(chunks: Iterable[bytes | memoryview], sink: Sink) -> None:
    try:
        for chunk in chunks:
            sink.write(chunk)
    except BaseException:
        sink.discard()
        raise
    sink.finish()
