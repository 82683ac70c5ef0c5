"""One line of the benchmarks' output."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import typer

SCALE_FACTOR = 10


@dataclass(frozen=True)
class BenchmarkRow:
    operation: str
    baseline_name: str
    """The peer or baseline; empty where the target is absolute."""
    value: float
    baseline_value: float | None
    unit: str
    target: float | None
    """The minimum `ratio` or, without a `baseline_value`, a limit in `unit`. None: no target."""
    better: Literal["lower", "higher"] = "lower"

    @property
    def ratio(self) -> float | None:
        """Above 1 if cavum is better than the baseline."""
        if self.baseline_value is None:
            return None
        return (
            self.baseline_value / self.value if self.better == "lower" else self.value / self.baseline_value
        )

    @property
    def meets_target(self) -> bool:
        if self.target is None:
            return True
        if self.ratio is not None:
            return self.ratio >= self.target
        return self.value <= self.target if self.better == "lower" else self.value >= self.target


def build_scaling_row(operation: str, base_s: float, scaled_s: float) -> BenchmarkRow:
    """Return the row of an `operation` at SCALE_FACTOR times the usual size; its budget scales linearly."""
    return BenchmarkRow(operation, "a tenth of the size", scaled_s, base_s, "s", 1 / SCALE_FACTOR)


def format_row(row: BenchmarkRow) -> str:
    text, bound, unit = f"{row.operation}: {row.value:.4g} {row.unit}", "at least", "x"
    if row.ratio is not None:
        text += f"; {row.baseline_name}: {row.baseline_value:.4g} {row.unit}; ratio {row.ratio:.3g}x"
    else:
        bound, unit = "at most" if row.better == "lower" else "at least", f" {row.unit}"
    if row.target is None:
        return f"{'':7}{text}"
    verdict, colour = ("met", "green") if row.meets_target else ("MISSED", "red")
    return f"{typer.style(f'{verdict:7}', colour)}{text} (target: {bound} {row.target:.4g}{unit})"


def print_rows(run_benchmark: Callable[[], Iterable[BenchmarkRow]]) -> bool:
    """Print each row as it is yielded, and return whether all met their targets."""
    all_targets_met = True
    for row in run_benchmark():
        typer.echo(format_row(row))
        all_targets_met &= row.meets_target
    return all_targets_met
