"""Copying a whole SQLite database into an empty PostgreSQL one."""

from sqlalchemy import Connection, Table, func, insert, inspect, select, text

from worker.db.database import DatabaseError, lock_database
from worker.db.tables import list_tables

BATCH_ROWS = 2000


def copy_database(source: Connection, target: Connection) -> dict[str, int]:
    """Copy every row, with its id, inside both connections' transactions. Return the row counts by table."""
    tables = list_tables()
    declared_names = {"alembic_version", *(table.name for table in tables)}
    if unknown_names := set(inspect(source).get_table_names()) - declared_names:
        raise DatabaseError(
            f"The database has tables that are not cavum's: {', '.join(sorted(unknown_names))}"
        )
    lock_database(target)
    if used_names := [table.name for table in tables if _count_rows(target, table)]:
        raise DatabaseError(f"The target database is not empty: it has rows in {', '.join(used_names)}")
    row_counts = {}
    for table in tables:
        query = select(table).order_by(*table.primary_key).execution_options(yield_per=BATCH_ROWS)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
        row_counts[table.name] = _count_rows(source, table)
        if (copied_count := _count_rows(target, table)) != row_counts[table.name]:
            raise DatabaseError(
                f"{copied_count} of {row_counts[table.name]} rows of {table.name} were copied"
            )
        _advance_sequence(source, target, table)
    target.execute(text("ANALYZE"))
    return row_counts


def _count_rows(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0


def _advance_sequence(source: Connection, target: Connection, table: Table) -> None:
    """Continue after the highest id ever used, including those of deleted rows."""
    if (column := table.autoincrement_column) is None:
        return
    last_issued_id = source.scalar(
        text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name}
    )
    if last_id := max(last_issued_id or 0, source.scalar(select(func.max(column))) or 0):
        target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), last_id)))
