"""`cavum models` and `cavum compare`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.options import ConfigOption, exit_with_error, get_model_directory
from worker.cli.training import Device, Threads, handle_user_errors

if TYPE_CHECKING:
    from models.registry.lookup import Bundle

commands = typer.Typer()
models = typer.Typer(help="List, add and inspect model bundles.")
commands.add_typer(models, name="models")


class Paper(StrEnum):
    ca_unet = "ca-unet"
    ac_fcn_asm = "ac-fcn-asm"


def describe_bundle(bundle: Bundle) -> dict[str, str]:
    from models.registry.lookup import SHIPPED_DIRECTORY

    identity = bundle.identity
    return {
        "Name": identity.name,
        "Version": identity.version,
        "Task": identity.task,
        "Engine": identity.engine,
        "Validated": "yes" if identity.validated else "no",
        "From": "shipped" if bundle.path.parent == SHIPPED_DIRECTORY else "added",
    }


@models.callback(invoke_without_command=True)
def list_models_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_models()


@models.command("list")
def list_models(config: ConfigOption = None) -> None:
    """Show the shipped bundles, and those added to the data directory."""
    from models.registry.lookup import BundleError, list_bundles

    try:
        rows = [describe_bundle(bundle) for bundle in list_bundles([get_model_directory(config)])]
    except BundleError as error:
        exit_with_error(error)
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


@models.command()
def inspect(
    name: Annotated[str, typer.Argument(help="A bundle's name or directory.")],
    config: ConfigOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print its manifest.")] = False,
) -> None:
    """Show a bundle's structures, networks, training data and validation metrics."""
    from models.registry.lookup import BundleError, find_bundle

    try:
        bundle = find_bundle(name=name, directories=[get_model_directory(config)])
    except BundleError as error:
        exit_with_error(error)
    manifest = bundle.manifest
    if as_json:
        typer.echo(manifest.model_dump_json(indent=1))
        return
    for heading, value in (describe_bundle(bundle) | {"From": str(bundle.path)}).items():
        typer.echo(f"{heading}: {value}")
    sections = {
        "Structures": [
            f"{name}: {'' if structure.validated else 'not '}validated on real images. "
            f"{structure.description}"
            for name, structure in manifest.structures.items()
        ],
        "Networks": [
            f"{role}: {network.architecture}, {network.size[0]} x {network.size[1]} pixels"
            for role, network in manifest.networks.items()
        ],
        "Training data": list(manifest.training_data),
        "Validation": [f"{value:8.3f}  {metric}" for metric, value in manifest.validation.items()],
    }
    for heading, lines in sections.items():
        typer.echo("\n  ".join([f"{heading}:", *(lines or ["not recorded"])]))


@models.command()
def add(
    bundle: Annotated[Path, typer.Argument(help="The directory that `cavum train` made.")],
    config: ConfigOption = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace an added bundle of the same name.")
    ] = False,
) -> None:
    """Check that a bundle runs, and copy it into the data directory, where a route can name it."""
    from models.registry.installation import install_bundle
    from models.registry.lookup import BundleError

    try:
        added_bundle = install_bundle(bundle, get_model_directory(config), replace)
    except (BundleError, OSError) as error:
        exit_with_error(error)
    typer.echo(
        f'Added {added_bundle.path}. To use it, put model = "{added_bundle.manifest.name}" in a route.'
    )


@commands.command()
def compare(
    data: Annotated[
        list[Path], typer.Argument(exists=True, file_okay=False, help="Directories of labelled images.")
    ],
    paper: Annotated[Paper, typer.Option(help="The paper whose comparison to run.")],
    structure: Annotated[str, typer.Option(help="The structure to segment.")],
    source: Annotated[str | None, typer.Option(help="Use only the images from this source.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of 16 images, for each network.")] = 2000,
    folds: Annotated[int, typer.Option(min=2, help="Folds of the train split, by patient.")] = 6,
    runs: Annotated[
        int | None, typer.Option(min=1, help="How many of the folds to run. Default: all.")
    ] = None,
    columns: Annotated[int, typer.Option(min=32, help="The width of the networks' input.")] = 128,
    widening: Annotated[int, typer.Option(min=1, help="Multiplies every network's channels.")] = 1,
    encoder_weights: Annotated[
        str | None, typer.Option(help="ImageNet weights for the VGG11 encoders.")
    ] = None,
    out: Annotated[Path, typer.Option(help="For the tables and checkpoints.")] = Path("runs/comparison"),
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Cross-validate a paper's network and its baselines at equal budget. Run it again to resume."""
    with handle_user_errors():
        from training.comparison.dataset import ComparisonDataset
        from training.comparison.experiment import Experiment
        from training.comparison.model_sets import build_model_set
        from training.comparison.scores import format_report
        from training.data.case import DataError
        from training.workflows import configure_device, load_cases

        def report_progress(label: str, step: int, step_count: int) -> None:
            if step % 200 == 0:
                typer.echo(f"{label}: step {step} of {step_count}", err=True)

        cases = load_cases(data)
        if source not in (None, *(sources := sorted({case.source for case in cases}))):
            raise DataError(f"no image is from the source {source!r}; there are: {', '.join(sources)}")
        dataset = ComparisonDataset(
            [case for case in cases if source in (None, case.source)], structure, columns
        )
        experiment = Experiment(dataset, steps, out, configure_device(device, threads), encoder_weights)
        text = format_report(
            experiment.run(
                build_model_set(paper, widening), folds, min(runs or folds, folds), report_progress
            )
        )
        (out / f"{paper}-{structure}.md").write_text(text, encoding="utf-8")
    typer.echo(text)
