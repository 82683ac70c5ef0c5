"""A PDF document as an Encapsulated PDF instance."""

from pydicom import DataElement, Dataset, uid

from dicom_io.instance import Instance
from dicom_io.results.codes import Code
from dicom_io.results.encoded_dataset import EncodedDataset, build_code_sequence
from dicom_io.results.reference import EncodedInstance
from dicom_io.results.sop_common import build_sop_reference, build_template, encode_instance
from dicom_io.results.sr_content import Report

DOCUMENT_TYPE = Code("126000", "DCM", "Imaging Measurement Report")


def write_encapsulated_pdf(document: bytes, report: Report, source: Instance) -> EncodedInstance:
    source_references = {
        image.sop_instance_uid: build_sop_reference(image).replace(ReferencedFrameNumber=None)
        for image in report.images
    }
    content = build_template(Dataset()).replace(
        SOPClassUID=uid.EncapsulatedPDFStorage,
        Modality="DOC",
        ConversionType="WSD",
        AcquisitionDateTime="",
        BurnedInAnnotation="YES",
        SourceInstanceSequence=list(source_references.values()) or None,
        DocumentTitle=report.title,
        ConceptNameCodeSequence=build_code_sequence(DOCUMENT_TYPE),
        VerificationFlag="VERIFIED" if report.verification else "UNVERIFIED",
        MIMETypeOfEncapsulatedDocument="application/pdf",
        EncapsulatedDocumentLength=len(document),
    )
    # Encoded separately from the other attributes, whose encodings are cached.
    document_element = DataElement("EncapsulatedDocument", "OB", document + bytes(len(document) % 2))
    return encode_instance(
        "pdf",
        uid.EncapsulatedPDFStorage,
        content.merge(EncodedDataset.from_elements([document_element])),
        source,
        description=report.title,
        number=report.revision,
        timestamp=report.timestamp,
    )
