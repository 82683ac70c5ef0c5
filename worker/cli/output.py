"""Output formatting and the admin context, shared by the study, replay and user commands."""

import getpass
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.auth.roles import Actor, Role
from worker.cli.options import exit_with_error, open_database
from worker.errors import RequestError, format_validation_errors

if TYPE_CHECKING:
    from worker.config import Settings
    from worker.db import Database

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]


@contextmanager
def open_admin_context(config: Path | None) -> Iterator[tuple[Settings, Database, Actor]]:
    """Yield the settings, the database and an admin actor, and turn request errors into exits.

    A command has the admin role, because direct access to the database already allows everything.
    """
    try:
        user = getpass.getuser()
    except OSError:  # A container's user may have no name.
        user = "unknown"
    with open_database(config) as (settings, database), exit_on_request_error():
        yield settings, database, Actor(f"command:{user}", Role.ADMIN)


@contextmanager
def exit_on_request_error() -> Iterator[None]:
    from pydantic import ValidationError

    try:
        yield
    except RequestError as error:
        exit_with_error(error)
    except ValidationError as error:
        exit_with_error(format_validation_errors(error.errors()))


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    typer.echo(json.dumps(to_jsonable_python(value), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        # As Text, a name is never read as markup.
        table.add_row(*(Text(_format_cell(value)) for value in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)


def _format_cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return "".join(
        character if character.isprintable() else " " for character in str("" if value is None else value)
    )
