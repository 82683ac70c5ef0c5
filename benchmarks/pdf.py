"""The PDF report of a study, at the usual size and ten times it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.exam_files import COLUMNS, HEAD_STILL_COUNT, STILL_COUNT
from benchmarks.row import SCALE_FACTOR, BenchmarkRow, build_scaling_row
from benchmarks.timing import measure_seconds
from tests.studies import write_image_file
from worker.pipeline.analysis import analyse_files, load_analysers
from worker.pipeline.outputs import write_results
from worker.pipeline.study_result import conclude_study


def run_benchmark() -> Iterator[BenchmarkRow]:
    """Time `write_results`, which is how both `cavum analyze` and the service write it."""
    widths_mm = ([5.5] * HEAD_STILL_COUNT + [None] * (STILL_COUNT - HEAD_STILL_COUNT)) * SCALE_FACTOR
    with TemporaryDirectory() as directory_name:
        paths = [
            write_image_file(Path(directory_name), "2.25.1", width_mm, COLUMNS, jpeg=True)
            for width_mm in widths_mm
        ]
        results, sources = analyse_files(paths, load_analysers()), {path.stem: path for path in paths}
        durations_s = [
            measure_seconds(
                partial(write_results, conclude_study(results[:count]), sources, {"pdf"}), 5, warm_up=True
            )
            for count in (STILL_COUNT, len(results))
        ]
    yield build_scaling_row(f"The PDF of a study of {len(results)} images", *durations_s)
