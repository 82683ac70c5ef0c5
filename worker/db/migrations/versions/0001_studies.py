"""Studies, their images and results, and the work on them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "destinations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("down_since", sa.DateTime()),
        sa.Column("reached_at", sa.DateTime()),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_destinations"),
        sa.UniqueConstraint("name", name="uq_destinations_name"),
    )
    op.create_table(
        "heartbeats",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.Column("detail", sa.JSON(), nullable=False),
        sa.Column("metrics", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_heartbeats"),
    )
    op.create_table(
        "studies",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("patient_key", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("birth_date", sa.Text(), nullable=False),
        sa.Column("sex", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("study_date", sa.Text(), nullable=False),
        sa.Column("study_time", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("search_text", sa.Text(), nullable=False),
        sa.Column("plan", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("conflict", sa.Text()),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("last_image_at", sa.DateTime(), nullable=False),
        sa.Column("quiet_at", sa.DateTime(), nullable=False),
        sa.Column("receiver", sa.Text()),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("purged_at", sa.DateTime()),
        sa.Column("revision_id", sa.Integer()),
        sa.Column("category", sa.Text()),
        sa.Column("flagged", sa.Boolean(), nullable=False),
        sa.Column("width_mm", sa.Double()),
        sa.Column("engine", sa.Text()),
        sa.Column("model_name", sa.Text()),
        sa.Column("model_version", sa.Text()),
        sa.Column("review", sa.Text()),
        sa.Column("read_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_studies"),
        sa.UniqueConstraint("study_uid", "patient_key", name="uq_studies_study_uid_patient_key"),
    )
    op.create_index("ix_studies_purged_at_updated_at", "studies", ["purged_at", "updated_at"])
    op.create_index("ix_studies_state_receiver", "studies", ["state", "receiver"])
    op.create_table(
        "images",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("path", sa.Text()),
        sa.Column("digest", sa.Text()),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("calling_ae", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_images_study_id"),
        sa.PrimaryKeyConstraint("id", name="pk_images"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_images_path", "images", ["path"])
    op.create_index("ix_images_sop_instance_uid", "images", ["sop_instance_uid"])
    op.create_index("ix_images_study_id", "images", ["study_id"])
    op.create_table(
        "journal",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_journal_study_id"),
        sa.PrimaryKeyConstraint("id", name="pk_journal"),
    )
    op.create_index("ix_journal_study_id", "journal", ["study_id"])
    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("number", sa.Integer()),
        sa.Column("plan", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("send", sa.Boolean(), nullable=False),
        sa.Column("compare", sa.Boolean(), nullable=False),
        sa.Column("override_review", sa.Boolean(), nullable=False),
        sa.Column("requested_by", sa.Text()),
        sa.Column("replay_id", sa.Integer()),
        sa.Column("review", sa.Text()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("finished_at", sa.DateTime()),
        sa.Column("result", sa.Text()),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("reportable", sa.Boolean(), nullable=False),
        sa.Column("category", sa.Text()),
        sa.Column("flagged", sa.Boolean(), nullable=False),
        sa.Column("width_mm", sa.Double()),
        sa.Column("engine", sa.Text()),
        sa.Column("model_name", sa.Text()),
        sa.Column("model_version", sa.Text()),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_revisions_study_id"),
        sa.PrimaryKeyConstraint("id", name="pk_revisions"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_revisions_replay_id", "revisions", ["replay_id"])
    op.create_index("ix_revisions_state_due_at", "revisions", ["state", "due_at"])
    op.create_index("ix_revisions_study_id", "revisions", ["study_id"])
    op.create_table(
        "analyses",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("image_id", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("findings", sa.Text()),
        sa.Column("finished_at", sa.DateTime()),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["image_id"], ["images.id"], name="fk_analyses_image_id"),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_analyses_revision_id"),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_analyses_study_id"),
        sa.PrimaryKeyConstraint("id", name="pk_analyses"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_analyses_finished_at", "analyses", ["finished_at"])
    op.create_index("ix_analyses_image_id", "analyses", ["image_id"])
    op.create_index("ix_analyses_revision_id", "analyses", ["revision_id"])
    op.create_index("ix_analyses_state_priority_id", "analyses", ["state", "priority", "id"])
    op.create_index("ix_analyses_study_id_state", "analyses", ["study_id", "state"])
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("finished_at", sa.DateTime()),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_deliveries_revision_id"),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_deliveries_study_id"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_revision_id", "deliveries", ["revision_id"])
    op.create_index("ix_deliveries_state_destination", "deliveries", ["state", "destination"])
    op.create_index("ix_deliveries_study_id", "deliveries", ["study_id"])
    op.create_table(
        "outputs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("path", sa.Text()),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_outputs_revision_id"),
        sa.PrimaryKeyConstraint("id", name="pk_outputs"),
    )
    op.create_index("ix_outputs_path", "outputs", ["path"])
    op.create_index("ix_outputs_revision_id", "outputs", ["revision_id"])
    op.create_index("ix_outputs_sop_instance_uid", "outputs", ["sop_instance_uid"])
    op.create_table(
        "receipts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("delivery_id", sa.Integer(), nullable=False),
        sa.Column("output_id", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("ask_at", sa.DateTime()),
        sa.Column("transaction_uid", sa.Text()),
        sa.ForeignKeyConstraint(["delivery_id"], ["deliveries.id"], name="fk_receipts_delivery_id"),
        sa.ForeignKeyConstraint(["output_id"], ["outputs.id"], name="fk_receipts_output_id"),
        sa.PrimaryKeyConstraint("id", name="pk_receipts"),
    )
    op.create_index("ix_receipts_delivery_id", "receipts", ["delivery_id"])
    op.create_index("ix_receipts_output_id", "receipts", ["output_id"])
    op.create_index("ix_receipts_state", "receipts", ["state"])
    op.create_index("ix_receipts_transaction_uid", "receipts", ["transaction_uid"])
