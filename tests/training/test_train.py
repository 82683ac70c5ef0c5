"""The order of a run's stages: what each one starts from, and which networks label its images."""

import pytest
import torch
from safetensors.torch import load_file

from training import train
from training.data.case import DataError
from training.recipe import SHIPPED_DIRECTORY, read_recipe

FIRST_KERNEL = "encoder.0.1.0.conv.weight"


def shorten_recipe(recipe, **stage_fields):
    """Give each stage one small step, and drop what needs real images."""
    stages = [stage.model_copy(update={"steps": 1, "batch": 2} | stage_fields) for stage in recipe.stages]
    structures = {"head": recipe.bundle.structures["head"], "csp": recipe.bundle.structures["csp"]}
    bundle = recipe.bundle.model_copy(update={"structures": structures})
    return recipe.model_copy(
        update={"stages": stages, "bundle": bundle, "simulated": {}, "validation_fold": None}
    )


def test_the_default_recipe_labels_with_its_brain_network_only_after_training_it(
    tmp_path, axial_cases, monkeypatch
):
    teacher_roles = []

    def record_teacher(cases, teacher, device):
        teacher_roles.append(teacher.manifest.networks.keys())
        return cases

    monkeypatch.setattr(train, "label_with_teacher", record_teacher)
    recipe = shorten_recipe(read_recipe("fetal-axial-ca-unet"), learning_rate=1e-9)
    bundle = train.train_bundle(recipe, axial_cases, tmp_path, torch.device("cpu"), lambda *_: None)

    assert ["brain" in roles for roles in teacher_roles] == [False, False, False, True]
    assert "brain" in bundle.manifest.networks


def test_a_stage_starts_from_another_networks_trained_weights(tmp_path, axial_cases):
    recipe = shorten_recipe(read_recipe("fetal-axial-ca-unet"), self_train=False)
    brain_stage = next(stage for stage in recipe.stages if stage.start_from == "segmenter")
    stages = [stage for stage in recipe.stages if stage.network != "brain"]
    recipe = recipe.model_copy(
        update={"stages": [*stages, brain_stage.model_copy(update={"learning_rate": 1e-9})]}
    )
    bundle = train.train_bundle(recipe, axial_cases, tmp_path, torch.device("cpu"), lambda *_: None)

    brain_kernel, segmenter_kernel = (
        load_file(bundle.get_weights_path(role))[FIRST_KERNEL] for role in ("brain", "segmenter")
    )
    initial_kernel = train.initialise_networks(recipe, None)["brain"].state_dict()[FIRST_KERNEL]
    assert torch.equal(brain_kernel, segmenter_kernel)
    assert not torch.equal(brain_kernel, initial_kernel.half())


def test_a_stage_cannot_start_from_an_unknown_network(tmp_path):
    text = (SHIPPED_DIRECTORY / "fetal-axial-ca-unet.toml").read_text()
    (tmp_path / "recipe.toml").write_text(text.replace('start_from = "segmenter"', 'start_from = "strip"'))
    with pytest.raises(DataError, match="a stage starts from 'strip'"):
        read_recipe(str(tmp_path / "recipe.toml"))
