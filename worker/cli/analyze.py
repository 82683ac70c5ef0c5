"""`cavum analyze`."""

import gc
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from models.exam import Standards
    from worker.offline.discovery import DiscoveredFiles
    from worker.offline.runner import OfflineRunner, StudyOutcome

commands = typer.Typer()
STANDARDS_VARIABLES = ("CAVUM_CONFIG", "CAVUM_REPORTING")


class Output(StrEnum):
    SEG = "seg"
    SR = "sr"
    CAPTURE = "capture"
    OB_SR = "ob-sr"
    PDF = "pdf"


@commands.command()
def analyze(
    paths: Annotated[
        list[Path], typer.Argument(help="DICOM, PNG or JPEG files, directories, DICOMDIRs or zip archives.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write the DICOM results and overlay PNGs here.", file_okay=False)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    engine: Annotated[
        str | None, typer.Option(help="ca-unet or ac-fcn-asm. Default: the task's own.")
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            help="fetal-axial (the default), fetal-sagittal, levator-hiatus or your own. Repeatable."
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A model bundle's name or directory.")] = None,
    unvalidated: Annotated[
        bool, typer.Option("--unvalidated", help="Also report structures never validated on real images.")
    ] = False,
    mm_per_pixel: Annotated[
        float | None, typer.Option(help="The scale of PNG and JPEG files. DICOM files keep their own.")
    ] = None,
    write: Annotated[
        list[Output] | None,
        typer.Option(help="Which objects to write. Repeatable. Default: seg, sr and capture."),
    ] = None,
    expect_head: Annotated[
        bool, typer.Option("--expect-head", help="Flag a study in which no fetal head is found.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(help="The settings with the site's models, charts and limits.")
    ] = None,
) -> None:
    """Measure files and directories, with no service."""
    with ExitStack() as exit_stack:
        outcomes, discovered_files = analyse_paths(
            paths,
            exit_stack,
            tasks=task,
            engine=engine,
            model=model,
            unvalidated=unvalidated,
            mm_per_pixel=mm_per_pixel,
            expects_head=expect_head,
            output_directory=out,
            outputs=write,
            config=config,
        )
    _print_results(outcomes, discovered_files, as_json)
    if mm_per_pixel is None and any(
        outcome.inputs[0].is_raster_image and outcome.study and outcome.study.sendable for outcome in outcomes
    ):
        typer.echo("PNG and JPEG files have no scale. For millimetres, give --mm-per-pixel.", err=True)


def analyse_paths(
    paths: Sequence[Path],
    exit_stack: ExitStack,
    *,
    tasks: Sequence[str] | None = None,
    engine: str | None = None,
    model: str | None = None,
    unvalidated: bool = False,
    mm_per_pixel: float | None = None,
    expects_head: bool = False,
    output_directory: Path | None = None,
    outputs: Sequence[str] | None = None,
    config: Path | None = None,
) -> tuple[list[StudyOutcome], DiscoveredFiles]:
    """Analyse every study under `paths`, or exit with a message. `exit_stack` owns any extracted files."""
    with _pause_garbage_collection():
        from dicom_io.calibration import SPACING_RANGE_MM
        from dicom_io.errors import UnreadableError
        from dicom_io.parsing import disable_value_validation
        from dicom_io.results.reference import DEFAULT_OUTPUTS
        from models.registry.lookup import DEFAULT_TASK, BundleError
        from worker.offline.discovery import discover_files
        from worker.offline.runner import OfflineRunner, choose_thread_count, count_usable_cores
        from worker.pipeline.analysis import load_analysers

    min_mm, max_mm = SPACING_RANGE_MM
    if mm_per_pixel is not None and not min_mm <= mm_per_pixel < max_mm:
        _exit_with_error(f"--mm-per-pixel must be from {min_mm:g} to under {max_mm:g}, not {mm_per_pixel:g}")
    disable_value_validation()
    discovered_files = discover_files(paths, exit_stack)
    if not discovered_files.studies:
        return [], discovered_files

    cores = count_usable_cores()
    thread_count = choose_thread_count(discovered_files, cores)
    with _pause_garbage_collection():
        model_directories, standards = _read_settings(config, needs_models=bool(tasks or model))
        try:
            analysers = load_analysers(
                tasks or [DEFAULT_TASK], engine, model, model_directories, unvalidated, cores // thread_count
            )
        except BundleError as error:
            _exit_with_error(str(error))
        runner = OfflineRunner(
            discovered_files,
            analysers,
            mm_per_pixel=mm_per_pixel,
            standards=standards,
            expects_head=expects_head,
        )
        if output_directory:
            from worker.offline.writer import ResultWriter

            runner.writer = ResultWriter(output_directory, outputs or DEFAULT_OUTPUTS)
    try:
        return _run_with_progress(runner, thread_count), discovered_files
    except OSError as error:
        _exit_with_error(f"cannot write the results under {output_directory}: {error.strerror}")
    except UnreadableError as error:
        _exit_with_error(f"a file changed while it was being analysed: {error}")


def _read_settings(config: Path | None, needs_models: bool) -> tuple[Sequence[Path], Standards | None]:
    """Return the model directories and standards. Loading the settings is slow, so defaults skip it."""
    if not (
        config or needs_models or any(name.upper().startswith(STANDARDS_VARIABLES) for name in os.environ)
    ):
        return [], None
    from worker.config import SettingsError, load_settings

    try:
        settings = load_settings(config)
    except SettingsError as error:
        _exit_with_error(str(error))
    return settings.model_directories if needs_models else [], settings.reporting.standards


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector during imports, where it would take a third of the start-up time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run_with_progress(runner: OfflineRunner, thread_count: int) -> list[StudyOutcome]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    error_console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=error_console, transient=True, disable=not error_console.is_terminal
    ) as progress:
        bar = progress.add_task("Analysing", total=sum(map(len, runner.discovered_files.studies)))
        runner.on_progress = lambda file_count: progress.advance(bar, file_count)
        return runner(thread_count)


def _print_results(outcomes: list[StudyOutcome], discovered_files: DiscoveredFiles, as_json: bool) -> None:
    from rich.console import Console

    from worker.offline import output

    skipped_files = sorted(discovered_files.skipped_files, key=lambda file: file.path)
    if as_json:
        typer.echo(json.dumps(output.build_json(outcomes, skipped_files), indent=1))
    else:
        console = Console()
        for part in output.render_tables(outcomes):
            console.print(part)
    print_skipped_files(discovered_files)
    if all(result.status == "unreadable" for outcome in outcomes for result in outcome.results):
        _exit_with_error(
            "no image could be read" if outcomes or skipped_files else "there are no files there", 1
        )


def print_skipped_files(discovered_files: DiscoveredFiles) -> None:
    for file in sorted(discovered_files.skipped_files, key=lambda file: file.path):
        typer.echo(f"Skipped {typer.format_filename(file.path)}: {file.reason}", err=True)


def _exit_with_error(message: str, status: int = 2) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(status)
