"""Database connections, migrations, and read and write transactions."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.orm import Session

from worker.config import Settings

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
MOVED_SUFFIX = ".moved"
"""Added to the name of an SQLite file whose rows were copied to PostgreSQL."""
_ADVISORY_LOCK_ID = 0x636176756D

_MISSING_DATABASE_ADVICE = (
    "Check database_url, restore the database from a backup, "
    "or run `cavum recover` to build a new one from the spool."
)


class DatabaseError(Exception):
    """The database cannot be opened. The message is for an administrator."""


class Database:
    def __init__(self, settings: Settings, *, ignore_spool: bool = False) -> None:
        """Connect, and create or migrate the schema.

        Unless `ignore_spool`, no schema is created beside a spool that has files: their database is missing.
        """
        self.commit_callbacks: list[Callable[[], None]] = []
        """Called after each commit of `write`, in the committing thread."""
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            url = _build_url(settings)
            self.is_sqlite = url.get_backend_name() == "sqlite"
            may_create = ignore_spool or not any(settings.data_dir.glob("spool/*/*/*.dcm"))
            self.path = Path(url.database or "") if self.is_sqlite else None
            """The SQLite file."""
            if self.path and not self.path.exists():
                _check_creation_allowed(may_create, str(self.path))
                # The WAL inherits this file's mode. Opening an existing file would release its POSIX locks.
                self.path.touch(mode=0o600)
            self._inode = self.path.stat().st_ino if self.path else None
            self.engine = _create_sqlite_engine(url) if self.is_sqlite else _create_postgresql_engine(url)
            self._writer = self.engine.execution_options(synchronous="FULL")
            self._unsynced_writer = self.engine.execution_options(synchronous="NORMAL")
            # SQLite's busy handler polls with sleeps; a lock hands over faster between threads.
            self._write_lock: AbstractContextManager[Any] = (
                threading.RLock() if self.is_sqlite else nullcontext()
            )
            event.listen(self.engine, "do_connect", self._check_file)
            event.listen(self.engine, "checkout", self._check_file)
            self._apply_migrations(may_create)
        except OSError as error:
            raise DatabaseError(f"data_dir {settings.data_dir} cannot be used: {error.strerror}") from error
        except ImportError as error:
            raise DatabaseError("PostgreSQL needs cavum's `postgres` extra to be installed") from error
        except ArgumentError as error:
            raise DatabaseError("database_url is not a valid database URL") from error
        except DBAPIError as error:
            raise DatabaseError(f"The database cannot be opened: {error.orig}") from error

    def read(self) -> Session:
        """Return a session for use in a `with` statement. It blocks no writer."""
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Session]:
        """Run one write transaction. On SQLite it blocks every other writer, so keep it short.

        With `durable=False` the commit survives a process crash, but a power failure before the next durable
        commit may roll it back. Use it for work that would be repeated.
        """
        writer = self._writer if durable else self._unsynced_writer
        with self._write_lock, Session(writer, expire_on_commit=False) as session, session.begin():
            yield session
        self._check_file()
        for callback in self.commit_callbacks:
            callback()

    def close(self) -> None:
        self.engine.dispose()

    def retire_file(self) -> Path:
        """Close the SQLite database and rename its file, so that nothing uses it again. Return the path."""
        assert self.path
        with closing(self.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.close()
        return self.path.rename(self.path.with_name(f"{self.path.name}{MOVED_SUFFIX}"))

    def _check_file(self, *_: object) -> None:
        """Raise if the file was deleted or replaced. SQLite would keep committing to the unlinked inode."""
        if self.path is None:
            return
        with suppress(FileNotFoundError):
            if self.path.stat().st_ino == self._inode:
                return
        cause = f"{self.path} was deleted or replaced while in use: stop cavum. {_MISSING_DATABASE_ADVICE}"
        raise OperationalError(None, None, sqlite3.OperationalError(cause))

    def _apply_migrations(self, may_create: bool) -> None:
        known_versions = sorted(
            path.name[:4] for path in (MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py")
        )
        with self.engine.connect() as connection:
            version = None
            if inspect(connection).has_table("alembic_version"):
                version = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if version == known_versions[-1]:
            return
        if version is None:
            _check_creation_allowed(may_create, str(self.path or "the schema in database_url"))
        elif version not in known_versions:
            raise DatabaseError(
                f"The database (version {version}) was written by a later cavum: upgrade this one"
            )
        # Imported late: Alembic would dominate the run time of short commands.
        from alembic import command
        from alembic.config import Config

        with self._writer.begin() as connection:
            lock_database(connection)
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
            command.upgrade(config, "head")


def lock_database(connection: Connection) -> None:
    """Exclude other callers until this write transaction ends. On SQLite every writer is exclusive."""
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_ID})"))


def _check_creation_allowed(may_create: bool, location: str) -> None:
    if not may_create:
        raise DatabaseError(
            f"The spool in data_dir has files, but {location} is missing or empty. {_MISSING_DATABASE_ADVICE}"
        )


def _build_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir / "ledger.sqlite"))
    url = make_url(settings.database_url.get_secret_value())
    return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url


def _create_sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": 60})

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        cursor = connection.connection.cursor()
        if synchronous := connection.get_execution_options().get("synchronous"):
            cursor.execute(f"PRAGMA synchronous={synchronous}")
        # Upgrading a read transaction fails without waiting, so a writer takes the write lock first.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if synchronous else "BEGIN")

    return engine


def _create_postgresql_engine(url: URL) -> Engine:
    # Timeouts release the locks of an unreachable client, and unblock clients of an unreachable server.
    default_options = {
        "connect_timeout": 5,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 15_000,
        "options": "-c idle_in_transaction_session_timeout=600000",
    }
    connect_args = {key: value for key, value in default_options.items() if key not in url.query}
    return create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args=connect_args)
