"""`cavum replay` and `cavum replays`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli import options
from worker.cli.options import ConfigOption, exit_with_error
from worker.cli.output import JsonOption, open_admin_context, print_json, print_table
from worker.formatting import labels

if TYPE_CHECKING:
    from worker.db import Database
    from worker.replay.comparison import RevisionSummary
    from worker.replay.preview import ReplayPreview

commands = typer.Typer()
Limit = Annotated[int, typer.Option(min=1, help="How many studies to list.")]


@commands.command("replay")
@options.add_filter_options
def replay_studies(
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY_UID]...", help="Study UIDs or numbers.")
    ] = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="Default: each study's own.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A bundle's name or directory.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="The task that the engine is for.")] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show old beside new; change and send nothing.")
    ] = False,
    resend: Annotated[
        bool, typer.Option("--resend", help="Send the same results again; analyse nothing.")
    ] = False,
    to: Annotated[
        str | None, typer.Option(metavar="DESTINATION", help="With --resend: to this one only.")
    ] = None,
    send: Annotated[
        bool | None, typer.Option(help="Default: named studies are sent, a selection is not.")
    ] = None,
    replace_reviewed: Annotated[
        bool, typer.Option("--replace-reviewed", help="Supersede signed results too.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    preview: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="From --dry-run: only the studies that it showed.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Show progress until it finishes. Ctrl-C cancels it.")] = True,
    every_study: Annotated[
        bool, typer.Option("--all", help="Every study.", rich_help_panel="Selection")
    ] = False,
    limit: Limit = 50,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    **selection: str | None,
) -> None:
    """Have the running service analyse studies again, compare a model on them, or resend their results."""
    from worker.auth import audit
    from worker.replay import requests
    from worker.replay.preview import preview_replay

    if compare and resend:
        exit_with_error("Give --compare or --resend, not both.")
    with open_admin_context(config) as (settings, database, actor):
        has_selection = every_study or any(value is not None for value in selection.values())
        if not (studies or has_selection):
            exit_with_error("Name studies, or select them: with --since, --state, --all and so on.")
        request = requests.ReplayRequest(
            studies=studies or [],
            selection=selection if has_selection else None,
            action="compare" if compare else "resend" if resend else "analyse",
            task=task,
            engine=engine,
            model=model,
            send=send,
            destination=to,
            replace_reviewed=replace_reviewed,
            preview=preview,
        )
        if dry_run:
            audit.record_access(database, actor, "listed studies", detail=request.scope)
            with database.read() as session:
                _print_dry_run(preview_replay(session, settings, actor, request, limit), as_json)
            return
        replay_id = requests.start_replay(database, settings, actor, request)
        try:
            is_finished = wait and _follow_progress(database, replay_id, "delivery" if resend else "worker")
        except KeyboardInterrupt:
            requests.cancel_replay(database, actor, replay_id)
            exit_with_error(f"Replay {replay_id} is cancelled.", 130)
        if not is_finished:
            typer.echo(
                f"Replay {replay_id} is queued: `cavum replays {replay_id}` shows its progress.", err=True
            )
        if is_finished or as_json:
            _print_outcome(database, replay_id, limit, as_json)


@commands.command("replays")
def show_replays(
    number: Annotated[
        int | None, typer.Argument(min=1, max=2**31 - 1, help="Show this replay's studies.")
    ] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel that replay.")] = False,
    limit: Limit = 50,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List recent replays, or show or cancel one."""
    from worker.auth import audit
    from worker.replay import requests
    from worker.replay.progress import list_recent_replays

    if cancel and number is None:
        exit_with_error("--cancel needs the number of a replay.")
    with open_admin_context(config) as (_, database, actor):
        if number is None:
            with database.read() as session:
                replays = list_recent_replays(session)
            if as_json:
                print_json(replays)
            else:
                rows = (
                    (
                        summary.id,
                        summary.created_at,
                        summary.requested_by,
                        summary.purpose,
                        summary.selection,
                        summary.counts_text,
                    )
                    for summary in replays
                )
                print_table(("Replay", "Started", "By", "What", "Which", "Progress"), rows)
        elif cancel:
            requests.cancel_replay(database, actor, number)
            typer.echo(f"Replay {number} is cancelled.")
        else:
            audit.record_access(database, actor, "viewed replay", detail=str(number))
            _print_outcome(database, number, limit, as_json)


