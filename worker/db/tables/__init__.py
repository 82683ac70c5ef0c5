"""The SQLAlchemy table definitions."""

import importlib
import pkgutil

from sqlalchemy import Table

from worker.db.types import Base


def list_tables() -> list[Table]:
    """List every declared table, each after those that it refers to."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return Base.metadata.sorted_tables
