"""The content of a structured report, and builders for its content items."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Literal

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from dicom_io import normalisation
from dicom_io.header import PRODUCT
from dicom_io.results.codes import Code, Structure, make_private_code
from dicom_io.results.encoded_dataset import EncodedDataset, build_code_sequence
from dicom_io.results.raster import Point
from dicom_io.results.reference import ResultReference
from dicom_io.results.sop_common import DEVICE_UID, SourceImageReference, build_sop_reference

CONTAINS, CONTEXT, MODIFIER, PROPERTY = "CONTAINS", "HAS OBS CONTEXT", "HAS CONCEPT MOD", "HAS PROPERTIES"
INFERRED_FROM = "INFERRED FROM"
COMMENT = Code("121106", "DCM", "Comment")
CONCLUSION = Code("121077", "DCM", "Conclusion")
FINDING_SITE = Code("363698007", "SCT", "Finding Site")
NORMALITY = Code("121402", "DCM", "Normality")
NORMAL = Code("17621005", "SCT", "Normal")
ABNORMAL = Code("263654008", "SCT", "Abnormal")
UNDETERMINED = Code("371934000", "SCT", "Normality Undetermined")
SOURCE = Code("121112", "DCM", "Source of Measurement")
LIBRARY = Code("111028", "DCM", "Image Library")
METHOD = Code("370129005", "SCT", "Measurement Method")
PLANE = make_private_code("plane", "Imaging plane")
FETUS_ID = Code("11951-1", "LN", "Fetus ID")
INTERVAL_BOUNDS = (
    make_private_code("interval-lower", "Lower bound of the 90% interval"),
    make_private_code("interval-upper", "Upper bound of the 90% interval"),
)
NO_UNITS = Code("1", "UCUM", "no units")
PERCENT = Code("%", "UCUM", "percent")

Section = Literal["biometry", "cranium", "findings"]
Evaluation = tuple[Code, Code | str]


@dataclass(frozen=True)
class Algorithm:
    name: str
    version: str


@dataclass(frozen=True)
class ChartScore:
    z: float
    centile: float
    chart: str


@dataclass(frozen=True)
class Measurement:
    name: str
    concept: Code
    unit: Code
    value: float
    ends: tuple[Point, Point] | None = None
    normality: Code | None = None
    is_reported: bool = False
    """Whether it is the study's value of this measurement, and not only one image's."""
    description: str = ""
    """The value and its qualifiers, as a sentence."""
    method: str | None = None
    interval: tuple[float, float] | None = None
    score: ChartScore | None = None
    age_basis: str | None = None
    """For an age in weeks: the name of the measurement from which it is estimated."""


@dataclass(frozen=True)
class MeasurementGroup:
    """One structure in one image."""

    structure: Structure | None
    image: SourceImageReference
    algorithm: Algorithm
    tracking_uid: str
    """The tracking UID of the structure's segment, if there is one."""
    measurements: Sequence[Measurement] = ()
    evaluations: Sequence[Evaluation] = ()
    section: Section = "findings"
    """Its section in TID 5000."""
    plane: str | None = None
    fetus: str | None = None


@dataclass(frozen=True)
class Verification:
    person: str
    organisation: str
    verified_at: datetime


@dataclass(frozen=True)
class Report:
    title: str
    """The Series Description."""
    images: Sequence[SourceImageReference]
    groups: Sequence[MeasurementGroup]
    evaluations: Sequence[Evaluation]
    """Evaluations of the whole study."""
    statements: Sequence[str]
    """The conclusion as text, then the statements that qualify it."""
    timestamp: datetime
    revision: int = 1
    previous: Sequence[ResultReference] = ()
    verification: Verification | None = None


def to_coded_concept(code: Code) -> hd.sr.CodedConcept:
    return hd.sr.CodedConcept(*code)


@lru_cache(maxsize=1024)
def build_code_item(name: Code, value: Code, relationship: str = CONTAINS) -> EncodedDataset:
    return EncodedDataset.from_elements(
        hd.sr.CodeContentItem(to_coded_concept(name), to_coded_concept(value), relationship)
    )


def build_text_item(name: Code, value: str, relationship: str = CONTAINS) -> EncodedDataset:
    return _build_text_template(name, relationship).replace(
        TextValue=normalisation.normalise_text(value, 4096)
    )


def build_uid_item(name: Code, value: str) -> EncodedDataset:
    return _build_uid_template(name).replace(UID=value)


def build_image_item(image: SourceImageReference, name: Code | None, relationship: str) -> EncodedDataset:
    return _build_image_template(name, relationship).replace(
        ReferencedSOPSequence=[build_sop_reference(image)]
    )


def build_container(
    name: Code, children: Iterable[EncodedDataset] | None, template: str | None = None, root: bool = False
) -> EncodedDataset:
    return _build_container_template(name, template, root).replace(ContentSequence=children)


def build_evaluation_item(evaluation: Evaluation) -> EncodedDataset:
    name, value = evaluation
    return build_text_item(name, value) if isinstance(value, str) else build_code_item(name, value)


