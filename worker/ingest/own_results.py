"""Recording of the revision number in a received copy of one of cavum's own results."""

from pathlib import Path

from dicom_io.header import Header, read_header
from worker.db import Database
from worker.studies.issued_revisions import record_issued_number


def get_revision_number(header: Header) -> int:
    """Return the Instance Number of an SR or capture, or 0. `header.values` must have that keyword."""
    number_text = header.values["InstanceNumber"]
    return int(number_text) if header.modality not in ("SEG", "KO") and number_text.isdecimal() else 0


def record_own_result(database: Database, path: Path) -> None:
    """Reserve the revision number of the result `path`."""
    header = read_header(path, ["InstanceNumber"])
    if number := get_revision_number(header):
        record_issued_number(database, header.study_uid, number)
