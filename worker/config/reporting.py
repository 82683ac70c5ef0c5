"""The `[reporting]` settings: the limits and charts from which flags are raised."""

from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from models.chart_file import read_chart
from models.charts import DEFAULT_CHARTS
from models.exam import Standards
from worker.config.base import Name, Section


class ChartFile(Section):
    file: Path
    """A CSV file. A relative path starts at the settings file's directory."""
    name: Name | None = None
    """What reports call the chart. Default: the file's name without its extension."""


class ReportingSettings(Section):
    csp_z_limit: float = Field(Standards.csp_z_limit, gt=0)
    """The z-score, either way, from which the CSP width is flagged for the head's size."""
    head_z_limit: float = Field(Standards.head_z_limit, gt=0)
    """The z-score, either way, from which the HC is flagged for the clinical age."""
    min_cephalic_index: float = Field(Standards.min_cephalic_index, ge=0, le=2)
    max_cephalic_index: float = Field(Standards.max_cephalic_index, ge=0, le=2)
    """BPD / OFD outside these two is flagged `head-shape`."""
    ventricle_wide_mm: float = Field(Standards.ventricle_wide_mm, gt=0)
    scanner_difference_percent: float = Field(Standards.scanner_difference_percent, ge=1)
    """The difference from the scanner's HC or BPD beyond which the study is flagged."""
    charts: dict[str, ChartFile] = Field(default_factory=dict)
    """The site's own charts, by measurement name."""

    @cached_property
    def standards(self) -> Standards:
        charts = {
            measurement: read_chart(chart.file, chart.name or chart.file.stem, measurement)
            for measurement, chart in self.charts.items()
        }
        return Standards(**self.model_dump(exclude={"charts"}), charts=charts)

    @model_validator(mode="after")
    def _validate_standards(self) -> Self:
        if unknown_names := self.charts.keys() - DEFAULT_CHARTS.keys():
            raise ValueError(f"charts.{min(unknown_names)} is not one of {', '.join(DEFAULT_CHARTS)}")
        # This reads the charts, so that an invalid file fails at startup and not during a report.
        standards = self.standards
        if standards.min_cephalic_index >= standards.max_cephalic_index:
            raise ValueError(
                f"min_cephalic_index ({self.min_cephalic_index:g}) must be below"
                f" max_cephalic_index ({self.max_cephalic_index:g})"
            )
        return self
