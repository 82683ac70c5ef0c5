"""Study summaries and comparisons, filled from the results that are already stored."""

import json
from datetime import date
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

INDICATORS = ("measured_fraction", "csp_z", "hc_z", "scanner_hc_ratio", "undated_hc_mm")
RATES = ("flagged", "corrected")
DERIVED_MEASUREMENTS = ("gestational_age_weeks", "csp_length_to_width_ratio", "csp_expected_width_mm")
# Release 0.1.0 did not record the scanner.
SCANNER = "Unknown scanner"


def upgrade() -> None:
    summaries = op.create_table(
        "study_summaries",
        *_build_common_columns("study_summaries"),
        *(sa.Column(name, sa.Double()) for name in INDICATORS),
        *(sa.Column(name, sa.Integer()) for name in RATES),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("automatic_values", "reported_values")),
        sa.PrimaryKeyConstraint("study_id", name="pk_study_summaries"),
    )
    op.create_index(
        "ix_study_summaries_trends",
        "study_summaries",
        ["scanner", "exam_date", "study_id", *INDICATORS, *RATES],
    )
    comparisons = op.create_table(
        "comparisons",
        *_build_common_columns("comparisons"),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("reference", "measurement", "fetus")),
        sa.Column("value", sa.Double()),
        sa.Column("reference_value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("study_id", "reference", "measurement", "fetus", name="pk_comparisons"),
    )
    op.create_index(
        "ix_comparisons_agreement",
        "comparisons",
        ["reference", "measurement", "scanner", "exam_date", "study_id", "fetus", "value", "reference_value"],
    )
    query = "SELECT id, study_date, received_at, revision_id FROM studies WHERE revision_id IS NOT NULL"
    for study in op.get_bind().execute(sa.text(query).columns(received_at=sa.DateTime)).all():
        _summarise_study(study, summaries, comparisons)


def _build_common_columns(table: str) -> list[sa.Column[Any]]:
    study_key = sa.ForeignKey("studies.id", name=f"fk_{table}_study_id")
    return [
        sa.Column("study_id", sa.Integer(), study_key, nullable=False),
        sa.Column("scanner", sa.Text(), nullable=False),
        sa.Column("exam_date", sa.Date(), nullable=False),
    ]


def _summarise_study(study: Any, summaries: sa.Table, comparisons: sa.Table) -> None:
    connection, parameters = op.get_bind(), {"study_id": study.id, "revision_id": study.revision_id}
    query = sa.text(
        "SELECT id, origin, result, flagged, reportable FROM revisions WHERE study_id = :study_id"
        " AND result IS NOT NULL AND (number IS NOT NULL OR id = :revision_id) ORDER BY finished_at DESC"
    )
    revisions = connection.execute(query, parameters).all()
    automatic_revision = next((revision for revision in revisions if revision.origin != "review"), None)
    current_revision = next((revision for revision in revisions if revision.id == study.revision_id), None)
    if automatic_revision is None or current_revision is None:
        return
    automatic_result, current_result = (
        json.loads(automatic_revision.result),
        json.loads(current_revision.result),
    )
    images, verdict = automatic_result["images"], (current_result["review"] or {}).get("verdict")
    automatic_values = _get_values(automatic_result)
    comparable_values = {
        name: value for name, value in automatic_values.items() if name not in DERIVED_MEASUREMENTS
    }
    reported_values = {} if verdict == "rejected" else _get_values(current_result)
    if age_weeks := reported_values.pop("gestational_age_weeks", None):
        reported_values["age_from_hc_weeks"] = age_weeks
    arrival_date = study.received_at.date()
    exam_date = min(date.fromisoformat(study.study_date), arrival_date) if study.study_date else arrival_date
    key_values = {"study_id": study.id, "scanner": SCANNER, "exam_date": exam_date}
    images = [image for image in images if image["rows"] or image["findings"]["status"] != "not-applicable"]
    measured_count = sum(image["findings"]["status"] == "measured" for image in images)
    summary = {
        "measured_fraction": measured_count / len(images) if images else None,
        "undated_hc_mm": automatic_values.get("hc_mm"),
        "flagged": int(automatic_revision.flagged) if automatic_revision.reportable else None,
        "corrected": int(verdict != "accepted") if verdict else None,
        "automatic_values": {
            "?" if any(image["several_fetuses"] for image in images) else "": comparable_values
        },
        "reported_values": reported_values,
    }
    connection.execute(summaries.insert(), key_values | summary)
    for name in _get_deciding_image(current_result).get("corrected", ()):
        if name in reported_values:
            comparison = {"reference": "reviewer", "measurement": name, "fetus": ""}
            pair = {"value": automatic_values.get(name), "reference_value": reported_values[name]}
            connection.execute(comparisons.insert(), key_values | comparison | pair)


def _get_deciding_image(result: dict[str, Any]) -> dict[str, Any]:
    best_index = result["conclusion"]["best"]
    return {} if best_index is None else result["images"][best_index]


def _get_values(result: dict[str, Any]) -> dict[str, float]:
    """Return what release 0.1.0 reported: the deciding image's values, with the conclusion's CSP width."""
    values = _get_deciding_image(result).get("findings", {}).get("measurements", {})
    values = values | {"csp_width_mm": result["conclusion"]["width_mm"]}
    return {name: value for name, value in values.items() if value is not None}
