"""Normalisation of attribute values to the forms that the DICOM standard allows."""

import hashlib
import re
from datetime import date as Date

_FORBIDDEN_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")


def derive_uid(*parts: str | bytes | memoryview) -> str:
    """Return a deterministic UID for `parts`, under the 2.25 (UUID) root."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="replace") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    uuid = bytearray(digest.digest()[:16])
    uuid[6], uuid[8] = uuid[6] & 0x0F | 0x80, uuid[8] & 0x3F | 0x80  # version 8 of RFC 9562
    return f"2.25.{int.from_bytes(uuid)}"


def normalise_uid(text: str) -> str:
    """Strip unprintable characters. A malformed UID is otherwise kept, to match the PACS's copy."""
    return re.sub(r"[^!-\[\]-~]", "", text)[:128]


def normalise_text(text: str, limit_bytes: int = 64) -> str:
    return _FORBIDDEN_CHARACTERS.sub(" ", text).strip().encode()[:limit_bytes].decode(errors="ignore").strip()


def discard_invalid_identifier(text: str, limit_bytes: int) -> str:
    """Return `text` if it is valid and fits `limit_bytes`, else "": truncation could match another ID."""
    return text if normalise_text(text, limit_bytes) == text else ""


def normalise_person_name(text: str) -> str:
    """Limit each component group to 64 characters (not bytes), and remove extra components."""
    groups = ["^".join(group.split("^")[:5]) for group in text.split("=")[:3]]
    return "=".join(
        normalise_text(group, 256 if len(group) <= 64 else 64).rstrip("^") for group in groups
    ).rstrip("=")


def normalise_date(text: str) -> str:
    match = re.match(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)", text, re.ASCII)
    try:
        day = Date(*map(int, match.groups())) if match else None
    except ValueError:
        return ""
    return f"{day:%Y%m%d}" if day and 1000 <= day.year < 3000 else ""


def normalise_time(text: str) -> str:
    padded_text = re.sub(r"^(\d):", r"0\1:", text).replace(":", "")
    match = re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", padded_text, re.ASCII)
    return padded_text if match else ""


def normalise_sex(text: str) -> str:
    return {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M", "O": "O", "OTHER": "O"}.get(text.upper(), "")
