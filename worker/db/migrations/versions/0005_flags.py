"""The flags and incomplete structures of a result, for the worklist's filters."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("studies", "revisions"):
        for column in ("flags", "incomplete"):
            op.add_column(table, sa.Column(column, sa.Text(), nullable=False, server_default=""))
        op.execute(
            f"UPDATE {table} SET flags = ',csp-' || category || ','"
            " WHERE category IN ('narrow', 'enlarged', 'not-visualised')"
        )
