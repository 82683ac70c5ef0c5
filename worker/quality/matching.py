"""Pairs a spreadsheet's rows with studies, by accession number and fetus."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from pydantic import BaseModel

from models.tasks.definitions import get_measurement
from worker.errors import RequestError
from worker.quality.agreement import Pair
from worker.quality.spreadsheet import Spreadsheet, SpreadsheetRow
from worker.quality.values import SINGLETON_LABEL, UNIDENTIFIED, ValuesByFetus

MAX_MEDIAN_RATIO = 4
"""A column whose values typically differ from cavum's by more than this factor has the wrong unit."""


class MatchCandidate(NamedTuple):
    study_key: int
    """Identifies the study within one comparison: its database ID, or its index among files."""
    scanner: str
    exam_date: date | None
    values: ValuesByFetus

    def build_pair(self, fetus: str, name: str, reference_value: float) -> Pair:
        value = self.values.get(fetus, {}).get(name)
        return Pair(self.scanner, self.exam_date, self.study_key, fetus, value, reference_value)


class SpreadsheetSummary(BaseModel):
    row_count: int
    matched_row_count: int
    columns: dict[str, str]
    ignored_columns: list[str]
    problems: list[str]


@dataclass
class SpreadsheetMatch:
    summary: SpreadsheetSummary
    pairs: dict[str, list[Pair]] = field(default_factory=dict)
    """By measurement name."""


def match_spreadsheet(
    spreadsheet: Spreadsheet,
    accessions: Iterable[tuple[int, str]],
    get_candidates: Callable[[Collection[int]], Mapping[int, MatchCandidate]],
) -> SpreadsheetMatch:
    """Pair rows with `accessions`, which are (study key, accession number). Ambiguous rows are reported."""
    study_keys_by_row = _find_studies(spreadsheet.rows, accessions)
    candidates = get_candidates({key for keys in study_keys_by_row for key in keys})
    problems, matched_row_count = list(spreadsheet.problems), 0
    rows_by_measurement: dict[tuple[str, int, str], list[SpreadsheetRow]] = defaultdict(list)
    for row, study_keys in zip(spreadsheet.rows, study_keys_by_row, strict=True):
        try:
            study = _select_study([candidates[key] for key in study_keys])
            fetus = _select_fetus(row, study)
        except LookupError as error:
            problems.append(f"{row.location}: {error}")
            continue
        matched_row_count += 1
        for name in row.values:
            rows_by_measurement[name, study.study_key, fetus].append(row)
    pairs: dict[str, list[Pair]] = defaultdict(list)
    for (name, study_key, fetus), rows in rows_by_measurement.items():
        if len({row.values[name] for row in rows}) > 1:
            locations = " and ".join(row.location for row in rows[:3])
            problems.append(f"{locations}: one study has different values of {get_measurement(name).label}")
        else:
            pairs[name].append(candidates[study_key].build_pair(fetus, name, rows[0].values[name]))
    for name, measurement_pairs in pairs.items():
        _validate_unit(name, measurement_pairs)
    summary = SpreadsheetSummary(
        row_count=len(spreadsheet.rows),
        matched_row_count=matched_row_count,
        columns=spreadsheet.columns,
        ignored_columns=spreadsheet.ignored_columns,
        problems=problems,
    )
    return SpreadsheetMatch(summary, dict(pairs))


def _find_studies(rows: Iterable[SpreadsheetRow], accessions: Iterable[tuple[int, str]]) -> list[list[int]]:
    """Prefer an exact match. Otherwise ignore case and leading zeros, which a spreadsheet drops."""
    exact_index, normalised_index = defaultdict(list), defaultdict(list)
    for study_key, accession in accessions:
        if accession:
            exact_index[accession].append(study_key)
            normalised_index[accession.casefold().lstrip("0")].append(study_key)
    return [
        exact_index.get(row.accession) or normalised_index.get(row.accession.casefold().lstrip("0"), [])
        for row in rows
    ]


def _select_study(studies: list[MatchCandidate]) -> MatchCandidate:
    # One order can have several studies, of which one shows the head.
    studies = [study for study in studies if any(study.values.values())] or studies[:1]
    if len(studies) != 1:
        raise LookupError(
            f"{len(studies)} studies have this accession number"
            if studies
            else "no study has this accession number"
        )
    return studies[0]


def _select_fetus(row: SpreadsheetRow, study: MatchCandidate) -> str:
    if SINGLETON_LABEL in study.values and row.fetus in (SINGLETON_LABEL, "A"):
        return SINGLETON_LABEL
    if row.fetus in study.values and row.fetus != UNIDENTIFIED:
        return row.fetus
    if row.fetus:
        raise LookupError(f"cavum identified no fetus {row.fetus} in this study")
    raise LookupError("the study has several fetuses, and the row names none in a Fetus column")


def _validate_unit(name: str, pairs: list[Pair]) -> None:
    ratios = [pair.reference_value / pair.value for pair in pairs if pair.value]
    if ratios and not 1 / MAX_MEDIAN_RATIO < (ratio := statistics.median(ratios)) < MAX_MEDIAN_RATIO:
        label = get_measurement(name).label
        raise RequestError(
            f"The spreadsheet's {label} is typically {ratio:.2g} times cavum's, so its unit must be wrong."
            f' State the unit in the heading, as in "{label} (cm)". The default is mm.'
        )
