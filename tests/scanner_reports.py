"""A scanner's own OB-GYN report (TID 5000), laid out like a real one: cm, days, and ages from biometry."""

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

EXAM_DATE = "20260304"
LMP_AT_22_WEEKS, EDD_AT_22_WEEKS = "20251001", "20260708"
HC, BPD, LMP, EDD = "11984-2", "11820-8", "11955-2", "11778-8"


def build_code(value, scheme="LN"):
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, scheme, value
    return [code]


def build_item(value_type, name, *children, relationship="CONTAINS", **attributes):
    item = Dataset()
    item.RelationshipType, item.ValueType = relationship, value_type
    item.ConceptNameCodeSequence = build_code(name, "LN" if "-" in name else "DCM")
    item.update(attributes | ({"ContentSequence": list(children)} if children else {}))
    return item


def build_number(name, value, unit, *children):
    measured_value = Dataset()
    measured_value.NumericValue, measured_value.MeasurementUnitsCodeSequence = (
        f"{value:g}",
        build_code(unit, "UCUM"),
    )
    return build_item("NUM", name, *children, MeasuredValueSequence=[measured_value])


def build_coded(name, value, relationship="HAS PROPERTIES"):
    return build_item("CODE", name, relationship=relationship, ConceptCodeSequence=build_code(value, "DCM"))


def build_date(name, date, *children):
    return build_item("DATE", name, *children, Date=date)


def build_biometry_group(name, length_mm, image_uid=None):
    """Build one measurement: a discarded attempt, the selected value, and the derived age."""
    selection_items = [build_coded("121404", "121410")]
    if image_uid:
        reference = Dataset()
        reference.ReferencedSOPInstanceUID = image_uid
        selection_items.append(build_item("IMAGE", "121112", ReferencedSOPSequence=[reference]))
    return build_item(
        "CONTAINER",
        "125005",
        build_number(name, length_mm / 20, "cm"),
        build_number(name, length_mm / 10, "cm", *selection_items),
        build_number("18185-9", 120, "d", build_coded("121420", "11932-1", "INFERRED FROM")),
    )


def build_fetus(label="A", hc_mm=170.0, bpd_mm=48.0, image_uid=None):
    return build_item(
        "CONTAINER",
        "125002",
        build_item("TEXT", "11951-1", relationship="HAS OBS CONTEXT", TextValue=label),
        build_biometry_group(HC, hc_mm, image_uid),
        build_biometry_group(BPD, bpd_mm),
    )


def build_scanner_report(*fetuses, summary=(), **attributes):
    report = Dataset()
    report.SOPClassUID, report.Modality = uid.EnhancedSRStorage, "SR"
    report.SOPInstanceUID, report.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    report.StudyDate = report.ContentDate = EXAM_DATE
    report.ValueType, report.ConceptNameCodeSequence = "CONTAINER", build_code("125000", "DCM")
    report.ContentSequence = [build_item("CONTAINER", "121111", *summary), *fetuses]
    report.update(attributes)
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return report
