"""Training one network for one stage. An interrupted run resumes and ends with identical weights."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from models.inference.device import has_bfloat16
from training.optimisation.loader import iterate_batches
from training.optimisation.losses import compute_class_loss, compute_map_loss
from training.optimisation.optimiser import Optimiser
from training.recipe import Stage
from training.samplers.base import Sampler

CHECKPOINT_INTERVAL_STEPS = 100


def save_atomically(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    partial_path = path.with_suffix(".partial")
    save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial_path, metadata)
    partial_path.replace(path)


def read_losses(checkpoint: Path) -> list[float]:
    """Return the loss of each completed step in `checkpoint`, or an empty list if it does not exist."""
    if not checkpoint.exists():
        return []
    with safe_open(checkpoint, "pt") as file:
        return json.loads(file.metadata()["losses"])


def run_training_step(network: nn.Module, batch: list[Tensor], bce_weight: float) -> float:
    images, maps, weights, classes = batch
    with torch.autocast(images.device.type, torch.bfloat16, enabled=has_bfloat16(images.device)):
        map_logits, class_logits = network(images.contiguous(memory_format=torch.channels_last))
    loss = compute_map_loss(map_logits, maps, weights, bce_weight) + compute_class_loss(class_logits, classes)
    loss.backward()
    return loss.item()


def fit_network(
    network: nn.Module,
    sampler: Sampler,
    stage: Stage,
    seed: int,
    checkpoint: Path,
    device: torch.device,
    report_progress: Callable[[int, float], None],
) -> None:
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = Optimiser(network, stage)
    losses = read_losses(checkpoint)
    if losses:
        saved_state = load_file(checkpoint)
        network.load_state_dict({name: saved_state.pop(name) for name in network.state_dict()})
        optimiser.restore_state(saved_state)
    steps = range(len(losses), stage.steps)
    for step, batch in zip(steps, iterate_batches(sampler, stage.batch, seed, steps, device), strict=True):
        torch.manual_seed(seed * 1_000_003 + step)
        losses.append(
            round(run_training_step(network, [tensor.to(device) for tensor in batch], stage.bce_weight), 4)
        )
        optimiser.step(step)
        report_progress(step + 1, float(np.mean(losses[-50:])))
        if len(losses) % CHECKPOINT_INTERVAL_STEPS == 0 or len(losses) == stage.steps:
            save_atomically(
                network.state_dict() | optimiser.export_state(), checkpoint, {"losses": json.dumps(losses)}
            )
