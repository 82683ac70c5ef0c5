"""`cavum status`, `studies` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from models.tasks.definitions import DEFAULT_TASK
from worker.cli import options
from worker.cli.options import ConfigOption, exit_with_error, open_database
from worker.cli.output import JsonOption, open_admin_context, print_json, print_table
from worker.formatting import labels
from worker.formatting.text import format_person_name

if TYPE_CHECKING:
    from worker.diagnostics.status import Overview
    from worker.review.worklist import Entry

commands = typer.Typer()


@commands.command("status")
def show_status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show the queues, processes, destinations and failures. Exits 1 when the service has a problem."""
    from worker.diagnostics.status import get_overview

    with open_database(config) as (settings, database), database.read() as session:
        service_status = get_overview(session, settings)
    if as_json:
        print_json(service_status)
    else:
        typer.echo("\n".join(_format_status_lines(service_status)))
    raise typer.Exit(1 if service_status.problems else 0)


def _format_status_lines(service_status: Overview) -> list[str]:
    """Return plain text, because importing rich would add a fifth to the command's run time."""
    destinations = [
        f"{destination.name} ({destination.address}): "
        f"{destination.error or labels.DESTINATION_CONDITIONS[destination.condition].lower()}, "
        f"{destination.pending:,} waiting"
        for destination in service_status.destinations
    ]
    sections = {
        "Problems": service_status.problems,
        "Warnings": service_status.warnings,
        "Processes": [
            f"{process.role} on {process.host}, process {process.pid} {', '.join(process.models)}".strip()
            for process in service_status.processes
        ],
        "Queues": [
            f"{labels.QUEUES.get(name, name)}: {depth:,}"
            for name, depth in service_status.queues.items()
            if depth
        ],
        "Studies": [
            f"{labels.STATES.get(state, state)}: {count:,}" for state, count in service_status.studies.items()
        ],
        "Destinations": destinations,
        "Failures": [
            f"study {failure.study_id}: {failure.what}: {failure.cause}"
            for failure in service_status.failures[:10]
        ],
        "Replays": [f"{replay_id} is running" for replay_id in service_status.unfinished_replays],
        "Free space": [f"{service_status.free_gb:,} GB"],
    }
    return [
        f"{'' if index else title:<14}{line}"
        for title, lines in sections.items()
        for index, line in enumerate(lines or ["none"])
    ]


@commands.command("studies")
@options.add_filter_options
def list_studies(
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many to show.")] = 30,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
    config: ConfigOption = None,
    **selection: str | None,
) -> None:
    """List studies as the worklist does: those that need review first."""
    from worker.auth import audit
    from worker.review import worklist
    from worker.review.filters import StudyFilter

    with open_admin_context(config) as (_, database, actor):
        study_filter = StudyFilter.model_validate(selection)
        audit.record_access(
            database, actor, "exported the worklist" if as_csv else "listed studies", detail=str(study_filter)
        )
        if as_csv:
            from worker.review import worklist_csv

            sys.stdout.buffer.writelines(
                part.encode() for part in worklist_csv.generate_csv(database, study_filter)
            )
            return
        with database.read() as session:
            entries, has_more = worklist.get_page(session, study_filter, limit)
    if as_json:
        print_json({"studies": entries, "more": has_more})
        return
    if not entries:
        typer.echo("No study matches." if study_filter.filters else "No study has been received.")
        return
    rows = (
        (
            entry.id,
            f"{format_person_name(entry.patient_name)} ({entry.patient_id})",
            entry.accession,
            entry.study_date,
            _format_result(entry),
            entry.width_mm,
            ", ".join(filter(None, (labels.STATES[entry.state], entry.review))),
            entry.study_uid,
        )
        for entry in entries
    )
    print_table(("Study", "Patient", "Accession", "Date", "Result", "mm", "State", "UID"), rows)
    if has_more:
        typer.echo("There are more: narrow the selection, or raise --limit.", err=True)


def _format_result(entry: Entry) -> str:
    """Return what the worklist shows as the result."""
    parts = [labels.get_flag_label(flag, entry.category) for flag in entry.flags]
    parts += map(labels.get_borderline_label, entry.borderline)
    if labels.is_category_shown(entry.review, entry.flags, entry.borderline):
        parts.insert(0, labels.get_result_label(entry.category, entry.review))
    return ", ".join([*parts, "incomplete"] if entry.incomplete else parts)


@commands.command("export")
def export_reviewed_cases(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.", file_okay=False)],
    task: Annotated[str, typer.Option(help="The task whose images are exported.")] = DEFAULT_TASK,
    config: ConfigOption = None,
) -> None:
    """Write reviewed cases as a data set for `cavum train`: heads only, with no identifiers or dates."""
    from worker.auth import audit
    from worker.review.export import DatasetExporter

    if directory.exists() and any(directory.iterdir()):
        exit_with_error(
            f"{directory} is not empty. Each export has its own pseudonyms, so two must not be mixed."
        )
    with open_admin_context(config) as (settings, database, actor):
        audit.record_access(database, actor, "exported reviewed cases")
        exporter = DatasetExporter(database, settings, task)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name, content in exporter.iterate_files():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(content)
        except OSError as error:
            exit_with_error(f"{directory} cannot be written: {error.strerror}")
    typer.echo(f"Images exported to {directory}: {exporter.exported_count}")
    for reason, count in exporter.skip_counts.items():
        typer.echo(f"Left out because {reason}: {count}")
