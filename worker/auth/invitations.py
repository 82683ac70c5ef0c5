"""Single-use URLs at which users set their own passwords, so that none is a default or is shared."""

from contextlib import closing
from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Session

from worker.auth import audit, credentials, passwords, sessions, users
from worker.auth.roles import Actor, Role
from worker.config import Settings
from worker.db import Database
from worker.db.tables.auth import Credential
from worker.errors import NotFoundError, RequestError

INVITATION_LIFETIME = timedelta(days=3)


def invite_user(session: Session, settings: Settings, actor: Actor, name: str) -> str:
    """Return a single-use URL at which the user `name` sets or resets their password."""
    user = users.get_user(session, name)
    if user.single_sign_on:
        raise RequestError(f"{user.name} uses single sign-on, and has no password here.")
    if user.disabled:
        raise RequestError(f"{user.name} is disabled: enable them first.")
    credentials.revoke_credentials(session, user, "invitation")
    audit.record_action(session, actor, "invited user", detail=user.name)
    return _build_invitation_url(
        settings, credentials.issue_credential(session, "invitation", INVITATION_LIFETIME, user_id=user.id)
    )


def create_first_admin_url(settings: Settings) -> str | None:
    """Return a URL that creates the first admin, or None if an active admin exists."""
    with closing(Database(settings)) as database, database.write() as session:
        if users.list_active_admins(session):
            return None
        return _build_invitation_url(
            settings, credentials.issue_credential(session, "invitation", INVITATION_LIFETIME)
        )


def create_demo_url(settings: Settings) -> str:
    """Return a URL that logs in as an admin without a password. Only for simulated studies."""
    with closing(Database(settings)) as database, database.write() as session:
        user = users.find_user(session, "demo") or users.add_user(
            session, Actor("demo", Role.ADMIN), "demo", "Demo reviewer", Role.ADMIN
        )
        return _build_invitation_url(
            settings,
            credentials.issue_credential(session, "demo", sessions.MAX_SESSION_LIFETIME, user_id=user.id),
        )


def get_invitation(session: Session, secret: str) -> Credential:
    invitation = credentials.find_credential(session, secret, "invitation", "demo")
    if invitation is None or (invitation.user is None and users.list_active_admins(session)):
        raise NotFoundError("This link has been used, or has expired. An admin can make a new one.")
    return invitation


def accept_invitation(
    database: Database, secret: str, name: str, full_name: str, password: str, address: str
) -> str:
    """Set the password and return a session secret. `name` and `full_name` apply to the first admin."""
    with database.read() as session:
        get_invitation(session, secret)
    password_hash = passwords.hash_password(password)
    with database.write() as session:
        user = get_invitation(session, secret).user
        if user is None:
            user = users.add_user(
                session, Actor("first login", Role.ADMIN, address), name, full_name, Role.ADMIN
            )
            session.execute(delete(Credential).filter_by(kind="invitation", user_id=None))
        return sessions.set_password(session, user, password_hash, address)


def _build_invitation_url(settings: Settings, secret: str) -> str:
    return f"{settings.web.url}/login/{secret}"
