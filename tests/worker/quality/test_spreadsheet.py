import io
from datetime import date

import openpyxl
import pytest

from worker.errors import RequestError
from worker.quality.matching import MatchCandidate, match_spreadsheet
from worker.quality.spreadsheet import read_spreadsheet

CLEAN_CSV = "Accession,Patient,HC,CSP width\n007,Müller,175.5,4.2\nA8,Peña,180,\n"
EXPECTED_VALUES = {"007": {"hc_mm": 175.5, "csp_width_mm": 4.2}, "A8": {"hc_mm": 180}}
STUDIES = {
    "007": {"": {"hc_mm": 170.0}},
    "TWINS": {"A": {"hc_mm": 160.0}, "B": {"hc_mm": 150.0}},
    "MIXED": {"?": {"hc_mm": 160.0}},
    "NOHEAD": {"": {}},
}


def read_values(content):
    spreadsheet = read_spreadsheet(content)
    assert not spreadsheet.problems
    return {row.accession: row.values for row in spreadsheet.rows}


def build_workbook(*sheets):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(buffer)
    return buffer.getvalue()


def match_rows(*rows):
    candidates = {key: MatchCandidate(key, "", None, values) for key, values in enumerate(STUDIES.values())}
    spreadsheet = read_spreadsheet("\n".join(["Accession,Fetus,HC", *rows]).encode())
    match = match_spreadsheet(spreadsheet, enumerate(STUDIES), lambda _: candidates)
    return [
        (pair.value, pair.reference_value) for pair in match.pairs.get("hc_mm", ())
    ], match.summary.problems


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV.encode(),
        CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN_CSV.replace("\n", "\r").encode("cp1252"),
        CLEAN_CSV.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CLEAN_CSV.replace(",", ";").replace(".", ",")).encode("cp1252"),
        ("Audit, March; room 1\n\n" + CLEAN_CSV.replace("\nA8", "\n,,,\nA8") + "\n,,,\n").encode(),
        b' Acc. No. ,"Head\ncircumference (cm)",CAVUM [mm]\n="007", 17.55 ,"4,2 mm"\nA8\xc2\xa0,18,n/a\n',
        b"accession_number|csp_width_mm|hc_mm\n'007|0.42 cm|175.5\nA8|0|180",
        b"Accession,HC,CSP\n,(cm),mm\n007,17.55,4.2\nA8,18,-",
        build_workbook(
            [["Notes"]],
            [["Audit"], [], [None, "Accession #", "HC", "CSP"], [None, "007", 175.5, 4.2]],
            [["HC in cm", "Accession"], [18, "A8"]],
        ),
    ],
    ids=range(10),
)
def test_a_spreadsheet_gives_the_same_values_however_it_was_saved(content):
    assert read_values(content) == EXPECTED_VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Accession,HC\nA1,4-5", 'Row 2, HC: "4-5" is not one number'),
        (b"Accession,HC\nA1,-170", "is not one number"),
        (b"Accession,HC\nA1,1750", "impossible"),
        (b"Accession,HC,BPD\nA1,175,5,48", "more cells than there are headings"),
        (b"Accession,HC\n1.23E+11,175", "was rounded"),
        (b"Accession,HC\n,175", "is blank"),
        (build_workbook([["Accession", "CSP"], ["A1", date(2026, 5, 4)]]), "into a date"),
    ],
    ids=range(7),
)
def test_a_suspect_cell_is_reported_and_not_guessed(content, message):
    spreadsheet = read_spreadsheet(content)

    assert not spreadsheet.rows and message in spreadsheet.problems[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no row of headings"),
        (bytes(range(256)), "no row of headings"),
        (b"Name,HC\nDoe,175", "no row of headings"),
        (b"Accession,HC,Head circumference\nA1,1,2", "mean the same"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as .xlsx or CSV"),
        (build_workbook([["Accession", "HC"]])[:300], "Save it as .xlsx or CSV"),
    ],
    ids=range(6),
)
def test_an_unusable_file_is_refused_with_its_cause(content, message):
    with pytest.raises(RequestError, match=message):
        read_spreadsheet(content)


def test_rows_match_without_leading_zeros_or_case_and_by_fetus():
    pairs, problems = match_rows("7,,171", "007,1,171", "twins,2,151", "TWINS,Twin A,161", "NOHEAD,,140")

    assert (pairs, problems) == ([(170, 171), (150, 151), (160, 161), (None, 140)], [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["TWINS,,151"], "several fetuses"),
        (["MIXED,A,151"], "no fetus A"),
        (["007,B,151"], "no fetus B"),
        (["007,,171", "007,,172"], "Row 2 and Row 3: one study has different values of HC"),
    ],
)
def test_an_ambiguous_row_is_not_paired(rows, message):
    pairs, (problem,) = match_rows(*rows)

    assert not pairs and message in problem


def test_centimetres_without_a_unit_are_refused():
    with pytest.raises(RequestError, match=r"HC \(cm\)"):
        match_rows("007,,17.1")
