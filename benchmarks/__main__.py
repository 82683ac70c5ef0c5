"""Runs each module's `run_benchmark()`, and prints each row against its target as it is measured."""

import importlib
import multiprocessing
import pkgutil
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.row import print_rows


def list_benchmarks() -> list[str]:
    modules = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return [
        name for name in modules if hasattr(importlib.import_module(f"benchmarks.{name}"), "run_benchmark")
    ]


def run_in_subprocess(name: str) -> bool:
    """Run a benchmark in a new process, so that its threads and heap do not affect the next."""
    run_benchmark = importlib.import_module(f"benchmarks.{name}").run_benchmark
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(print_rows, run_benchmark).result()


def main(names: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None) -> None:
    """Time cavum against baselines. Exits with 1 if a benchmark fails or a target is missed."""
    available_names = list_benchmarks()
    if unknown_names := set(names or ()) - set(available_names):
        raise typer.BadParameter(
            f"no benchmark {', '.join(sorted(unknown_names))}; there are {', '.join(available_names)}"
        )
    all_targets_met = True
    for name in names or available_names:
        typer.secho(name, bold=True)
        start = time.monotonic()
        try:
            all_targets_met &= run_in_subprocess(name)
        except Exception:  # noqa: BLE001 - the other benchmarks still run
            traceback.print_exc()
            all_targets_met = False
        typer.echo(f"({name} took {time.monotonic() - start:.0f} s)\n")
    raise typer.Exit(0 if all_targets_met else 1)


if __name__ == "__main__":
    typer.run(main)
