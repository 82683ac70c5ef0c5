"""Commands that run the service, and check on it."""

import os
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.options import ConfigOption, exit_with_error, open_database
from worker.cli.output import open_admin_context

commands = typer.Typer()


class Role(StrEnum):
    listener = "listener"
    worker = "worker"
    delivery = "delivery"
    web = "web"


RolesOption = Annotated[list[Role] | None, typer.Option("--role", help="May be repeated. Default: all four.")]


@commands.command()
def serve(config: ConfigOption = None, role: RolesOption = None) -> None:
    """Receive studies, analyse them and send the results back. SIGHUP reloads the settings."""
    import logging

    from worker.diagnostics.config_checks import find_config_errors, find_config_warnings, find_port_errors
    from worker.diagnostics.settings_conflicts import find_start_conflict, list_running_processes
    from worker.ingest.recovery import check_recent_files
    from worker.observability.logs import configure_logging, silence_libraries
    from worker.runtime.reload import reload_settings
    from worker.runtime.supervisor import supervise_roles

    roles = [str(name) for name in dict.fromkeys(role or Role)]
    with open_database(config) as (settings, database), database.read() as session:
        errors = [*find_config_errors(settings, roles), *find_port_errors(settings, roles)]
        if errors := [*errors, *filter(None, [find_start_conflict(session, settings)])]:
            exit_with_error("\n".join(errors))
        silence_libraries()
        # A running process may be between writing a file and committing its row.
        spool_warnings = [] if list_running_processes(session) else check_recent_files(settings, database)
    configure_logging(settings, "serve")
    log = logging.getLogger(__name__)
    log.info("starting %s; data in %s", ", ".join(roles), settings.data_dir)
    for warning in (*find_config_warnings(settings), *spool_warnings):
        log.warning("%s", warning)
    if config_path := config or os.environ.get("CAVUM_CONFIG"):
        # For reloads, and for the heartbeats of the child processes.
        os.environ["CAVUM_CONFIG"] = str(Path(config_path).absolute())
    supervise_roles(settings, roles, partial(reload_settings, settings, roles))


@commands.command()
def check(
    files: Annotated[list[Path] | None, typer.Argument(help="DICOM files whose route to show.")] = None,
    config: ConfigOption = None,
    calling_ae: Annotated[str, typer.Option(help="The AE title that would send the files.")] = "",
    called_ae: Annotated[
        str | None, typer.Option(help="The AE title called. Default: the listener's.")
    ] = None,
) -> None:
    """Check the settings, echo each destination, and say which route a file would take."""
    from worker.diagnostics.check_command import run_checks
    from worker.observability.logs import silence_libraries

    silence_libraries()
    colours = {"ok": "green", "note": "yellow", "FAIL": "red"}
    has_failed = False
    with open_database(config) as (settings, _):
        for status, text in run_checks(settings, files or [], calling_ae, called_ae):
            typer.echo(f"{typer.style(status.ljust(4), fg=colours[status])}  {text}")
            has_failed |= status == "FAIL"
    raise typer.Exit(has_failed)


@commands.command("health")
def check_health(
    config: ConfigOption = None,
    role: Annotated[list[Role] | None, typer.Option(help="Only this role, on this host.")] = None,
) -> None:
    """Exit with 1 if a role is not running or work has stalled."""
    import socket

    from worker.diagnostics.health import find_problems

    with open_database(config) as (settings, database), database.read() as session:
        problems = (
            find_problems(session, settings, role, socket.gethostname())
            if role
            else find_problems(session, settings)
        )
    typer.echo("\n".join(problems) or "healthy")
    raise typer.Exit(bool(problems))


@commands.command()
def fetch(
    study_uids: Annotated[list[str] | None, typer.Argument(metavar="[STUDY_UID]...")] = None,
    accession: Annotated[str | None, typer.Option(help="The studies with this accession number.")] = None,
    date: Annotated[str | None, typer.Option(help="Ultrasound studies of YYYYMMDD[-YYYYMMDD].")] = None,
    source: Annotated[
        str | None, typer.Option("--from", help="The destination to ask. Default: each.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the studies.")] = False,
    config: ConfigOption = None,
) -> None:
    """Fetch studies from the PACS. The service treats them as if the PACS had sent them."""
    import re

    from dicom_io.net.errors import PeerError
    from worker.auth import audit
    from worker.ingest.retrieval import fetch_study, find_studies, wait_for_workers
    from worker.observability.logs import silence_libraries

    keys = {"AccessionNumber": accession} if accession else {}
    if date:
        if not re.fullmatch(r"\d{8}(-\d{8})?", date):
            exit_with_error("--date is YYYYMMDD, or YYYYMMDD-YYYYMMDD for a range")
        keys |= {"StudyDate": date, "ModalitiesInStudy": "US"}
    if bool(keys) == bool(study_uids):
        exit_with_error("Give either study UIDs, or --accession or --date.")
    silence_libraries()
    has_failed = False
    with open_admin_context(config) as (settings, database, actor):
        query_text = ", ".join(study_uids or keys.values())
        audit.record_access(
            database, actor, "searched the archive" if dry_run else "fetched", detail=query_text
        )
        try:
            uids = (
                study_uids
                or find_studies(settings, source, **keys)
                or exit_with_error("No study matches.", 1)
            )
        except PeerError as error:
            exit_with_error(f"The search failed: {error}.", 1)
        for index, uid in enumerate(uids):
            if index and not dry_run:
                wait_for_workers(database)
            try:
                typer.echo(
                    uid if dry_run else f"{uid}: {fetch_study(settings, database, uid, source)} fetched"
                )
            except PeerError as error:
                typer.echo(f"{uid}: {error}", err=True)
                has_failed = True
    raise typer.Exit(has_failed)


@commands.command("demo")
def start_demo(
    explore: Annotated[
        bool | None,
        typer.Option("--explore/--exit", help="End with the console open. Default: on a terminal."),
    ] = None,
) -> None:
    """Show the whole round trip on simulated studies, with a small PACS of its own."""
    from worker.demo.run import run_demo

    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    raise typer.Exit(0 if run_demo(explore=is_interactive if explore is None else explore) else 1)