def _follow_progress(database: Database, replay_id: int, role: str) -> bool:
    """Show progress until the replay finishes. Return False if the service is not running."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from worker.db.heartbeats import list_live_processes
    from worker.replay.progress import get_progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    reported_problems: set[str] = set()
    startup_deadline = time.monotonic() + 120
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task(f"Replay {replay_id}")
        while True:
            with database.read() as session:
                current_progress = get_progress(session, replay_id)
                running_roles = {heartbeat.role for heartbeat in list_live_processes(session)}
            progress_bar.update(
                task_id, total=current_progress.total, completed=current_progress.finished_count
            )
            for problem in sorted(set(current_progress.problems) - reported_problems):
                console.print(f"Retrying: {problem}", markup=False)
            reported_problems.update(current_progress.problems)
            if current_progress.finished_at:
                return True
            # During startup only some roles have a heartbeat, so wait for the rest until the deadline.
            if not running_roles or (
                not {role, "delivery"} <= running_roles and time.monotonic() > startup_deadline
            ):
                typer.echo("`cavum serve` is not running, so the replay waits until it is.", err=True)
                return False
            time.sleep(0.2 if current_progress.total < 1000 else 1)


def _print_dry_run(preview: ReplayPreview, as_json: bool) -> None:
    if as_json:
        print_json(preview)
        return
    rows = (
        (step.study.id, step.study.accession, step.study.study_date, step.would) for step in preview.steps
    )
    print_table(("Study", "Accession", "Date", "Would"), rows)
    delivery_text = "Results would be sent." if preview.sends else "Nothing would be sent."
    typer.echo(f"Studies: {preview.total:,}, of which reviewed: {preview.reviewed:,}. {delivery_text}")
    if preview.results_removed:
        typer.echo(
            f"Results that retention has removed, and no archive can get: {preview.results_removed:,}."
        )
    typer.echo(f"To replay exactly these studies, replace --dry-run with --preview {preview.preview}.")


def _print_outcome(database: Database, replay_id: int, limit: int, as_json: bool) -> None:
    """Print the replay's outcome, and exit with status 1 if a study failed."""
    from worker.db.states import ReplayItemState
    from worker.replay.comparison import get_outcome

    with database.read() as session:
        result = get_outcome(session, replay_id, limit)
    if as_json:
        print_json(result)
    else:
        rows = (
            (
                item.study.id,
                item.study.accession,
                _format_revision_summary(item.old),
                _format_revision_summary(item.new),
                item.state,
                item.outcome,
            )
            for item in result.items
        )
        print_table(("Study", "Accession", "Old", "New", "State", "Outcome"), rows)
        typer.echo(f"Replay {replay_id}, {result.purpose}: {result.counts_text}.")
        agreement = result.agreement
        if agreement.compared:
            typer.echo(f"Category changed in {agreement.categories_changed:,} of {agreement.compared:,}.")
            typer.echo(f"Flags changed in {agreement.flags_changed:,}.")
            typer.echo(f"No longer reported: {agreement.no_longer_reported:,}.")
        if (mean := agreement.mean_width_difference_mm) is not None:
            max_difference_mm = agreement.largest_width_difference_mm
            typer.echo(f"Width changed by {mean} mm on average, and {max_difference_mm} mm at most.")
            typer.echo(f"Studies with a width on both sides: {agreement.widths_compared:,}.")
    if ReplayItemState.FAILED in result.counts:
        raise typer.Exit(1)


def _format_revision_summary(summary: RevisionSummary | None) -> str:
    from worker.pipeline.report_text import format_measurement

    if summary is None:
        return ""
    if not summary.reportable:
        return "Nothing to report"
    measurement_texts = [
        format_measurement(name, summary.measurements[name]) for name in summary.row_measurement_names
    ]
    return ", ".join([labels.get_result_label(summary.category, summary.review), *measurement_texts])
