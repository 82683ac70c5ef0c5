"""Errors in a user's request. Pages, the API and commands all display their messages."""

from collections.abc import Sequence
from typing import Any


class RequestError(Exception):
    status = 400


class NotFoundError(RequestError):
    status = 404


class ConflictError(RequestError):
    """The request conflicts with the current state, and may succeed at another time."""

    status = 409


class TooManyAttemptsError(RequestError):
    status = 429


def format_validation_errors(errors: Sequence[Any]) -> str:
    """Format pydantic's `errors` as one line, without the input values: one may be a password."""
    lines = []
    for error in errors:
        location = ".".join(str(part) for part in error["loc"] if part not in ("body", "query", "path"))
        lines.append(f"{location}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": "))
    return "; ".join(lines)
