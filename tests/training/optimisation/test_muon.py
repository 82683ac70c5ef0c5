import pytest
import torch

from training.optimisation.muon import Muon


@pytest.mark.parametrize("shape", [(16, 72), (48, 36)])
def test_muon_steps_match_torchs_implementation(shape):
    torch.manual_seed(0)
    initial_weights = torch.randn(shape)
    actual, expected = initial_weights.clone(), initial_weights.clone()
    optimisers = (
        Muon([{"params": [actual], "lr": 0.01, "weight_decay": 0.5}]),
        torch.optim.Muon([expected], 0.01, 0.5, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(5):
        actual.grad = torch.randn(shape)
        expected.grad = actual.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (actual - expected).norm() < 0.03 * (expected - initial_weights).norm()
