"""Identity corrections, withdrawals, and integrity checks of spooled files."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table, column in (
        ("studies", sa.Column("identity_version", sa.Integer(), nullable=False, server_default="0")),
        ("studies", sa.Column("former_identities", sa.JSON())),
        ("studies", sa.Column("replaced_by_id", sa.Integer())),
        ("studies", sa.Column("carried_review_id", sa.Integer())),
        ("images", sa.Column("checksum", sa.BigInteger())),
        ("images", sa.Column("identity_key", sa.Text())),
        ("revisions", sa.Column("identity_version", sa.Integer(), nullable=False, server_default="0")),
        (
            "revisions",
            sa.Column("withdraws_earlier", sa.Boolean(), nullable=False, server_default=sa.false()),
        ),
        ("outputs", sa.Column("digest", sa.Text())),
        ("outputs", sa.Column("is_optional", sa.Boolean(), nullable=False, server_default=sa.false())),
        ("outputs", sa.Column("referenced_uids", sa.JSON())),
        ("deliveries", sa.Column("is_resend", sa.Boolean(), nullable=False, server_default=sa.false())),
        ("receipts", sa.Column("earlier_transaction_uids", sa.JSON())),
        ("receipts", sa.Column("unanswered_count", sa.Integer(), nullable=False, server_default="0")),
    ):
        op.add_column(table, column)
    op.execute(
        "UPDATE revisions SET withdraws_earlier = TRUE"
        " WHERE id IN (SELECT revision_id FROM outputs WHERE kind = 'rejection')"
    )
    # A delivery that repeats an earlier one's revision and destination was queued by a resend.
    op.execute(
        "UPDATE deliveries SET is_resend = TRUE WHERE EXISTS (SELECT 1 FROM deliveries AS earlier"
        " WHERE earlier.revision_id = deliveries.revision_id"
        " AND earlier.destination = deliveries.destination AND earlier.id < deliveries.id)"
    )
