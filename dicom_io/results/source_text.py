"""Copies a source's patient and study text into a result as its original bytes.

A name in a mislabelled or rarely supported character set then reads as it does in the source, in any viewer.
"""

import re

from dicom_io.instance import Instance
from dicom_io.parsing import get_text, parse_file
from dicom_io.results.encoded_dataset import EncodedDataset

MAX_LENGTHS = {
    "PatientName": 64,
    "PatientID": 64,
    "IssuerOfPatientID": 64,
    "StudyID": 16,
    "StudyDescription": 64,
    "AccessionNumber": 16,
    "ReferringPhysicianName": 64,
}
"""In characters; for a name, of each component group."""


def copy_source_text(body: EncodedDataset, source: Instance) -> EncodedDataset:
    """Return `body` with the source's bytes and character set, if its text is not plain ASCII.

    `body` stays in UTF-8 if the source's text is invalid as it is, or if `body` has other text outside
    ASCII, such as a reviewer's name.
    """
    texts = {keyword: get_text(source.dataset, keyword) for keyword in MAX_LENGTHS}
    keywords = [keyword for keyword, text in texts.items() if not text.isascii()]
    if not keywords or not all(_is_valid(texts[keyword], keyword) for keyword in keywords):
        return body
    remainder = body.replace(SpecificCharacterSet=None, **dict.fromkeys(keywords))
    if not remainder.is_ascii:
        return body
    # pydicom discards an element's bytes when it is first read.
    dataset = parse_file(source.parsed_file.source).dataset
    values = {keyword: dataset.get_item(keyword).value for keyword in keywords if keyword in dataset}
    if any(get_text(dataset, keyword) != texts[keyword] for keyword in keywords):
        # `Instance.override_attributes` has corrected this text, so the file's bytes are obsolete.
        return body
    if character_set := get_text(dataset, "SpecificCharacterSet"):
        values["SpecificCharacterSet"] = character_set.encode()
    return remainder.merge(EncodedDataset.from_raw_text(values))


def _is_valid(text: str, keyword: str) -> bool:
    is_name = keyword.endswith("Name")
    groups = text.split("=") if is_name else [text]
    return (
        not re.search(r"[\x00-\x1a\x1c-\x1f\\]", text)
        and len(groups) <= 3
        and all(
            len(group) <= MAX_LENGTHS[keyword] and not (is_name and group.count("^") > 4) for group in groups
        )
    )
