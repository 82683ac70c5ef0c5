"""A linear chart axis whose ends and ticks are round numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]
    start: float
    end: float
    """`start` and `end` are the drawing coordinates of the first and last tick."""

    @classmethod
    def fit(cls, values: Iterable[float], start: float, end: float, interval_count: int = 5) -> Self:
        """Return an axis that covers `values` in about `interval_count` steps of 1, 2 or 5 times 10^n."""
        low, *_, high = sorted([*values] * 2)
        min_step = (high - low or abs(high) or 1) / (interval_count + 1)
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
        first_index = math.floor(round(low / step, 9))
        last_index = max(math.ceil(round(high / step, 9)), first_index + 1)
        return cls(tuple(round(index * step, 9) for index in range(first_index, last_index + 1)), start, end)

    def project(self, value: float) -> float:
        """Return the drawing coordinate of `value`."""
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + fraction * (self.end - self.start), 1)
