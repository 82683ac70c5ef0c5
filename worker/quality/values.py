"""Extracts from a study's result what is compared, counted and exported."""

from collections.abc import Iterator
from typing import Any

from dicom_io.scanner_report import normalise_fetus_label
from models.charts import DEFAULT_CHARTS
from models.conclusion import ReportedMeasurement
from models.tasks.definitions import (
    AGE_FROM_HC,
    CSP_WIDTH,
    HC,
    MEASUREMENTS,
    VENTRICLE_WIDTH,
    get_measurement,
)
from worker.pipeline import report_text
from worker.pipeline.study_result import StudyResult

UNKNOWN_SCANNER = "Unknown scanner"
SINGLETON_LABEL = ""
"""The fetus label in a study of one fetus."""
UNIDENTIFIED = "?"
"""The fetus label of values that may be of any of several fetuses. No reference value is matched to them."""
# A column named for the stored `gestational_age_weeks` would be taken for the pregnancy's dating.
EXPORT_NAMES = {AGE_FROM_HC: "age_from_hc_weeks"}
INTERVAL_SUFFIXES = ("interval_low_mm", "interval_high_mm")

ValuesByFetus = dict[str, dict[str, float]]
"""By fetus label, then by measurement name."""


def get_scanner(result: StudyResult) -> str:
    return next(
        (image.scanner for image in (*result.key_images, *result.images) if image.scanner), UNKNOWN_SCANNER
    )


def is_comparable(name: str) -> bool:
    """Return whether `name` is measured directly. HC counts, because scanners report it."""
    return name == HC or get_measurement(name).derive is None


def get_automatic_values(result: StudyResult) -> ValuesByFetus:
    return {
        label: {
            measurement.name: measurement.value
            for measurement in measurements
            if is_comparable(measurement.name)
        }
        for label, measurements in _iterate_fetuses(result)
    }


def get_scanner_values(result: StudyResult) -> ValuesByFetus:
    """Return the values of the scanner's report, labelled as `get_automatic_values` labels them."""
    biometry = {label: values for label, values in result.context.scanner_biometry.items() if values}
    if _is_singleton(result):
        return {
            SINGLETON_LABEL: {name: value for values in biometry.values() for name, value in values.items()}
        }
    return {normalise_fetus_label(label): values for label, values in biometry.items() if label}


def get_reviewer_values(result: StudyResult) -> ValuesByFetus:
    """Return the values whose calipers a reviewer placed."""

    def is_corrected(measurement: ReportedMeasurement) -> bool:
        names = {measurement.name, *get_measurement(measurement.name).inputs}
        return is_comparable(measurement.name) and not names.isdisjoint(
            result.images[measurement.image].corrected
        )

    return {
        label: {measurement.name: measurement.value for measurement in filter(is_corrected, measurements)}
        for label, measurements in _iterate_fetuses(result)
    }


def list_image_uids(result: StudyResult) -> set[str]:
    """Return the instances that have or should have pixels, which excludes reports and rejection notes."""
    return {
        image.sop_instance_uid for image in result.images if image.rows or image.status != "not-applicable"
    }


def compute_indicators(result: StudyResult) -> dict[str, float | None]:
    """Return the `StudySummary` columns that describe an automatic result."""
    image_uids = list_image_uids(result)
    measured_uids = {image.sop_instance_uid for image in result.images if image.status == "measured"}
    width, hc = map(result.conclusion.get_measurement, (CSP_WIDTH, HC))
    fetus_label = normalise_fetus_label(result.conclusion.fetus or SINGLETON_LABEL)
    scanner_hc_mm = get_scanner_values(result).get(fetus_label, {}).get(HC)
    return {
        "measured_fraction": len(measured_uids) / len(image_uids) if image_uids else None,
        "csp_z": width.score.z if width and width.score else None,
        "hc_z": hc.score.z if hc and hc.score else None,
        "scanner_hc_ratio": hc.value / scanner_hc_mm if hc and scanner_hc_mm else None,
        "undated_hc_mm": hc.value if hc and not (hc.score or scanner_hc_mm) else None,
        "flagged": int(result.flagged) if result.sendable else None,
    }


def list_export_columns() -> list[str]:
    stems = [get_measurement(name).stem for name in DEFAULT_CHARTS]
    interval_stems = [get_measurement(name).stem for name in (CSP_WIDTH, VENTRICLE_WIDTH)]
    return [
        "clinical_age_days",
        "fetus",
        *(EXPORT_NAMES.get(name, name) for name in MEASUREMENTS),
        *(f"{stem}_{suffix}" for stem in stems for suffix in ("z_score", "centile")),
        *(f"{stem}_{suffix}" for stem in interval_stems for suffix in INTERVAL_SUFFIXES),
        *(f"{stem}_interpretation" for stem in (*interval_stems, get_measurement(HC).stem)),
        "checklist",
        "other_measurements",
    ]


def build_export_values(result: StudyResult) -> dict[str, Any]:
    """Return values for `list_export_columns`. Further fetuses and site tasks go in `other_measurements`."""
    conclusion = result.conclusion
    values: dict[str, Any] = {
        "clinical_age_days": conclusion.gestational_age and conclusion.gestational_age.days,
        "fetus": conclusion.fetus,
        "checklist": report_text.format_checklist(conclusion),
    }
    other_measurements = []
    for measurement in result.measurements:
        name, score = measurement.name, measurement.score
        if name in MEASUREMENTS:
            values[EXPORT_NAMES.get(name, name)] = measurement.value
        else:
            other_measurements.append(report_text.format_measurement(name, measurement.value))
        stem = get_measurement(name).stem
        if measurement.interval:
            bounds = zip(INTERVAL_SUFFIXES, measurement.interval, strict=True)
            values |= {f"{stem}_{suffix}": bound for suffix, bound in bounds}
        if measurement.interpretation:
            values[f"{stem}_interpretation"] = measurement.interpretation
        if score:
            values |= {f"{stem}_z_score": score.z, f"{stem}_centile": score.centile}
    other_measurements += [
        f"{report_text.format_fetus(fetus)}: "
        f"{report_text.format_measurement(measurement.name, measurement.value)}"
        for fetus in conclusion.fetuses
        for measurement in fetus.measurements
        if measurement not in conclusion.measurements
    ]
    return values | {"other_measurements": "; ".join(other_measurements)}


def _is_singleton(result: StudyResult) -> bool:
    return result.context.fetus_count == 1 and not result.conclusion.fetuses


def _iterate_fetuses(result: StudyResult) -> Iterator[tuple[str, list[ReportedMeasurement]]]:
    if not result.conclusion.fetuses:
        yield SINGLETON_LABEL if _is_singleton(result) else UNIDENTIFIED, result.measurements
    for fetus in result.conclusion.fetuses:
        yield normalise_fetus_label(fetus.fetus or UNIDENTIFIED), list(fetus.measurements)
