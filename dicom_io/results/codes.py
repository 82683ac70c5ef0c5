"""Coded concepts, and the description of a structure that result objects need."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from dicom_io import normalisation

PRIVATE_SCHEME = "99CAVUM"
RIM_SUFFIX = " (rim only)"
"""Ends the label of a segment that is to be filled when it is read back."""
Colour = tuple[int, int, int]


class Code(NamedTuple):
    """A coded concept. Importing pydicom's class would load its concept dictionaries, which is slow."""

    value: str
    scheme_designator: str
    meaning: str


def make_private_code(name: str, meaning: str) -> Code:
    """Return a code whose value is `name` if that fits 16 bytes, else its prefix and a hash."""
    if normalisation.normalise_text(name, 16) != name:
        name = f"{normalisation.normalise_text(name, 9)}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return Code(name, PRIVATE_SCHEME, normalisation.normalise_text(meaning))


@dataclass(frozen=True)
class Structure:
    name: str
    label: str
    code: Code
    colour: Colour
    hollow: bool = False
    """Whether only its rim is drawn."""
