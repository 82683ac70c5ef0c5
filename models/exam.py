"""The inputs of the reporting rules other than findings: clinical context, limits and charts."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from models.charts import DEFAULT_CHARTS, Chart, TableChart

# Settings import this module, and must not import NumPy.
if TYPE_CHECKING:
    from models.findings import Findings

AgeSource = Literal["scanner-report", "image-header"]
PLAUSIBLE_AGE_DAYS = (8 * 7, 44 * 7)


@dataclass(frozen=True)
class GestationalAge:
    """A clinical age on the day of the exam: from the LMP or the EDD, never from biometry."""

    days: int
    source: AgeSource

    @property
    def weeks(self) -> float:
        return self.days / 7


@dataclass(frozen=True)
class ClinicalContext:
    """What is known about an exam besides its pixels."""

    age: GestationalAge | None = None
    scanner_biometry: dict[str, dict[str, float]] = field(default_factory=dict)
    """The sonographer's head measurements, by fetus label ("" if unlabelled) and measurement name."""
    fetus_count: int = 1
    """The minimum number of fetuses that the headers or the scanner's report state."""
    expects_head: bool = False
    notes: tuple[str, ...] = ()
    """Statements about the context, such as why an LMP was ignored."""


@dataclass(frozen=True)
class Standards:
    """A site's limits and charts. They are stored with each result, so that a review applies the same."""

    csp_z_limit: float = 3.0
    head_z_limit: float = 3.0
    min_cephalic_index: float = 0.68
    max_cephalic_index: float = 0.95
    ventricle_wide_mm: float = 10.0
    scanner_difference_percent: float = 8.0
    charts: dict[str, TableChart] = field(default_factory=dict)
    """Replacements for `DEFAULT_CHARTS`, by measurement name."""

    def get_chart(self, measurement: str) -> Chart:
        return self.charts.get(measurement) or DEFAULT_CHARTS[measurement]


@dataclass(frozen=True)
class ExamImage:
    """One image's findings, with what its header or a reviewer says about it."""

    findings: Findings
    fetus: str | None = None
    corrected: tuple[str, ...] = ()
    """The measurements that a reviewer placed. They are reported whatever the plane."""
    deciding: bool = False
    """Whether a reviewer chose it as the deciding image for the CSP."""
    csp_absent: bool = False
    """Whether a reviewer asserted on this image that the CSP is absent."""
    is_loop: bool = False
    """Whether it represents several frames."""


ImagesByIndex = dict[int, ExamImage]
