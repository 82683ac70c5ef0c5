"""The `train` and `evaluate` workflows, from data directories to a report, with progress output."""

from collections.abc import Sequence
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from models.analyser import Analyser
from models.inference.device import get_default_device
from models.registry import lookup
from models.registry.lookup import Bundle
from models.registry.manifest import write_manifest
from models.tasks.definitions import AXIAL
from training.data.case import Case, DataError
from training.data.loading import read_cases
from training.data.simulated import simulate_cases
from training.evaluation import axial_report, generic_report
from training.evaluation.plots import draw_loss_curves
from training.optimisation.loop import read_losses
from training.recipe import Recipe
from training.train import list_checkpoint_paths, split_by_patient, train_bundle

SIMULATED_CASE_COUNT = 100


def configure_device(device: str | None, thread_count: int | None) -> torch.device:
    if thread_count:
        torch.set_num_threads(thread_count)
    try:
        return torch.empty(0, device=device or get_default_device()).device
    except (RuntimeError, AssertionError) as error:
        raise DataError(f"the device {device!r} cannot be used: {error}") from error


def load_cases(directories: Sequence[Path]) -> list[Case]:
    return [case for directory in directories for case in read_cases(directory)]


def select_cases(directories: Sequence[Path], split: str, simulators: Sequence[str]) -> list[Case]:
    cases = load_cases(directories)
    if split == "validation":
        folds = Recipe.model_fields["folds"].default
        cases = [case for case in cases if case.split == "train" and case.compute_fold(folds) == 0]
    elif split == "test":
        cases = [case for case in cases if case.split == "test"]
    cases += [case for kind in simulators for case in simulate_cases(kind, SIMULATED_CASE_COUNT, "test")]
    if not cases:
        raise DataError(f"no image is in the {split} split; give a data directory, or choose another --split")
    return cases


def evaluate_bundle(
    bundle: Bundle, cases: Sequence[Case], output_directory: Path, device: torch.device
) -> dict[str, float]:
    evaluate = (
        axial_report.evaluate_axial if bundle.manifest.task == AXIAL else generic_report.evaluate_generic
    )
    with Console(stderr=True).status(f"Evaluating on {len(cases)} images"):
        return evaluate(Analyser(bundle, device, unvalidated=True), cases, output_directory)


def train_and_validate(
    recipe: Recipe,
    directories: Sequence[Path],
    output_directory: Path,
    device: str | None,
    thread_count: int | None,
    model_directories: Sequence[Path],
) -> Bundle:
    torch_device, cases = configure_device(device, thread_count), load_cases(directories)
    names = [f"{number}. {stage.network}" for number, stage in enumerate(recipe.stages, 1)]
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=1) as progress:
        task_ids = [
            progress.add_task(name, total=stage.steps, loss="")
            for name, stage in zip(names, recipe.stages, strict=True)
        ]

        def report_progress(stage_index: int, completed_steps: int, loss: float) -> None:
            progress.update(task_ids[stage_index], completed=completed_steps, loss=f"loss {loss:.3f}")
            if completed_steps % 100 == 0 and not progress.console.is_terminal:
                progress.console.print(
                    f"{names[stage_index]}: step {completed_steps}, loss {loss:.3f}", markup=False
                )

        bundle = train_bundle(
            recipe, cases, output_directory, torch_device, report_progress, model_directories
        )
    training_cases, validation_cases = split_by_patient(recipe, cases)
    checkpoint_paths = list_checkpoint_paths(recipe, training_cases, output_directory)
    losses = {name: read_losses(path) for name, path in zip(names, checkpoint_paths, strict=True)}
    draw_loss_curves(losses, output_directory / "curves.png")
    if recipe.bundle.task in recipe.simulated:
        validation_cases += simulate_cases(recipe.bundle.task, SIMULATED_CASE_COUNT, "validation")
    if validation_cases:
        metrics = evaluate_bundle(bundle, validation_cases, output_directory / "validation", torch_device)
        manifest = bundle.manifest.model_copy(
            update={"validation": {name: round(value, 4) for name, value in metrics.items()}}
        )
        write_manifest(manifest, bundle.path)
    return lookup.read_bundle(bundle.path)