def build_site_item(structure: Structure) -> EncodedDataset:
    return build_code_item(FINDING_SITE, structure.code, MODIFIER)


def build_statement_items(statements: Sequence[str]) -> list[EncodedDataset]:
    return [
        build_text_item(COMMENT if index else CONCLUSION, statement)
        for index, statement in enumerate(statements)
    ]


def build_numeric_item(
    name: Code,
    value: float,
    unit: Code,
    children: Sequence[EncodedDataset] = (),
    relationship: str = CONTAINS,
) -> EncodedDataset:
    number = str(value) if isinstance(value, int) else format_number_as_ds(float(value))
    measured_value = EncodedDataset(
        MeasurementUnitsCodeSequence=build_code_sequence(unit), NumericValue=number
    )
    return _build_numeric_template(name).replace(
        RelationshipType=relationship,
        MeasuredValueSequence=[measured_value],
        ContentSequence=children or None,
    )


def build_measurement_item(
    measurement: Measurement, image: SourceImageReference, qualifiers: Sequence[EncodedDataset] = ()
) -> EncodedDataset:
    """Return a NUM item, inferred from its caliper or, if it has none, from its image."""
    origin = build_image_item(image, SOURCE, INFERRED_FROM)
    if measurement.ends:
        # DICOM counts from the top left corner of the first pixel, not from its centre.
        origin = _build_caliper_template().replace(
            GraphicData=tuple(float(value) + 0.5 for end in measurement.ends for value in end),
            ContentSequence=[build_image_item(image, None, "SELECTED FROM")],
        )
    return build_numeric_item(measurement.concept, measurement.value, measurement.unit, [*qualifiers, origin])


def build_method_items(
    measurement: Measurement, group: MeasurementGroup, relationship: str
) -> list[EncodedDataset]:
    """Return the measurement's convention and its image's plane, where known."""
    return [
        build_code_item(name, make_private_code(value, value), relationship)
        for name, value in ((METHOD, measurement.method), (PLANE, group.plane))
        if value
    ]


def list_interval_bounds(measurement: Measurement) -> list[tuple[Code, float]]:
    return list(zip(INTERVAL_BOUNDS, measurement.interval, strict=True)) if measurement.interval else []


def build_fetus_items(fetus: str | None) -> list[EncodedDataset]:
    return [build_text_item(FETUS_ID, fetus, CONTEXT)] if fetus else []


def build_library_entries(report: Report) -> list[EncodedDataset]:
    return [build_image_item(image, None, CONTAINS) for image in dict.fromkeys(report.images)]


def build_normality_items(measurement: Measurement, relationship: str) -> list[EncodedDataset]:
    return [build_code_item(NORMALITY, measurement.normality, relationship)] if measurement.normality else []


@lru_cache(maxsize=64)
def build_algorithm_items(algorithm: Algorithm) -> list[EncodedDataset]:
    return [
        EncodedDataset.from_elements(item)
        for item in hd.sr.AlgorithmIdentification(algorithm.name, algorithm.version)
    ]


@cache
def build_context_items() -> list[EncodedDataset]:
    """Return the language, and cavum as the device observer."""
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=DEVICE_UID, name=PRODUCT)
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    language = hd.sr.LanguageOfContentItemAndDescendants(hd.sr.CodedConcept("en", "RFC5646", "English"))
    return [EncodedDataset.from_elements(item) for item in (*language, *observer)]


@cache
def _build_text_template(name: Code, relationship: str) -> EncodedDataset:
    return EncodedDataset.from_elements(hd.sr.TextContentItem(to_coded_concept(name), "-", relationship))


@cache
def _build_uid_template(name: Code) -> EncodedDataset:
    return EncodedDataset.from_elements(hd.sr.UIDRefContentItem(to_coded_concept(name), DEVICE_UID, CONTEXT))


@cache
def _build_image_template(name: Code | None, relationship: str) -> EncodedDataset:
    item = hd.sr.ImageContentItem(
        to_coded_concept(name or SOURCE), DEVICE_UID, DEVICE_UID, relationship_type=relationship
    )
    template = EncodedDataset.from_elements(item)
    return template if name else template.replace(ConceptNameCodeSequence=None)


@cache
def _build_container_template(name: Code, template: str | None, root: bool) -> EncodedDataset:
    return EncodedDataset.from_elements(
        hd.sr.ContainerContentItem(to_coded_concept(name), False, template, None if root else CONTAINS)
    )


@lru_cache(maxsize=256)
def _build_numeric_template(name: Code) -> EncodedDataset:
    return EncodedDataset.from_elements(
        hd.sr.NumContentItem(to_coded_concept(name), 0, codes.UCUM.NoUnits, relationship_type=CONTAINS)
    )


@cache
def _build_caliper_template() -> EncodedDataset:
    return EncodedDataset.from_elements(
        hd.sr.ScoordContentItem(
            to_coded_concept(SOURCE), "POLYLINE", np.eye(2), relationship_type=INFERRED_FROM
        )
    )
