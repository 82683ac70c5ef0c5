"""Collecting a data set's errors, so that one run reports all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dicom_io.errors import UnreadableError
from training.data.case import DataError

MAX_LISTED_ERRORS = 40


class ErrorCollector:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.messages: list[str] = []

    def add(self, location: Path | str, message: object) -> None:
        if isinstance(location, Path) and location.is_relative_to(self.directory):
            location = location.relative_to(self.directory)
        self.messages.append(f"{location}: {message}")

    @contextmanager
    def collect_errors(self, location: Path | str) -> Iterator[None]:
        """Record a data error raised in the block against `location`, and suppress it."""
        try:
            yield
        except KeyError as error:
            self.add(location, f"{error} is missing")
        except OSError as error:
            self.add(location, error.strerror or error)
        except (DataError, UnreadableError, ValueError) as error:
            self.add(location, error)

    def raise_if_any(self) -> None:
        if count := len(self.messages):
            remainder = [f"and {count - MAX_LISTED_ERRORS} more"] if count > MAX_LISTED_ERRORS else []
            title = f"{self.directory} has {count} problem{'s' if count > 1 else ''}:"
            raise DataError("\n  ".join([title, *self.messages[:MAX_LISTED_ERRORS], *remainder]))
