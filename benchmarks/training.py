"""Training throughput in images per second, against the network's step alone."""

import tempfile
import time
from pathlib import Path

from benchmarks.row import BenchmarkRow

# Multiples of the loader's sampling cycle, on one, two or four cores.
WARM_UP_STEP_COUNT, STEP_COUNT = 16, 80
BATCH_SIZE = 16


def run_benchmark() -> list[BenchmarkRow]:
    from dataclasses import replace

    import torch

    from models.inference.device import get_default_device, set_malloc_trim_threshold
    from models.networks.build import build_network
    from training.data.simulated import simulate_cases
    from training.optimisation.loader import iterate_batches
    from training.optimisation.loop import fit_network, run_training_step
    from training.optimisation.optimiser import Optimiser
    from training.recipe import read_recipe
    from training.samplers.registry import build_sampler

    set_malloc_trim_threshold(2000)
    recipe, device = read_recipe("fetal-axial-ca-unet"), get_default_device()
    stage = next(stage for stage in reversed(recipe.stages) if stage.network == "segmenter").model_copy(
        update={"steps": STEP_COUNT, "batch": BATCH_SIZE}
    )
    # Marked as human-labelled, so that they get the augmentation of real images.
    cases = [replace(case, labelled_by="people") for case in simulate_cases("fetal-head", 24)]
    sampler = build_sampler(stage.samples, cases, recipe.bundle, stage.network)
    network, baseline_network = (build_network(recipe.bundle.networks[stage.network]) for _ in range(2))
    baseline_network.to(device, memory_format=torch.channels_last)
    optimiser = Optimiser(baseline_network, stage)
    batch = [part.to(device) for part in next(iterate_batches(sampler, stage.batch, 0, range(1), device))]
    step_intervals: list[tuple[float, float]] = []

    def get_synchronised_time() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def run_baseline_step(step_count: int, _loss: float) -> None:
        """Run one baseline step after each training step, so that both are timed under the same load."""
        start = get_synchronised_time()
        run_training_step(baseline_network, batch, stage.bce_weight)
        optimiser.step(step_count - 1)
        step_intervals.append((start, get_synchronised_time()))

    with tempfile.TemporaryDirectory() as directory:
        fit_network(
            network, sampler, stage, 0, Path(directory) / "fit.safetensors", device, run_baseline_step
        )
    baseline_s = sum(end - start for start, end in step_intervals[WARM_UP_STEP_COUNT:])
    training_s = step_intervals[-1][1] - step_intervals[WARM_UP_STEP_COUNT - 1][1] - baseline_s
    rate, baseline_rate = (
        stage.batch * (STEP_COUNT - WARM_UP_STEP_COUNT) / seconds for seconds in (training_s, baseline_s)
    )
    return [
        BenchmarkRow(
            "Training the segmenter",
            "the network's step alone",
            rate,
            baseline_rate,
            "images/s",
            0.85,
            "higher",
        )
    ]
