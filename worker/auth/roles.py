"""Roles and their permissions."""

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"
    SENDER = "sender"
    MONITOR = "monitor"


USER_ROLES = (Role.VIEWER, Role.REVIEWER, Role.ADMIN)
"""The other roles are for API tokens, and cannot read patient details."""

ROLES_BY_PERMISSION: dict[str, frozenset[Role]] = {
    "monitor": frozenset({*USER_ROLES, Role.MONITOR}),
    "send": frozenset({Role.SENDER, Role.ADMIN}),
    "view": frozenset(USER_ROLES),
    "review": frozenset({Role.REVIEWER, Role.ADMIN}),
    "administer": frozenset({Role.ADMIN}),
}


@dataclass(frozen=True)
class Actor:
    """The authenticated caller, under the name that the audit trail records."""

    name: str
    role: Role
    address: str = ""
    full_name: str | None = None
    """The name in reviews that the actor signs; None for a token without a user."""
    single_sign_on: bool = False

    def has_permission(self, permission: str) -> bool:
        return self.role in ROLES_BY_PERMISSION[permission]
