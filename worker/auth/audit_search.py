"""Searching and exporting the audit trail."""

import csv
import io
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, Select, func, select, tuple_
from sqlalchemy.orm import Session, aliased

from worker.db import Database, Study
from worker.db.tables.auth import AuditEntry, User
from worker.formatting.spreadsheet import escape_formula
from worker.formatting.text import normalise_search_text

MAX_INDEXED_STUDIES = 500
"""With more matching studies than this, scanning entries by time is faster than using the study index."""
EXPORT_BATCH_SIZE = 1000
_RowId = Annotated[int, Field(ge=1, le=2**31 - 1)]
_Date = Annotated[date, Field(ge=date(1971, 1, 1), le=date(2999, 12, 31))]


class AuditFilter(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    patient: str | None = Field(None, max_length=200)
    """Words that must all be in the patient's name or ID, or the accession number."""
    actor: str | None = Field(None, max_length=200)
    """A user's name or full name, or `token:NAME` or `command:USER`, in any letter case."""
    study: _RowId | None = None
    since: _Date | None = None
    """The first day, in the server's time zone."""
    until: _Date | None = None
    """The last day, in the server's time zone."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if normalise_search_text(str(value))}

    @model_validator(mode="after")
    def _validate_date_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"the first date, {self.since}, is after the last, {self.until}")
        return self

    @property
    def filters(self) -> dict[str, Any]:
        """The filters that are set."""
        return self.model_dump(mode="json", include=set(AuditFilter.model_fields), exclude_none=True)

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.filters.items())


class AuditRow(BaseModel):
    id: int
    at: datetime
    actor: str
    address: str
    action: str
    study_id: int | None
    detail: str
    patient_name: str | None
    patient_id: str | None
    accession: str | None


def select_entries(session: Session, audit_filter: AuditFilter, before: int | None = None) -> Select[Any]:
    """Select the matching entries, newest first, that are older than the entry with the id `before`."""
    conditions: list[ColumnElement[bool]] = [
        Study.search_text.contains(word, autoescape=True)
        for word in normalise_search_text(audit_filter.patient or "").split()
    ]
    if audit_filter.study:
        conditions.append(Study.id == audit_filter.study)
    actor: ColumnElement[str] = func.lower(AuditEntry.actor, type_=AuditEntry.actor.type)
    if conditions:
        study_ids = session.scalars(select(Study.id).where(*conditions).limit(MAX_INDEXED_STUDIES + 1)).all()
        if len(study_ids) <= MAX_INDEXED_STUDIES:
            study_entry = aliased(AuditEntry)
            conditions = [
                AuditEntry.id.in_(select(study_entry.id).where(study_entry.study_id.in_(study_ids)))
            ]
            # Concatenated, so that SQLite starts from the studies and not from the index on the actor.
            actor += ""
        else:
            conditions = [
                select(Study.id)
                .where(Study.id == AuditEntry.study_id, *conditions)
                .correlate(AuditEntry)
                .exists()
            ]
    if audit_filter.actor:
        conditions.append(actor.in_(_list_actor_names(session, audit_filter.actor)))
    if audit_filter.since:
        conditions.append(AuditEntry.at >= datetime.combine(audit_filter.since, time.min).astimezone())
    if audit_filter.until:
        conditions.append(AuditEntry.at <= datetime.combine(audit_filter.until, time.max).astimezone())
    if before:
        cursor = session.get(AuditEntry, before)
        conditions.append(
            tuple_(AuditEntry.at, AuditEntry.id) < (cursor.at, before) if cursor else AuditEntry.id < before
        )
    columns = [getattr(AuditEntry, name, None) or getattr(Study, name) for name in AuditRow.model_fields]
    query = select(*columns).select_from(AuditEntry).outerjoin(Study).where(*conditions)
    return query.order_by(AuditEntry.at.desc(), AuditEntry.id.desc())


def search_entries(
    session: Session, audit_filter: AuditFilter, limit: int, before: int | None = None
) -> list[AuditRow]:
    rows = session.execute(select_entries(session, audit_filter, before).limit(limit))
    return [AuditRow(**row._asdict()) for row in rows]


def generate_csv(database: Database, audit_filter: AuditFilter) -> Iterator[str]:
    """Yield every matching entry as CSV, with no transaction open between batches."""
    yield "\ufeff" + ",".join(AuditRow.model_fields) + "\r\n"
    before = None
    while True:
        with database.read() as session:
            rows = search_entries(session, audit_filter, EXPORT_BATCH_SIZE, before)
        if not rows:
            return
        buffer, before = io.StringIO(), rows[-1].id
        writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(escape_formula, row.model_dump(mode="json").values()) for row in rows)
        yield buffer.getvalue()


def _list_actor_names(session: Session, term: str) -> list[str]:
    """Return `term` in lower case, with the names of the users whose full name it is."""
    words = sorted(normalise_search_text(term).split())
    accounts = session.execute(select(User.name, User.full_name))
    user_names = [
        name for name, full_name in accounts if sorted(normalise_search_text(full_name).split()) == words
    ]
    return list({term.lower(), *user_names})
