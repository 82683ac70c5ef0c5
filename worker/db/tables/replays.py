"""Tables of replays. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from worker.db import Base, now
from worker.db.states import ReplayItemState


class Replay(Base):
    __tablename__ = "replays"

    id: Mapped[int] = mapped_column(primary_key=True)
    requested_by: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    selection: Mapped[str]
    """A description of the study filter."""
    action: Mapped[str]
    """analyse, compare or resend."""
    task: Mapped[str | None]
    engine: Mapped[str | None]
    model: Mapped[str | None]
    send: Mapped[bool]
    destination: Mapped[str | None]
    """Restricts a resend to this destination."""
    replace_reviewed: Mapped[bool]
    total: Mapped[int] = mapped_column(default=0)
    cancelled_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)

    @property
    def destination_names(self) -> list[str] | None:
        """The destinations to resend to, or None for each study's own."""
        return [self.destination] if self.destination else None

    @property
    def purpose(self) -> str:
        """A description of the action applied to each study."""
        model_text = ", ".join(filter(None, (self.task, self.engine, self.model)))
        model_text = model_text and f" with {model_text}"
        if self.action == "resend":
            return f"resend to {self.destination or 'its destinations'}" if self.send else "send nothing"
        if self.action == "compare":
            return f"compare{model_text}"
        return f"analyse again{model_text} and {'send' if self.send else 'send nothing'}"


class ReplayItem(Base):
    """One study of a replay. Items are dispatched to the service's queue a few at a time."""

    __tablename__ = "replay_items"
    __table_args__ = (Index(None, "replay_id", "state", "study_id"),)

    replay_id: Mapped[int] = mapped_column(ForeignKey("replays.id"), primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True, index=True)
    state: Mapped[str] = mapped_column(default=ReplayItemState.WAITING)
    outcome: Mapped[str | None]
    old_revision_id: Mapped[int | None]
    """The study's current revision when the item was dispatched."""
    new_revision_id: Mapped[int | None]
