"""Bland-Altman statistics of cavum's measurements against reference values, by scanner."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from models.tasks.definitions import get_measurement

LIMITS_SD_COUNT = 1.96
MIN_COUNT_FOR_LIMITS = 5
WORST_CASE_COUNT = 10
MAX_POINTS_PER_SCANNER = 200
ALL_SCANNERS = "All scanners"


class Reference(StrEnum):
    SCANNER = "scanner"
    SPREADSHEET = "spreadsheet"
    REVIEWER = "reviewer"


REFERENCE_LABELS = {
    Reference.SCANNER: "Scanners' reports",
    Reference.SPREADSHEET: "Spreadsheet",
    Reference.REVIEWER: "Reviewers' corrections",
}


class Pair(NamedTuple):
    scanner: str
    exam_date: date | None
    study_key: int
    """The study's id in the database, or its index among a directory's studies."""
    fetus: str
    value: float | None
    """None if cavum did not measure it."""
    reference_value: float


@dataclass(frozen=True)
class StudyIdentifiers:
    study_id: int | None
    """None for a study that is not in the database."""
    study_uid: str
    accession: str


class _DocumentedModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class AgreementStatistics(_DocumentedModel):
    """Differences are cavum's value minus the reference value, in the measurement's unit."""

    scanner: str
    count: int
    unmeasured_count: int
    """Reference values for which cavum gave no measurement."""
    bias: float | None = None
    bias_percent: float | None = None
    median_difference: float | None = None
    mean_absolute_difference: float | None = None
    sd: float | None = None
    bias_interval: tuple[float, float] | None = None
    """The 95% confidence interval of `bias`."""
    limits: tuple[float, float] | None = None
    """The 95% limits of agreement."""
    is_biased: bool = False
    """Whether all of `bias_interval` is further from zero than half the measurement's repeatability."""


class AgreementPoint(_DocumentedModel):
    scanner: str
    study_id: int | None
    value: float
    reference_value: float


class AgreementCase(AgreementPoint):
    study_uid: str
    accession: str
    exam_date: date | None
    fetus: str
    difference: float


class AgreementReport(_DocumentedModel):
    reference: Reference
    measurement: str
    overall: AgreementStatistics
    scanners: list[AgreementStatistics]
    omitted_count: int
    """Older pairs that the limit per scanner left out."""
    worst_cases: list[AgreementCase]
    points: list[AgreementPoint]
    """For plotting: each scanner's latest pairs, and the worst cases."""


GetIdentifiers = Callable[[Collection[int]], Mapping[int, StudyIdentifiers]]


def build_report(
    reference: Reference,
    measurement: str,
    pairs: Sequence[Pair],
    get_identifiers: GetIdentifiers,
    omitted_count: int = 0,
) -> AgreementReport:
    """Return the agreement report of `pairs`, which are ordered by date for each scanner, latest first."""
    pairs_by_scanner = defaultdict(list)
    for pair in pairs:
        pairs_by_scanner[pair.scanner].append(pair)
    measured_pairs = (pair for pair in pairs if pair.value is not None)
    worst_pairs = heapq.nlargest(
        WORST_CASE_COUNT, measured_pairs, key=lambda pair: abs(_get_difference(pair))
    )
    plotted_pairs = [
        pair
        for scanner_pairs in pairs_by_scanner.values()
        for pair in scanner_pairs[:MAX_POINTS_PER_SCANNER]
        if pair.value is not None and pair not in worst_pairs
    ]
    identifiers = get_identifiers([pair.study_key for pair in worst_pairs])
    has_study_ids = any(study.study_id for study in identifiers.values())
    return AgreementReport(
        reference=reference,
        measurement=measurement,
        overall=compute_statistics(ALL_SCANNERS, measurement, pairs),
        scanners=[
            compute_statistics(name, measurement, pairs_by_scanner[name]) for name in sorted(pairs_by_scanner)
        ],
        omitted_count=omitted_count,
        worst_cases=[
            AgreementCase(
                **pair._asdict(),
                **vars(identifiers[pair.study_key]),
                difference=round(_get_difference(pair), 2),
            )
            for pair in worst_pairs
        ],
        points=[
            AgreementPoint(**pair._asdict(), study_id=pair.study_key if has_study_ids else None)
            for pair in (*plotted_pairs, *worst_pairs)
        ],
    )


def compute_statistics(scanner: str, measurement: str, pairs: Sequence[Pair]) -> AgreementStatistics:
    # Imported here, because it takes longer than the rest of the package.
    from scipy.special import stdtrit

    values = np.array([pair.value for pair in pairs], float)
    is_measured = ~np.isnan(values)
    reference_values = np.array([pair.reference_value for pair in pairs], float)[is_measured]
    differences, count = values[is_measured] - reference_values, int(is_measured.sum())
    statistics = AgreementStatistics(scanner=scanner, count=count, unmeasured_count=len(pairs) - count)
    if count == 0:
        return statistics
    bias = differences.mean()
    statistics.bias, statistics.median_difference = (
        _round_statistic(bias),
        _round_statistic(np.median(differences)),
    )
    statistics.bias_percent = _round_statistic(100 * bias / reference_values.mean())
    statistics.mean_absolute_difference = _round_statistic(np.abs(differences).mean())
    if count >= MIN_COUNT_FOR_LIMITS:
        sd = differences.std(ddof=1)
        margin = stdtrit(count - 1, 0.975) * sd / np.sqrt(count)
        statistics.sd, statistics.bias_interval = (
            _round_statistic(sd),
            (_round_statistic(bias - margin), _round_statistic(bias + margin)),
        )
        statistics.limits = (
            _round_statistic(bias - LIMITS_SD_COUNT * sd),
            _round_statistic(bias + LIMITS_SD_COUNT * sd),
        )
        statistics.is_biased = bool(
            abs(bias) - margin > (get_measurement(measurement).repeatability or 0) / 2
        )
    return statistics


def _get_difference(pair: Pair) -> float:
    assert pair.value is not None
    return pair.value - pair.reference_value


def _round_statistic(value: float | np.floating) -> float:
    # Adding 0.0 turns -0.0 into 0.0.
    return round(float(value), 2) + 0.0
