"""Each scanner's indicators by week, and notices of drift from its own past."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
from pydantic import BaseModel, ConfigDict
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.db.tables.quality import StudySummary
from worker.quality.drift import MIN_BASELINE_COUNT, MIN_RECENT_COUNT, find_level_change, find_rate_change
from worker.quality.indicators import IMAGE_ADVICE, INDICATORS
from worker.quality.queries import list_distinct

DEFAULT_WEEK_COUNT, MAX_WEEK_COUNT = 26, 520
DRIFT_HISTORY_COUNT = 600
"""How many of a scanner's latest studies are searched for a change."""
MIN_DRIFT_STUDY_COUNT = MIN_BASELINE_COUNT + MIN_RECENT_COUNT
_COLUMNS = [getattr(StudySummary, indicator.column) for indicator in INDICATORS]


class DriftNotice(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    scanner: str
    indicator: str
    since: date
    study_count: int
    """The studies since the change that have this indicator."""
    before: float
    after: float
    message: str


class QualityPeriod(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    start: date
    study_count: int
    means: dict[str, float | None]
    """By indicator."""
    counts: dict[str, int]
    """By indicator, the studies that have it."""


class ScannerQuality(BaseModel):
    scanner: str
    total: QualityPeriod
    weeks: list[QualityPeriod]
    notices: list[DriftNotice]

    @property
    def advice(self) -> str:
        """What to check. A wrong scale also moves the other indicators, so it takes precedence."""
        names = {notice.indicator for notice in self.notices}
        drifted_indicators = [indicator for indicator in INDICATORS if indicator.name in names]
        return (
            max(drifted_indicators, key=lambda indicator: indicator.advice != IMAGE_ADVICE).advice
            if drifted_indicators
            else ""
        )


class QualityReport(BaseModel):
    since: date
    until: date
    scanners: list[ScannerQuality]


def get_quality_report(session: Session, week_count: int = DEFAULT_WEEK_COUNT) -> QualityReport:
    """Return the `week_count` weeks, Monday to Sunday, that end with the week of the latest exam."""
    last_dates = {
        scanner: session.scalars(select(func.max(StudySummary.exam_date)).filter_by(scanner=scanner)).one()
        for scanner in list_distinct(session, StudySummary.scanner)
    }
    until = max(last_dates.values(), default=date.today())
    since = date.fromordinal(max(1, _get_monday(until).toordinal() - 7 * (week_count - 1)))
    scanners = [
        _get_scanner_quality(session, name, since)
        for name, last_date in last_dates.items()
        if last_date >= since
    ]
    return QualityReport(
        since=since, until=until, scanners=sorted(scanners, key=lambda scanner: not scanner.notices)
    )


def list_drift_notices(session: Session) -> dict[str, list[DriftNotice]]:
    """Return the notices of every scanner, by its name."""
    return {name: list(_find_drift(session, name)) for name in list_distinct(session, StudySummary.scanner)}


def _get_scanner_quality(session: Session, scanner: str, since: date) -> ScannerQuality:
    sums = (func.coalesce(func.sum(column), 0) for column in _COLUMNS)
    query = select(StudySummary.exam_date, func.count(), *sums, *map(func.count, _COLUMNS))
    query = query.filter_by(scanner=scanner).where(StudySummary.exam_date >= since)
    totals_by_week: dict[date, np.ndarray] = defaultdict(lambda: np.zeros(1 + 2 * len(_COLUMNS)))
    for exam_date, *totals in session.execute(query.group_by(StudySummary.exam_date)):
        totals_by_week[_get_monday(exam_date)] += totals
    return ScannerQuality(
        scanner=scanner,
        total=_build_period(since, np.sum(list(totals_by_week.values()), axis=0)),
        weeks=[_build_period(start, totals_by_week[start]) for start in sorted(totals_by_week)],
        notices=list(_find_drift(session, scanner)),
    )


def _build_period(start: date, totals: np.ndarray) -> QualityPeriod:
    """Build a period from `totals`: the study count, then the indicators' sums, then their counts."""
    period = QualityPeriod(start=start, study_count=int(totals[0]), means={}, counts={})
    for indicator, total, count in zip(INDICATORS, *totals[1:].reshape(2, -1).tolist(), strict=True):
        period.means[indicator.name] = round(total / count, 4) if count else None
        period.counts[indicator.name] = int(count)
    return period


def _find_drift(session: Session, scanner: str) -> Iterator[DriftNotice]:
    query = select(StudySummary.exam_date, *_COLUMNS).filter_by(scanner=scanner)
    query = query.order_by(StudySummary.exam_date.desc(), StudySummary.study_id.desc()).limit(
        DRIFT_HISTORY_COUNT
    )
    exam_dates, *columns = zip(*reversed(session.connection().execute(query).all()), strict=True)
    for indicator, values in zip(INDICATORS, np.array(columns, float), strict=True):
        indices = np.flatnonzero(~np.isnan(values))
        find_change = find_rate_change if indicator.is_rate else find_level_change
        if change := find_change(values[indices], indicator.min_change):
            since, study_count = exam_dates[indices[change.index]], len(indices) - change.index
            before_text, after_text = map(indicator.format_value, (change.before, change.after))
            yield DriftNotice(
                scanner=scanner,
                indicator=indicator.name,
                since=since,
                study_count=study_count,
                before=round(change.before, 4),
                after=round(change.after, 4),
                message=f"{indicator.label} changed from {before_text} to {after_text}"
                f" in the {study_count} studies"
                f" since {since.day} {since:%b %Y}.",
            )


def _get_monday(day: date) -> date:
    return day - timedelta(days=day.weekday())
