"""User accounts. They are disabled, never deleted, so that names in the audit trail stay unambiguous."""

import re
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.auth import audit, credentials
from worker.auth.roles import USER_ROLES, Actor, Role
from worker.db.tables.auth import User
from worker.errors import ConflictError, NotFoundError, RequestError

MAX_FULL_NAME_LENGTH = 64
DICOM_NAME_DELIMITERS = "^=\\"


def validate_name(name: str) -> str:
    name = name.strip().lower()
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise RequestError("A name is up to 64 letters, digits, dots, hyphens or @, with no spaces.")
    return name


def find_user(session: Session, name: str) -> User | None:
    return session.scalar(select(User).where(User.name == name.strip().lower()))


def get_user(session: Session, name: str) -> User:
    if user := find_user(session, name):
        return user
    raise NotFoundError(f"There is no user {name}.")


def list_users(session: Session) -> Sequence[User]:
    return session.scalars(select(User).order_by(User.disabled, User.name)).all()


def list_active_admins(session: Session) -> Sequence[User]:
    """Return, and lock, the admins who are enabled and have a password."""
    query = select(User).where(User.role == Role.ADMIN, ~User.disabled, User.password_hash.is_not(None))
    return session.scalars(query.with_for_update()).all()


def add_user(session: Session, actor: Actor, name: str, full_name: str, role: Role) -> User:
    name, full_name = validate_name(name), _validate_full_name(full_name.strip() or name)
    if find_user(session, name):
        raise ConflictError(f"There is already a user {name}.")
    user = User(name=name, full_name=full_name, role=_validate_user_role(role))
    session.add(user)
    session.flush()
    audit.record_action(session, actor, "added user", detail=f"{name}, {role}")
    return user


def update_user(
    session: Session,
    actor: Actor,
    name: str,
    *,
    role: Role | None = None,
    disabled: bool | None = None,
    full_name: str | None = None,
) -> User:
    """Apply an administrator's changes. An argument that is None is left unchanged."""
    user = get_user(session, name)
    if user.single_sign_on and (role or full_name is not None):
        raise RequestError(f"The role and full name of {user.name} are set by the identity provider.")
    if (disabled or role not in (None, Role.ADMIN)) and list(list_active_admins(session)) == [user]:
        raise ConflictError(f"{user.name} is the only admin with a password: make another first.")
    apply_changes(session, actor, user, role=role, disabled=disabled, full_name=full_name)
    return user


def apply_changes(
    session: Session,
    actor: Actor,
    user: User,
    *,
    role: Role | None = None,
    disabled: bool | None = None,
    full_name: str | None = None,
) -> None:
    """Set the values that are not None, and record in the audit trail those that differ."""
    changes: list[str] = []
    if role and role != user.role:
        user.role = _validate_user_role(role)
        changes.append(user.role)
    if disabled is not None and disabled != user.disabled:
        user.disabled = disabled
        changes.append("disabled" if disabled else "enabled")
    if full_name is not None and (full_name := _validate_full_name(full_name)) != user.full_name:
        changes.append(f"full name from {user.full_name} to {full_name}")
        user.full_name = full_name
    if disabled:
        credentials.revoke_credentials(session, user, "login", "token", "invitation", "demo")
    if changes:
        audit.record_action(session, actor, "changed user", detail=", ".join([user.name, *changes]))


def _validate_full_name(full_name: str) -> str:
    full_name = " ".join(full_name.split())
    has_valid_characters = full_name.isprintable() and not set(full_name) & set(DICOM_NAME_DELIMITERS)
    if not (has_valid_characters and 0 < len(full_name) <= MAX_FULL_NAME_LENGTH):
        raise RequestError(
            f"A full name goes into DICOM reports: 1 to {MAX_FULL_NAME_LENGTH} characters, "
            "and no ^, = or backslash."
        )
    return full_name


def _validate_user_role(role: Role) -> Role:
    if role not in USER_ROLES:
        raise RequestError(
            f"{role} is a role for a program's token. A person is a viewer, reviewer or admin."
        )
    return role
