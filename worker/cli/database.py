"""Commands that rebuild the database, or move it to PostgreSQL."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.options import ConfigOption, exit_with_error, load_settings_or_exit, open_database

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

commands = typer.Typer()


@commands.command("recover")
def recover_database(
    calling_ae: Annotated[str | None, typer.Option(help="The sender's AE title, if routes need it.")] = None,
    called_ae: Annotated[str | None, typer.Option(help="The called AE title, if routes need it.")] = None,
    config: ConfigOption = None,
) -> None:
    """Take in the spool's files again, after the database was lost or restored from a backup."""
    from worker.errors import RequestError
    from worker.ingest.recovery import recover_spool, validate_titles
    from worker.observability.logs import silence_libraries

    silence_libraries()
    try:
        validate_titles(load_settings_or_exit(config), calling_ae, called_ae)
    except RequestError as error:
        exit_with_error(error)
    with open_database(config, ignore_spool=True) as (settings, database):
        with database.read() as session:
            _exit_if_running(session)
        summary = recover_spool(settings, database, calling_ae, called_ae)
    typer.echo(f"{summary.image_count} images were taken in. The service will report their studies again.")
    typer.echo(f"{summary.snapshot_count} records were restored from snapshots.")
    typer.echo(f"{len(summary.results)} earlier results were found. New revisions are numbered after them.")
    for study_uid in sorted(summary.signed_study_uids):
        typer.echo(f"{study_uid}: its review is lost. Review it again.")
    for cause, file_count in summary.errors.items():
        typer.echo(f"{file_count} files were left in the spool: {cause}", err=True)
    raise typer.Exit(bool(summary.errors))


@commands.command("move-database")
def move_database(
    url: Annotated[
        str, typer.Argument(help="An empty database: postgresql://user@host/name. Password: $PGPASSWORD.")
    ],
    config: ConfigOption = None,
) -> None:
    """Move the whole database from SQLite to PostgreSQL. Stop the service first."""
    from pydantic import SecretStr
    from sqlalchemy.exc import DBAPIError

    from worker.db import Database, DatabaseError
    from worker.db.transfer import copy_database

    if not url.startswith("postgresql"):
        exit_with_error("URL must start with postgresql://")
    with open_database(config) as (settings, source):
        if source.path is None:
            exit_with_error("database_url already names a PostgreSQL database. Set it only after the move.")
        target_settings = settings.model_copy(update={"database_url": SecretStr(url)})
        try:
            # The source's write lock keeps every other writer out until the copy is committed.
            with source.write() as source_session:
                _exit_if_running(source_session)
                with (
                    closing(Database(target_settings, ignore_spool=True)) as target,
                    target.write() as session,
                ):
                    row_counts = copy_database(source_session.connection(), session.connection())
        except DatabaseError as error:
            exit_with_error(error)
        except DBAPIError as error:
            # Only the first line: the others may quote a row.
            exit_with_error(f"Nothing was moved: {str(error.orig).splitlines()[0]}")
        backup_path = source.retire_file()
    typer.echo(f"Moved {sum(row_counts.values())} rows, with {row_counts['studies']} studies.")
    typer.echo("Set database_url to the new database, and start the service.")
    typer.echo(f"Then delete {backup_path}: it holds patient details, so `cavum forget` refuses to run.")


def _exit_if_running(session: Session) -> None:
    from worker.diagnostics.settings_conflicts import list_running_processes

    if heartbeats := list_running_processes(session):
        exit_with_error(f"Stop the service first: {heartbeats[0].name} is running.")
