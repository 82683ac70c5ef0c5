"""The accounts of single sign-on users, created and updated from the identity provider's claims."""

import re
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.auth import audit, credentials, sessions, users
from worker.auth.roles import Actor, Role
from worker.config.oidc import OidcSettings
from worker.db import Database
from worker.db.tables.auth import User
from worker.errors import RequestError


class SignOnDeniedError(RequestError):
    status = 403


def sign_on(database: Database, settings: OidcSettings, claims: Mapping[str, Any], address: str) -> str:
    """Create or update the account that the verified `claims` identify, and return a session secret."""
    # Never matched by name: whoever can choose a name at the provider could take over a local account.
    subject = f"{settings.issuer} {claims['sub']}"
    role, provider = get_role(settings, claims), Actor("single sign-on", Role.ADMIN, address)
    claimed_name = str(_get_claim(claims, settings.name_claim) or claims.get("email") or claims["sub"])
    full_name = _sanitise_full_name(str(claims.get("name") or "")) or _sanitise_name(claimed_name)
    with database.write() as session:
        user = session.scalar(select(User).filter_by(oidc_subject=subject))
        if role and user is None:
            user = users.add_user(session, provider, _choose_name(session, claimed_name), full_name, role)
            user.oidc_subject = subject
        if role and user and not user.disabled:
            users.apply_changes(session, provider, user, role=role, full_name=full_name)
            return sessions.start_session(session, user, address)
        if user:
            credentials.revoke_credentials(session, user, "login")
        reason = "the account is disabled" if role else f"no group in {settings.groups_claim} has a role"
        actor = Actor(user.name if user else _sanitise_name(claimed_name), Role.VIEWER, address)
        audit.record_action(session, actor, "failed to log in", detail=reason)
    raise SignOnDeniedError(f"You have no access to cavum: {reason}. Ask an administrator.")


def get_role(settings: OidcSettings, claims: Mapping[str, Any]) -> Role | None:
    """Return the highest role that `settings.roles` gives to a group in `claims`."""
    claim = _get_claim(claims, settings.groups_claim)
    # Some providers send a single group as a string.
    groups = claim if isinstance(claim, list) else [claim]
    for role in (Role.ADMIN, Role.REVIEWER, Role.VIEWER):
        if any(group in groups for group in getattr(settings.roles, role)):
            return role
    return None


def _get_claim(claims: Mapping[str, Any], name: str) -> Any:
    """Look `name` up literally, since a namespaced claim contains dots, and then as a dotted path."""
    if name in claims:
        return claims[name]
    key, _, remainder = name.partition(".")
    return _get_claim(claims[key], remainder) if isinstance(claims.get(key), Mapping) else None


def _choose_name(session: Session, claimed_name: str) -> str:
    """Return `claimed_name`, with a suffix if another account has that name."""
    name = _sanitise_name(claimed_name)
    candidates = chain([name, f"{name}.sso"], (f"{name}.sso{number}" for number in count(2)))
    return next(candidate for candidate in candidates if users.find_user(session, candidate) is None)


def _sanitise_name(name: str) -> str:
    return re.sub(r"[^\w.@-]+", ".", name.lower()).lstrip(".@-")[:56] or "user"


def _sanitise_full_name(full_name: str) -> str:
    characters = (
        character if character.isprintable() and character not in users.DICOM_NAME_DELIMITERS else " "
        for character in full_name
    )
    return " ".join("".join(characters).split())[: users.MAX_FULL_NAME_LENGTH].strip()
