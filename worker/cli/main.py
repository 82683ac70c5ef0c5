"""The `cavum` command."""

import atexit
import gc
import warnings
from typing import Annotated

import typer

from worker.cli import (
    analyze,
    audit,
    database,
    erasure,
    models,
    quality,
    replay,
    service,
    studies,
    training,
    users,
)

app = typer.Typer(
    help="Measure the fetal cavum septum pellucidum in ultrasound studies.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback's local variables would show patient details.
    pretty_exceptions_enable=False,
)
for module in (service, database, analyze, studies, replay, users, quality, audit, erasure, training, models):
    app.add_typer(module.commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"cavum {version('cavum')}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # With the default thresholds, garbage collection during imports takes a third of a short command.
    gc.set_threshold(20_000, 20, 50)
    atexit.register(gc.freeze)
    # pydicom's warnings about invalid values name no file and may quote patient data.
    warnings.filterwarnings("ignore", module="pydicom")
    app()
