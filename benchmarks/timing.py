"""Timing of one operation."""

import statistics
import time
from collections.abc import Callable


def measure_seconds(
    operation: Callable[[], object], repeat_count: int = 1, *, warm_up: bool = False
) -> float:
    """Return the median duration of `repeat_count` calls. With `warm_up`, an untimed call precedes them."""
    if warm_up:
        operation()
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)
