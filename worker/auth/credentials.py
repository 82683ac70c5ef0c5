"""Random secrets, stored as SHA-256 digests: session cookies, API tokens and invitations."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.auth.roles import Actor, Role
from worker.db import Database, now
from worker.db.tables.auth import Credential, User

USED_AT_UPDATE_INTERVAL = timedelta(seconds=20)


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue_credential(session: Session, kind: str, lifetime: timedelta | None, **columns: object) -> str:
    """Store a credential of `kind` and return its secret. With `lifetime` None it never expires."""
    session.execute(delete(Credential).where(Credential.expires_at < now(), Credential.kind != "token"))
    secret = f"cavum_{secrets.token_urlsafe(32)}"
    session.add(
        Credential(digest=hash_secret(secret), kind=kind, expires_at=lifetime and now() + lifetime, **columns)
    )
    return secret


def find_credential(session: Session, secret: str, *kinds: str) -> Credential | None:
    """Return the credential for `secret`, or None if it is expired or its user is disabled."""
    credential = session.scalar(
        select(Credential).where(Credential.digest == hash_secret(secret), Credential.kind.in_(kinds))
    )
    if credential is None or (credential.user and credential.user.disabled):
        return None
    return None if credential.expires_at and credential.expires_at < now() else credential


def revoke_credentials(session: Session, user: User, *kinds: str) -> None:
    session.execute(delete(Credential).where(Credential.user_id == user.id, Credential.kind.in_(kinds)))


def authenticate_secret(
    database: Database,
    secret: str,
    kind: str,
    address: str,
    idle_timeout: timedelta | None = None,
    is_user_activity: bool = True,
) -> Actor | None:
    """Return the actor for `secret`, or None if it is invalid or unused for `idle_timeout`.

    Only a request with `is_user_activity` resets the idle timer.
    """
    with database.read() as session:
        credential = find_credential(session, secret, kind)
    if credential is None or (
        idle_timeout and (credential.used_at or credential.created_at) + idle_timeout < now()
    ):
        return None
    if is_user_activity and (
        credential.used_at is None or credential.used_at + USED_AT_UPDATE_INTERVAL < now()
    ):
        with database.write() as session:
            if current_row := session.get(Credential, credential.id):
                current_row.used_at = now()
    if credential.user:
        return build_actor(credential.user, address)
    return Actor(f"token:{credential.name}", Role(credential.role or ""), address)


def build_actor(user: User, address: str) -> Actor:
    return Actor(user.name, Role(user.role), address, user.full_name, user.single_sign_on)
