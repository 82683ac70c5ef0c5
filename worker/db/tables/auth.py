"""Tables of users, credentials and the audit trail. A change here needs a migration."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, func, literal_column
from sqlalchemy.orm import Mapped, mapped_column, relationship

from worker.db import Base, now


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    full_name: Mapped[str]
    """As it appears in the reports that they sign."""
    role: Mapped[str]
    password_hash: Mapped[str | None]
    """None until the user accepts the invitation."""
    oidc_subject: Mapped[str | None] = mapped_column(unique=True, index=True)
    """The issuer and subject of a single sign-on user, who has no password. None for a local user."""
    disabled: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def single_sign_on(self) -> bool:
        return self.oidc_subject is not None

    @property
    def state(self) -> str:
        if self.disabled:
            return "disabled"
        return "active" if self.password_hash or self.single_sign_on else "no password yet"


class Credential(Base):
    """A random secret issued to a user or program. Only its digest is stored."""

    __tablename__ = "credentials"

    id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[str]
    """login (a browser's cookie), token, invitation, or demo (a link that logs in)."""
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    """None for a program's token, and for the invitation of the first admin."""
    name: Mapped[str | None] = mapped_column(unique=True)
    """Set for tokens only."""
    role: Mapped[str | None]
    """The role of a token that has no user."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    used_at: Mapped[datetime | None]
    expires_at: Mapped[datetime | None]

    user: Mapped[User | None] = relationship(lazy="joined")


class LoginAttempt(Base):
    """A login attempt that failed, or is still being verified."""

    __tablename__ = "login_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name_digest: Mapped[str]
    """A digest, because users sometimes type their password into the name field."""
    address: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now, index=True)


class AuditEntry(Base):
    __tablename__ = "audit"
    __table_args__ = (Index("ix_audit_lower_actor_at", func.lower(literal_column("actor")), "at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    actor: Mapped[str]
    address: Mapped[str] = mapped_column(default="")
    action: Mapped[str]
    study_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"), index=True)
    detail: Mapped[str] = mapped_column(default="")
