"""The study filter shared by the worklist, the API, the command line and replay."""

from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, select

from models.conclusion import Flag
from models.diagnosis import Category
from worker.db import Study
from worker.db.states import StudyState
from worker.db.tables.reviews import NEEDS_REVIEW, UNREAD, URGENCY
from worker.db.types import contains_name
from worker.formatting.text import normalise_search_text
from worker.review.search import build_search_conditions

State = Literal[
    "receiving",
    "waiting",
    "sending",
    "delivered",
    "reported",
    "nothing-to-report",
    "not-routed",
    "failed",
    "obsolete",
]
View = Literal["needs-review", "unread", "incomplete", "reviewed", "problems"]

MIN_DATE, MAX_DATE = date(1900, 1, 1), date(2999, 12, 31)
VIEW_CONDITIONS: dict[str, ColumnElement[bool]] = {
    "needs-review": URGENCY >= NEEDS_REVIEW,
    "unread": URGENCY.in_((UNREAD, NEEDS_REVIEW + UNREAD)),
    "incomplete": Study.incomplete != (),
    "reviewed": Study.review.is_not(None),
    "problems": Study.id.in_(
        select(Study.id)
        .where(Study.state == StudyState.FAILED)
        .union_all(
            select(Study.id).where(Study.conflict > ""),
            select(Study.id).where(Study.unreadable_count > 0, Study.read_at.is_(None)),
        )
    ),
}


class StudyFilter(BaseModel):
    # The released name of its OpenAPI schema.
    __qualname__ = "Selection"
    # extra="forbid": an ignored, misspelt field would select every study.
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    q: str | None = Field(None, max_length=200)
    """Words that must all be in the patient's name or ID or the accession number; a date; or a study UID."""
    accession: str | None = None
    """The whole accession number."""
    since: date | None = Field(None, ge=MIN_DATE, le=MAX_DATE)
    """The first study date. A study with no date counts by the day it was received."""
    until: date | None = Field(None, ge=MIN_DATE, le=MAX_DATE)
    """The last study date."""
    state: State | None = None
    category: Category | None = None
    flag: Flag | None = None
    view: View | None = None
    made_by: str | None = None
    """The name or the version of the model that made the current result."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, values: Any) -> Any:
        """Treat blank strings as unset, because an HTML form submits its empty fields too."""
        if not isinstance(values, dict):
            return values
        return {
            key: value
            for key, value in values.items()
            if not isinstance(value, str) or normalise_search_text(value)
        }

    @model_validator(mode="after")
    def _validate_date_range(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"the first date, {self.since}, is after the last, {self.until}")
        return self

    @property
    def filters(self) -> dict[str, str]:
        """The filter fields that are set, as JSON values."""
        return self.model_dump(mode="json", include=set(StudyFilter.model_fields), exclude_none=True)

    def __str__(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in self.filters.items()) or "all"

    def build_conditions(self) -> Iterator[ColumnElement[bool]]:
        if self.view:
            yield VIEW_CONDITIONS[self.view]
        for column, value in (
            (Study.state, self.state),
            (Study.category, self.category),
            (Study.accession, self.accession),
        ):
            if value:
                yield column == value
        if self.flag:
            yield contains_name(Study.flags, self.flag)
        if self.made_by:
            yield (Study.model_version == self.made_by) | (Study.model_name == self.made_by)
        if self.since or self.until:
            yield _build_date_condition(self.since or MIN_DATE, self.until or MAX_DATE)
        yield from build_search_conditions(self.q or "")


def _build_date_condition(first_date: date, last_date: date) -> ColumnElement[bool]:
    start = datetime.combine(first_date, time.min).astimezone()
    end = datetime.combine(last_date, time.max).astimezone()
    undated_condition = (Study.study_date == "") & Study.received_at.between(start, end)
    return Study.study_date.between(f"{first_date:%Y%m%d}", f"{last_date:%Y%m%d}") | undated_condition
