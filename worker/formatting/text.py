"""Parsing and formatting of DICOM dates and person names, and search text normalisation."""

import unicodedata
from datetime import date

from anyascii import anyascii

_NAME_DELIMITERS = "^=,\0"
_APOSTROPHES = "'`\u00b4\u2018\u2019\u02bb\u02bc\u02be\u02bf"


def parse_dicom_date(text: str) -> date | None:
    """Parse a YYYYMMDD string; return None for an empty one."""
    return date.fromisoformat(text) if text else None


def format_person_name(name: str) -> str:
    """Format "Doe^Jane^Mary" as "Doe, Jane Mary"; further component groups follow in parentheses."""
    primary_group, *other_groups = [
        _format_name_group(group) for group in name.split("=") if group.strip("^ ")
    ] or [""]
    return f"{primary_group} ({'; '.join(other_groups)})" if other_groups else primary_group


def _format_name_group(group: str) -> str:
    family_name, _, other_components = group.partition("^")
    return ", ".join(
        filter(None, (family_name.strip(), " ".join(other_components.replace("^", " ").split())))
    )


def normalise_search_text(*texts: str) -> str:
    """Remove case, diacritics, apostrophes and DICOM name delimiters: "obrien" then matches O'BRIEN^ANN.

    `Study.search_text` stores the output, so a change here needs a migration.
    """
    # Apostrophes go first, because NFKD decomposes an acute accent into a space.
    text = "".join(character for character in " ".join(texts) if character not in _APOSTROPHES)
    characters = map(_normalise_character, unicodedata.normalize("NFKD", text).casefold())
    return " ".join("".join(characters).split())


def _normalise_character(character: str) -> str:
    if character in _NAME_DELIMITERS:
        return " "
    if unicodedata.combining(character):
        return ""
    # Letters such as ø, ł and đ have no decomposition. Other scripts stay as they are, because their
    # transliterations would match unrelated names.
    if unicodedata.name(character, "").startswith("LATIN") or unicodedata.category(character) == "Pd":
        return anyascii(character).lower()
    return character
