"""Reading of received rejection notes (IHE Imaging Object Change Management)."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from dicom_io.normalisation import normalise_uid
from dicom_io.parsing import get_sequence, get_text, parse_file

KEY_OBJECT_SELECTION_CLASS = "1.2.840.10008.5.1.4.1.1.88.59"


class RejectionReason(StrEnum):
    """The document titles (scheme DCM) that make a Key Object Selection document a rejection note."""

    QUALITY = "113001"
    PATIENT_SAFETY = "113037"
    INCORRECT_WORKLIST_ENTRY = "113038"
    RETENTION_EXPIRED = "113039"


@dataclass(frozen=True)
class RejectionNote:
    reason: RejectionReason
    sop_class_uids: dict[str, str]
    """The SOP class of each rejected instance, by SOP Instance UID."""


def read_rejection_note(path: Path) -> RejectionNote | None:
    """Return the content of the Key Object Selection document `path`, or None if it has another title."""
    dataset = parse_file(path).dataset
    titles = get_sequence(dataset, "ConceptNameCodeSequence")
    if not titles or get_text(titles[0], "CodingSchemeDesignator") != "DCM":
        return None
    if (code := get_text(titles[0], "CodeValue")) not in RejectionReason:
        return None
    # Both trees must list the same instances, but some archives fill in only one of them.
    parents = [
        *get_sequence(dataset, "ContentSequence"),
        *(
            series
            for study in get_sequence(dataset, "CurrentRequestedProcedureEvidenceSequence")
            for series in get_sequence(study, "ReferencedSeriesSequence")
        ),
    ]
    sop_class_uids = {
        uid: normalise_uid(get_text(reference, "ReferencedSOPClassUID"))
        for parent in parents
        for reference in get_sequence(parent, "ReferencedSOPSequence")
        if (uid := normalise_uid(get_text(reference, "ReferencedSOPInstanceUID")))
    }
    return RejectionNote(RejectionReason(code), sop_class_uids)
