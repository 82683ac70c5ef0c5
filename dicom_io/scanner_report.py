"""Reads the dating, biometry and fetuses from a scanner's OB-GYN report (TID 5000) or an image header."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property

from pydicom.dataset import Dataset

from dicom_io import normalisation
from dicom_io.parsing import get_floats, get_sequence, get_text
from dicom_io.sop_classes import REPORT_CLASSES

MAX_CONTENT_DEPTH = 8
MAX_FETUS_COUNT = 9
TERM_DAYS, OVULATION_DAY = 280, 14

# Code values of LOINC and DCM.
FETUS_ID, SUBJECT_ID, FETUS_NUMBER = "11951-1", "121030", "121037"
FETUS_COUNT_CODES = ("11878-6", "121038")
EDD, EDD_FROM_LMP, EDD_FROM_BIOMETRY = "11778-8", "11779-6", "11781-2"
LMP_CODES = ("11955-2", "8665-2")
OVULATION_CODES = ("11976-8", "33067-0")
AGE_BY_LMP, AGE_BY_OVULATION, AGE_BY_BIOMETRY = "11885-1", "11886-9", "11888-5"
SELECTION_STATUS, DERIVATION = "121404", "121401"
EQUATION_CODES = ("121420", "121421", "121422", "121424")
MEAN_CODES = ("373098007", "R-00317")
BIOMETRY_SECTIONS = ("125002", "125004", "125005")

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
DAYS_PER_UNIT = {"d": 1.0, "day": 1.0, "days": 1.0, "wk": 7.0, "week": 7.0, "weeks": 7.0}


@dataclass(frozen=True)
class ObstetricData:
    """What one instance states about the pregnancy. It is stored, so it holds no dates."""

    is_report: bool = False
    time_s: float = 0
    """From midnight on the day of the exam to the report's content time."""
    ages: tuple[tuple[str, int | None], ...] = ()
    """The basis of each clinical age and its days at the exam (None if unusable), by precedence."""
    biometry: dict[str, dict[str, float]] = field(default_factory=dict)
    """Lengths in mm, by fetus label ("" if there is none) and code value. Every fetus has an entry."""
    fetus_count: int = 1
    image_fetuses: dict[str, str] = field(default_factory=dict)
    """Fetus labels by the SOP Instance UID of the images that the report cites for only one fetus."""


@dataclass(frozen=True)
class _ContentItem:
    dataset: Dataset
    fetus: str = ""
    is_biometry: bool = False
    """Whether it is inside a biometry section."""

    @cached_property
    def name(self) -> str:
        return _get_code(self.dataset, "ConceptNameCodeSequence")

    @cached_property
    def children(self) -> list[_ContentItem]:
        return [_ContentItem(child) for child in get_sequence(self.dataset, "ContentSequence")]

    def find_children(self, *names: str) -> list[_ContentItem]:
        return [child for child in self.children if child.name in names]

    def get_number(self, factors: dict[str, float] | None = None) -> float | None:
        """Return the value times its unit's factor, or None if either is missing or the value not finite."""
        for measured_value in get_sequence(self.dataset, "MeasuredValueSequence"):
            unit = _get_code(measured_value, "MeasurementUnitsCodeSequence").lower()
            for value in get_floats(measured_value, "NumericValue"):
                value *= factors.get(unit, math.nan) if factors else 1
                return value if abs(value) < 1e9 else None
        return None

    @property
    def date_text(self) -> str:
        return get_text(self.dataset, "Date") or get_text(self.dataset, "DateTime")


def normalise_fetus_label(label: str) -> str:
    """Return "B" for "b", "2" and "Twin B", so that a header's label can be matched with a report's."""
    match = re.search(r"(?<![^\W_])([a-i])$|(?<!\d)([1-9])$", label.lower())
    return label if match is None else match[1].upper() if match[1] else "ABCDEFGHI"[int(match[2]) - 1]


def read_obstetric_data(dataset: Dataset) -> ObstetricData | None:
    """Return what the instance states, or None if it is an image with no Last Menstrual Date."""
    exam_date = _parse_date(get_text(dataset, "StudyDate")) or _parse_date(get_text(dataset, "ContentDate"))
    if get_text(dataset, "SOPClassUID") in REPORT_CLASSES:
        return _read_report(dataset, exam_date)
    if lmp := get_text(dataset, "LastMenstrualDate"):
        return ObstetricData(ages=(("LMP", _count_days(lmp, exam_date)),))
    return None


