"""The evaluation of the default model, on 3 and on 30 simulated heads."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.row import SCALE_FACTOR, BenchmarkRow, build_scaling_row
from benchmarks.timing import measure_seconds

HEAD_COUNT = 3


def run_benchmark() -> Iterator[BenchmarkRow]:
    from models.analyser import Analyser
    from models.registry import lookup
    from training.data.simulated import simulate_cases
    from training.evaluation.axial_report import evaluate_axial

    cases, analyser = simulate_cases("fetal-head", HEAD_COUNT, "test"), Analyser(lookup.find_bundle())
    with TemporaryDirectory() as directory:
        usual_s = measure_seconds(partial(evaluate_axial, analyser, cases, Path(directory)), warm_up=True)
        scaled_s = measure_seconds(partial(evaluate_axial, analyser, cases * SCALE_FACTOR, Path(directory)))
    yield build_scaling_row(
        f"Evaluating {HEAD_COUNT * SCALE_FACTOR} heads and their edits", usual_s, scaled_s
    )
