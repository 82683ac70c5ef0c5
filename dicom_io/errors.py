"""Errors raised while reading a file."""

from collections.abc import Iterator
from contextlib import contextmanager


class UnreadableError(Exception):
    """A file or its pixel data cannot be read. The message names the cause and has no patient details."""


@contextmanager
def raise_as_unreadable(cause: str) -> Iterator[None]:
    """Convert any exception to `UnreadableError(cause)`.

    Parsers and codecs raise many exception types on damaged input, and their messages may quote patient data.
    """
    try:
        yield
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"{cause} ({type(error).__name__})") from error
