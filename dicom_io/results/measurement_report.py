"""The Measurement Report, TID 1500."""

from collections.abc import Iterator, Sequence

import highdicom as hd

from dicom_io import normalisation
from dicom_io.instance import Instance
from dicom_io.results import sr_content
from dicom_io.results.codes import Code, make_private_code
from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.reference import EncodedInstance
from dicom_io.results.sr_content import (
    CONTAINS,
    CONTEXT,
    LIBRARY,
    MODIFIER,
    Evaluation,
    Measurement,
    MeasurementGroup,
    Report,
    build_container,
)
from dicom_io.results.sr_document import write_sr_document

TITLE = Code("126000", "DCM", "Imaging Measurement Report")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
IMAGING = Code("363679005", "SCT", "Imaging procedure")
LIBRARY_GROUP = Code("126200", "DCM", "Image Library Group")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
GROUP = Code("125007", "DCM", "Measurement Group")
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
TRACKING_ID = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
MEASUREMENT = make_private_code("measurement", "Measurement described")
Z_SCORE = Code("121416", "DCM", "Z-Score of measurement")
PERCENTILE = Code("121415", "DCM", "Percentile Ranking of measurement")
NORMAL_RANGE_AUTHORITY = Code("121408", "DCM", "Normal Range Authority")
OHIF_LENGTH_TRACKING_ID = "Cornerstone3DTools@^0.1.0:Length"


def write_measurement_report(report: Report, source: Instance) -> EncodedInstance:
    entries = sr_content.build_library_entries(report)
    groups = [item for group in report.groups if group.measurements for item in _build_groups(group)]
    conclusions = [
        *map(sr_content.build_evaluation_item, report.evaluations),
        *sr_content.build_statement_items(report.statements),
        *(
            sr_content.build_text_item(sr_content.COMMENT, measurement.description)
            for group in report.groups
            for measurement in group.measurements
            if measurement.description
        ),
        *(item for group in report.groups if not group.measurements for item in _build_evaluations(group)),
    ]
    sections = [
        *sr_content.build_context_items(),
        sr_content.build_code_item(PROCEDURE_REPORTED, IMAGING, MODIFIER),
        build_container(LIBRARY, [build_container(LIBRARY_GROUP, entries)] if entries else None, "1600"),
        *([build_container(MEASUREMENTS, groups)] if groups else []),
        build_container(EVALUATIONS, conclusions),
    ]
    root = build_container(TITLE, sections, "1500", root=True)
    return write_sr_document("sr", hd.sr.Comprehensive3DSR, root, report, source)


def _build_evaluations(group: MeasurementGroup) -> Iterator[EncodedDataset]:
    """Yield the evaluations of a structure with no measurement, each with its site and image.

    They cannot be a TID 1501 group: OHIF fails on a report in which a tracking UID has no coordinates.
    """
    children = [
        *([sr_content.build_site_item(group.structure)] if group.structure else []),
        sr_content.build_image_item(group.image, None, sr_content.INFERRED_FROM),
    ]
    for evaluation in group.evaluations:
        # At this level, one image's Normality would be read as the study's.
        if evaluation[0] != sr_content.NORMALITY:
            yield sr_content.build_evaluation_item(evaluation).replace(ContentSequence=children)


def _build_groups(group: MeasurementGroup) -> Iterator[EncodedDataset]:
    """Yield TID 1501 groups: one per caliper (viewers require that), one for other values, then details."""
    calipers = [measurement for measurement in group.measurements if measurement.ends]
    other_measurements = [measurement for measurement in group.measurements if not measurement.ends]
    for measurement in calipers:
        # The first caliper has the segment's tracking UID, which links the report to the SEG.
        tracking_uid = (
            group.tracking_uid
            if measurement is calipers[0]
            else normalisation.derive_uid(group.tracking_uid, measurement.name)
        )
        items = [
            sr_content.build_measurement_item(measurement, group.image),
            *sr_content.build_normality_items(measurement, CONTAINS),
        ]
        yield _build_group(group, OHIF_LENGTH_TRACKING_ID, tracking_uid, items)
    if other_measurements or group.evaluations:
        items = [
            sr_content.build_measurement_item(measurement, group.image) for measurement in other_measurements
        ]
        items = items or [sr_content.build_image_item(group.image, sr_content.SOURCE, CONTAINS)]
        items += map(sr_content.build_evaluation_item, group.evaluations)
        label = group.structure.label if group.structure else "Image"
        yield _build_group(group, label, group.tracking_uid, items)
    for measurement in group.measurements:
        if measurement.score or measurement.interval or (measurement.normality and not measurement.ends):
            yield _build_group(
                group, measurement.name, group.tracking_uid, _build_details(measurement, group)
            )


def _build_details(measurement: Measurement, group: MeasurementGroup) -> list[EncodedDataset]:
    """Return a measurement's score and interval. OHIF cannot read a caliper whose NUM has other children."""
    numbers = [
        (name, bound, measurement.unit) for name, bound in sr_content.list_interval_bounds(measurement)
    ]
    evaluations: list[Evaluation] = [(MEASUREMENT, measurement.concept)]
    if score := measurement.score:
        numbers += [(Z_SCORE, score.z, sr_content.NO_UNITS), (PERCENTILE, score.centile, sr_content.PERCENT)]
        evaluations.append((NORMAL_RANGE_AUTHORITY, score.chart))
    origin = [sr_content.build_image_item(group.image, sr_content.SOURCE, sr_content.INFERRED_FROM)]
    return [
        *(sr_content.build_numeric_item(*number, origin) for number in numbers),
        *map(sr_content.build_evaluation_item, evaluations),
        *([] if measurement.ends else sr_content.build_normality_items(measurement, CONTAINS)),
    ]


def _build_group(
    group: MeasurementGroup, label: str, tracking_uid: str, items: Sequence[EncodedDataset]
) -> EncodedDataset:
    children = [
        sr_content.build_text_item(TRACKING_ID, label, CONTEXT),
        sr_content.build_uid_item(TRACKING_UID, tracking_uid),
        *sr_content.build_fetus_items(group.fetus),
        *([sr_content.build_site_item(group.structure)] if group.structure else []),
        *sr_content.build_algorithm_items(group.algorithm),
        *items,
    ]
    return build_container(GROUP, children, "1501")
