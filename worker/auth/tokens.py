"""Tokens for the HTTP API."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.auth import audit, credentials, users
from worker.auth.roles import Actor, Role
from worker.db.tables.auth import Credential
from worker.errors import ConflictError, NotFoundError, RequestError


def add_token(
    session: Session,
    actor: Actor,
    name: str,
    role: Role | None,
    user_name: str | None,
    lifetime_days: int | None,
) -> str:
    """Create a token that has `role` or acts as `user_name`. Return its secret, which is not stored."""
    name = users.validate_name(name)
    if role and user_name:
        raise RequestError(
            "A token that acts as a user has that user's role: give a role or a user, not both."
        )
    if role is Role.REVIEWER:
        raise RequestError("A review is signed by a person: make the token act as a user who is a reviewer.")
    if _find_token(session, name):
        raise ConflictError(f"There is already a token {name}.")
    owner = users.get_user(session, user_name) if user_name else None
    if owner and owner.single_sign_on:
        # It would stay valid after the identity provider has removed the user.
        raise RequestError(f"{owner.name} uses single sign-on: a token can act only as a local user.")
    role = None if owner else role or Role.VIEWER
    audit.record_action(session, actor, "added token", detail=f"{name}, as {owner.name if owner else role}")
    lifetime = timedelta(days=lifetime_days) if lifetime_days else None
    return credentials.issue_credential(session, "token", lifetime, name=name, role=role, user=owner)


def revoke_token(session: Session, actor: Actor, name: str) -> None:
    if (token := _find_token(session, name)) is None:
        raise NotFoundError(f"There is no token {name}.")
    session.delete(token)
    audit.record_action(session, actor, "revoked token", detail=token.name or "")


def list_tokens(session: Session) -> Sequence[Credential]:
    return session.scalars(select(Credential).filter_by(kind="token").order_by(Credential.name)).all()


def _find_token(session: Session, name: str) -> Credential | None:
    return session.scalar(select(Credential).filter_by(name=name.strip().lower()))
