"""Finding a patient's spool files by their contents, where no row refers to them."""

import re
from collections.abc import Collection
from pathlib import Path

from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.header import read_header
from worker.db.spool_paths import find_unreferenced_paths
from worker.erasure.scope import ErasureRequest
from worker.spool import Spool
from worker.studies.snapshots import StudySnapshot

_MAX_HEADER_BYTES = 1 << 20
_SNAPSHOT_PREFIX = b'{"study":'
_PATIENT_ID_ELEMENT = rb"\x10\x00\x20\x00.{4}"
_STUDY_UID_ELEMENT = rb"\x20\x00\x0d\x00.{4}"
"""The little-endian tag, then the VR and length or the implicit length."""


def list_orphaned_files(session: Session, spool: Spool) -> set[str]:
    """List the spool files that no row refers to: left by a crash, or still being received."""
    paths = (path for directory in spool.list_directories() for path in directory.glob("*"))
    return find_unreferenced_paths(session, [str(path.relative_to(spool.root)) for path in paths])


def is_file_in_scope(path: Path, request: ErasureRequest, studies: Collection[tuple[str, str]] = ()) -> bool:
    """Return whether the file belongs to the requested patient or to `studies` (UID, Patient ID pairs)."""
    if _is_snapshot_in_scope(path, request, studies):
        return True
    try:
        header = read_header(path)
    except UnreadableError, FileNotFoundError:
        elements = [(_STUDY_UID_ELEMENT, study_uid) for study_uid, _ in studies]
        return _contains_element(path, [*elements, (_PATIENT_ID_ELEMENT, request.patient_id)])
    is_of_patient = request.matches_patient(header.patient_id, header.patient_issuer)
    return is_of_patient or (header.study_uid, header.patient_id) in studies


def _is_snapshot_in_scope(path: Path, request: ErasureRequest, studies: Collection[tuple[str, str]]) -> bool:
    """Return whether the snapshot is to be erased. An unparsable one is, since it may name the patient."""
    try:
        with path.open("rb") as file:
            if not file.read(len(_SNAPSHOT_PREFIX)).startswith(_SNAPSHOT_PREFIX):
                return False
        study = StudySnapshot.read_file(path).study
    except FileNotFoundError:
        return False
    except UnreadableError:
        return True
    identities = study.model_dump(), *(study.former_identities or ())
    return (study.study_uid, study.patient_id) in studies or any(map(request.matches_identity, identities))


def _contains_element(path: Path, elements: Collection[tuple[bytes, str | None]]) -> bool:
    """Search the bytes of a file that is too short or too damaged to parse."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_HEADER_BYTES)
    except FileNotFoundError:
        return False
    return any(
        re.search(prefix + re.escape(value.encode()) + rb"(?![!-~])", data, re.DOTALL)
        for prefix, value in elements
        if value
    )
