"""The optimisers and their schedule."""

from typing import Any

import torch
from torch import Tensor, nn

from training.optimisation.muon import Muon
from training.recipe import Stage


def view_as_matrix(kernel: Tensor) -> Tensor:
    """Return a 2D view that shares memory with `kernel`, which must be in channels-last format."""
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


class Optimiser:
    """Muon for the 3 x 3 kernels if `stage.optimiser` is "muon", and AdamW for all other parameters."""

    def __init__(self, network: nn.Module, stage: Stage) -> None:
        self.stage, self.network = stage, network
        self.kernels: list[tuple[Tensor, Tensor]] = []
        groups: dict[tuple[bool, float, float], list[Tensor]] = {}
        for name, weight in network.named_parameters():
            rate = stage.learning_rate * (stage.encoder_rate if "encoder." in name else 1)
            decay = stage.weight_decay if weight.ndim > 1 and stage.optimiser != "adam" else 0.0
            uses_muon = stage.optimiser == "muon" and weight.shape[2:] == (3, 3) and weight.shape[1] > 4
            if uses_muon:
                self.kernels.append((weight, view_as_matrix(weight.detach())))
            groups.setdefault((uses_muon, rate, decay), []).append(
                self.kernels[-1][1] if uses_muon else weight
            )

        def select_groups(for_muon: bool) -> list[dict[str, Any]]:
            return [
                {"params": parameters, "peak": peak_rate, "weight_decay": weight_decay}
                for (is_muon, peak_rate, weight_decay), parameters in groups.items()
                if is_muon == for_muon
            ]

        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(select_groups(False), fused=True)]
        if self.kernels:
            self.optimisers.append(Muon(select_groups(True)))

    def step(self, step_index: int) -> None:
        rate_factor = 1.0
        if self.stage.schedule == "falling":
            progress = (step_index + 1) / self.stage.steps
            rate_factor = min(progress / 0.03, 1, (1.01 - progress) / 0.7)
        for kernel, matrix in self.kernels:
            matrix.grad = None if kernel.grad is None else view_as_matrix(kernel.grad)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate_factor
            optimiser.step()
        self.network.zero_grad()

    def export_state(self) -> dict[str, Tensor]:
        return {
            f"{optimiser_index}.{index}.{key}": value
            for optimiser_index, optimiser in enumerate(self.optimisers)
            for index, values in optimiser.state_dict()["state"].items()
            for key, value in values.items()
        }

    def restore_state(self, saved_state: dict[str, Tensor]) -> None:
        for optimiser_index, optimiser in enumerate(self.optimisers):
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            state: dict[int, dict[str, Tensor]] = {}
            for name, value in saved_state.items():
                saved_optimiser_index, index, key = name.split(".")
                if int(saved_optimiser_index) == optimiser_index:
                    # Fused Adam requires each moment tensor to have its parameter's memory format.
                    restored_value = (
                        torch.empty_like(weights[int(index)]).copy_(value) if value.ndim else value
                    )
                    state.setdefault(int(index), {})[key] = restored_value
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
