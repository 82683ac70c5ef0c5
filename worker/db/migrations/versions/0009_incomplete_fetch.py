"""What the last fetch of a study failed to retrieve."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0009", "0008"


def upgrade() -> None:
    op.add_column("studies", sa.Column("incomplete_fetch", sa.JSON(none_as_null=True), nullable=True))
