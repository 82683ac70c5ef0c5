"""The papers' metrics, and their Markdown tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from models.imaging.crops import GreyImage
from models.imaging.geometry import Points, compute_area, resample_polygon
from training.data.case import Case
from training.evaluation.metrics import (
    Overlap,
    bootstrap_by_patient,
    compute_boundary_distances,
    compute_overlap,
    rasterise_outlines,
)

OCCLUDED_FRACTION = 0.15


@dataclass(frozen=True)
class Score:
    patient: str
    overlap: Overlap
    distance: float
    """Mean boundary distance in image pixels; NaN if there was no prediction."""
    hausdorff: float


@dataclass(frozen=True)
class MethodResult:
    name: str
    parameter_count: int
    original_scores: list[Score] = field(default_factory=list)
    occluded_scores: list[Score] = field(default_factory=list)
    durations_s: list[float] = field(default_factory=list)


def occlude_boundary(pixels: GreyImage, outline: Points, rng: np.random.Generator) -> GreyImage:
    """Return `pixels` with two sections of `outline` set to black, to imitate acoustic shadows."""
    thickness = max(round(0.25 * compute_area(outline) ** 0.5), 1)
    points, gain = resample_polygon(outline, 100).astype(np.int32), np.ones(pixels.shape, np.float32)
    for start in rng.integers(100) + np.array([0, rng.integers(30, 70)]):
        cv2.polylines(
            gain, [np.roll(points, start, 0)[: round(100 * OCCLUDED_FRACTION)]], False, 0, thickness
        )
    return (pixels * cv2.blur(gain, (thickness // 3 + 1,) * 2)).astype(np.uint8)


def score_outline(case: Case, predicted: Points | None, truth: Points, shape: tuple[int, ...]) -> Score:
    if predicted is None:
        return Score(case.patient, Overlap(0, 0, 0), math.nan, math.nan)
    distances = compute_boundary_distances(predicted, truth)
    overlap = compute_overlap(rasterise_outlines([predicted], shape), rasterise_outlines([truth], shape))
    return Score(case.patient, overlap, distances.mean, distances.hausdorff)


def format_mean(values: Sequence[float], digits: int = 4) -> str:
    finite_values = [value for value in values if not math.isnan(value)]
    return f"{np.mean(finite_values):.{digits}f}" if finite_values else ""


def summarise_scores(scores: Sequence[Score]) -> dict[str, str]:
    """Return one table row.

    A miss counts as 0 in overlaps and is left out of distances. Conformity is that of the mean Dice.
    """
    dice = bootstrap_by_patient([(score.patient, score.overlap.dice) for score in scores])
    return {
        "Dice (95% interval)": f"{dice.value:.4f} ({dice.low:.3f} to {dice.high:.3f})",
        "Jaccard": format_mean([score.overlap.jaccard for score in scores]),
        "Conformity": f"{3 - 2 / dice.value:.4f}" if dice.value else "",
        "Precision": format_mean([score.overlap.precision for score in scores], 3),
        "Recall": format_mean([score.overlap.recall for score in scores], 3),
        "Boundary, px": format_mean([score.distance for score in scores], 2),
        "Hausdorff, px": format_mean([score.hausdorff for score in scores], 1),
        "Missed": str(sum(math.isnan(score.distance) for score in scores)),
    }


def format_table(rows: Sequence[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_report(results: Sequence[MethodResult]) -> str:
    """Return the tables for the original and the occluded images as Markdown."""
    original_rows = [
        {"Method": result.name}
        | summarise_scores(result.original_scores)
        | {
            "Parameters": f"{result.parameter_count:,}",
            "CPU ms": f"{1000 * np.median(result.durations_s):.1f}",
        }
        for result in results
    ]
    occluded_rows = [{"Method": result.name} | summarise_scores(result.occluded_scores) for result in results]
    return (
        f"{len(results[0].original_scores)} held-out images\n\n{format_table(original_rows)}\n\n"
        f"The same, with {2 * OCCLUDED_FRACTION:.0%} of the boundary blanked\n\n"
        f"{format_table(occluded_rows)}\n"
    )
