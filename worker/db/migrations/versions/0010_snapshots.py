"""Each study's snapshot file, and whether an unconfirmed message may have arrived."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0010", "0009"


def upgrade() -> None:
    op.create_table(
        "snapshots",
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_snapshots_study_id")),
        sa.PrimaryKeyConstraint("study_id", name=op.f("pk_snapshots")),
    )
    op.create_index(op.f("ix_snapshots_path"), "snapshots", ["path"])
    op.add_column(
        "deliveries", sa.Column("may_have_arrived", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("UPDATE deliveries SET may_have_arrived = TRUE WHERE attempts > 0")
