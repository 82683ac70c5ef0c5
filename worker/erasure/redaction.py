"""Removing a patient's identifiers from the free text of rows that outlast the patient's studies."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from worker.db.tables.auth import AuditEntry
from worker.db.tables.replays import Replay
from worker.formatting.text import normalise_search_text

PLACEHOLDER = "(erased)"
MIN_FRAGMENT_LENGTH = 3
"""A shorter word identifies nobody, unless it is a whole identifier that was typed into a search."""
_SEARCH_FILTER_NAMES = ("q", "patient", "accession")
_ACCOUNT_ACTIONS = ("added user", "changed user", "invited user", "added token", "revoked token")
"""Their details name staff, who may share a name with a patient."""


def build_redactor(identifiers: Iterable[str]) -> Callable[[str], str]:
    """Return a function that replaces each word of a text that reveals one of `identifiers`."""
    tokens = set(normalise_search_text(*identifiers).split())

    def is_identifying(word: str, is_search_term: bool) -> bool:
        for part in normalise_search_text(word).split():
            if not is_search_term:
                # A short number here counts revisions or replays.
                min_length = MIN_FRAGMENT_LENGTH + 2 * part.isdigit()
                if part in tokens and len(part) >= min_length:
                    return True
            elif any(_is_partial_match(part, token) for token in tokens):
                return True
        return False

    @cache
    def redact(text: str) -> str:
        # Odd elements are the separators.
        pieces, is_search_term = re.split(r"([,;:]?(?:\s+|$))", text), False
        for index in range(0, len(pieces), 2):
            if not is_search_term and pieces[index] in _SEARCH_FILTER_NAMES:
                is_search_term = True
            elif is_identifying(pieces[index], is_search_term):
                pieces[index] = PLACEHOLDER
        return "".join(pieces)

    return redact


def redact_free_text(session: Session, identifiers: Iterable[str]) -> int:
    """Redact `identifiers` from audit details and replay selections. Return the number of changed rows."""
    redact, changed_count = build_redactor(identifiers), 0
    for column, conditions in (
        (AuditEntry.detail, [AuditEntry.action.not_in(_ACCOUNT_ACTIONS)]),
        (Replay.selection, []),
    ):
        rows = session.connection().execute(select(column.class_.id, column).where(column != "", *conditions))
        changes = [{"id": row_id, column.key: redact(text)} for row_id, text in rows if redact(text) != text]
        if changes:
            session.execute(update(column.class_), changes)
        changed_count += len(changes)
    return changed_count


def _is_partial_match(term: str, token: str) -> bool:
    """Return whether either contains the other: incremental search records every prefix of a term."""
    shorter_word, longer_word = sorted((term, token), key=len)
    return term == token or (len(shorter_word) >= MIN_FRAGMENT_LENGTH and shorter_word in longer_word)
