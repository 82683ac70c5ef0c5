"""`cavum users` and `cavum tokens`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from worker.auth.roles import Role
from worker.cli.options import ConfigOption
from worker.cli.output import open_admin_context, print_table

user_commands = typer.Typer(help="Manage who may log in to the console.", no_args_is_help=True)
token_commands = typer.Typer(help="Manage tokens for the HTTP API.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(user_commands, name="users")
commands.add_typer(token_commands, name="tokens")


@user_commands.command("add")
def add_user(
    name: str,
    role: Annotated[Role, typer.Option(metavar="viewer|reviewer|admin")] = Role.VIEWER,
    full_name: Annotated[str, typer.Option(help="As it appears in the reports that they sign.")] = "",
    config: ConfigOption = None,
) -> None:
    """Add a user, and print the link on which they choose a password."""
    from worker.auth import users

    with open_admin_context(config) as (_, database, actor), database.write() as session:
        users.add_user(session, actor, name, full_name, role)
    invite_user(name, config)


@user_commands.command("invite")
def invite_user(name: str, config: ConfigOption = None) -> None:
    """Print a new link, for someone who has forgotten their password."""
    from worker.auth import invitations

    with open_admin_context(config) as (settings, database, actor), database.write() as session:
        url = invitations.invite_user(session, settings, actor, name)
    days = invitations.INVITATION_LIFETIME.days
    typer.echo(f"{name} chooses a password at this link. It works once, for {days} days:", err=True)
    typer.echo(url)


@user_commands.command("role")
def set_role(name: str, role: Role, config: ConfigOption = None) -> None:
    """Make a user a viewer, reviewer or admin."""
    _update_user(config, name, role=role)


@user_commands.command("full-name")
def set_full_name(name: str, full_name: str, config: ConfigOption = None) -> None:
    """Correct a user's full name. Reports that are already signed keep the old one."""
    _update_user(config, name, full_name=full_name)


@user_commands.command("disable")
def disable_user(name: str, config: ConfigOption = None) -> None:
    """Revoke a user's sessions and tokens, and refuse their logins."""
    _update_user(config, name, disabled=True)


@user_commands.command("enable")
def enable_user(name: str, config: ConfigOption = None) -> None:
    """Let a disabled user log in again."""
    _update_user(config, name, disabled=False)


def _update_user(config: Path | None, name: str, **changes: Any) -> None:
    from worker.auth import users

    with open_admin_context(config) as (_, database, actor), database.write() as session:
        user = users.update_user(session, actor, name, **changes)
    typer.echo(f"{user.name}: {user.role}{', disabled' if user.disabled else ''}")


@user_commands.command("list")
def list_users(config: ConfigOption = None) -> None:
    """List the users."""
    from worker.auth import users

    with open_admin_context(config) as (_, database, _), database.read() as session:
        rows = [
            (
                user.name,
                user.full_name,
                user.role,
                user.state,
                "single sign-on" if user.single_sign_on else "password",
            )
            for user in users.list_users(session)
        ]
    print_table(("Name", "Full name", "Role", "State", "Login"), rows)


@token_commands.command("add")
def add_token(
    name: str,
    role: Annotated[
        Role | None, typer.Option(metavar="viewer|admin|sender|monitor", help="Default: viewer.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Act as this user, in place of a role.")] = None,
    days: Annotated[int | None, typer.Option(min=1, max=36_500, help="Days until it expires.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from worker.auth import tokens

    with open_admin_context(config) as (_, database, actor), database.write() as session:
        secret = tokens.add_token(session, actor, name, role, user, days)
    typer.echo(secret)


@token_commands.command("revoke")
def revoke_token(name: str, config: ConfigOption = None) -> None:
    """Revoke a token."""
    from worker.auth import tokens

    with open_admin_context(config) as (_, database, actor), database.write() as session:
        tokens.revoke_token(session, actor, name)
    typer.echo(f"{name} is revoked.")


@token_commands.command("list")
def list_tokens(config: ConfigOption = None) -> None:
    """List the tokens."""
    from worker.auth import tokens

    with open_admin_context(config) as (_, database, _), database.read() as session:
        rows = [
            (
                token.name,
                f"as {token.user.name}" if token.user else token.role,
                token.used_at or "never",
                token.expires_at or "never",
            )
            for token in tokens.list_tokens(session)
        ]
    print_table(("Name", "Role", "Last used", "Expires"), rows)
