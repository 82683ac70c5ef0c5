"""The files that a DICOMDIR references (PS3.10 section 8)."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import dcmread, uid

from dicom_io.errors import raise_as_unreadable
from dicom_io.parsing import get_sequence, get_text


def is_dicomdir(path: Path) -> bool:
    """Check the File Meta Information only: a large DICOMDIR exceeds the limits of `parse_file`."""
    with raise_as_unreadable("the file cannot be opened"), path.open("rb") as file:
        prefix = file.read(256)
    return prefix[128:132] == b"DICM" and uid.MediaStorageDirectoryStorage.encode() in prefix


def list_referenced_files(path: Path) -> list[Path]:
    """Return the path of each referenced file, whether or not it exists. None is outside `path.parent`."""
    with raise_as_unreadable("the DICOMDIR is damaged"):
        records = get_sequence(dcmread(path), "DirectoryRecordSequence")
    file_ids = [get_text(record, "ReferencedFileID") for record in records]
    listings: dict[Path, dict[str, Path]] = {}
    return [
        _resolve_file_id(path.parent, file_id.replace("/", "\\").split("\\"), listings)
        for file_id in file_ids
        if file_id
    ]


def _resolve_file_id(path: Path, components: Sequence[str], listings: dict[Path, dict[str, Path]]) -> Path:
    for component in components:
        if path not in listings:
            with raise_as_unreadable("a directory that the DICOMDIR references cannot be read"):
                entries = path.iterdir() if path.is_dir() else ()
                listings[path] = {_normalise_name(entry.name): entry for entry in entries}
        name = _normalise_name(component)
        path = listings[path].get(name) or path / (name or "_")
    return path


def _normalise_name(name: str) -> str:
    """Return `name` in upper case without an ISO 9660 suffix, as a CD may have one. ".." becomes ""."""
    return name.replace("\0", "").strip().upper().removesuffix(";1").rstrip(".")
