"""Recipes as a hospital would write them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from models.analyser import Analyser
from models.findings import InputImage
from models.networks.ac_fcn import ACFCN
from models.networks.build import build_network
from models.registry import lookup
from models.registry.lookup import BundleError
from training.data.case import Case, DataError
from training.data.simulated import simulate_cases
from training.optimisation.pretrained import load_encoders, load_pretrained_weights
from training.recipe import read_recipe
from training.samplers.labels import label_cases_for_task
from training.simulator import simulate_fetal_head
from training.train import train_bundle
from training.validation import check_networks

CUSTOM_RECIPE = """
simulated = { fetal-head = 1, not-a-head = 1 }
[bundle]
name = "own"
task = "own"
engine = "ca-unet"
structures = { levator-hiatus = {} }
[bundle.networks.segmenter]
size = [32, 32]
maps = ["levator-hiatus"]
classes = ["task"]
options = { widths = [8, 8, 8] }
[[stages]]
network = "segmenter"
samples = "whole"
steps = 1
"""


def train_recipe(tmp_path, text, cases):
    (tmp_path / "recipe.toml").write_text(text)
    return train_bundle(
        read_recipe(str(tmp_path / "recipe.toml")), cases, tmp_path, torch.device("cpu"), lambda *_: None
    )


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('classes = ["task"]', "", 'needs "task" among its classes'),
        ("[32, 32]", "[30, 32]", "cannot take a size"),
        ("levator-hiatus", "Levator_Hiatus", "lower case"),
        ("levator-hiatus", "bladder", "no training image has bladder outlined"),
        ('name = "own"', 'name = "../own"', "its name must be"),
        ('"ca-unet"', '"unet"', "engine must be"),
        ("steps = 1", "steps = 1\nlevel = 1", "no such level"),
        ("structures =", "thresholds = { tsak = 0.5 }\nstructures =", "no threshold 'tsak'"),
    ],
)
def test_a_mistake_in_a_recipe_is_named_before_training(tmp_path, old_text, new_text, message):
    with pytest.raises((DataError, BundleError), match=message):
        train_recipe(tmp_path, CUSTOM_RECIPE.replace(old_text, new_text), [])


def test_simulated_images_cannot_make_a_structure_validated(tmp_path):
    text = CUSTOM_RECIPE.replace('task = "own"', 'task = "levator-hiatus"').replace(
        "= {}", "= { validated = true }"
    )
    with pytest.raises(DataError, match="no real image has it outlined by people"):
        train_recipe(tmp_path, text, simulate_cases("levator-hiatus", 4))


@pytest.mark.parametrize("labelled_by", ["simulation", "model"])
def test_an_axial_model_is_not_called_validated_without_peoples_outlines(tmp_path, labelled_by):
    text = """
    start_from = "fetal-axial-ca-unet"
    bundle.name = "ours"
    stages = [{ network = "segmenter", samples = "strip", steps = 1, batch = 2 }]
    """
    cases = simulate_cases("fetal-head", 6)
    with pytest.raises(DataError, match="csp is called validated, but no real image"):
        train_recipe(tmp_path, text, [replace(case, labelled_by=labelled_by) for case in cases])
    assert train_recipe(
        tmp_path, text, [replace(case, labelled_by="people") for case in cases]
    ).identity.validated


def test_fine_tuning_needs_only_a_name_and_a_stage_and_starts_from_the_shipped_weights(tmp_path):
    initial_bundle = lookup.find_bundle("levator-hiatus")
    header = CUSTOM_RECIPE.split("[bundle]")[0]
    text = f'start_from = "{initial_bundle.manifest.name}"\n{header}[bundle]\nname = "tuned"\n'
    tuned_bundle = train_recipe(
        tmp_path,
        text + CUSTOM_RECIPE[CUSTOM_RECIPE.index("[[stages]]") :],
        simulate_cases("levator-hiatus", 3),
    )
    assert (tuned_bundle.manifest.networks, tuned_bundle.manifest.validation) == (
        initial_bundle.manifest.networks,
        {},
    )
    assert (
        tuned_bundle.get_weights_path("finder").read_bytes()
        == initial_bundle.get_weights_path("finder").read_bytes()
    )
    initial_weights, tuned_weights = (
        load_file(bundle.get_weights_path("segmenter")) for bundle in (initial_bundle, tuned_bundle)
    )
    changes = [
        (initial_weights[name] - tuned_weights[name]).abs().max()
        for name in initial_weights
        if initial_weights[name].ndim == 4
    ]
    assert 0 < max(changes) < 0.01


@pytest.mark.parametrize(
    ("kind", "structure", "is_rejected"), [("not-a-head", "organ", True), ("fetal-head", "csp", False)]
)
def test_a_new_task_rejects_axial_heads_unless_it_is_trained_on_them(tmp_path, kind, structure, is_rejected):
    square = {structure: (np.array([[300.0, 200], [400, 200], [400, 300], [300, 300]]),)}
    cases = [
        replace(case, shapes=square, plane=None, labelled_by="people") for case in simulate_cases(kind, 4)
    ]
    bundle = train_recipe(tmp_path, CUSTOM_RECIPE.replace("levator-hiatus", structure), cases)
    # After one step the segmenter's score is near 0.5, so a score of 0 comes from the head filter.
    assert (Analyser(bundle).screen_images([InputImage(simulate_fetal_head(0).pixels)]) == [0]) == is_rejected


def test_an_axial_head_is_a_negative_for_the_sagittal_csp():
    outline = (object(),)
    cases = [
        Case("axial", "", "", None, {"csp": outline}, plane="trans-thalamic"),
        Case("drawn", "", "", None, {"csp": outline}),
        Case("agenesis", "", "", None, {"csp": ()}, plane="fetal-sagittal"),
        Case("empty", "", "", None, {"csp": ()}),
        Case("unseen", "", "", None),
    ]
    planes = {case.name: case.plane for case in label_cases_for_task("fetal-sagittal", ["csp"], cases)}
    assert planes == {
        "axial": "other",
        "drawn": "fetal-sagittal",
        "agenesis": "fetal-sagittal",
        "empty": "other",
    }


def test_the_papers_recipe_builds_vgg11_and_loads_its_weights(tmp_path):
    recipe = read_recipe("ca-unet-paper")
    (stage,), network = recipe.stages, build_network(recipe.bundle.networks["segmenter"])
    assert (stage.optimiser, stage.learning_rate, stage.batch) == ("adam", 0.001, 10)
    kernels = [weight for weight in network.encoder.parameters() if weight.ndim == 4]
    assert sum(map(torch.numel, kernels)) == pytest.approx(9.2e6, rel=0.01)
    # torchvision's numbering of vgg11_bn's layers.
    weights = {}
    for number, kernel in zip((0, 4, 8, 11, 15, 18, 22, 25), kernels, strict=True):
        weights[f"features.{number}.weight"] = torch.full(
            (len(kernel), max(kernel.shape[1], 3), 3, 3), number + 1.0
        )
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"features.{number + 1}.{part}"] = torch.full((len(kernel),), float(number))
    save_file(weights, tmp_path / "vgg11.safetensors")
    load_encoders(network, str(tmp_path / "vgg11.safetensors"))
    assert [kernel.mean().item() for kernel in kernels] == [3, 5, 9, 12, 16, 19, 23, 26]
    assert network.encoder[-1][-1][-1].norm.running_var[0] == 25


def test_a_narrow_ac_fcn_loads_the_first_filters_of_imagenet_vgg16_by_name():
    name = "timm/vgg16.tv_in1k"
    try:
        weights = load_pretrained_weights(name)
    except DataError as error:
        pytest.skip(str(error))
    network = ACFCN(1, 0, widths=[8, 8, 16, 16, 16], scores=8)
    load_encoders(network, name)
    for level in network.levels:
        assert torch.equal(level.encoder.stages[4][-1].conv.weight, weights["features.28.weight"][:16, :16])
        assert torch.allclose(
            level.encoder.stages[0][0].conv.weight[:, 0], weights["features.0.weight"][:8].sum(1)
        )


@pytest.mark.parametrize("name", sorted(path.name for path in lookup.SHIPPED_DIRECTORY.iterdir()))
def test_each_shipped_bundle_matches_its_recipe(name):
    recipe = read_recipe(name)
    check_networks(recipe, {role: build_network(network) for role, network in recipe.bundle.networks.items()})
    assert lookup.find_bundle(name=name).manifest.model_copy(update={"validation": {}}) == recipe.bundle
