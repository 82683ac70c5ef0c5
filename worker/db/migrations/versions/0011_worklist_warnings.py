"""A result's borderline measurements and unreadable images, for the worklist."""

import json

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0011", "0010"


def upgrade() -> None:
    for table in ("studies", "revisions"):
        op.add_column(table, sa.Column("borderline", sa.Text(), nullable=False, server_default=""))
        op.add_column(table, sa.Column("unreadable_count", sa.Integer(), nullable=False, server_default="0"))
    op.create_index(op.f("ix_studies_unreadable_count"), "studies", ["unreadable_count"])

    connection = op.get_bind()
    query = (
        "SELECT id, result FROM revisions WHERE result LIKE :pattern AND COALESCE(review, '') != 'rejected'"
    )
    for revision_id, result in connection.execute(sa.text(query), {"pattern": '%"borderline"%'}).all():
        conclusion = json.loads(result)["conclusion"]
        names = dict.fromkeys(
            measurement["name"]
            for fetus in conclusion.get("fetuses") or [conclusion]
            for measurement in fetus.get("measurements", ())
            if measurement["interpretation"] == "borderline"
        )
        values = {"names": f",{','.join(names)}," if names else "", "id": revision_id}
        connection.execute(sa.text("UPDATE revisions SET borderline = :names WHERE id = :id"), values)
    op.execute(
        "UPDATE studies SET borderline = (SELECT borderline FROM revisions WHERE id = studies.revision_id)"
        " WHERE revision_id IN (SELECT id FROM revisions WHERE borderline != '')"
    )
