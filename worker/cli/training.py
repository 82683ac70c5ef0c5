"""`cavum train` and `cavum evaluate`."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from worker.cli.options import ModelsConfigOption, get_model_directory

commands = typer.Typer()

Data = Annotated[
    list[Path] | None, typer.Argument(exists=True, file_okay=False, help="Directories of labelled images.")
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: one for each core.")]


class Split(StrEnum):
    test = "test"
    validation = "validation"
    all = "all"


@contextmanager
def handle_user_errors() -> Iterator[None]:
    """Print a `BundleError`, `DataError` or `OSError` without a traceback, and exit with status 2."""
    from models.registry.lookup import BundleError
    from training.data.case import DataError

    try:
        if find_spec("matplotlib") is None:
            raise DataError("this needs the train extra: in a clone, run python scripts/install.py train")
        yield
    except (BundleError, DataError, OSError) as error:
        typer.echo(f"cavum: {error}", err=True)
        raise typer.Exit(2) from error


def print_metrics(metrics: dict[str, float]) -> None:
    for name, value in metrics.items():
        typer.echo(f"{value:8.3f}  {name}")


@commands.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A recipe file, or the name of a shipped recipe.")],
    data: Data = None,
    out: Annotated[Path, typer.Option(help="For the bundle, its checkpoints, curves and report.")] = Path(
        "runs"
    ),
    config: ModelsConfigOption = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Train a model bundle from a recipe. Run it again to resume."""
    # torch's optimisers load Triton, which lists its objects as leaks unless they are collected at exit.
    atexit.unregister(gc.freeze)
    with handle_user_errors():
        from training.recipe import read_recipe

        parsed_recipe = read_recipe(recipe, model_directories := [get_model_directory(config)])

        from training.workflows import train_and_validate

        bundle = train_and_validate(parsed_recipe, data or [], out, device, threads, model_directories)
    print_metrics(bundle.manifest.validation)
    typer.echo(f"The bundle is in {bundle.path}")


@commands.command()
def evaluate(
    data: Data = None,
    model: Annotated[str | None, typer.Option(help="A bundle's name or directory.")] = None,
    task: Annotated[str | None, typer.Option(help="Default: fetal-axial.")] = None,
    engine: Annotated[str | None, typer.Option(help="ca-unet or ac-fcn-asm.")] = None,
    split: Annotated[Split, typer.Option(help="validation is the first of six folds of train.")] = Split.test,
    simulated: Annotated[
        list[str] | None, typer.Option(help="Add 100 unseen images of this simulator.")
    ] = None,
    out: Annotated[Path, typer.Option(help="For the report.")] = Path("runs/evaluation"),
    config: ModelsConfigOption = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Evaluate a model on labelled images, and write a report."""
    with handle_user_errors():
        from models.registry import lookup

        bundle = lookup.find_bundle(
            task, engine, model, [get_model_directory(config)] if task or model else []
        )

        from training.workflows import configure_device, evaluate_bundle, select_cases

        cases = select_cases(data or [], split.value, simulated or [])
        print_metrics(evaluate_bundle(bundle, cases, out, configure_device(device, threads)))
    typer.echo(f"The report is in {out / 'report.md'}")
