"""Keeps a study's summary, its comparisons and the result metrics in step with its results."""

from datetime import date

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.db import Revision, Study
from worker.db.tables.quality import Comparison, StudySummary
from worker.formatting.text import parse_dicom_date
from worker.observability.metrics import RESULTS, WIDTH_MM
from worker.pipeline.study_result import StudyResult
from worker.quality import values
from worker.quality.agreement import Reference
from worker.quality.values import ValuesByFetus


def record_automatic_result(session: Session, study: Study, result: StudyResult) -> None:
    """Record a model's result even if it is not published: a scanner's report alone causes no revision."""
    if not (result.sendable or values.list_image_uids(result)):
        # The PACS withdrew every image, or they were moved to another patient.
        for table in (Comparison, StudySummary):
            session.execute(delete(table).where(table.study_id == study.id))
        return
    summary = session.get(StudySummary, study.id) or StudySummary(study_id=study.id)
    summary.scanner, summary.exam_date = values.get_scanner(result), _get_exam_date(study)
    summary.automatic_values = values.get_automatic_values(result)
    for column, value in values.compute_indicators(result).items():
        setattr(summary, column, value)
    session.add(summary)
    _replace_comparisons(session, summary, Reference.SCANNER, values.get_scanner_values(result))
    for comparison in session.scalars(select(Comparison).filter_by(study_id=study.id)):
        comparison.scanner, comparison.exam_date = summary.scanner, summary.exam_date
        # A reviewer's value stays paired with the value that it corrected.
        if comparison.reference == Reference.SPREADSHEET:
            comparison.value = _get_automatic_value(summary, comparison.fetus, comparison.measurement)


def record_published_result(session: Session, study: Study, revision: Revision) -> None:
    """Record `revision`, which is about to become the study's current result."""
    assert revision.result
    result = StudyResult.from_json(revision.result)
    if (summary := session.get(StudySummary, study.id)) is None:
        return
    summary.reported_values = values.build_export_values(result)
    if result.review:
        summary.corrected = int(result.review.verdict != "accepted")
        _replace_comparisons(session, summary, Reference.REVIEWER, values.get_reviewer_values(result))
    elif revision.origin == "automatic":
        _count_result(study, revision, summary.scanner)


def _replace_comparisons(
    session: Session, summary: StudySummary, reference: Reference, reference_values: ValuesByFetus
) -> None:
    session.execute(delete(Comparison).filter_by(study_id=summary.study_id, reference=reference))
    session.add_all(
        Comparison(
            study_id=summary.study_id,
            reference=reference,
            measurement=name,
            fetus=fetus,
            scanner=summary.scanner,
            exam_date=summary.exam_date,
            value=_get_automatic_value(summary, fetus, name),
            reference_value=reference_value,
        )
        for fetus, values_by_name in reference_values.items()
        for name, reference_value in values_by_name.items()
    )


def _get_automatic_value(summary: StudySummary, fetus: str, name: str) -> float | None:
    return summary.automatic_values.get(fetus, {}).get(name)


def _get_exam_date(study: Study) -> date:
    """Return the study date, but no later than the arrival date: a scanner's clock can be wrong."""
    arrival_date = study.received_at.astimezone().date()
    return min(parse_dicom_date(study.study_date) or arrival_date, arrival_date)


def _count_result(study: Study, revision: Revision, scanner: str) -> None:
    """Count a study once in each category that it reaches, and its first width."""
    earlier_revisions = [other for other in study.revisions if other.number and other is not revision]
    if not revision.reportable:
        if study.revision_id is None:
            RESULTS.labels("nothing-to-report", scanner).inc()
    elif all(other.category != revision.category for other in earlier_revisions):
        RESULTS.labels(revision.category, scanner).inc()
    if revision.width_mm is not None and all(other.width_mm is None for other in earlier_revisions):
        WIDTH_MM.labels(scanner).observe(revision.width_mm)
