"""The rows and files that depend on a study, derived from the schema's foreign keys."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Table, delete, or_, select, update
from sqlalchemy.orm import Session

from worker.db import Study, now
from worker.db.spool_paths import PATH_COLUMN, find_unreferenced_paths
from worker.db.tables import list_tables
from worker.db.tables.auth import AuditEntry


def build_row_conditions(study_ids: Collection[int]) -> dict[Table, ColumnElement[bool]]:
    """Return, parents first, each table that depends on `studies` and the condition for `study_ids`' rows.

    The audit trail is excluded: its entries outlast the study.
    """
    conditions: dict[Table, ColumnElement[bool]] = {}
    for table in list_tables():
        references = [
            key.parent.in_(select(key.column).where(conditions[key.column.table]).correlate(None))
            for key in table.foreign_keys
            if key.column.table in conditions
        ]
        if table is Study.__table__:
            conditions[table] = table.c.id.in_(study_ids)
        elif references and table is not AuditEntry.__table__:
            conditions[table] = or_(*references)
    return conditions


def list_file_paths(session: Session, study_ids: Collection[int]) -> set[str]:
    return {
        path
        for table, condition in build_row_conditions(study_ids).items()
        if PATH_COLUMN in table.c
        for path in session.scalars(select(table.c[PATH_COLUMN]).where(condition))
        if path
    }


def has_live_lease(session: Session, study_ids: Collection[int]) -> bool:
    """Return whether a job is working on one of the studies, and so may yet write a file for it."""
    return any(
        session.scalar(select(table.c.holder).where(condition, table.c.holder > "", table.c.due_at > now()))
        for table, condition in build_row_conditions(study_ids).items()
        if "holder" in table.c
    )


def delete_studies(session: Session, study_ids: Collection[int]) -> set[str]:
    """Delete the studies' rows and unlink their audit entries. Return the spool files to delete."""
    paths = list_file_paths(session, study_ids)
    session.execute(update(AuditEntry).where(AuditEntry.study_id.in_(study_ids)).values(study_id=None))
    for table, condition in reversed(build_row_conditions(study_ids).items()):
        session.execute(delete(table).where(condition))
    return find_unreferenced_paths(session, paths)
