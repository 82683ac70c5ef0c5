"""The worklist's sort key and its covering index. A change here needs a migration."""

from sqlalchemy import Index, Integer, literal_column

from worker.db import Study

NEEDS_REVIEW, UNREAD = 2, 1
# Literal SQL, because an expression index is used only for a textually identical expression.
URGENCY = literal_column(
    "(CASE WHEN flagged AND review IS NULL OR review_outdated THEN 2 ELSE 0 END"
    " + CASE WHEN read_at IS NULL AND state NOT IN ('nothing-to-report', 'not-routed', 'obsolete')"
    " THEN 1 ELSE 0 END)",
    Integer,
)
"""The sum of NEEDS_REVIEW, which only signing clears, and UNREAD."""

# Covers every filterable column, so that a search reads only the rows that it returns.
Index(
    "ix_studies_worklist",
    URGENCY,
    Study.id,
    Study.state,
    Study.flagged,
    Study.review,
    Study.review_outdated,
    Study.read_at,
    Study.category,
    Study.flags,
    Study.incomplete,
    Study.study_date,
    Study.received_at,
    Study.model_name,
    Study.model_version,
    Study.accession,
    Study.search_text,
)
Index("ix_studies_conflict", Study.conflict)
Index("ix_studies_patient_id", Study.patient_id)
