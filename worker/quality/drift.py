"""Finds the point at which a scanner's series of per-study values changed, if it did."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MIN_BASELINE_COUNT, MIN_RECENT_COUNT = 30, 15
THRESHOLD_Z = 5.0
"""High, because every split of every indicator of every scanner is tested again after each study."""
WINSORISING_SD_COUNT = 3
SD_PER_MAD = 1.4826


@dataclass(frozen=True)
class Change:
    index: int
    """The index of the first value after the change."""
    before: float
    after: float


def find_level_change(values: NDArray[np.float64], min_difference: float) -> Change | None:
    """Return the change in median with the largest t statistic, if that exceeds `THRESHOLD_Z`."""
    splits = _list_splits(values)
    if not splits.size:
        return None
    # Winsorised, so that a few abnormal fetuses are not taken for a change.
    median = np.median(values)
    spread = max(SD_PER_MAD * np.median(np.abs(values - median)), min_difference / 4)
    clipped_values = np.clip(values - median, -WINSORISING_SD_COUNT * spread, WINSORISING_SD_COUNT * spread)
    before_means, after_means = _compute_split_means(clipped_values, splits)
    weights = splits * (len(values) - splits) / len(values)
    explained_sums = weights * (after_means - before_means) ** 2
    residual_variances = (len(values) * clipped_values.var() - explained_sums) / (len(values) - 2)
    scores = np.sqrt(explained_sums / np.maximum(residual_variances, 1e-12))
    index = int(splits[scores.argmax()])
    change = Change(index, float(np.median(values[:index])), float(np.median(values[index:])))
    return (
        change
        if scores.max() >= THRESHOLD_Z and abs(change.after - change.before) >= min_difference
        else None
    )


def find_rate_change(values: NDArray[np.float64], min_difference: float) -> Change | None:
    """Like `find_level_change` for values from 0 to 1, by a binomial likelihood ratio.

    A t statistic would raise false alarms on a rare event, such as a flag.
    """
    splits = _list_splits(values)
    if not splits.size:
        return None
    before_rates, after_rates = _compute_split_means(values, splits)
    split_entropies = splits * _compute_entropy(before_rates) + (len(values) - splits) * _compute_entropy(
        after_rates
    )
    deviances = 2 * (len(values) * _compute_entropy(values.mean(keepdims=True)) - split_entropies)
    best_index = deviances.argmax()
    change = Change(int(splits[best_index]), float(before_rates[best_index]), float(after_rates[best_index]))
    is_significant = deviances[best_index] >= THRESHOLD_Z**2
    return change if is_significant and abs(change.after - change.before) >= min_difference else None


def _list_splits(values: NDArray[np.float64]) -> NDArray[np.int_]:
    return np.arange(MIN_BASELINE_COUNT, len(values) - MIN_RECENT_COUNT + 1)


def _compute_split_means(
    values: NDArray[np.float64], splits: NDArray[np.int_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    sums = values.cumsum()[splits - 1]
    return sums / splits, (values.sum() - sums) / (len(values) - splits)


def _compute_entropy(rates: NDArray[np.float64]) -> NDArray[np.float64]:
    rates = np.clip(rates, 1e-12, 1 - 1e-12)
    return -rates * np.log(rates) - (1 - rates) * np.log(1 - rates)
