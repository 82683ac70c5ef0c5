"""Single sign-on, audit search, and ids that are not reused after an erasure."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("users", sa.Column("oidc_subject", sa.Text()))
    op.create_index("ix_users_oidc_subject", "users", ["oidc_subject"], unique=True)
    op.drop_index("ix_audit_actor_at", "audit")
    op.execute("CREATE INDEX ix_audit_lower_actor_at ON audit (lower(actor), at)")
    op.create_index("ix_audit_at", "audit", ["at"])
    op.create_index("ix_replay_items_study_id", "replay_items", ["study_id"])
    if op.get_bind().dialect.name == "sqlite":
        _enable_autoincrement("studies", "deliveries")


def _enable_autoincrement(*tables: str) -> None:
    """Follow SQLite's procedure for a schema change that leaves the stored rows as they are.

    Rebuilding a table would need `foreign_keys=OFF`, which cannot be set inside a transaction.
    """
    schema_version = op.get_bind().exec_driver_sql("PRAGMA schema_version").scalar_one()
    op.execute("PRAGMA writable_schema=ON")
    for table in tables:
        op.execute(
            "UPDATE sqlite_master"
            " SET sql = replace(sql, 'PRIMARY KEY (id)', 'PRIMARY KEY (id AUTOINCREMENT)')"
            f" WHERE type = 'table' AND name = '{table}'"
        )
        op.execute(f"DELETE FROM sqlite_sequence WHERE name = '{table}'")
        op.execute(f"INSERT INTO sqlite_sequence SELECT '{table}', coalesce(max(id), 0) FROM {table}")
    op.execute(f"PRAGMA schema_version={schema_version + 1}")
    op.execute("PRAGMA writable_schema=RESET")