def _read_report(dataset: Dataset, exam_date: date | None) -> ObstetricData:
    items = list(_iterate_items(_ContentItem(dataset), MAX_CONTENT_DEPTH))
    lengths: dict[str, dict[str, list[_ContentItem]]] = {item.fetus: {} for item in items if item.fetus}
    citations: dict[str, set[str]] = {}
    for item in items:
        if item.is_biometry and (item.get_number(MM_PER_UNIT) or 0) > 0:
            lengths.setdefault(item.fetus, {}).setdefault(item.name, []).append(item)
        for reference in get_sequence(item.dataset, "ReferencedSOPSequence") if item.fetus else ():
            instance_uid = normalisation.normalise_uid(get_text(reference, "ReferencedSOPInstanceUID"))
            citations.setdefault(instance_uid, set()).add(item.fetus)
    counts = [round(item.get_number() or 1) for item in items if item.name in FETUS_COUNT_CODES]
    return ObstetricData(
        is_report=True,
        time_s=_get_content_time_s(dataset, exam_date),
        ages=tuple(dict.fromkeys(_iterate_ages(items, get_text(dataset, "LastMenstrualDate"), exam_date))),
        biometry={
            fetus: {code: _select_length_mm(candidates) for code, candidates in by_code.items()}
            for fetus, by_code in lengths.items()
        },
        fetus_count=min(max(1, len(lengths.keys() - {""}), *counts), MAX_FETUS_COUNT),
        image_fetuses={
            instance_uid: fetuses.pop() for instance_uid, fetuses in citations.items() if len(fetuses) == 1
        },
    )


def _iterate_items(item: _ContentItem, depth: int) -> Iterator[_ContentItem]:
    """Yield `item` and its descendants, each with the fetus and section that it inherits."""
    fetus = _get_fetus_label(item) or item.fetus
    yield _ContentItem(item.dataset, fetus, item.is_biometry)
    is_container = get_text(item.dataset, "ValueType") == "CONTAINER"
    is_biometry = is_container and (item.is_biometry or item.name in BIOMETRY_SECTIONS)
    for child in item.children if depth else ():
        yield from _iterate_items(_ContentItem(child.dataset, fetus, is_biometry), depth - 1)


def _get_fetus_label(item: _ContentItem) -> str:
    labels = [get_text(child.dataset, "TextValue") for child in item.find_children(FETUS_ID)]
    labels += [f"{number:g}" for child in item.find_children(FETUS_NUMBER) if (number := child.get_number())]
    # At the root, Subject ID is the patient's.
    if "RelationshipType" in item.dataset:
        labels += [get_text(child.dataset, "TextValue") for child in item.find_children(SUBJECT_ID)]
    return normalisation.normalise_text(next(filter(None, labels), ""), 16)


def _select_length_mm(candidates: Sequence[_ContentItem]) -> float:
    """Return the value that the sonographer selected, else the scanner's mean, else the median."""
    selected_items = [item for item in candidates if item.find_children(SELECTION_STATUS)]
    mean_items = [
        item
        for item in candidates
        for child in item.find_children(DERIVATION)
        if _get_code(child.dataset, "ConceptCodeSequence") in MEAN_CODES
    ]
    raw_items = [item for item in candidates if not item.find_children(DERIVATION)]
    preferred_items = selected_items or mean_items or raw_items or candidates
    return round(statistics.median(item.get_number(MM_PER_UNIT) or 0 for item in preferred_items), 2)


def _iterate_ages(
    items: Sequence[_ContentItem], header_lmp: str, exam_date: date | None
) -> Iterator[tuple[str, int | None]]:
    """Yield clinical ages, the established EDD's first. LN 18185-9 is always derived from biometry."""

    def list_days(codes: Sequence[str], days_at_date: int = 0) -> list[int | None]:
        """`days_at_date` is the gestational age on the date that a DATE item holds."""
        ages = []
        for item in items:
            if item.name in codes and item.date_text:
                ages.append(_count_days(item.date_text, exam_date, days_at_date))
            elif item.name in codes and (days := item.get_number(DAYS_PER_UNIT)) is not None:
                ages.append(round(days))
        return ages

    # Without an LMP, a scanner may fill in the EDD from its own biometry.
    biometric_ages = list_days([AGE_BY_BIOMETRY, EDD_FROM_BIOMETRY], TERM_DAYS)
    if not any(item.name == EDD and item.find_children(*EQUATION_CODES) for item in items):
        yield from (("EDD", days) for days in list_days([EDD], TERM_DAYS) if days not in biometric_ages)
    yield from (("LMP", days) for days in list_days(LMP_CODES))
    yield from (("LMP", days) for days in list_days([AGE_BY_LMP, EDD_FROM_LMP], TERM_DAYS))
    for days in list_days([*OVULATION_CODES, AGE_BY_OVULATION], OVULATION_DAY):
        yield "ovulation date", days
    if header_lmp:
        yield "LMP", _count_days(header_lmp, exam_date)


def _get_code(dataset: Dataset, keyword: str) -> str:
    return next((get_text(code, "CodeValue") for code in get_sequence(dataset, keyword)), "")


def _parse_date(text: str) -> date | None:
    normalised_date = normalisation.normalise_date(text)
    return date.fromisoformat(normalised_date) if normalised_date else None


def _count_days(text: str, exam_date: date | None, days_at_date: int = 0) -> int | None:
    start = _parse_date(text)
    return (exam_date - start).days + days_at_date if start and exam_date else None


def _get_content_time_s(dataset: Dataset, exam_date: date | None) -> float:
    time = normalisation.normalise_time(get_text(dataset, "ContentTime"))[:6].ljust(6, "0")
    content_date = _parse_date(get_text(dataset, "ContentDate"))
    days = content_date - exam_date if content_date and exam_date else timedelta()
    return (days + (datetime.strptime(time, "%H%M%S") - datetime(1900, 1, 1))).total_seconds()
