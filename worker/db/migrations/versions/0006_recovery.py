"""The called AE title of each image, and revision numbers that were issued before a restore."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0006", "0005"


def upgrade() -> None:
    op.add_column("images", sa.Column("called_ae", sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "issued_revisions",
        sa.Column("study_uid_digest", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("study_uid_digest", name=op.f("pk_issued_revisions")),
    )
