"""The note that asks a PACS to withdraw earlier results (IHE Imaging Object Change Management)."""

from collections.abc import Sequence
from functools import cache

import highdicom as hd
from pydicom import uid

from dicom_io.instance import Instance
from dicom_io.results.codes import Code
from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.reference import EncodedInstance, ResultReference
from dicom_io.results.sop_common import (
    PLACEHOLDER_ARGUMENTS,
    build_hierarchical_references,
    build_placeholder_dataset,
    build_sop_reference,
    build_template,
    encode_instance,
    get_acquisition_timestamp,
)
from dicom_io.results.sr_content import CONTAINS, to_coded_concept

REJECTED_FOR_QUALITY = Code("113001", "DCM", "Rejected for Quality Reasons")


def write_rejection_note(source: Instance, rejected_results: Sequence[ResultReference]) -> EncodedInstance:
    if not rejected_results:
        raise ValueError("a rejection note must name at least one object")
    items = [
        EncodedDataset(
            RelationshipType=CONTAINS,
            ValueType="IMAGE" if result.kind in ("seg", "capture") else "COMPOSITE",
            ReferencedSOPSequence=[build_sop_reference(result)],
        )
        for result in rejected_results
    ]
    content = _build_template().replace(
        ContentSequence=items,
        CurrentRequestedProcedureEvidenceSequence=build_hierarchical_references(
            source.header.study_uid, rejected_results
        ),
    )
    return encode_instance(
        "rejection",
        uid.KeyObjectSelectionDocumentStorage,
        content,
        source,
        description="withdrawn objects",
        number=1,
        timestamp=get_acquisition_timestamp(source),
    )


@cache
def _build_template() -> EncodedDataset:
    selection = hd.ko.KeyObjectSelection(
        to_coded_concept(REJECTED_FOR_QUALITY), [build_placeholder_dataset()]
    )
    return build_template(
        hd.ko.KeyObjectSelectionDocument([build_placeholder_dataset()], selection, **PLACEHOLDER_ARGUMENTS)
    )
