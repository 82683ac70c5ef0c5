"""A study's result as coded observations: one OBX in HL7 v2, or one Observation in FHIR, each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from dicom_io.results.codes import PRIVATE_SCHEME, Code
from models.conclusion import (
    CATEGORY_FLAGS,
    CHECKLIST_LABELS,
    FLAG_LABELS,
    Conclusion,
    ReportedMeasurement,
)
from models.diagnosis import ENLARGED_ABOVE_MM, NARROW_BELOW_MM
from models.tasks.definitions import CSP_WIDTH, get_measurement, get_structure
from worker.pipeline import report_text
from worker.pipeline.study_result import StudyResult

CONCLUSION = Code("conclusion", PRIVATE_SCHEME, "Conclusion")
FLAGGED = Code("flagged", PRIVATE_SCHEME, "Flagged for review")
FLAGS = Code("flags", PRIVATE_SCHEME, "Flags")
INCOMPLETE = Code("incomplete", PRIVATE_SCHEME, "No adequate view")
# Private, so that a receiver does not overwrite its own dating with this copy of it.
CLINICAL_AGE = Code("clinical_age_days", PRIVATE_SCHEME, "Clinical age used for the z-scores")
NONE = Code("none", PRIVATE_SCHEME, "None")
ABNORMAL_FLAGS = {"low": "L", "normal": "N", "high": "H"}


@dataclass(frozen=True)
class Observation:
    name: str
    concept: Code
    value: float | tuple[Code, ...]
    unit: str = ""
    """The UCUM code of a numeric value."""
    abnormal_flag: str = ""
    """L, N, H or A, which HL7 v2 and FHIR share."""
    reference_range: tuple[float, float] | None = None
    comment: str = ""
    fetus: str = ""
    """Empty unless the study has several fetuses."""
    is_withdrawn: bool = False
    """Whether only an earlier revision had it. Its `value` must then not be sent."""

    @property
    def key(self) -> str:
        """An identifier that is unique within a result, and equal in every revision."""
        return f"{self.name} {self.fetus}".strip()


def list_observations(result: StudyResult, earlier_results: Iterable[StudyResult]) -> list[Observation]:
    """Return the observations of `result`, then those of `earlier_results` that it withdraws."""
    observations_by_key = {observation.key: observation for observation in _iterate_observations(result)}
    for earlier_result in earlier_results:
        for observation in _iterate_observations(earlier_result):
            observations_by_key.setdefault(observation.key, replace(observation, is_withdrawn=True))
    return list(observations_by_key.values())


def get_conclusion_code(conclusion: Conclusion) -> str:
    """Return the CSP's category, unless it would reassure of something flagged, borderline or in doubt."""
    if conclusion.flags and conclusion.category not in CATEGORY_FLAGS:
        return conclusion.flags[0]
    if conclusion.category != "normal":
        return conclusion.category
    if conclusion.is_borderline:
        return "borderline"
    widths = (fetus.get_measurement(CSP_WIDTH) for fetus in conclusion.per_fetus)
    return "normal" if all(width and width.interpretation == "normal" for width in widths) else "within-range"


def get_conclusion_flag(conclusion: Conclusion) -> str:
    """Return the CSP width's abnormal flag. N requires `conclusion.is_normal`."""
    width = conclusion.get_measurement(CSP_WIDTH)
    abnormal_flag = ABNORMAL_FLAGS.get(width.interpretation or "", "") if width else ""
    return "" if abnormal_flag == "N" and not conclusion.is_normal else abnormal_flag


