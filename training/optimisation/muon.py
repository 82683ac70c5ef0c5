"""Muon (Jordan et al. 2024). `torch.optim.Muon` always uses bfloat16, which is slow on most CPUs."""

from typing import Any

import torch
from torch import Tensor

from models.inference.device import has_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
NEWTON_SCHULZ_ITERATIONS = 5


def orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values mapped close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_matrix(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.T
        x = (
            NEWTON_SCHULZ_COEFFICIENTS[0] * x
            + (NEWTON_SCHULZ_COEFFICIENTS[1] * gram + NEWTON_SCHULZ_COEFFICIENTS[2] * gram @ gram) @ x
        )
    return x


class Muon(torch.optim.Optimizer):
    """Optimises matrices. Its updates are scaled to match AdamW's, so the two can share a learning rate."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                direction = orthogonalise_matrix(
                    weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                )
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)
