"""Training a bundle from a recipe and cases."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from models.imaging import shape_model
from models.inference.device import set_malloc_trim_threshold
from models.networks.ac_fcn import ACFCN
from models.networks.build import build_network
from models.registry import lookup
from models.registry.lookup import Bundle
from models.registry.manifest import Manifest, write_manifest
from models.tasks.axial.observation import BRAIN_ROLE
from models.tasks.definitions import AXIAL
from training.data.case import Case, DataError
from training.data.simulated import simulate_cases
from training.head_filter import add_head_filter
from training.optimisation.loop import fit_network, read_losses, save_atomically
from training.optimisation.pretrained import load_encoders
from training.pseudo_labelling import label_with_teacher
from training.recipe import Recipe, Stage
from training.samplers.base import cache_pixels
from training.samplers.labels import PLANE_TASKS, label_cases_for_task, list_map_names
from training.samplers.registry import build_sampler
from training.shape_models import fit_shape_models
from training.validation import check_labels, check_networks

ProgressCallback = Callable[[int, int, float], None]
"""Called with the stage index, the number of completed steps and the recent mean loss."""
# Simulated negatives, so that a new task learns to reject other images even if its data has none.
DEFAULT_NEGATIVE_COUNTS = {"fetal-head": 30, "not-a-head": 30}


def split_by_patient(recipe: Recipe, cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Return the training cases and the validation cases. The test split is in neither."""
    train_split = [case for case in cases if case.split == "train"]
    training_cases = [
        case for case in train_split if case.compute_fold(recipe.folds) != recipe.validation_fold
    ]
    return training_cases, [
        case for case in train_split if case.compute_fold(recipe.folds) == recipe.validation_fold
    ]


def list_checkpoint_paths(recipe: Recipe, cases: Sequence[Case], output_directory: Path) -> list[Path]:
    """Return one path per stage, named by a hash of its inputs, so that no stale checkpoint is resumed."""
    common_inputs = recipe.model_dump_json(exclude={"bundle", "stages"}) + "".join(
        f"{case.name}{case.plane}{case.labelled_by}"
        f"{[(name, [polygon.tobytes() for polygon in shape]) for name, shape in case.shapes.items()]}"
        for case in cases
    )
    history = {
        role: common_inputs + network.model_dump_json(exclude={"mirrored"})
        for role, network in recipe.bundle.networks.items()
    }
    paths = []
    for stage in recipe.stages:
        history[stage.network] = (
            "".join(history.values()) if stage.self_train or stage.start_from else history[stage.network]
        ) + stage.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(history[stage.network].encode()).hexdigest()[:10]
        paths.append(output_directory / "checkpoints" / f"{stage.network}-{digest}.safetensors")
    return paths


def load_compatible_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    """Load the `weights` whose shapes match, and return whether that was all of the network's.

    Other layers, such as output layers for other structures, keep the weights that they have.
    """
    current_weights = network.state_dict()
    compatible_weights = {
        name: value
        for name, value in weights.items()
        if name in current_weights and current_weights[name].shape == value.shape
    }
    network.load_state_dict(compatible_weights, strict=False)
    return len(compatible_weights) == len(current_weights)


def initialise_networks(recipe: Recipe, initial_bundle: Bundle | None) -> dict[str, nn.Module]:
    networks = {}
    for role, config in recipe.bundle.networks.items():
        torch.manual_seed(recipe.seed)
        networks[role] = build_network(config)
        start_weights = (
            load_file(initial_bundle.get_weights_path(role))
            if initial_bundle and role in initial_bundle.manifest.networks
            else {}
        )
        is_complete = load_compatible_weights(networks[role], start_weights)
        if not is_complete and all(stage.network != role for stage in recipe.stages):
            raise DataError(f"no stage trains the network {role!r}, and start_from has no matching network")
    return networks


def simulate_recipe_cases(recipe: Recipe) -> list[Case]:
    counts = recipe.simulated if recipe.bundle.task == AXIAL else DEFAULT_NEGATIVE_COUNTS | recipe.simulated
    return [case for kind, count in counts.items() for case in simulate_cases(kind, count)]


def copy_trained_level(network: nn.Module, stage: Stage) -> None:
    if isinstance(network, ACFCN) and stage.level is not None:
        network.copy_to_later_levels(stage.level)


