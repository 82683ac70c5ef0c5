"""The values of each table's `state` column. They are stored and public, so none may be renamed."""

from enum import StrEnum


class StudyState(StrEnum):
    RECEIVING = "receiving"
    WAITING = "waiting"
    """A report is written, and held because more images may arrive."""
    SENDING = "sending"
    DELIVERED = "delivered"
    REPORTED = "reported"
    """There is a result, which was not sent."""
    NOTHING_TO_REPORT = "nothing-to-report"
    NOT_ROUTED = "not-routed"
    FAILED = "failed"
    OBSOLETE = "obsolete"
    """An administrator moved or merged its images to another study."""


class ImageState(StrEnum):
    STORED = "stored"
    REPEATED = "repeated"
    """Its UID is already known, and its pixels have not yet been compared."""
    CONFLICT = "conflict"
    WITHDRAWN = "withdrawn"
    """Rejected by an IOCM note, or moved to another study. A row without a path may precede its image."""
    NOT_ROUTED = "not-routed"


class AnalysisState(StrEnum):
    PENDING = "pending"
    DONE = "done"
    FAILED = "failed"
    """It crashed or timed out its worker on every attempt."""


class RevisionState(StrEnum):
    FETCHING = "fetching"
    PENDING = "pending"
    DRAFT = "draft"
    """Written, and held until its `due_at`."""
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    PARTIAL = "partial"
    """Some objects were refused."""
    FAILED = "failed"
    SUPERSEDED = "superseded"
    """It did not arrive, and a later delivery replaced it."""
    DISMISSED = "dismissed"
    """It failed, and an administrator dismissed the failure."""


class ReceiptState(StrEnum):
    PENDING = "pending"
    STORED = "stored"
    REFUSED = "refused"
    UNCOMMITTED = "uncommitted"
    """Stored, with storage commitment outstanding."""
    COMMITTED = "committed"


class ReplayItemState(StrEnum):
    WAITING = "waiting"
    WORKING = "working"
    SENDING = "sending"
    """Never stored: like PARTIAL and SUPERSEDED, it is derived from the deliveries of a DONE item."""
    DONE = "done"
    PARTIAL = "partial"
    SUPERSEDED = "superseded"
    SKIPPED = "skipped"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ERASED = "erased"
    """Never stored: the item was deleted with its study."""
