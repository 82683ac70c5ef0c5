"""Structured logs, which identify studies by database id and contain no patient details."""

import json
import logging
import sys
import threading
import traceback
import warnings
from datetime import UTC, datetime
from typing import Any

from sqlalchemy.exc import OperationalError

from dicom_io.parsing import disable_value_validation
from worker.config import Settings

_STANDARD_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}
# These quote header values, query identifiers, URLs or parts of a request.
_SILENCED_LOGGERS = (
    "pydicom",
    "pynetdicom",
    "highdicom",
    "urllib3",
    "python_multipart",
    "hl7",
    "py.warnings",
)


class StructuredFormatter(logging.Formatter):
    def __init__(self, role: str, *, as_json: bool) -> None:
        super().__init__()
        self._role, self._as_json = role, as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC)
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD_RECORD_FIELDS}
        if record.exc_info and record.exc_info[1]:
            fields |= describe_exception(record.exc_info[1])
        if self._as_json:
            prefix_fields = {
                "time": timestamp.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
            }
            return json.dumps(
                prefix_fields | {"role": self._role, "event": record.getMessage()} | fields, default=str
            )
        line = " ".join([record.getMessage(), *(f"{key}={value}" for key, value in fields.items())])
        line = "".join(character if character.isprintable() else " " for character in line)
        return f"{timestamp.astimezone():%H:%M:%S} {record.levelname.lower():7} {self._role:8} {line}"


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return the exception's type and traceback. Most messages are omitted: they may name a patient."""
    error_type = type(error).__name__
    if isinstance(error, OperationalError):
        return {"error": f"{error_type}: {str(error.orig).partition('\n')[0]}"}
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    return {
        "error": f"{error_type}: {error.strerror}" if isinstance(error, OSError) else error_type,
        "trace": [
            f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno} {frame.name}" for frame in frames
        ],
    }


def silence_libraries() -> None:
    disable_value_validation()
    warnings.simplefilter("ignore")
    logging.captureWarnings(True)
    for name in _SILENCED_LOGGERS:
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False


def configure_logging(settings: Settings, role: str) -> None:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(StructuredFormatter(role, as_json=as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in ("worker", "dicom_io", "models"):
        logging.getLogger(name).setLevel(settings.log_level.upper())
    silence_libraries()
    log = logging.getLogger(__name__)
    sys.excepthook = lambda _type, error, _traceback: log.critical("crashed", exc_info=error)
    threading.excepthook = lambda arguments: log.critical("a thread crashed", exc_info=arguments.exc_value)