def write_bundle(manifest: Manifest, networks: dict[str, nn.Module], directory: Path) -> Bundle:
    directory.mkdir(parents=True, exist_ok=True)
    for role, network in networks.items():
        # Convolution kernels are nearly all of the file size, and half precision is sufficient for them.
        weights = {
            name: value.half() if value.ndim == 4 else value for name, value in network.state_dict().items()
        }
        save_atomically(weights, directory / f"{role}.safetensors")
    write_manifest(manifest, directory)
    return lookup.read_bundle(directory)


def list_trained_roles(completed_stages: Sequence[Stage], initial_bundle: Bundle | None) -> set[str]:
    initial_roles = initial_bundle.manifest.networks if initial_bundle else ()
    return {*initial_roles, *(stage.network for stage in completed_stages)}


def remove_brain_network(bundle: Bundle) -> Bundle:
    networks = {role: network for role, network in bundle.manifest.networks.items() if role != BRAIN_ROLE}
    structures = {name: value for name, value in bundle.manifest.structures.items() if name != "ventricle"}
    return replace(
        bundle, manifest=bundle.manifest.model_copy(update={"networks": networks, "structures": structures})
    )


def train_bundle(
    recipe: Recipe,
    cases: Sequence[Case],
    output_directory: Path,
    device: torch.device,
    report_progress: ProgressCallback,
    model_directories: Sequence[Path] = (),
) -> Bundle:
    training_cases, _ = split_by_patient(recipe, cases)
    initial_bundle = (
        lookup.find_bundle(name=recipe.start_from, directories=model_directories)
        if recipe.start_from
        else None
    )
    networks = initialise_networks(recipe, initial_bundle)
    check_networks(recipe, networks)
    (output_directory / "checkpoints").mkdir(parents=True, exist_ok=True)
    directory = output_directory / recipe.bundle.name
    get_simulated_cases = cache(partial(simulate_recipe_cases, recipe))
    get_teacher_labels = cache(
        lambda teacher: label_with_teacher(
            training_cases, lookup.find_bundle(name=teacher, directories=model_directories), device
        )
    )
    if recipe.bundle.task == AXIAL:
        check_labels(recipe, training_cases)
    else:
        check_labels(
            recipe,
            label_cases_for_task(
                recipe.bundle.task, list_map_names(recipe.bundle), [*training_cases, *get_simulated_cases()]
            ),
        )
    if recipe.bundle.engine == shape_model.ENGINE:
        directory.mkdir(exist_ok=True)
        shape_model.save_shape_models(
            fit_shape_models(recipe, [*training_cases, *get_simulated_cases()], initial_bundle), directory
        )
    for index, (stage, checkpoint) in enumerate(
        zip(recipe.stages, list_checkpoint_paths(recipe, training_cases, output_directory), strict=True)
    ):
        network = networks[stage.network]
        if len(losses := read_losses(checkpoint)) == stage.steps:
            saved_state = load_file(checkpoint)
            network.load_state_dict({name: saved_state[name] for name in network.state_dict()})
            report_progress(index, stage.steps, losses[-1])
            copy_trained_level(network, stage)
            continue
        labelled_cases = training_cases
        if stage.self_train and stage.teacher:
            labelled_cases = get_teacher_labels(stage.teacher)
        elif stage.self_train:
            teacher = write_bundle(recipe.bundle, networks, directory)
            if BRAIN_ROLE not in list_trained_roles(recipe.stages[:index], initial_bundle):
                teacher = remove_brain_network(teacher)
            labelled_cases = label_with_teacher(training_cases, teacher, device)
        if stage.start_from:
            load_compatible_weights(network, networks[stage.start_from].state_dict())
        if stage.encoder_weights:
            load_encoders(network, stage.encoder_weights)
        cache_pixels(labelled_cases)
        sampler = build_sampler(
            stage.samples, [*labelled_cases, *get_simulated_cases()], recipe.bundle, stage.network
        )
        if isinstance(network, ACFCN):
            network.training_level = stage.level
        # After pseudo-labelling, whose analyser sets a lower threshold.
        set_malloc_trim_threshold(2000)
        fit_network(
            network,
            sampler,
            stage,
            recipe.seed * 100 + index,
            checkpoint,
            device,
            partial(report_progress, index),
        )
        copy_trained_level(network, stage)
    bundle, task = write_bundle(recipe.bundle, networks, directory), recipe.bundle.task
    if task in (AXIAL, *PLANE_TASKS):
        return bundle
    task_cases = label_cases_for_task(
        task, list_map_names(recipe.bundle), [*training_cases, *get_simulated_cases()]
    )
    return add_head_filter(bundle, [case for case in task_cases if case.plane == task], device)
