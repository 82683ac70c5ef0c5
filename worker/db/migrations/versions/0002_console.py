"""Users and the audit trail, replays, and the worklist's index."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_access_tables()
    _create_replay_tables()
    urgency = (
        "(CASE WHEN flagged AND (review IS NULL OR read_at IS NULL OR category IN ('normal', 'not-assessed'))"
        " THEN 2 ELSE 0 END"
        " + CASE WHEN read_at IS NULL AND state NOT IN ('nothing-to-report', 'not-routed') THEN 1 ELSE 0 END)"
    )
    filters = (
        "id, state, flagged, review, read_at, category, study_date, received_at,"
        " model_name, model_version, accession, search_text"
    )
    op.execute(f"CREATE INDEX ix_studies_worklist ON studies ({urgency}, {filters})")
    op.create_index("ix_studies_conflict", "studies", ["conflict"])


def _create_access_tables() -> None:
    op.create_table(
        "users",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("full_name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text()),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_users"),
        sa.UniqueConstraint("name", name="uq_users_name"),
    )
    op.create_table(
        "credentials",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), sa.ForeignKey("users.id", name="fk_credentials_user_id")),
        sa.Column("name", sa.Text()),
        sa.Column("role", sa.Text()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("used_at", sa.DateTime()),
        sa.Column("expires_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_credentials"),
        sa.UniqueConstraint("digest", name="uq_credentials_digest"),
        sa.UniqueConstraint("name", name="uq_credentials_name"),
    )
    op.create_table(
        "login_attempts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name_digest", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_login_attempts"),
    )
    op.create_index("ix_login_attempts_at", "login_attempts", ["at"])
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("study_id", sa.Integer(), sa.ForeignKey("studies.id", name="fk_audit_study_id")),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )
    op.create_index("ix_audit_actor_at", "audit", ["actor", "at"])
    op.create_index("ix_audit_study_id", "audit", ["study_id"])


def _create_replay_tables() -> None:
    op.create_table(
        "replays",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("selection", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("task", sa.Text()),
        sa.Column("engine", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("send", sa.Boolean(), nullable=False),
        sa.Column("destination", sa.Text()),
        sa.Column("replace_reviewed", sa.Boolean(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("cancelled_at", sa.DateTime()),
        sa.Column("finished_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_replays"),
    )
    op.create_index("ix_replays_finished_at", "replays", ["finished_at"])
    op.create_table(
        "replay_items",
        sa.Column("replay_id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text()),
        sa.Column("old_revision_id", sa.Integer()),
        sa.Column("new_revision_id", sa.Integer()),
        sa.PrimaryKeyConstraint("replay_id", "study_id", name="pk_replay_items"),
        sa.ForeignKeyConstraint(["replay_id"], ["replays.id"], name="fk_replay_items_replay_id"),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_replay_items_study_id"),
    )
    op.create_index(
        "ix_replay_items_replay_id_state_study_id", "replay_items", ["replay_id", "state", "study_id"]
    )
