"""Worklist queries. The order is: needs review, then unread, then newest first."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime
from itertools import batched
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from models.conclusion import Flag
from worker.db import Database, Study, now
from worker.db.tables.reviews import NEEDS_REVIEW, UNREAD, URGENCY
from worker.formatting.text import parse_dicom_date
from worker.review.filters import VIEW_CONDITIONS, StudyFilter


class Entry(BaseModel):
    """Summary of a study and its current result."""

    id: int
    study_uid: str
    patient_name: str
    patient_id: str
    birth_date: date | None
    accession: str
    study_date: date | None
    description: str
    received_at: datetime
    state: str
    reason: str | None
    conflict: str | None
    category: str | None
    flagged: bool
    width_mm: float | None
    review: str | None
    needs_review: bool
    unread: bool
    engine: str | None
    model_name: str | None
    model_version: str | None
    revision_id: int | None
    flags: list[Flag]
    """Includes those raised by images that came after the review."""
    incomplete: list[str]
    borderline: list[str]
    """The names of the measurements that are neither normal nor flagged."""


_ENTRY_COLUMNS = [getattr(Study, name) for name in Entry.model_fields if hasattr(Study, name)]


def select_ordered_ids(study_filter: StudyFilter) -> Select[int]:
    return select(Study.id).where(*study_filter.build_conditions()).order_by(URGENCY.desc(), Study.id.desc())


def get_page(
    session: Session, study_filter: StudyFilter, limit: int, offset: int = 0
) -> tuple[list[Entry], bool]:
    """Return at most `limit` entries from `offset`, and whether more follow."""
    study_ids = session.scalars(select_ordered_ids(study_filter).limit(limit + 1).offset(offset)).all()
    return get_entries(session, study_ids[:limit]), len(study_ids) > limit


def get_entries(session: Session, study_ids: Sequence[int]) -> list[Entry]:
    rows = session.execute(select(*_ENTRY_COLUMNS, URGENCY.label("urgency")).where(Study.id.in_(study_ids)))
    entries_by_id = {row.id: _build_entry(**row._asdict()) for row in rows}
    return [entries_by_id[study_id] for study_id in study_ids]


def get_entry(session: Session, study_id: int) -> Entry:
    return get_entries(session, [study_id])[0]


def _build_entry(urgency: int, birth_date: str, study_date: str, **columns: Any) -> Entry:
    return Entry(
        birth_date=parse_dicom_date(birth_date),
        study_date=parse_dicom_date(study_date),
        needs_review=bool(urgency & NEEDS_REVIEW),
        unread=bool(urgency & UNREAD),
        **columns,
    )


def iterate_entry_batches(database: Database, study_filter: StudyFilter) -> Iterator[list[Entry]]:
    """Yield all matching entries in batches, holding no transaction open between batches."""
    with database.read() as session:
        study_ids = session.scalars(select_ordered_ids(study_filter)).all()
    for batch_ids in batched(study_ids, 1000, strict=False):
        with database.read() as session:
            batch = get_entries(session, batch_ids)
        yield batch


def count_views(session: Session) -> dict[str, int]:
    """Return the study count of each view that acts as a work queue."""
    return {
        view: session.scalar(select(func.count()).select_from(Study).where(VIEW_CONDITIONS[view])) or 0
        for view in ("needs-review", "unread", "problems")
    }


def find_next_study(session: Session, visited_ids: Collection[int]) -> tuple[int | None, list[int]]:
    """Return the first study to review or read outside `visited_ids`, and those of them still waiting."""
    is_visited = Study.id.in_(visited_ids)
    next_id = session.scalar(select_ordered_ids(StudyFilter()).where(URGENCY > 0, ~is_visited).limit(1))
    urgencies = session.execute(select(Study.id, URGENCY).where(is_visited).order_by(Study.id))
    return next_id, [study_id for study_id, urgency in urgencies if urgency]


def set_read_status(study: Study, read: bool) -> None:
    study.read_at = (study.read_at or now()) if read else None
