"""Reads comparisons from the database, and stores a spreadsheet's."""

from collections.abc import Collection
from functools import partial
from itertools import batched

from sqlalchemy import ColumnElement, delete, func, insert, select, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session

from models.tasks.definitions import sort_measurement_names
from worker.db import Study
from worker.db.tables.quality import Comparison, StudySummary
from worker.quality.agreement import AgreementReport, Pair, Reference, StudyIdentifiers, build_report
from worker.quality.filters import AgreementFilter
from worker.quality.matching import MatchCandidate, SpreadsheetMatch, match_spreadsheet
from worker.quality.spreadsheet import Spreadsheet


def list_distinct(
    session: Session, column: InstrumentedAttribute[str], *conditions: ColumnElement[bool]
) -> list[str]:
    """Return the sorted values of `column` by one index seek each. SELECT DISTINCT would scan the index."""
    query, values = select(column).where(*conditions).order_by(column).limit(1), []
    value = session.scalar(query)
    while value is not None:
        values.append(value)
        value = session.scalar(query.where(column > value))
    return values


def list_compared_measurements(session: Session) -> dict[Reference, list[str]]:
    return {
        reference: sort_measurement_names(
            list_distinct(session, Comparison.measurement, Comparison.reference == reference)
        )
        for reference in Reference
    }


def list_reports(session: Session, agreement_filter: AgreementFilter) -> list[AgreementReport]:
    reports = (
        get_report(session, reference, name, agreement_filter)
        for reference, names in list_compared_measurements(session).items()
        for name in names
        if agreement_filter.is_selected(reference, name)
    )
    return [report for report in reports if report.scanners]


def get_report(
    session: Session, reference: Reference, measurement: str, agreement_filter: AgreementFilter
) -> AgreementReport:
    series = Comparison.reference == reference, Comparison.measurement == measurement
    columns = Comparison.study_id, Comparison.fetus, Comparison.value, Comparison.reference_value
    pairs: list[Pair] = []
    total_count, connection = 0, session.connection()
    for scanner in list_distinct(session, Comparison.scanner, *series):
        conditions = (
            *series,
            Comparison.scanner == scanner,
            Comparison.exam_date.between(*agreement_filter.date_range),
        )
        total_count += connection.scalar(select(func.count()).where(*conditions)) or 0
        query = select(Comparison.scanner, Comparison.exam_date, *columns).where(*conditions)
        query = query.order_by(Comparison.exam_date.desc(), Comparison.study_id.desc())
        pairs += map(Pair._make, connection.execute(query.limit(agreement_filter.limit)).all())
    return build_report(
        reference, measurement, pairs, partial(get_identifiers, session), total_count - len(pairs)
    )


def get_identifiers(session: Session, study_ids: Collection[int]) -> dict[int, StudyIdentifiers]:
    rows = session.execute(select(Study.id, Study.study_uid, Study.accession).where(Study.id.in_(study_ids)))
    return {row.id: StudyIdentifiers(*row) for row in rows}


def match_with_database(session: Session, spreadsheet: Spreadsheet) -> SpreadsheetMatch:
    accessions = session.connection().execute(select(Study.id, Study.accession).join(StudySummary))
    return match_spreadsheet(spreadsheet, accessions, partial(_get_candidates, session))


def _get_candidates(session: Session, study_ids: Collection[int]) -> dict[int, MatchCandidate]:
    columns = (
        StudySummary.study_id,
        StudySummary.scanner,
        StudySummary.exam_date,
        StudySummary.automatic_values,
    )
    return {
        row.study_id: MatchCandidate(*row)
        for batch in batched(study_ids, 1000, strict=False)
        for row in session.execute(select(*columns).where(StudySummary.study_id.in_(batch)))
    }


def store_spreadsheet(session: Session, match: SpreadsheetMatch) -> None:
    """Store the matched values, replacing earlier ones for the same study, fetus and measurement."""
    for name, pairs in match.pairs.items():
        series = {"reference": Reference.SPREADSHEET, "measurement": name}
        for batch in batched(pairs, 1000, strict=False):
            study_ids = [pair.study_key for pair in batch]
            keys = [(pair.study_key, pair.fetus) for pair in batch]
            replaced_conditions = (
                Comparison.study_id.in_(study_ids),
                tuple_(Comparison.study_id, Comparison.fetus).in_(keys),
            )
            session.execute(delete(Comparison).filter_by(**series).where(*replaced_conditions))
            rows = [series | pair._asdict() | {"study_id": pair.study_key} for pair in batch]
            session.connection().execute(insert(Comparison), rows)


def delete_spreadsheet(session: Session) -> None:
    session.execute(delete(Comparison).filter_by(reference=Reference.SPREADSHEET))
