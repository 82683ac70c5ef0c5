"""API routes for users, tokens and the caller's own account."""

from datetime import datetime

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from worker.auth import invitations, sessions, tokens, users
from worker.auth.roles import Role
from worker.errors import RequestError
from worker.web.cookies import LOGGED_OUT_SUFFIX, set_cookie
from worker.web.dependencies import Admin, Viewer

router = APIRouter(tags=["Access"])


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True)


class NewUser(StrictModel):
    name: str
    full_name: str = ""
    role: Role = Role.VIEWER


class UserChange(StrictModel):
    role: Role | None = None
    disabled: bool | None = None
    full_name: str | None = None


class UserRow(NewUser):
    disabled: bool
    single_sign_on: bool


class NewToken(StrictModel):
    name: str
    role: Role | None = None
    user: str | None = None
    days: int | None = Field(None, ge=1, le=36_500)


class TokenRow(StrictModel):
    name: str
    role: Role | None
    user: UserRow | None
    used_at: datetime | None
    expires_at: datetime | None


class Secret(StrictModel):
    """A token or an invitation URL. It cannot be retrieved again."""

    secret: str


class NewPassword(StrictModel):
    old: str
    new: str
    again: str | None = None


@router.get("/users")
def list_users(context: Admin) -> list[UserRow]:
    with context.database.read() as session:
        return [UserRow.model_validate(user) for user in users.list_users(session)]


@router.post("/users", status_code=201)
def add_user(context: Admin, new_user: NewUser) -> Secret:
    """Create a user, and return the single-use URL at which they set a password."""
    with context.database.write() as session:
        user = users.add_user(session, context.actor, new_user.name, new_user.full_name, new_user.role)
        return Secret(secret=invitations.invite_user(session, context.settings, context.actor, user.name))


@router.patch("/users/{name}")
def change_user(context: Admin, name: str, change: UserChange) -> UserRow:
    with context.database.write() as session:
        return UserRow.model_validate(users.update_user(session, context.actor, name, **dict(change)))


@router.post("/users/{name}/invitation")
def invite_user(context: Admin, name: str) -> Secret:
    """Return a new single-use URL at which the user resets their password."""
    with context.database.write() as session:
        return Secret(secret=invitations.invite_user(session, context.settings, context.actor, name))


@router.get("/tokens")
def list_tokens(context: Admin) -> list[TokenRow]:
    with context.database.read() as session:
        return [TokenRow.model_validate(token) for token in tokens.list_tokens(session)]


@router.post("/tokens", status_code=201)
def add_token(context: Admin, new_token: NewToken) -> Secret:
    with context.database.write() as session:
        return Secret(
            secret=tokens.add_token(
                session, context.actor, new_token.name, new_token.role, new_token.user, new_token.days
            )
        )


@router.delete("/tokens/{name}", status_code=204)
def revoke_token(context: Admin, name: str) -> None:
    with context.database.write() as session:
        tokens.revoke_token(session, context.actor, name)


@router.post("/account/password", status_code=204, include_in_schema=False)
def change_password(context: Viewer, passwords: NewPassword, response: Response) -> None:
    if context.request.state.session_secret is None:
        raise RequestError("A password is changed in the console, not with a token.")
    if passwords.again not in (None, passwords.new):
        raise RequestError("The two new passwords differ.")
    secret = sessions.change_password(context.database, context.actor, passwords.old, passwords.new)
    set_cookie(response, context.settings, secret)


@router.post("/account/logout", status_code=204, include_in_schema=False)
def log_out(context: Viewer, response: Response) -> None:
    sessions.log_out(context.database, context.actor, context.request.state.session_secret or "")
    set_cookie(response, context.settings, "")
    if context.settings.web.oidc:
        set_cookie(response, context.settings, "1", LOGGED_OUT_SUFFIX)
