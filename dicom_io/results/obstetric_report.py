"""The OB-GYN Ultrasound Procedure Report, TID 5000: the reported value of each measurement, by fetus."""

from collections.abc import Iterator, Sequence

import highdicom as hd

from dicom_io.instance import Instance
from dicom_io.results import sr_content
from dicom_io.results.codes import Code, make_private_code
from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.reference import EncodedInstance
from dicom_io.results.sr_content import (
    INFERRED_FROM,
    LIBRARY,
    PROPERTY,
    Measurement,
    MeasurementGroup,
    Report,
    Section,
    build_code_item,
    build_container,
    build_numeric_item,
)
from dicom_io.results.sr_document import write_sr_document

TITLE = Code("125000", "DCM", "OB-GYN Ultrasound Procedure Report")
SUMMARY = Code("121111", "DCM", "Summary")
BIOMETRY_GROUP = Code("125005", "DCM", "Biometry Group")
EQUATION = Code("121420", "DCM", "Equation")
GROWTH_Z_SCORE = Code("125013", "DCM", "Growth Z-score")
GROWTH_PERCENTILE = Code("125012", "DCM", "Growth Percentile Rank")
DAYS = Code("d", "UCUM", "days")
SECTIONS: dict[Section, tuple[Code, str | None]] = {
    "biometry": (Code("125002", "DCM", "Fetal Biometry"), "5005"),
    "cranium": (Code("125004", "DCM", "Fetal Cranium"), "5007"),
    "findings": (Code("121070", "DCM", "Findings"), None),
}


def write_obstetric_report(report: Report, source: Instance) -> EncodedInstance:
    sections: dict[tuple[Section, str | None], list[EncodedDataset]] = {}
    for group in report.groups:
        if items := list(_build_biometry_groups(group)):
            if group.section == "findings":
                items += map(sr_content.build_evaluation_item, group.evaluations)
            sections.setdefault((group.section, group.fetus), []).extend(items)
    summary = [
        *map(sr_content.build_evaluation_item, report.evaluations),
        *(sr_content.build_text_item(sr_content.COMMENT, statement) for statement in report.statements),
    ]
    library = sr_content.build_library_entries(report)
    children = [
        *sr_content.build_context_items(),
        *([build_container(LIBRARY, library)] if library else []),
        build_container(SUMMARY, summary, "5002"),
    ]
    for section, fetus in sorted(sections, key=lambda key: (list(SECTIONS).index(key[0]), key[1] or "")):
        name, template = SECTIONS[section]
        items = [*sr_content.build_fetus_items(fetus), *sections[section, fetus]]
        children.append(build_container(name, items, template))
    root = build_container(TITLE, children, "5000", root=True)
    return write_sr_document("ob-sr", hd.sr.ComprehensiveSR, root, report, source)


def _build_biometry_groups(group: MeasurementGroup) -> Iterator[EncodedDataset]:
    """Yield one TID 5008 group per reported measurement. Importers read no number outside such a group."""
    reported_measurements = [measurement for measurement in group.measurements if measurement.is_reported]
    for measurement in reported_measurements:
        if measurement.age_basis is None:
            ages = [age for age in reported_measurements if age.age_basis == measurement.name]
            children = [_build_measurement_item(measurement, group), *map(_build_age_item, ages)]
            yield build_container(BIOMETRY_GROUP, [*children, *_build_growth_items(measurement)], "5008")


def _build_measurement_item(measurement: Measurement, group: MeasurementGroup) -> EncodedDataset:
    has_site = group.structure and group.section != "biometry"
    qualifiers = [
        *([sr_content.build_site_item(group.structure)] if group.structure and has_site else []),
        *sr_content.build_method_items(measurement, group, sr_content.MODIFIER),
        *sr_content.build_normality_items(measurement, PROPERTY),
        *(
            build_numeric_item(name, bound, measurement.unit, relationship=PROPERTY)
            for name, bound in sr_content.list_interval_bounds(measurement)
        ),
    ]
    return sr_content.build_measurement_item(measurement, group.image, qualifiers)


def _build_age_item(age: Measurement) -> EncodedDataset:
    """Build the age item in days: TID 5008 fixes that unit, and importers do not read the unit."""
    equation = _build_equation_items(f"Age from HC, {age.method}") if age.method else []
    return build_numeric_item(age.concept, round(age.value * 7), DAYS, equation)


def _build_growth_items(measurement: Measurement) -> Sequence[EncodedDataset]:
    if (score := measurement.score) is None:
        return []
    equation = _build_equation_items(score.chart)
    return [
        build_numeric_item(GROWTH_Z_SCORE, score.z, sr_content.NO_UNITS, equation),
        build_numeric_item(GROWTH_PERCENTILE, score.centile, sr_content.PERCENT, equation),
    ]


def _build_equation_items(name: str) -> list[EncodedDataset]:
    return [build_code_item(EQUATION, make_private_code(name, name), INFERRED_FROM)]
