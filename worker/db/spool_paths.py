"""Which spool files the database refers to."""

from collections.abc import Iterable
from itertools import batched

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db.tables import list_tables

PATH_COLUMN = "path"
"""In any table, the name of the column that refers to a spool file."""


def find_unreferenced_paths(session: Session, paths: Iterable[str]) -> set[str]:
    """Return those of `paths` that no row of any table refers to."""
    unreferenced_paths = set(paths)
    for column in (table.c[PATH_COLUMN] for table in list_tables() if PATH_COLUMN in table.c):
        for batch in batched(list(unreferenced_paths), 500, strict=False):
            unreferenced_paths.difference_update(session.scalars(select(column).where(column.in_(batch))))
    return unreferenced_paths
