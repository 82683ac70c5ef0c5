"""Tables of studies, their results and deliveries, and processes. A change here needs a migration."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from worker.config import ProcessingPlan
from worker.db.states import AnalysisState, DeliveryState, ImageState, ReceiptState, RevisionState, StudyState
from worker.db.types import Base, LeasedMixin, now


class ResultSummaryMixin:
    """The summary of a revision's result. A study has a copy, so that the worklist needs no join."""

    category: Mapped[str | None]
    flagged: Mapped[bool] = mapped_column(default=False)
    flags: Mapped[tuple[str, ...]] = mapped_column(default=(), server_default="")
    incomplete: Mapped[tuple[str, ...]] = mapped_column(default=(), server_default="")
    borderline: Mapped[tuple[str, ...]] = mapped_column(default=(), server_default="")
    """The names of the measurements, of any fetus, that are neither normal nor flagged."""
    unreadable_count: Mapped[int] = mapped_column(default=0, server_default="0")
    """The number of unreadable images, if nothing is reported. A report names them itself."""
    width_mm: Mapped[float | None]
    engine: Mapped[str | None]
    model_name: Mapped[str | None]
    model_version: Mapped[str | None]


class Study(ResultSummaryMixin, Base):
    """One patient's images under one study UID. Two patients under one UID are two rows."""

    __tablename__ = "studies"
    __table_args__ = (
        UniqueConstraint("study_uid", "patient_key"),
        Index(None, "state", "receiver"),
        Index(None, "purged_at", "updated_at"),
        Index(None, "unreadable_count"),
        # An erased study's id must not be reused: links and running jobs would reach another patient.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str]
    patient_key: Mapped[str] = mapped_column(default="")
    """A digest of the patient's identity, so that the database server's error log has no patient details."""
    patient_name: Mapped[str] = mapped_column(default="")
    patient_id: Mapped[str] = mapped_column(default="")
    issuer: Mapped[str] = mapped_column(default="")
    birth_date: Mapped[str] = mapped_column(default="")
    sex: Mapped[str] = mapped_column(default="")
    accession: Mapped[str] = mapped_column(default="")
    study_date: Mapped[str] = mapped_column(default="")
    study_time: Mapped[str] = mapped_column(default="")
    description: Mapped[str] = mapped_column(default="")
    search_text: Mapped[str] = mapped_column(default="")

    plan: Mapped[ProcessingPlan | None]
    """None while no route matches."""
    state: Mapped[str] = mapped_column(default=StudyState.RECEIVING)
    reason: Mapped[str | None]
    """Why there is no result, or what failed or was refused."""
    incomplete_fetch: Mapped[dict[str, Any] | None]
    """Set if the last fetch was incomplete: its `archive`, and the `uids` that it did not send."""
    conflict: Mapped[str | None]
    """Describes what was quarantined: a second patient, or different pixels under a known UID."""
    received_at: Mapped[datetime] = mapped_column(default=now)
    updated_at: Mapped[datetime] = mapped_column(default=now, onupdate=now)
    last_image_at: Mapped[datetime] = mapped_column(default=now)
    quiet_at: Mapped[datetime] = mapped_column(default=now)
    """The end of the quiet period, after which the study is reported."""
    receiver: Mapped[str | None]
    """The listener that has an association open for it."""
    generation: Mapped[int] = mapped_column(default=0)
    """Incremented when a report's inputs change, to detect a report that became stale while being built."""
    purged_at: Mapped[datetime | None]
    """When retention removed its files."""
    identity_version: Mapped[int] = mapped_column(default=0)
    """Incremented each time that the PACS corrects the patient's details or the accession number."""
    former_identities: Mapped[list[dict[str, str]] | None] = mapped_column(JSON(none_as_null=True))
    """The identity columns as they were before each correction or merge."""
    replaced_by_id: Mapped[int | None]
    """Set on an obsolete record: the study that its images were moved or merged to."""
    carried_review_id: Mapped[int | None]
    """A signed revision that the next report must issue again under this study's identity."""

    revision_id: Mapped[int | None]
    """The current revision."""
    review: Mapped[str | None]
    """accepted, corrected or rejected."""
    review_outdated: Mapped[bool] = mapped_column(default=False)
    """Whether images that came after the review need one too. Only a new current revision clears it."""
    read_at: Mapped[datetime | None]

    images: Mapped[list[Image]] = relationship(back_populates="study", order_by="Image.id")
    revisions: Mapped[list[Revision]] = relationship(back_populates="study", order_by="Revision.id")
    journal: Mapped[list[StudyEvent]] = relationship(order_by="StudyEvent.id")


class Image(Base):
    """An acknowledged object of any class."""

    __tablename__ = "images"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    sop_class_uid: Mapped[str] = mapped_column(default="")
    series_uid: Mapped[str] = mapped_column(default="")
    state: Mapped[str] = mapped_column(default=ImageState.STORED)
    reason: Mapped[str | None]
    path: Mapped[str | None] = mapped_column(index=True)
    """In the spool; None once retention has removed it."""
    digest: Mapped[str | None]
    """The transfer syntax and a hash of the pixel data, to recognise duplicates after the file is purged."""
    size_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    checksum: Mapped[int | None] = mapped_column(BigInteger)
    """The CRC-32 of the file as received, to detect damage in the spool."""
    identity_key: Mapped[str | None]
    """A digest of the identity attributes with which the image was last received."""
    calling_ae: Mapped[str] = mapped_column(default="")
    called_ae: Mapped[str] = mapped_column(default="", server_default="")
    received_at: Mapped[datetime] = mapped_column(default=now)

    study: Mapped[Study] = relationship(back_populates="images")


class Revision(ResultSummaryMixin, LeasedMixin, Base):
    """One result for a study. The row exists from the time that the result is requested."""

    __tablename__ = "revisions"
    __table_args__ = (Index(None, "state", "due_at"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    origin: Mapped[str] = mapped_column(default="automatic")
    """automatic, replay or review; or recovery, for results that `cavum recover` found in the spool."""
    state: Mapped[str] = mapped_column(default=RevisionState.PENDING)
    reason: Mapped[str | None]
    """Why it failed, or why it did not become the study's result."""
    number: Mapped[int | None]
    """1, 2, 3... among those that became the study's result."""
    plan: Mapped[ProcessingPlan | None]
    """Set for a replay. Other revisions use the study's plan."""
    priority: Mapped[int] = mapped_column(default=0)
    send: Mapped[bool] = mapped_column(default=True)
    compare: Mapped[bool] = mapped_column(default=False)
    """For comparison only: never the study's current result, and never sent."""
    override_review: Mapped[bool] = mapped_column(default=False)
    identity_version: Mapped[int] = mapped_column(default=0)
    """The study's `identity_version` when the result was written."""
    withdraws_earlier: Mapped[bool] = mapped_column(default=False)
    """Whether it withdraws the outputs of earlier revisions, except those that it also contains."""
    requested_by: Mapped[str | None]
    replay_id: Mapped[int | None] = mapped_column(index=True)
    review: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    result: Mapped[str | None] = mapped_column(deferred=True)
    """The pipeline's `StudyResult`, as its JSON."""
    fingerprint: Mapped[str | None]
    reportable: Mapped[bool] = mapped_column(default=False)
    """Whether any image showed something of the task."""

    study: Mapped[Study] = relationship(back_populates="revisions")
    outputs: Mapped[list[Output]] = relationship(order_by="Output.id", cascade="all, delete-orphan")
    deliveries: Mapped[list[Delivery]] = relationship(back_populates="revision", order_by="Delivery.id")


class Snapshot(Base):
    """The spool file that records how a study is filed, and which messages may need withdrawing."""

    __tablename__ = "snapshots"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    path: Mapped[str] = mapped_column(index=True)


class IssuedRevision(Base):
    """The highest revision number on a result that this database has no record of, as after a restore."""

    __tablename__ = "issued_revisions"

    study_uid_digest: Mapped[str] = mapped_column(primary_key=True)
    """A digest, because the row outlasts an erasure of its study."""
    number: Mapped[int]


class Analysis(LeasedMixin, Base):
    """One image under every task of a plan."""

    __tablename__ = "analyses"
    __table_args__ = (
        Index(None, "state", "priority", "id"),
        Index(None, "study_id", "state"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id"), index=True)
    revision_id: Mapped[int | None] = mapped_column(ForeignKey("revisions.id"), index=True)
    """The replay revision that requested it; None for the analyses of the study's current result."""
    state: Mapped[str] = mapped_column(default=AnalysisState.PENDING)
    reason: Mapped[str | None]
    priority: Mapped[int] = mapped_column(default=0)
    findings: Mapped[str | None]
    """The pipeline's `InstanceResult`, as its JSON."""
    finished_at: Mapped[datetime | None] = mapped_column(index=True)

    study: Mapped[Study] = relationship()
    image: Mapped[Image] = relationship()
    revision: Mapped[Revision | None] = relationship()


class Output(Base):
    """A DICOM result object, saved in the spool before it is sent."""

    __tablename__ = "outputs"

    id: Mapped[int] = mapped_column(primary_key=True)
    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"), index=True)
    kind: Mapped[str]
    """seg, sr, capture, ob-sr, pdf or rejection."""
    sop_class_uid: Mapped[str]
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str] = mapped_column(default="")
    study_uid: Mapped[str] = mapped_column(default="")
    path: Mapped[str | None] = mapped_column(index=True)
    """In the spool; None once retention has removed it. Rows of one study with one UID share the file."""
    digest: Mapped[str | None]
    """The SHA-256 of the file, verified before each send."""
    is_optional: Mapped[bool] = mapped_column(default=False)
    """A SEG of an image with no reported measurement. Sent only with `all_segmentations`."""
    referenced_uids: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The predecessor of a report, or the instances that a rejection note withdraws."""


class Delivery(Base):
    """The transmission of one revision to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "state", "destination"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"), index=True)
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING)
    reason: Mapped[str | None]
    priority: Mapped[int] = mapped_column(default=0)
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime] = mapped_column(default=now)
    created_at: Mapped[datetime] = mapped_column(default=now)
    """When it was queued, or last queued again."""
    is_resend: Mapped[bool] = mapped_column(default=False)
    """Whether it also sends the instances that the destination has already stored."""
    may_have_arrived: Mapped[bool] = mapped_column(default=False, server_default=false())
    """For a message: whether it was sent, with or without an acknowledgement."""
    finished_at: Mapped[datetime | None]

    revision: Mapped[Revision] = relationship(back_populates="deliveries")
    receipts: Mapped[list[Receipt]] = relationship(back_populates="delivery", order_by="Receipt.id")


class Receipt(Base):
    """The outcome for one object of a delivery. Messages (HL7, FHIR, webhooks) have no receipts."""

    __tablename__ = "receipts"

    id: Mapped[int] = mapped_column(primary_key=True)
    delivery_id: Mapped[int] = mapped_column(ForeignKey("deliveries.id"), index=True)
    output_id: Mapped[int] = mapped_column(ForeignKey("outputs.id"), index=True)
    state: Mapped[str] = mapped_column(default=ReceiptState.PENDING, index=True)
    reason: Mapped[str | None]
    ask_at: Mapped[datetime | None]
    """When storage commitment is next requested."""
    transaction_uid: Mapped[str | None] = mapped_column(index=True)
    earlier_transaction_uids: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """Earlier storage commitment requests, which the archive may still answer."""
    unanswered_count: Mapped[int] = mapped_column(default=0)
    """Sends that got no response, after which the destination may have the instance."""

    delivery: Mapped[Delivery] = relationship(back_populates="receipts")
    output: Mapped[Output] = relationship()


class DestinationState(LeasedMixin, Base):
    """The lease on a destination, held while sending. `attempts` counts consecutive connection failures."""

    __tablename__ = "destinations"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    error: Mapped[str | None]
    down_since: Mapped[datetime | None]
    reached_at: Mapped[datetime | None]


class StudyEvent(Base):
    __tablename__ = "journal"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str | None]
    """None for the service itself."""
    text: Mapped[str]


class Heartbeat(Base):
    """A running process, which updates its row every few seconds and deletes it on exit."""

    __tablename__ = "heartbeats"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    host: Mapped[str]
    pid: Mapped[int]
    started_at: Mapped[datetime] = mapped_column(default=now)
    seen_at: Mapped[datetime] = mapped_column(default=now)
    detail: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """`memory_bytes`; for a worker also `device` and `models`."""
    metrics: Mapped[str] = mapped_column(default="", deferred=True)
    """The process's metrics, in Prometheus's text format."""
