"""The document around a structured report's content: evidence, verification and predecessor."""

from collections.abc import Callable
from functools import cache

import highdicom as hd
from pydicom.sr.codedict import codes

from dicom_io import normalisation
from dicom_io.header import PRODUCT
from dicom_io.instance import Instance
from dicom_io.results.codes import PRIVATE_SCHEME
from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.reference import EncodedInstance, ResultKind
from dicom_io.results.sop_common import (
    PLACEHOLDER_ARGUMENTS,
    build_hierarchical_references,
    build_placeholder_dataset,
    build_template,
    encode_instance,
)
from dicom_io.results.sr_content import Report, Verification

SCHEMES = [
    EncodedDataset(
        CodingSchemeDesignator=PRIVATE_SCHEME,
        CodingSchemeName="Codes private to cavum",
        CodingSchemeResponsibleOrganization=PRODUCT,
    )
]


def write_sr_document(
    kind: ResultKind,
    document_class: Callable[..., hd.SOPClass],
    root: EncodedDataset,
    report: Report,
    source: Instance,
) -> EncodedInstance:
    """Wrap the content tree `root` in a document of highdicom's `document_class`."""
    study_uid = source.header.study_uid
    sop_class_uid, document = _build_template(document_class)
    predecessors = [reference for reference in report.previous if reference.kind == kind]
    evidence = build_hierarchical_references(study_uid, report.images) if report.images else None
    verification = report.verification
    content = document.merge(root).replace(
        CodingSchemeIdentificationSequence=SCHEMES,
        CurrentRequestedProcedureEvidenceSequence=evidence,
        PertinentOtherEvidenceSequence=None,
        PredecessorDocumentsSequence=build_hierarchical_references(study_uid, predecessors)
        if predecessors
        else None,
        PreliminaryFlag="FINAL" if verification else "PRELIMINARY",
        VerificationFlag="VERIFIED" if verification else "UNVERIFIED",
        VerifyingObserverSequence=[_build_observer_item(verification)] if verification else None,
    )
    title = report.title if kind == "sr" else f"OB-GYN, {report.title}"
    return encode_instance(
        kind,
        sop_class_uid,
        content,
        source,
        description=title,
        number=report.revision,
        timestamp=report.timestamp,
    )


def _build_observer_item(verification: Verification) -> EncodedDataset:
    return EncodedDataset(
        VerifyingObserverName=normalisation.normalise_person_name(verification.person) or "Unknown",
        VerifyingOrganization=normalisation.normalise_text(verification.organisation) or "Not stated",
        VerificationDateTime=f"{verification.verified_at:%Y%m%d%H%M%S%z}",
        VerifyingObserverIdentificationCodeSequence=[],
    )


@cache
def _build_template(document_class: Callable[..., hd.SOPClass]) -> tuple[str, EncodedDataset]:
    root = hd.sr.ContainerContentItem(codes.DCM.ImagingMeasurementReport)
    root.ContentSequence = hd.sr.ContentSequence()
    dataset = document_class(
        evidence=[build_placeholder_dataset()], content=root, is_complete=True, **PLACEHOLDER_ARGUMENTS
    )
    return dataset.SOPClassUID, build_template(dataset)
