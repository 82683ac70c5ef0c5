"""Expansion of directories, DICOMDIRs and zip archives into single files."""

import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dicom_io.dicomdir import is_dicomdir, list_referenced_files
from dicom_io.errors import UnreadableError, raise_as_unreadable

MAX_ZIP_BYTES = 10**10
"""Uncompressed. A dual-layer DVD holds 8.5 GB."""
MAX_ZIP_MEMBERS = 100_000
_ENCRYPTED_FLAG = 1


@dataclass(frozen=True)
class SourceFile:
    path: Path
    display_path: Path
    """For a member of a zip archive, the archive's path joined with the member's name. Otherwise `path`."""


@dataclass(frozen=True)
class SkippedFile:
    path: Path
    reason: str


def expand_paths(paths: Iterable[Path], exit_stack: ExitStack) -> Iterator[SourceFile | SkippedFile]:
    """Yield each file once. Zip archives are extracted to directories that `exit_stack` removes."""
    seen_paths: set[Path] = set()
    for argument in paths:
        for path in _list_files(argument):
            if isinstance(path, SkippedFile):
                yield path
            elif path not in seen_paths:
                seen_paths.add(path)
                try:
                    yield from _expand_file(path, exit_stack, is_argument=path == argument)
                except UnreadableError as error:
                    yield SkippedFile(path, str(error))


def _list_files(argument: Path) -> list[Path | SkippedFile]:
    skipped_files: list[SkippedFile] = []

    def record_listing_error(error: OSError) -> None:
        skipped_files.append(
            SkippedFile(Path(error.filename), f"the directory cannot be read: {error.strerror}")
        )

    if argument.is_dir():
        walk = os.walk(argument, onerror=record_listing_error)
        paths = sorted(Path(directory, name) for directory, _, names in walk for name in names)
        return [*skipped_files, *paths]
    try:
        if argument.is_file() and is_dicomdir(argument):
            return list(list_referenced_files(argument))
    except UnreadableError as error:
        return [SkippedFile(argument, str(error))]
    return [argument]


def _expand_file(
    path: Path, exit_stack: ExitStack, *, is_argument: bool
) -> Iterator[SourceFile | SkippedFile]:
    if not path.is_file():
        raise UnreadableError("not a file" if path.exists() else "there is no such file or directory")
    # Inside a directory the suffix decides, because office documents and a viewer's .jar files are zips too.
    if path.suffix.lower() == ".zip" or is_argument:
        with raise_as_unreadable("the file cannot be opened"), path.open("rb") as file:
            prefix = file.read(132)
        if prefix.startswith(b"PK") and prefix[128:] != b"DICM":
            yield from _extract_zip(path, exit_stack)
            return
    yield SourceFile(path, path)


def _extract_zip(path: Path, exit_stack: ExitStack) -> Iterator[SourceFile | SkippedFile]:
    with raise_as_unreadable("the zip archive is damaged or truncated"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = sorted(
            (member for member in archive.infolist() if not member.is_dir()),
            key=lambda member: member.filename,
        )
        total_bytes = sum(member.file_size for member in members)
        if total_bytes > MAX_ZIP_BYTES or len(members) > MAX_ZIP_MEMBERS:
            raise UnreadableError(
                f"the zip archive holds {len(members)} files of {total_bytes / 1e9:.1f} GB; "
                f"the limits are {MAX_ZIP_MEMBERS} files and {MAX_ZIP_BYTES / 1e9:g} GB"
            )
        with raise_as_unreadable("no temporary directory can be created for the zip archive; set TMPDIR"):
            directory = Path(exit_stack.enter_context(TemporaryDirectory(prefix="cavum-")))
        if total_bytes > shutil.disk_usage(directory).free:
            raise UnreadableError(f"the zip archive needs {total_bytes / 1e9:.1f} GB free in TMPDIR")
        for index, member in enumerate(members):
            # Extracted files are numbered, so a member's name cannot choose where it is written.
            source = SourceFile(directory / str(index), path / member.filename.lstrip("/"))
            try:
                _extract_member(archive, member, source.path)
            except UnreadableError as error:
                yield SkippedFile(source.display_path, str(error))
            else:
                yield source


def _extract_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise UnreadableError("the file is encrypted: extract the zip archive with its password first")
    with (
        raise_as_unreadable("the file cannot be extracted from the zip archive"),
        archive.open(member) as source,
        path.open("wb") as destination,
    ):
        shutil.copyfileobj(source, destination)
