"""Writing a SEG from cached templates, against building it with highdicom for each image."""

import io
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

from benchmarks.row import BenchmarkRow
from dicom_io.instance import Instance
from dicom_io.results.raster import fill_polygon
from dicom_io.results.sop_common import PLACEHOLDER_ARGUMENTS
from dicom_io.ultrasound_builder import build_ultrasound_instance
from training.simulator import simulate_fetal_head
from worker.pipeline.analysis import analyse_files, load_analysers
from worker.pipeline.image_result import ImageResult
from worker.pipeline.outputs import write_segmentation


def write_with_highdicom(image: ImageResult, source: pydicom.Dataset) -> None:
    outlines, structure = image.findings.outlines, codes.SCT.AnatomicalStructure
    masks = np.zeros((len(outlines), image.rows, image.columns), np.uint8)
    for mask, outline in zip(masks, outlines, strict=True):
        fill_polygon(mask, outline.points)
    hd.seg.Segmentation(
        [source],
        np.moveaxis(masks, 0, -1)[np.newaxis],
        "BINARY",
        [
            hd.seg.SegmentDescription(number, outline.structure, structure, structure, "MANUAL")
            for number, outline in enumerate(outlines, 1)
        ],
        manufacturer_model_name="benchmark",
        software_versions="1",
        device_serial_number="0",
        **PLACEHOLDER_ARGUMENTS,
    ).save_as(io.BytesIO())


def measure_fastest_ms(function: Callable[[], object]) -> float:
    """Return the fastest of 20 calls, which excludes building the templates."""
    return 1000 * min(timeit.repeat(function, number=1, repeat=20))


def run_benchmark() -> list[BenchmarkRow]:
    head = simulate_fetal_head(3, 5.0, 200.0)
    dataset = build_ultrasound_instance(head.pixels, head.mm_per_pixel)
    with tempfile.TemporaryDirectory() as directory:
        dataset.save_as(path := Path(directory, "head.dcm"), enforce_file_format=True)
        source = Instance(path)
        (image,) = analyse_files([source], load_analysers())[0].images
        template_ms = measure_fastest_ms(lambda: write_segmentation([image], source))
    highdicom_ms = measure_fastest_ms(lambda: write_with_highdicom(image, dataset))
    return [BenchmarkRow("Write a SEG", "highdicom for each image", template_ms, highdicom_ms, "ms", 2)]
