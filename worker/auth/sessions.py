"""Password authentication with rate limits, and browser sessions."""

from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.auth import audit, credentials, passwords, users
from worker.auth.roles import Actor, Role
from worker.db import Database, now
from worker.db.tables.auth import Credential, LoginAttempt, User
from worker.errors import RequestError, TooManyAttemptsError

MAX_SESSION_LIFETIME = timedelta(hours=12)
RATE_LIMIT_WINDOW = timedelta(minutes=15)
# The first limit is the lowest, so that failures from one address do not lock the user out at others.
MAX_FAILURES_PER_NAME_AND_ADDRESS, MAX_FAILURES_PER_NAME, MAX_FAILURES_PER_ADDRESS = 5, 25, 50


def log_in(database: Database, name: str, password: str, address: str) -> str:
    """Verify `name` and `password`, and return the secret for the session cookie."""
    user = _authenticate_password(database, name, password, address)
    with database.write() as session:
        return start_session(session, user, address)


def start_session(session: Session, user: User, address: str) -> str:
    audit.record_action(session, credentials.build_actor(user, address), "logged in")
    return credentials.issue_credential(session, "login", MAX_SESSION_LIFETIME, user_id=user.id)


def log_out(database: Database, actor: Actor, secret: str) -> None:
    with database.write() as session:
        session.execute(delete(Credential).filter_by(digest=credentials.hash_secret(secret), kind="login"))
        audit.record_action(session, actor, "logged out")


def change_password(database: Database, actor: Actor, old_password: str, new_password: str) -> str:
    """Verify `old_password`, revoke the user's sessions and tokens, and return a new session secret."""
    password_hash = passwords.hash_password(new_password)
    _authenticate_password(database, actor.name, old_password, actor.address)
    with database.write() as session:
        return set_password(session, users.get_user(session, actor.name), password_hash, actor.address)


def set_password(session: Session, user: User, password_hash: str, address: str) -> str:
    user.password_hash = password_hash
    credentials.revoke_credentials(session, user, "login", "invitation", "token")
    session.execute(delete(LoginAttempt).filter_by(name_digest=credentials.hash_secret(user.name)))
    audit.record_action(session, credentials.build_actor(user, address), "set password")
    return start_session(session, user, address)


def _authenticate_password(database: Database, name: str, password: str, address: str) -> User:
    name_digest = credentials.hash_secret(name.strip().lower())
    # The attempt is stored before verification; otherwise concurrent attempts would all pass the limits.
    with database.write() as session:
        session.execute(delete(LoginAttempt).where(LoginAttempt.at < now() - RATE_LIMIT_WINDOW))
        _enforce_rate_limits(session, name_digest, address)
        session.add(LoginAttempt(name_digest=name_digest, address=address))
        user = users.find_user(session, name)
    is_valid = passwords.verify_password(password, user.password_hash if user and not user.disabled else None)
    with database.write() as session:
        if user and is_valid:
            session.execute(delete(LoginAttempt).filter_by(name_digest=name_digest, address=address))
            return user
        audit.record_action(
            session, Actor(user.name if user else "(unknown)", Role.VIEWER, address), "failed to log in"
        )
    raise RequestError("That name and password do not match.")


def _enforce_rate_limits(session: Session, name_digest: str, address: str) -> None:
    name_matches, address_matches = LoginAttempt.name_digest == name_digest, LoginAttempt.address == address
    failures = session.execute(
        select(name_matches, address_matches).where(name_matches | address_matches)
    ).all()
    if (
        sum(same_name and same_address for same_name, same_address in failures)
        >= MAX_FAILURES_PER_NAME_AND_ADDRESS
        or sum(same_name for same_name, _ in failures) >= MAX_FAILURES_PER_NAME
        or sum(same_address for _, same_address in failures) >= MAX_FAILURES_PER_ADDRESS
    ):
        raise TooManyAttemptsError(
            f"Too many wrong passwords. Try again in {RATE_LIMIT_WINDOW.seconds // 60} minutes."
        )
