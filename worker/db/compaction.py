"""Removing deleted rows' bytes from the database's files."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing

from sqlalchemy.exc import DBAPIError

from worker.db.database import Database, DatabaseError

LOCK_TIMEOUT_S = 10
CHECKPOINT_TIMEOUT_S = 20


def compact_database(database: Database, table_names: Sequence[str]) -> None:
    """Rewrite all of an SQLite database, or `table_names` in PostgreSQL. Writers wait meanwhile."""
    try:
        if database.is_sqlite:
            _compact_sqlite(database)
        else:
            _compact_postgresql(database, table_names)
    except (sqlite3.Error, DBAPIError) as error:
        raise DatabaseError(f"VACUUM failed ({getattr(error, 'orig', error)})") from error


def _compact_sqlite(database: Database) -> None:
    # `secure_delete` would not suffice: earlier updates have left copies of the rows in free space.
    with closing(database.engine.raw_connection()) as connection:
        cursor = connection.cursor()
        cursor.execute("VACUUM")
        # After a large VACUUM another process starts its own checkpoint, and SQLite does not wait for that.
        deadline = time.monotonic() + CHECKPOINT_TIMEOUT_S
        while cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            if time.monotonic() > deadline:
                raise DatabaseError("a long read transaction prevents the truncation of the write-ahead log")
            time.sleep(0.1)


def _compact_postgresql(database: Database, table_names: Sequence[str]) -> None:
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # While VACUUM FULL waits for a lock, as during pg_dump, every other query waits behind it.
        connection.exec_driver_sql(f"SET lock_timeout = '{LOCK_TIMEOUT_S}s'")
        try:
            # ANALYZE replaces the planner's statistics, which hold sample values.
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(table_names)}")
        finally:
            connection.exec_driver_sql("RESET lock_timeout")
