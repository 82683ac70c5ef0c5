"""Passwords, hashed with Argon2id."""

import threading
import unicodedata

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from worker.errors import RequestError

MIN_PASSWORD_LENGTH = 12
MIN_DISTINCT_CHARACTERS = 5
_hasher = PasswordHasher()
# Limits concurrent hashing, since each hash allocates 64 MB.
_hashing_semaphore = threading.Semaphore(2)


def hash_password(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH or len(set(password)) < MIN_DISTINCT_CHARACTERS:
        raise RequestError(
            f"A password needs {MIN_PASSWORD_LENGTH} characters or more, "
            f"of which at least {MIN_DISTINCT_CHARACTERS} are different."
        )
    with _hashing_semaphore:
        return _hasher.hash(_normalise_password(password))


def verify_password(password: str, password_hash: str | None) -> bool:
    """Check `password`. Takes as long when `password_hash` is None, to prevent user enumeration."""
    with _hashing_semaphore:
        if password_hash is None:
            _hasher.hash(_normalise_password(password))
            return False
        try:
            return _hasher.verify(password_hash, _normalise_password(password))
        except VerificationError:
            return False


def _normalise_password(password: str) -> bytes:
    """Apply NFKC, because keyboards emit composed or decomposed accents."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")
