"""Reads a site's reference chart from a CSV file."""

import codecs
import csv
import io
import math
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from models.charts import DEFAULT_CHARTS, Axis, TableChart, compute_score
from models.tasks.definitions import CSP_WIDTH

AXIS_RANGES: dict[Axis, tuple[float, float]] = {"age_weeks": (4, 45), "bpd_mm": (10, 120)}
MAX_FILE_BYTES = 1 << 16
MAX_MEAN_RATIO = 2
"""A mean further than this factor from the default chart's is in another unit, or of another measurement."""


def read_chart(path: Path, name: str, measurement: str) -> TableChart:
    """Read the columns `age_weeks` (or `bpd_mm`, for the CSP), `mean_mm` and `sd_mm`. Raises `ValueError`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 10} kB")
        chart = _parse_chart(data, name, measurement)
        _check_magnitude(chart, measurement)
    except OSError as error:
        raise ValueError(f"the chart {path} cannot be read: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"the chart {path} cannot be used: {error}") from error
    return chart


def _parse_chart(data: bytes, name: str, measurement: str) -> TableChart:
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf_16 else "utf-8-sig", errors="replace")
    header_line = next((line for line in text.splitlines() if "mean" in line.lower()), "")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=max(",;\t", key=header_line.count))
    records = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    header = [re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in (records[0][1] if records else ())]
    allowed_axes: list[Axis] = ["bpd_mm", "age_weeks"] if measurement == CSP_WIDTH else ["age_weeks"]
    axes = [axis for axis in allowed_axes if axis in header]
    columns = [*axes, "mean_mm", "sd_mm"]
    if len(axes) != 1 or any(header.count(column) != 1 for column in columns):
        raise ValueError(
            f"its first line must name {' or '.join(allowed_axes)}, mean_mm and sd_mm, once each"
        )

    rows = []
    for line_number, cells in records[1:]:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(f"line {line_number} has more cells than the first line")
        record = dict(zip(header, cells, strict=False))
        x, mean_mm, sd_mm = (_parse_number(record.get(column, ""), column, line_number) for column in columns)
        low, high = AXIS_RANGES[axes[0]]
        if not low <= x <= high:
            raise ValueError(f"line {line_number}: {axes[0]} must be from {low} to {high}, not {x:g}")
        if not 0 < sd_mm < mean_mm:
            raise ValueError(f"line {line_number}: sd_mm must be above 0 and below mean_mm, not {sd_mm:g}")
        rows.append((x, mean_mm, sd_mm))
    rows = sorted(set(rows))
    if len(rows) < 2:
        raise ValueError("the file needs at least two rows")
    for row, next_row in pairwise(rows):
        if row[0] == next_row[0]:
            raise ValueError(f"two different rows have {axes[0]} {row[0]:g}")
    return TableChart(name, axes[0], tuple(rows))


def _parse_number(cell: str, column: str, line_number: int) -> float:
    """Parse `cell`. No value reaches 1,000, so a comma can only be a decimal mark."""
    with suppress(ValueError):
        if math.isfinite(value := float(cell.replace(",", "."))):
            return value
    raise ValueError(f"line {line_number}: {column} must be a number, not {cell.strip()!r}")


def _check_magnitude(chart: TableChart, measurement: str) -> None:
    default = DEFAULT_CHARTS[measurement]
    for x, mean_mm, _ in chart.rows:
        # A CSP chart by age is compared at the mean BPD of that age.
        if chart.axis != default.axis:
            bpd = compute_score(DEFAULT_CHARTS["bpd_mm"], x, 0)
            score = bpd and compute_score(default, bpd.expected, mean_mm)
        else:
            score = compute_score(default, x, mean_mm)
        if score and not 1 / MAX_MEAN_RATIO < mean_mm / score.expected < MAX_MEAN_RATIO:
            raise ValueError(
                f"mean_mm at {chart.axis} {x:g} is {mean_mm:g}, but {measurement} is about"
                f" {score.expected:g} there"
            )
