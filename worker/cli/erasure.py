"""`cavum forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.options import ConfigOption
from worker.cli.output import open_admin_context, print_table
from worker.formatting import labels
from worker.formatting.text import format_person_name

if TYPE_CHECKING:
    from worker.erasure.preview import ErasurePreview
    from worker.review.worklist import Entry

commands = typer.Typer()


@commands.command("forget")
def erase_patient(
    patient_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Erase this patient's studies.")
    ] = None,
    issuer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this Issuer of Patient ID's studies.")
    ] = None,
    study: Annotated[
        str | None, typer.Option(metavar="UID", help="Erase one study, by its UID or number.")
    ] = None,
    confirmed: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    config: ConfigOption = None,
) -> None:
    """Erase a patient or a study from cavum, permanently. The PACS keeps what it has."""
    from worker.erasure.erase import run_erasure
    from worker.erasure.preview import preview_erasure
    from worker.erasure.scope import ErasureRequest

    with open_admin_context(config) as (settings, database, actor):
        request = ErasureRequest(patient_id=patient_id, issuer=issuer, study=study)
        preview = preview_erasure(database, actor, request)
        _print_preview(preview)
        if not confirmed:
            typer.confirm("Erase permanently?", abort=True)
        request = request.model_copy(update={"expected_studies": [entry.id for entry in preview.studies]})
        typer.echo(f"Erased: {run_erasure(database, settings, actor, request)}.")


def _print_preview(preview: ErasurePreview) -> None:
    if preview.studies:
        typer.echo(f"These studies will be erased, with their results and {preview.file_count:,} files:")
        _print_studies(preview.studies)
    else:
        typer.echo("No study has that patient ID.")
    if preview.reassigned_studies:
        typer.echo("These once had that ID. They stay, but lose that identity and the files with it:")
        _print_studies(preview.reassigned_studies)
    typer.echo("Unregistered files and recorded searches that identify the patient will be erased too.")


def _print_studies(entries: list[Entry]) -> None:
    rows = (
        (
            entry.id,
            f"{format_person_name(entry.patient_name)} ({entry.patient_id})",
            entry.birth_date,
            entry.accession,
            entry.study_date,
            ", ".join(filter(None, (labels.STATES[entry.state], entry.review))),
        )
        for entry in entries
    )
    print_table(("Study", "Patient", "Born", "Accession", "Date", "State"), rows)