def _iterate_observations(result: StudyResult) -> Iterator[Observation]:
    if result.rejected or not result.sendable:
        return
    conclusion = result.conclusion
    if result.concerns_csp:
        flags = [_build_private_code(flag, FLAG_LABELS[flag]) for flag in result.flags]
        structures = [_build_private_code(name, get_structure(name).label) for name in result.incomplete]
        yield Observation(
            FLAGS.value, FLAGS, tuple(flags or [NONE]), abnormal_flag="A" if result.flagged else ""
        )
        yield Observation(INCOMPLETE.value, INCOMPLETE, tuple(structures or [NONE]))
    if age := conclusion.gestational_age:
        comment = report_text.format_clinical_age(age)
        yield Observation(CLINICAL_AGE.value, CLINICAL_AGE, age.days, "d", comment=comment)
    for measurement in result.measurements:
        # With several fetuses, a value without a label would be read as true of all of them.
        if not (conclusion.fetuses and measurement in conclusion.measurements):
            yield from _describe_measurement(result, measurement)
    if not conclusion.fetuses:
        yield from _describe_checklist(conclusion)
    for index, fetus in enumerate(conclusion.fetuses, 1):
        label = report_text.format_fetus(fetus) + (f" {index}" if fetus.fetus is None else "")
        yield from (replace(observation, fetus=label) for observation in _describe_fetus(result, fetus))


def _describe_fetus(result: StudyResult, fetus: Conclusion) -> Iterator[Observation]:
    code = _build_private_code(get_conclusion_code(fetus), report_text.format_conclusion(fetus))
    concept = _build_private_code("fetus-conclusion", "Conclusion for one fetus")
    yield Observation(concept.value, concept, (code,), abnormal_flag="A" if fetus.flagged else "")
    for measurement in fetus.measurements:
        yield from _describe_measurement(result, measurement)
    yield from _describe_checklist(fetus)


def _describe_checklist(conclusion: Conclusion) -> Iterator[Observation]:
    for item in conclusion.checklist:
        label = get_structure(item.structure).label
        concept = _build_private_code(f"checklist-{item.structure}", f"Checklist: {label}")
        status = _build_private_code(item.status, CHECKLIST_LABELS[item.status])
        yield Observation(
            concept.value, concept, (status,), abnormal_flag="A" if item.status == "abnormal" else ""
        )


def _describe_measurement(result: StudyResult, measurement: ReportedMeasurement) -> Iterator[Observation]:
    definition = get_measurement(measurement.name)
    # An SR's generic concept ("Width") needs a finding site beside it, which a message cannot carry.
    has_loinc_code = definition.code is not None and definition.code[1] == "LN"
    concept = _build_private_code(definition.name, definition.label)
    details = report_text.list_measurement_details(result, measurement)
    yield Observation(
        definition.name,
        Code(*definition.code) if definition.code and has_loinc_code else concept,
        measurement.value,
        definition.unit.ucum,
        ABNORMAL_FLAGS.get(measurement.interpretation or "", ""),
        _get_reference_range(measurement),
        "; ".join([f"{definition.label} {report_text.format_reported_value(measurement)}", *details]),
    )
    if score := measurement.score:
        for suffix, label, value, unit in (
            ("z_score", "z-score", score.z, "{Zscore}"),
            ("centile", "centile", score.centile, "%"),
        ):
            name = f"{definition.stem}_{suffix}"
            concept = _build_private_code(name, f"{definition.label} {label} ({score.chart})")
            yield Observation(name, concept, value, unit)


def _get_reference_range(measurement: ReportedMeasurement) -> tuple[float, float] | None:
    """Return the CSP's fixed limits, unless the width is within them and abnormal for the head's size."""
    if measurement.name != CSP_WIDTH or measurement.interpretation in (None, "borderline"):
        return None
    is_within_limits = NARROW_BELOW_MM <= measurement.value <= ENLARGED_ABOVE_MM
    is_normal = measurement.interpretation == "normal"
    return (NARROW_BELOW_MM, ENLARGED_ABOVE_MM) if is_within_limits == is_normal else None


def _build_private_code(value: str, meaning: str) -> Code:
    """Return a private code. Unlike that of a DICOM code, `value` is not limited to 16 characters."""
    return Code(value, PRIVATE_SCHEME, meaning)
