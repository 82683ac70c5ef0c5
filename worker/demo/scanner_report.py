"""A minimal OB-GYN report (TID 5000), such as a scanner sends with its images."""

from collections.abc import Mapping

from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from dicom_io.results.codes import Code
from worker.pipeline.codes import get_measurement_code, get_unit_code

REPORT_TITLE = Code("125000", "DCM", "OB-GYN Ultrasound Procedure Report")
FETAL_BIOMETRY = Code("125002", "DCM", "Fetal Biometry")
BIOMETRY_GROUP = Code("125005", "DCM", "Biometry Group")


def build_scanner_report(values: Mapping[str, float], study_attributes: Mapping[str, str]) -> Dataset:
    """Return a report of the sonographer's `values`, which are keyed by measurement name."""
    groups = [_build_container(BIOMETRY_GROUP, [_build_number(*item)]) for item in values.items()]
    report = _build_container(REPORT_TITLE, [_build_container(FETAL_BIOMETRY, groups)])
    del report.RelationshipType
    for keyword, value in study_attributes.items():
        setattr(report, keyword, value)
    report.SOPClassUID, report.Modality = uid.ComprehensiveSRStorage, "SR"
    report.SOPInstanceUID, report.SeriesInstanceUID = uid.generate_uid(None), uid.generate_uid(None)
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return report


def _build_container(name: Code, children: list[Dataset]) -> Dataset:
    item = _build_item("CONTAINER", name)
    item.ContinuityOfContent, item.ContentSequence = "SEPARATE", children
    return item


def _build_number(name: str, value: float) -> Dataset:
    item, measured_value = _build_item("NUM", get_measurement_code(name)), Dataset()
    measured_value.NumericValue = f"{value:.1f}"
    measured_value.MeasurementUnitsCodeSequence = _build_code_sequence(get_unit_code(name))
    item.MeasuredValueSequence = [measured_value]
    return item


def _build_item(value_type: str, name: Code) -> Dataset:
    item = Dataset()
    item.RelationshipType, item.ValueType = "CONTAINS", value_type
    item.ConceptNameCodeSequence = _build_code_sequence(name)
    return item


def _build_code_sequence(code: Code) -> list[Dataset]:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = code
    return [item]
