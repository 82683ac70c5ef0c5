"""A GPU against the CPU of the same machine, on simulated images. Without a GPU it yields no rows."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.exam_files import write_exam
from benchmarks.exam_service import measure_backlog_rate
from benchmarks.row import BenchmarkRow
from benchmarks.timing import measure_seconds
from training.simulator import simulate_fetal_head

PASS_COUNT = 20
WORKER_COUNT, EXAM_COUNT = 4, 12
CPU_BASELINE = "the same machine's CPU"


def measure_network_rate(engine: str, device: str) -> float:
    """Return images per second, from crops in host memory to probabilities there, on one thread."""
    import torch

    from models.imaging import crops
    from models.inference.device import set_malloc_trim_threshold
    from models.inference.runner import BATCH_SIZE, NetworkRunner
    from models.registry import lookup

    set_malloc_trim_threshold(200)
    torch.set_num_threads(1)
    bundle = lookup.find_bundle(engine=engine)
    images = [simulate_fetal_head(1).pixels] * BATCH_SIZE
    runner_inputs = [
        (
            NetworkRunner(bundle, role, torch.device(device), full_precision=False),
            [crops.build_full_crop(pixels.shape, network.size).crop_image(pixels) for pixels in images],
        )
        for role, network in bundle.manifest.networks.items()
    ]
    return BATCH_SIZE / measure_seconds(
        lambda: [runner(inputs) for runner, inputs in runner_inputs], PASS_COUNT, warm_up=True
    )


def run_benchmark() -> Iterator[BenchmarkRow]:
    import torch

    if not torch.cuda.is_available():
        return
    for engine in ("ca-unet", "ac-fcn-asm"):
        rates = [measure_network_rate(engine, device) for device in ("cuda", "cpu")]
        yield BenchmarkRow(f"All networks of {engine}", "one CPU core", *rates, "images/s", 10, "higher")
    with TemporaryDirectory() as directory_name:
        exams = [write_exam(Path(directory_name, str(index))) for index in range(EXAM_COUNT)]
        rates = [measure_backlog_rate(exams, WORKER_COUNT, device) for device in ("cuda", "cpu")]
    operation = f"{WORKER_COUNT} one-thread Celery workers on a backlog"
    yield BenchmarkRow(operation, CPU_BASELINE, *rates, "exams/s", 10, "higher")
