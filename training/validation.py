"""Checks of a recipe and its data, made before training starts."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from models.networks.ac_fcn import ACFCN
from models.registry import validation
from models.tasks.definitions import AXIAL
from training.data.case import Case, DataError
from training.recipe import Recipe


@torch.no_grad()
def accepts_input_size(network: nn.Module, size: tuple[int, int]) -> bool:
    try:
        return network.eval()(torch.zeros(1, 1, *size[::-1]))[0].shape[2:] == size[::-1]
    except RuntimeError:
        return False


def check_networks(recipe: Recipe, networks: Mapping[str, nn.Module]) -> None:
    validation.validate_manifest(recipe.bundle)
    for role, network in networks.items():
        if not accepts_input_size(network, size := recipe.bundle.networks[role].size):
            raise DataError(f"the {role} cannot take a size of {list(size)}: use multiples of 32 or 64")
    for stage in recipe.stages:
        network = networks[stage.network]
        if stage.level is not None and not (isinstance(network, ACFCN) and stage.level < len(network.levels)):
            raise DataError(
                f"a stage trains level {stage.level} of the {stage.network}, which has no such level"
            )


def check_labels(recipe: Recipe, cases: Sequence[Case]) -> None:
    """Raise `DataError` if a structure has no outlines, or is marked validated without human labels."""
    label_sources = {
        (name, case.labelled_by) for case in cases for name, outlines in case.shapes.items() if outlines
    }
    names = set() if recipe.bundle.task == AXIAL else {name for name, _ in label_sources}
    errors = []
    for role in dict.fromkeys(stage.network for stage in recipe.stages):
        maps = recipe.bundle.networks[role].maps
        if recipe.bundle.task == AXIAL:
            # The axial networks also have maps whose labels are generated during training.
            names.update(maps)
        errors += [
            f"no training image has {name} outlined, which the {role} is to find"
            for name in maps
            if name not in names
        ]
    errors += [
        f"{name} is called validated, but no real image has it outlined by people"
        for name, structure in recipe.bundle.structures.items()
        if structure.validated and name in names and (name, "people") not in label_sources
    ]
    if errors:
        raise DataError("\n  ".join(["the data does not suit the recipe:", *errors]))
