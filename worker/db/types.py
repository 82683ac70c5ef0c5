"""Column types, the declarative base and the lease columns."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    DateTime,
    Dialect,
    MetaData,
    SQLColumnExpression,
    Text,
    TypeDecorator,
    type_coerce,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from worker.config import ProcessingPlan


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """Timezone-aware in Python; stored as naive UTC, since SQLite stores no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class SanitisedText(TypeDecorator[str]):
    """Text without NUL, which PostgreSQL rejects, or lone surrogates, which UTF-8 cannot encode."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "").encode(errors="replace").decode()


class PlanJson(TypeDecorator[ProcessingPlan]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: ProcessingPlan | None, dialect: Dialect) -> str | None:
        return value.model_dump_json() if value else None

    def process_result_value(self, value: str | None, dialect: Dialect) -> ProcessingPlan | None:
        return ProcessingPlan.model_validate_json(value) if value else None


class NameList(TypeDecorator[tuple[str, ...]]):
    """Names without commas, stored as ",a,b," so that `contains_name` works in any dialect."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[str, ...] | None, dialect: Dialect) -> str:
        return f",{','.join(value)}," if value else ""

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[str, ...]:
        return tuple(value.strip(",").split(",")) if value else ()


def contains_name(column: SQLColumnExpression[tuple[str, ...]], name: str) -> ColumnElement[bool]:
    return type_coerce(column, Text).contains(f",{name},", autoescape=True)


class Base(DeclarativeBase):
    # Named constraints, because a later migration cannot drop an unnamed one in SQLite.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: SanitisedText,
        datetime: UtcTime,
        tuple[str, ...]: NameList,
        ProcessingPlan: PlanJson,
        dict[str, Any]: JSON(none_as_null=True),
    }


class LeasedMixin:
    """Columns of a row that a process leases. If the process dies, the lease expires at `due_at`."""

    due_at: Mapped[datetime] = mapped_column(default=now)
    """When the row may next be leased. The holder's renewals keep this in the future."""
    holder: Mapped[str | None]
    """The lease token. Only the current holder's result is saved."""
    attempts: Mapped[int] = mapped_column(default=0)
