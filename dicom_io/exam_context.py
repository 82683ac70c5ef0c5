"""Examination context from a header's descriptions and codes."""

import re

from pydicom.dataset import Dataset

from dicom_io.parsing import get_sequence, get_text
from dicom_io.scanner_report import normalise_fetus_label

# Most specific first. Study Description is excluded because it also covers images taken at rest.
IMAGE_KEYWORDS = ("ImageComments", "StageName", "ViewName", "SeriesDescription")
STUDY_KEYWORDS = (
    "StudyDescription",
    "ProtocolName",
    "PerformedProcedureStepDescription",
    "RequestedProcedureDescription",
    "ScheduledProcedureStepDescription",
)
CODE_SEQUENCE_KEYWORDS = ("StageCodeSequence", "ViewCodeSequence", "AcquisitionContextSequence")

VALSALVA_CODE = "261039008"
NOT_VALSALVA_PATTERN = re.compile(
    r"\b(rest|resting|contraction|squeeze|pre|post|before|after|no|non|not|without)\b"
)
MULTIPLE_FETUSES_PATTERN = re.compile(
    r"\b(twins?|triplets?|quadruplets?|multi(ple)? ?(gest\w*|preg\w*|fo?et\w*)|fo?etus ?[b-d2-4]"
    r"|baby ?[b-d]"
    r"|(additional|addl) (gest\w*|fo?et\w*)|dcda|mcda|mcma|g[eé]mel\w*|gemini|zwilling\w*|mehrling\w*)\b"
)
# The second group catches "twin A and B" and "twin 1/2", which name no single fetus.
FETUS_LABEL_PATTERN = re.compile(
    r"\b(?:fo?etus|twin|triplet|baby|zwilling) ?([a-d1-4])\b(?! (?:trim|d\b))"
    r"(?: (?:and |vs )?([a-d1-4])\b(?! trim))?"
)


def _get_search_text(dataset: Dataset, keyword: str) -> str:
    return re.sub(r"[\W_]+", " ", get_text(dataset, keyword).lower())


def is_on_valsalva(dataset: Dataset) -> bool:
    """Return whether the image's own attributes say Valsalva, with no contradicting word such as "rest"."""
    for item in (item for keyword in CODE_SEQUENCE_KEYWORDS for item in get_sequence(dataset, keyword)):
        if any(
            get_text(code, "CodeValue") == VALSALVA_CODE
            for code in (item, *get_sequence(item, "ConceptCodeSequence"))
        ):
            return True
    for keyword in IMAGE_KEYWORDS:
        description = _get_search_text(dataset, keyword)
        if NOT_VALSALVA_PATTERN.search(description):
            return False
        if "valsalva" in description:
            return True
    return False


def has_multiple_fetuses(dataset: Dataset) -> bool:
    """Return whether a description of the image, study or order indicates a multiple pregnancy."""
    # A scanner copies the order's description from its worklist into this sequence.
    sources = dataset, *get_sequence(dataset, "RequestAttributesSequence")
    keywords = IMAGE_KEYWORDS + STUDY_KEYWORDS
    return any(
        MULTIPLE_FETUSES_PATTERN.search(_get_search_text(source, keyword))
        for source in sources
        for keyword in keywords
    )


def get_fetus_label(dataset: Dataset) -> str | None:
    """Return the letter of the one fetus that the image's own descriptions name, as in "Twin B"."""
    for keyword in IMAGE_KEYWORDS:
        if matches := FETUS_LABEL_PATTERN.findall(_get_search_text(dataset, keyword)):
            labels = {normalise_fetus_label(label) for match in matches for label in match if label}
            return labels.pop() if len(labels) == 1 else None
    return None
