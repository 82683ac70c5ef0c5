"""Evaluation of a generic task's model, through the entry point that serving uses."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from models.analyser import Analyser
from models.findings import Findings, InputImage
from models.imaging.geometry import compute_area
from models.tasks.rules import TaskRules, get_task
from training.data.case import Case, DataError
from training.evaluation.metrics import (
    bootstrap_by_patient,
    compute_boundary_distances,
    compute_overlap,
    rasterise_outlines,
)
from training.samplers.labels import OTHER, label_cases_for_task, list_map_names

BATCH_SIZE = 16
LABEL_SOURCES = {"people": "real", "model": "model-labelled", "simulation": "simulated"}


def measure_structure_metrics(
    task: TaskRules, name: str, case: Case, findings: Findings, shape: tuple[int, ...]
) -> Iterator[tuple[str, float]]:
    """Yield (metric, value) pairs for the structure `name` in one image."""
    truths, outline = case.shapes[name], findings.get_outline(name)
    if not truths:
        yield f"{name}: reported missing when absent", name in findings.missing
        return
    yield f"{name}: reported missing when there", name in findings.missing
    overlap = compute_overlap(
        rasterise_outlines([outline.points] if outline else [], shape), rasterise_outlines(truths, shape)
    )
    yield f"{name}: Dice", overlap.dice
    yield f"{name}: Jaccard", overlap.jaccard
    truth, scale = max(truths, key=compute_area), case.mm_per_pixel
    if outline:
        distances = compute_boundary_distances(np.array(outline.points), truth)
        unit = "mm" if scale else "pixels"
        yield f"{name}: boundary distance, {unit}", distances.mean * (scale or 1)
        yield f"{name}: Hausdorff 95, {unit}", distances.hausdorff_95 * (scale or 1)
    if scale and (sizes := task.measure(name, truth, scale).sizes):
        yield f"{name}: measured", sizes.keys() <= findings.measurements.keys()
        for key in (key for key in sizes if key in findings.measurements):
            yield f"{key}: error, percent", 100 * abs(findings.measurements[key] / sizes[key] - 1)


def iterate_observations(analyser: Analyser, cases: Sequence[Case]) -> Iterator[tuple[Case, str, float]]:
    manifest = analyser.bundle.manifest
    task = get_task(manifest.task)
    for batch in batched(cases, BATCH_SIZE, strict=False):
        images = [
            InputImage(case.read(), (case.mm_per_pixel,) * 2 if case.mm_per_pixel else None) for case in batch
        ]
        for case, image, findings in zip(batch, images, analyser.analyse(images), strict=True):
            is_accepted = findings.status != "not-applicable"
            metrics = [
                (
                    "other pictures taken" if case.plane == OTHER else "pictures of the task taken",
                    float(is_accepted),
                )
            ]
            for name in (name for name in manifest.structures if name in case.shapes):
                metrics += measure_structure_metrics(task, name, case, findings, image.pixels.shape)
            yield from (
                (case, f"{LABEL_SOURCES[case.labelled_by]}, {metric}", float(value))
                for metric, value in metrics
            )


def evaluate_generic(analyser: Analyser, cases: Sequence[Case], output_directory: Path) -> dict[str, float]:
    """Write report.md and the per-image images.csv, and return each metric's mean."""
    manifest, identity = analyser.bundle.manifest, analyser.identity
    task_cases = label_cases_for_task(manifest.task, list_map_names(manifest), cases)
    if not task_cases:
        raise DataError(
            f"no image is labelled for {', '.join(manifest.structures)}, or as showing something else"
        )
    rows = list(iterate_observations(analyser, task_cases))
    values_by_metric = defaultdict(list)
    for case, metric, value in rows:
        values_by_metric[metric].append((case.patient, value))
    estimates = {
        metric: bootstrap_by_patient(values_by_metric[metric]) for metric in sorted(values_by_metric)
    }

    output_directory.mkdir(parents=True, exist_ok=True)
    with (output_directory / "images.csv").open("w", newline="", encoding="utf-8") as file:
        # The "./" prefix prevents a spreadsheet from evaluating a file name as a formula.
        csv_rows = ((f"./{case.name}", metric, round(value, 4)) for case, metric, value in rows)
        csv.writer(file).writerows([("file", "figure", "value"), *csv_rows])
    lines = [
        f"# {identity.name} {identity.version}\n",
        f"Task {identity.task}, engine {identity.engine}, {len(task_cases)} images.",
        "A miss counts as 0 in Dice and Jaccard.",
        "Shares are from 0 to 1, and intervals are 95%, by bootstrap over patients.\n",
        "| Figure | Mean | Interval | Images |\n| --- | --- | --- | --- |",
        *(
            f"| {name} | {estimate.value:.3f} | {estimate.low:.3f} to {estimate.high:.3f} "
            f"| {estimate.count} |"
            for name, estimate in estimates.items()
        ),
    ]
    (output_directory / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return {metric: estimate.value for metric, estimate in estimates.items()}
