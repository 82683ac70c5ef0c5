"""Outdated reviews, worklist indexes for flags and patients, and search text without apostrophes."""

import sqlalchemy as sa
from alembic import op

from worker.formatting.text import normalise_search_text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.drop_index("ix_studies_worklist", "studies")
    op.add_column(
        "studies", sa.Column("review_outdated", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute(
        "UPDATE studies SET review_outdated = TRUE WHERE review IS NOT NULL AND flagged AND EXISTS ("
        "SELECT 1 FROM revisions WHERE revisions.study_id = studies.id AND revisions.origin = 'automatic'"
        " AND revisions.state = 'done' AND revisions.id > studies.revision_id)"
    )
    # The flag of images that came after a review was recorded only in their own revision.
    op.execute(
        "UPDATE studies SET flags = COALESCE((SELECT MAX(flags) FROM revisions"
        " WHERE revisions.study_id = studies.id AND revisions.id > studies.revision_id), '')"
        " WHERE review_outdated AND flags = ''"
    )
    _rebuild_search_text()
    urgency = (
        "(CASE WHEN flagged AND review IS NULL OR review_outdated THEN 2 ELSE 0 END"
        " + CASE WHEN read_at IS NULL AND state NOT IN ('nothing-to-report', 'not-routed', 'obsolete')"
        " THEN 1 ELSE 0 END)"
    )
    filters = (
        "id, state, flagged, review, review_outdated, read_at, category, flags, incomplete, study_date,"
        " received_at, model_name, model_version, accession, search_text"
    )
    op.execute(f"CREATE INDEX ix_studies_worklist ON studies ({urgency}, {filters})")
    op.create_index("ix_studies_patient_id", "studies", ["patient_id"])


def _rebuild_search_text() -> None:
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT id, search_text FROM studies")).all()
    changes = [
        {"id": study_id, "text": new_text}
        for study_id, text in rows
        if (new_text := normalise_search_text(text)) != text
    ]
    if changes:
        connection.execute(sa.text("UPDATE studies SET search_text = :text WHERE id = :id"), changes)
