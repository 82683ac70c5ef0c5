"""The files that database rows refer to: received images, saved results and study snapshots.

File names are random, so that a peer cannot choose a path, and no path contains patient details.
"""

import ctypes
import io
import os
import secrets
import shutil
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from worker.config import Settings

LAYOUT_VERSION = "v1"
DICOM_SUFFIX, SNAPSHOT_SUFFIX = ".dcm", ".json"
GB = 1e9
FLUSH_BYTES = 1 << 20
MAX_CACHED_LARGE_FILES = 10
_sync_file_range, _SYNC_FILE_RANGE_WRITE = getattr(ctypes.CDLL(None), "sync_file_range", None), 2


class SpoolFile:
    """A file being written. Close it with `commit` or `discard`."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        """The path relative to the spool's root, as stored in the database."""
        self._final_path = root / name
        self.path = self._final_path.with_suffix(".part")
        self.size_bytes = 0
        raw_file = io.FileIO(self.path, "xb", opener=partial(os.open, mode=0o600))
        self._file = io.BufferedWriter(raw_file, FLUSH_BYTES)

    def write(self, data: bytes | memoryview) -> None:
        flush_count = self.size_bytes // FLUSH_BYTES
        self.size_bytes += self._file.write(data)
        if self.size_bytes // FLUSH_BYTES > flush_count:
            self.flush()

    def flush(self) -> None:
        """Make the data readable, and start writeback so that the fsync in `commit` is shorter."""
        self._file.flush()
        if _sync_file_range:
            _sync_file_range(
                self._file.fileno(), ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE
            )

    def commit(self) -> None:
        """Give the file its final name, and fsync it and its directory."""
        self._file.flush()
        self.path = self.path.rename(self._final_path)
        os.fsync(self._file.fileno())
        self._file.close()
        _sync_directory(self.path.parent)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        # Closing the raw file drops the buffered data, whose write would fail again on a full disk.
        self._file.raw.close()


class Spool:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.data_dir / "spool"
        self._current_directory = ""
        self._cached_names: deque[str] = deque()

    def get_path(self, name: str) -> Path:
        return self.root / name

    def create_file(self, suffix: str = DICOM_SUFFIX) -> SpoolFile:
        directory = time.strftime(f"{LAYOUT_VERSION}/%Y%m%d%H", time.gmtime())
        if directory != self._current_directory or not (self.root / directory).is_dir():
            for path in (self.root.parent, self.root, self.root / LAYOUT_VERSION, self.root / directory):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in (self.root.parent, self.root, self.root / LAYOUT_VERSION):
                _sync_directory(path)
            self._current_directory = directory
        return SpoolFile(self.root, f"{directory}/{secrets.token_hex(12)}{suffix}")

    def save_bytes(self, data: bytes, suffix: str = DICOM_SUFFIX) -> str:
        file = self.create_file(suffix)
        try:
            file.write(data)
            file.commit()
        except OSError:
            file.discard()
            raise
        return file.name

    def remove_files(self, names: Iterable[str | None]) -> None:
        for name in filter(None, names):
            self.get_path(name).unlink(missing_ok=True)

    def evict_from_cache(self, names: Iterable[str | None]) -> None:
        """Drop files that will not be read again soon from the page cache, so that its pages are reused."""
        for name in filter(None, names) if hasattr(os, "posix_fadvise") else ():
            with suppress(OSError), self.get_path(name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def limit_page_cache(self, file: SpoolFile) -> None:
        """Keep only the latest large files in the page cache: new pages are slow to fault in on a VM."""
        if file.size_bytes > FLUSH_BYTES:
            self._cached_names.append(file.name)
            if len(self._cached_names) > MAX_CACHED_LARGE_FILES:
                self.evict_from_cache([self._cached_names.popleft()])

    def list_directories(self) -> Iterator[Path]:
        """List the spool's directories: one for each hour in which files were written."""
        return self.root.glob(f"{LAYOUT_VERSION}/*")

    def list_names(self, first_directory: str = "", suffix: str = DICOM_SUFFIX) -> Iterator[str]:
        """Yield the names of the committed files, oldest directory first, from `first_directory` on."""
        for directory in sorted(self.list_directories()):
            if directory.name >= first_directory:
                yield from (str(path.relative_to(self.root)) for path in directory.glob(f"*{suffix}"))

    def get_free_gb(self) -> float:
        return shutil.disk_usage(self.root if self.root.exists() else self.root.parent).free / GB


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
