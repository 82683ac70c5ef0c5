"""`cavum audit`."""

import sys
from typing import Annotated

import typer

from worker.cli.options import ConfigOption
from worker.cli.output import JsonOption, open_admin_context, print_json, print_table
from worker.formatting.text import format_person_name

commands = typer.Typer()


@commands.command("audit")
def search_audit_trail(
    patient: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Words of the patient's name or ID, or the accession.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="A user's name or full name, in any letter case.")
    ] = None,
    study: Annotated[str | None, typer.Option(metavar="UID", help="A study's UID or number.")] = None,
    since: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The first day.")] = None,
    until: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many entries to show.")] = 50,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every match as CSV.")] = False,
    config: ConfigOption = None,
) -> None:
    """Search the audit trail: who saw or changed what, newest first."""
    from worker.auth import audit, audit_search
    from worker.studies.queries import find_study

    with open_admin_context(config) as (_, database, actor):
        with database.read() as session:
            study_id = find_study(session, study).id if study else None
        audit_filter = audit_search.AuditFilter.model_validate(
            {"patient": patient, "actor": user, "study": study_id, "since": since, "until": until}
        )
        action = "exported the audit trail" if as_csv else "viewed the audit trail"
        audit.record_access(database, actor, action, detail=str(audit_filter))
        if as_csv:
            sys.stdout.buffer.writelines(map(str.encode, audit_search.generate_csv(database, audit_filter)))
            return
        with database.read() as session:
            entries = audit_search.search_entries(session, audit_filter, limit + 1)
    entries, has_more = entries[:limit], len(entries) > limit
    if as_json:
        print_json({"entries": entries, "more": has_more})
        return
    if not entries:
        typer.echo("No entry matches.")
        return
    rows = (
        (
            entry.at,
            entry.actor,
            entry.address,
            entry.action,
            entry.study_id,
            entry.study_id and f"{format_person_name(entry.patient_name or '')} ({entry.patient_id})",
            entry.detail,
        )
        for entry in entries
    )
    print_table(("When", "Who", "From", "What", "Study", "Patient", "Detail"), rows)
    if has_more:
        typer.echo("There are more: narrow the search, raise --limit, or use --csv.", err=True)
