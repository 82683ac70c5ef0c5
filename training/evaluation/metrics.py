"""Segmentation and classification metrics, and bootstrap intervals."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from dicom_io.results.raster import fill_polygon
from models.imaging.geometry import Points, resample_polygon

Observations = Iterator[tuple[str, ArrayLike]]
"""Values, each with the name of the metric that it counts towards."""
Mask = NDArray[np.bool_]
BOOTSTRAP_RESAMPLES = 1000


def rasterise_outlines(outlines: Iterable[ArrayLike], shape: tuple[int, ...]) -> Mask:
    """Return the mask of pixels whose centres are inside any outline, as in a SEG."""
    mask = np.zeros(shape[:2], np.uint8)
    for outline in outlines:
        fill_polygon(mask, outline)
    return mask.view(bool)


@dataclass(frozen=True)
class Overlap:
    precision: float
    recall: float
    dice: float

    @property
    def jaccard(self) -> float:
        return self.dice / (2 - self.dice)


def compute_overlap(predicted_mask: Mask, expected_mask: Mask) -> Overlap:
    """Return precision, recall and Dice, which are 0 for an empty prediction. On labels, Dice is F1."""
    intersection_count, predicted_count, expected_count = (
        int(np.count_nonzero(mask))
        for mask in (predicted_mask & expected_mask, predicted_mask, expected_mask)
    )
    return Overlap(
        intersection_count / max(predicted_count, 1),
        intersection_count / max(expected_count, 1),
        2 * intersection_count / max(predicted_count + expected_count, 1),
    )


@dataclass(frozen=True)
class Distances:
    hausdorff: float
    hausdorff_95: float
    mean: float
    """The mean of the two directed mean distances."""


def compute_boundary_distances(predicted: Points, expected: Points) -> Distances:
    """Return the symmetric distances between two outlines, in the outlines' unit."""
    predicted_points, expected_points = resample_polygon(predicted, 600), resample_polygon(expected, 600)
    distances = np.concatenate(
        [
            KDTree(expected_points).query(predicted_points)[0],
            KDTree(predicted_points).query(expected_points)[0],
        ]
    )
    return Distances(float(distances.max()), float(np.percentile(distances, 95)), float(distances.mean()))


def compute_roc(scores: ArrayLike, truths: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the false and true positive rates at each threshold."""
    score_array, is_positive = np.asarray(scores), np.asarray(truths, bool)
    predicted_positive = score_array >= np.concatenate([[np.inf], np.unique(score_array)[::-1]])[:, None]
    return predicted_positive[:, ~is_positive].mean(1), predicted_positive[:, is_positive].mean(1)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int


def bootstrap_by_patient(
    observations: Sequence[tuple[str, ArrayLike]], statistic: Callable[[NDArray[np.float64]], float] = np.mean
) -> Estimate:
    """Return `statistic` with a 95% interval, resampling patients because their images are correlated."""
    patients = np.unique([patient for patient, _ in observations], return_inverse=True)[1]
    values = np.array([value for _, value in observations], float)
    patient_count, rng = patients.max() + 1, np.random.default_rng(0)
    draws = rng.multinomial(patient_count, np.full(patient_count, 1 / patient_count), BOOTSTRAP_RESAMPLES)
    low, high = np.percentile(
        [statistic(values.repeat(multiplicities[patients], 0)) for multiplicities in draws], [2.5, 97.5]
    )
    return Estimate(float(statistic(values)), float(low), float(high), len(values))
