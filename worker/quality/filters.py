"""Selects what an agreement report covers."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from models.tasks.definitions import sort_measurement_names
from worker.quality.agreement import AgreementReport, GetIdentifiers, Pair, Reference, build_report

MAX_LIMIT = 1_000_000


class AgreementFilter(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    reference: Reference | None = None
    measurement: str | None = Field(None, max_length=100)
    since: date | None = None
    until: date | None = None
    """`since` and `until` are exam dates, and are inclusive."""
    limit: int = Field(2000, ge=1, le=MAX_LIMIT)
    """The maximum number of pairs for each scanner. The latest are used."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value not in (None, "")}

    @model_validator(mode="after")
    def _validate_dates(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"the first date ({self.since}) is after the last ({self.until})")
        return self

    def is_selected(self, reference: Reference, measurement: str) -> bool:
        return self.reference in (None, reference) and self.measurement in (None, measurement)

    @property
    def date_range(self) -> tuple[date, date]:
        return self.since or date.min, self.until or date.max

    def describe_dates(self) -> str:
        since_text = f", from {self.since}" if self.since else ""
        until_text = f", until {self.until}" if self.until else ""
        return since_text + until_text

    def build_reports(
        self,
        reference: Reference,
        pairs_by_name: Mapping[str, Sequence[Pair]],
        get_identifiers: GetIdentifiers,
    ) -> list[AgreementReport]:
        """Report on pairs that are not in the database. `limit` does not apply to them."""
        reports, (since, until) = [], self.date_range
        for name in sort_measurement_names(pairs_by_name):
            pairs = [pair for pair in pairs_by_name[name] if since <= (pair.exam_date or date.min) <= until]
            pairs.sort(key=lambda pair: (pair.exam_date or date.min, pair.study_key), reverse=True)
            if pairs and self.is_selected(reference, name):
                reports.append(build_report(reference, name, pairs, get_identifiers))
        return reports
