import pytest

from worker.erasure.redaction import build_redactor


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("q MÜLLER^ANNA, state failed", "q (erased), state failed"),
        ("q mul", "q (erased)"),
        ("patient 12, actor bob", "patient (erased), actor bob"),
        ("12: compare; selection: q anna schmidt", "12: compare; selection: q (erased) schmidt"),
        ("1.2.840.5, 1.2.840.55", "(erased), 1.2.840.55"),
        ("accepted, revision 12", "accepted, revision 12"),
        ("q 123", "q 123"),
    ],
)
def test_only_words_that_identify_the_patient_are_replaced(text, expected):
    assert build_redactor(["Müller^Anna", "12", "1.2.840.5", ""])(text) == expected
