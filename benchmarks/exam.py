"""`cavum analyze` on whole exams, against DCMTK only decompressing them, and at ten times the size."""

import contextlib
import io
import json
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.exam_files import HEAD_STILL_COUNT, write_exam, write_head_loop
from benchmarks.row import SCALE_FACTOR, BenchmarkRow, build_scaling_row
from benchmarks.timing import measure_seconds
from tests import requirements
from worker.offline.runner import count_usable_cores

REPEAT_COUNT = 3
EXTRA_EXAM_COUNT = 3
LOOP_FRAME_COUNT = 300
# Peak memory may grow by at most a quarter at ten times the size.
MIN_MEMORY_RATIO = 0.8


def run_benchmark() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        output_directory = directory / "out"

        def measure_analyze_seconds(
            paths: list[Path], head_count: int, repeat_count: int = REPEAT_COUNT
        ) -> float:
            return measure_seconds(partial(_run_analyze, paths, output_directory, head_count), repeat_count)

        def measure_memory_row(label: str, base_paths: list[Path], scaled_paths: list[Path]) -> BenchmarkRow:
            sizes_mb = [
                _measure_peak_memory_mb(paths, output_directory) for paths in (scaled_paths, base_paths)
            ]
            return BenchmarkRow(
                f"{label}: peak memory", "a tenth of the size", *sizes_mb, "MB", MIN_MEMORY_RATIO
            )

        head_count = HEAD_STILL_COUNT + 1
        exam, *extra_exams = (write_exam(directory / str(index)) for index in range(1 + EXTRA_EXAM_COUNT))
        _run_analyze(exam, output_directory, head_count)
        exam_s = measure_analyze_seconds(exam, head_count)
        all_paths = [path for paths in (exam, *extra_exams) for path in paths]
        marginal_s = measure_analyze_seconds(all_paths, head_count * (1 + EXTRA_EXAM_COUNT)) - exam_s
        dcmtk_s = measure_seconds(partial(_decompress_with_dcmtk, exam, output_directory), REPEAT_COUNT)
        yield BenchmarkRow(
            "One more exam", "dcmdjpeg on all cores", marginal_s / EXTRA_EXAM_COUNT, dcmtk_s, "s", 5
        )

        label, large_exam = "An exam ten times the size", write_exam(directory / "large", SCALE_FACTOR)
        yield build_scaling_row(
            label, exam_s, measure_analyze_seconds(large_exam, SCALE_FACTOR * head_count, 1)
        )
        yield measure_memory_row(label, exam, large_exam)

        label = f"A loop of {SCALE_FACTOR * LOOP_FRAME_COUNT:,} frames"
        loops = [
            write_head_loop(directory / f"loop-{scale}", scale * LOOP_FRAME_COUNT)
            for scale in (1, SCALE_FACTOR)
        ]
        yield build_scaling_row(label, *(measure_analyze_seconds(loop, 1) for loop in loops))
        yield measure_memory_row(label, *loops)


def _run_analyze(paths: list[Path], output_directory: Path, expected_head_count: int) -> None:
    """Run the command in this process, including the loading of its model and the writing of results."""
    from worker.cli.analyze import analyze

    shutil.rmtree(output_directory, ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        analyze(paths, out=output_directory, as_json=True)
    studies = json.loads(stdout.getvalue())["studies"]
    head_count = sum(image["status"] == "measured" for study in studies for image in study["images"])
    if head_count < 0.85 * expected_head_count:
        raise RuntimeError(f"only {head_count} of {expected_head_count} heads were measured")


def _decompress_with_dcmtk(paths: Sequence[Path], output_directory: Path) -> None:
    program = requirements.require_program("dcmdjpeg")
    output_directory.mkdir(exist_ok=True)

    def decompress_file(path: Path) -> None:
        subprocess.run([program, path, output_directory / path.name], check=True)
        (output_directory / path.name).unlink()

    with ThreadPoolExecutor(count_usable_cores()) as pool:
        list(pool.map(decompress_file, sorted(paths, key=lambda path: -path.stat().st_size)))


def _measure_peak_memory_mb(paths: Sequence[Path], output_directory: Path) -> float:
    """Poll VmHWM. The `ru_maxrss` of a child starts at the size of this process."""
    command = [requirements.CAVUM, "analyze", *paths, "--out", output_directory, "--json"]
    peak_kb = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            fields = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak_kb = int(fields[0]) if fields else peak_kb
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"cavum analyze exited with status {process.returncode}")
    return peak_kb * 1024 / 1e6
