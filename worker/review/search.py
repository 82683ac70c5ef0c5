"""Translates the text of a worklist search into SQL conditions."""

import re
from collections.abc import Iterator

from sqlalchemy import ColumnElement, and_, select

from worker.db import Study
from worker.formatting.text import normalise_search_text

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_BY_PREFIX = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES, 1) for length in range(3, len(name) + 1)
}
# "1 mar 2026", as the worklist shows it. The day or the year may be omitted.
_WRITTEN_DATE = re.compile(
    rf"(?<!\S)(?:(?P<day>[0-9]{{1,2}})[ -])?(?P<month>{'|'.join(_MONTH_BY_PREFIX)})"
    r"(?:[ -](?P<year>[0-9]{4}))?(?!\S)"
)
# Numeric dates must be year-first: 01/02/2026 is ambiguous between locales.
_NUMERIC_DATE = re.compile(r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)")
_UID = re.compile(r"\d+(\.\d+){2,}")
_TERM_SEPARATOR = re.compile(r"\s+|(?<=[^\W\d])-(?=[^\W\d])")
"""White space, or a hyphen between letters: a double surname may be stored with or without one."""


def build_search_conditions(query: str) -> Iterator[ColumnElement[bool]]:
    """Yield the conditions that a study must all meet to match `query`."""
    text = normalise_search_text(query)
    # A month alone is a name, such as May or Jan.
    matches = [match for match in _WRITTEN_DATE.finditer(text) if match["day"] or match["year"]]
    for match in matches:
        day = f"{int(match['day']):02}" if match["day"] else "__"
        pattern = f"{match['year'] or '____'}{_MONTH_BY_PREFIX[match['month']]:02}{day}"
        yield Study.study_date.like(pattern) | and_(*map(_build_term_condition, match[0].split()))
    for match in reversed(matches):
        text = text[: match.start()] + text[match.end() :]
    yield from map(_build_term_condition, filter(None, _TERM_SEPARATOR.split(text)))


def _build_term_condition(term: str) -> ColumnElement[bool]:
    text_condition = Study.search_text.contains(term, autoescape=True)
    if date_match := _NUMERIC_DATE.fullmatch(term):
        return text_condition | (Study.study_date == "".join(date_match.groups()))
    if _UID.fullmatch(term):
        return text_condition | Study.id.in_(select(Study.id).where(Study.study_uid == term))
    return text_condition
