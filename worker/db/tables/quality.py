"""Values copied from each study's results, so that statistics need not parse them.

A change here needs a migration.
"""

from datetime import date
from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from worker.db.types import Base

INDICATOR_COLUMNS = (
    "measured_fraction",
    "csp_z",
    "hc_z",
    "scanner_hc_ratio",
    "undated_hc_mm",
    "flagged",
    "corrected",
)


class StudySummary(Base):
    """Unless stated, the columns describe the latest automatic result, whatever a reviewer did with it."""

    __tablename__ = "study_summaries"
    # A covering index: the Quality page reads no table row.
    __table_args__ = (
        Index("ix_study_summaries_trends", "scanner", "exam_date", "study_id", *INDICATOR_COLUMNS),
    )

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    scanner: Mapped[str]
    exam_date: Mapped[date]
    measured_fraction: Mapped[float | None]
    """Of the study's images. None if it has none."""
    csp_z: Mapped[float | None]
    hc_z: Mapped[float | None]
    scanner_hc_ratio: Mapped[float | None]
    """cavum's HC divided by that of the scanner's report."""
    undated_hc_mm: Mapped[float | None]
    """The HC, where there is neither `hc_z` nor `scanner_hc_ratio` to compare it with."""
    flagged: Mapped[int | None]
    """1 or 0, so that its mean is a rate. None if there was nothing to report."""
    corrected: Mapped[int | None]
    """1 if a reviewer corrected or rejected the result, 0 if accepted, None if unreviewed."""
    automatic_values: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """By fetus label and measurement name."""
    reported_values: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """The current result, reviewed or not, by column of the CSV export."""


class Comparison(Base):
    """An automatic measurement, and a reference value for it."""

    __tablename__ = "comparisons"
    __table_args__ = (
        Index(
            "ix_comparisons_agreement",
            *(
                "reference",
                "measurement",
                "scanner",
                "exam_date",
                "study_id",
                "fetus",
                "value",
                "reference_value",
            ),
        ),
    )

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    reference: Mapped[str] = mapped_column(primary_key=True)
    """scanner, spreadsheet or reviewer."""
    measurement: Mapped[str] = mapped_column(primary_key=True)
    fetus: Mapped[str] = mapped_column(primary_key=True)
    scanner: Mapped[str]
    exam_date: Mapped[date]
    value: Mapped[float | None]
    """None if cavum did not measure it."""
    reference_value: Mapped[float]
