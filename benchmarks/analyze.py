"""`cavum analyze` on simulated images, against the paper's network, playback time and a cold start."""

import contextlib
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks.row import BenchmarkRow
from benchmarks.timing import measure_seconds
from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import build_jpeg_cine, save_dataset
from training.simulator import SimulatedImage, simulate_fetal_head, simulate_non_head

ROWS, COLUMNS = 852, 1136
SHORT_RUN_IMAGE_COUNT, LONG_RUN_IMAGE_COUNT = 16, 112
CINE_FRAME_COUNT, FRAMES_PER_SECOND = 200, 30
REPEAT_COUNT = 3
# glibc then reuses freed memory, so that page faults do not slow the baseline.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


def run_benchmark() -> Iterator[BenchmarkRow]:
    command = [sys.executable, "-m", "benchmarks.paper_unet"]
    unet_ms = float(subprocess.check_output(command, env=os.environ | ALLOCATOR_ENVIRONMENT))
    heads = [_resize_to_full_size(simulate_fetal_head(seed)) for seed in range(SHORT_RUN_IMAGE_COUNT)]
    non_heads = [_resize_to_full_size(simulate_non_head(seed)) for seed in range(SHORT_RUN_IMAGE_COUNT)]
    with tempfile.TemporaryDirectory() as directory_name:
        directory, unet_label = Path(directory_name), "one pass of the paper's U-net"
        measure_marginal_ms = partial(_measure_marginal_ms, output_directory=directory / "out")

        head_paths = _write_files(directory / "heads", heads, images_per_study=SHORT_RUN_IMAGE_COUNT)
        head_ms = measure_marginal_ms(head_paths)
        operation = f"One more head image, in studies of {SHORT_RUN_IMAGE_COUNT}"
        yield BenchmarkRow(operation, unet_label, head_ms, unet_ms, "ms", 120)
        ac_fcn_ms = measure_marginal_ms(head_paths, engine="ac-fcn-asm")
        yield BenchmarkRow(
            "One more head image by AC-FCN + ASM", "by CA-Unet", ac_fcn_ms, head_ms, "ms", 1 / 3
        )
        paths = _write_files(directory / "non-heads", non_heads, images_per_study=SHORT_RUN_IMAGE_COUNT)
        non_head_ms = measure_marginal_ms(paths, expected_status="not-applicable")
        yield BenchmarkRow("One more image that is not a head", "a head image", non_head_ms, head_ms, "ms", 4)
        single_ms = measure_marginal_ms(_write_files(directory / "single", heads, images_per_study=1))
        yield BenchmarkRow(
            "One more head image, a study of its own", unet_label, single_ms, unet_ms, "ms", 40
        )

        cine = save_dataset(
            build_jpeg_cine(_build_cine_frames(heads[0][0]), heads[0][1]), directory / "cine.dcm"
        )
        cine_s = measure_seconds(partial(_run_analyze, [cine], directory / "out", "measured"), REPEAT_COUNT)
        playing_s = CINE_FRAME_COUNT / FRAMES_PER_SECOND
        yield BenchmarkRow(f"A {CINE_FRAME_COUNT}-frame JPEG cine", "playing it", cine_s, playing_s, "s", 3)
        cold_start_s = measure_seconds(
            partial(_run_cavum, "analyze", head_paths[0], "--out", directory / "out"), REPEAT_COUNT
        )
        yield BenchmarkRow("One image from a cold start", "", cold_start_s, None, "s", 3)
    help_s = measure_seconds(partial(_run_cavum, "--help"), REPEAT_COUNT)
    yield BenchmarkRow("cavum --help", "", help_s, None, "s", 0.4)


def _run_cavum(*arguments: str | Path) -> None:
    subprocess.run([requirements.CAVUM, *arguments], check=True, capture_output=True)


def _resize_to_full_size(image: SimulatedImage) -> tuple[NDArray[np.uint8], float]:
    rows, columns = image.pixels.shape
    scale = min(ROWS / rows, COLUMNS / columns)
    pixels = cv2.warpAffine(image.pixels, np.eye(2, 3) * scale, (COLUMNS, ROWS))
    return pixels, image.mm_per_pixel / scale


def _write_files(
    directory: Path, images: list[tuple[NDArray[np.uint8], float]], images_per_study: int
) -> list[Path]:
    """Write uncompressed RGB files of 2.9 MB each, as scanners send them."""
    directory.mkdir()
    paths = []
    for index in range(LONG_RUN_IMAGE_COUNT):
        pixels, mm_per_pixel = images[index % len(images)]
        study = {"StudyInstanceUID": f"2.25.{index // images_per_study + 1}", "InstanceNumber": index}
        paths.append(
            save_dataset(
                build_ultrasound_instance(np.dstack([pixels] * 3), mm_per_pixel, **study),
                directory / f"{index}.dcm",
            )
        )
    return paths


def _build_cine_frames(pixels: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    """Return frames that all show the head, slightly shifted, so that screening skips none."""
    return [np.roll(pixels, round(10 * np.sin(index / 15)), axis=1) for index in range(CINE_FRAME_COUNT)]


def _run_analyze(
    paths: list[Path], output_directory: Path, expected_status: str, engine: str | None = None
) -> None:
    """Run the command in this process, including the loading of its model."""
    from worker.cli.analyze import analyze

    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        analyze(paths, out=output_directory, as_json=True, engine=engine)
    statuses = [
        image["status"] for study in json.loads(stdout.getvalue())["studies"] for image in study["images"]
    ]
    if statuses.count(expected_status) < 0.9 * len(paths):
        raise RuntimeError(
            f"only {statuses.count(expected_status)} of {len(paths)} images were {expected_status}"
        )


def _measure_marginal_ms(
    paths: list[Path], output_directory: Path, expected_status: str = "measured", engine: str | None = None
) -> float:
    """Return the time for each extra image of a long run over a short one, which excludes start-up."""
    output_indices = itertools.count()

    def analyse_first_paths(count: int) -> None:
        _run_analyze(paths[:count], output_directory / str(next(output_indices)), expected_status, engine)

    short_run_s = measure_seconds(
        partial(analyse_first_paths, SHORT_RUN_IMAGE_COUNT), REPEAT_COUNT, warm_up=True
    )
    long_run_s = measure_seconds(partial(analyse_first_paths, LONG_RUN_IMAGE_COUNT), REPEAT_COUNT)
    shutil.rmtree(output_directory, ignore_errors=True)
    return 1000 * (long_run_s - short_run_s) / (LONG_RUN_IMAGE_COUNT - SHORT_RUN_IMAGE_COUNT)
