import numpy as np
import pytest
import torch

from models.networks.build import build_network
from models.registry.manifest import NetworkConfig
from training.data.case import Case
from training.data.simulated import simulate_cases
from training.optimisation import loop as fitting
from training.optimisation.loader import iterate_batches
from training.optimisation.losses import compute_class_loss, compute_map_loss
from training.recipe import Stage, read_recipe
from training.samplers.strip import StripSampler
from training.train import list_checkpoint_paths, split_by_patient

TINY_NETWORK = NetworkConfig(
    size=(64, 32), span=0.75, maps=("csp",), classes=("shown",), options={"widths": [8, 16], "dropout": 0.1}
)
STAGE = Stage(network="segmenter", samples="strip", steps=30, batch=4, learning_rate=0.02)


def train_weights(checkpoint, sampler, interrupt_step=None):
    def report_progress(completed_steps, loss):
        if completed_steps == interrupt_step:
            raise KeyboardInterrupt

    torch.manual_seed(0)
    network = build_network(TINY_NETWORK)
    fitting.fit_network(network, sampler, STAGE, 7, checkpoint, torch.device("cpu"), report_progress)
    return network.state_dict()


def test_an_interrupted_run_learns_and_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_INTERVAL_STEPS", 10)
    sampler = StripSampler(simulate_cases("fetal-head", 3), TINY_NETWORK)
    expected_weights = train_weights(tmp_path / "whole.safetensors", sampler)
    with pytest.raises(KeyboardInterrupt):
        train_weights(tmp_path / "broken.safetensors", sampler, interrupt_step=15)
    assert len(fitting.read_losses(tmp_path / "broken.safetensors")) == 10
    resumed_weights = train_weights(tmp_path / "broken.safetensors", sampler)
    assert all(torch.equal(expected_weights[name], resumed_weights[name]) for name in expected_weights)
    losses = fitting.read_losses(tmp_path / "whole.safetensors")
    assert np.mean(losses[-5:]) < np.mean(losses[:5])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_batch_is_that_of_its_seed_and_step_whichever_process_draws_it(device, monkeypatch):
    """The "cuda" case tests prefetching, and needs no GPU."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    sampler, steps = StripSampler(simulate_cases("fetal-head", 2), TINY_NETWORK), range(3, 33)
    for step, batch in zip(steps, iterate_batches(sampler, 2, 7, steps, torch.device(device)), strict=True):
        rng = np.random.default_rng([7, step])
        expected = zip(sampler(rng), sampler(rng), strict=True)
        for tensor, samples in zip(batch, expected, strict=True):
            np.testing.assert_array_equal(tensor, np.stack(samples))


@pytest.mark.parametrize("label", [{"plane": "other"}, {"labelled_by": "model"}])
def test_a_run_is_not_resumed_once_a_label_has_changed(tmp_path, label):
    recipe = read_recipe("fetal-axial-ca-unet")
    original_paths, changed_paths = (
        list_checkpoint_paths(recipe, [Case("a", "", "", None, **overrides)], tmp_path)
        for overrides in ({}, label)
    )
    assert not set(original_paths) & set(changed_paths)


def test_unlabelled_targets_have_no_gradient():
    maps, classes = torch.zeros(1, 2, 4, 4, requires_grad=True), torch.zeros(1, 2, requires_grad=True)
    loss = compute_map_loss(maps, torch.zeros(1, 2, 4, 4), torch.tensor([[1.0, 0.0]]), 1)
    (loss + compute_class_loss(classes, torch.tensor([[1.0, np.nan]]))).backward()
    for gradient in (maps.grad[0], classes.grad[0]):
        assert gradient[0].all()
        assert not gradient[1].any()


def test_training_and_validation_share_no_patient_and_exclude_the_test_split():
    cases = [
        Case(f"{index}", f"p{index // 3}", "s", None, split="test" if index < 30 else "train")
        for index in range(300)
    ]
    recipe = read_recipe("fetal-axial-ca-unet").model_copy(update={"validation_fold": 1})
    training_cases, validation_cases = split_by_patient(recipe, cases)
    assert validation_cases
    assert not {case.patient for case in training_cases} & {case.patient for case in validation_cases}
    assert sorted(int(case.name) for case in training_cases + validation_cases) == list(range(30, 300))
