"""Reads a site's spreadsheet of measurements by accession number."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from datetime import date, time

from dicom_io.scanner_report import normalise_fetus_label
from models.tasks.definitions import BPD, CSP_WIDTH, MEASUREMENTS, VENTRICLE_WIDTH, get_measurement
from worker.errors import RequestError
from worker.quality.values import is_comparable
from worker.quality.workbook import Row, read_sheets

ACCESSION, FETUS = "accession", "fetus"
"""The roles of the columns that are not measurements."""
SYNONYMS = {
    CSP_WIDTH: ("csp", "cavum", "cavum width", "cavum septum pellucidum", "cavum septi pellucidi"),
    VENTRICLE_WIDTH: ("ventricle", "lateral ventricle", "atrium", "atrial width", "vp", "lv"),
    BPD: ("bpd outer to outer", "bpdo"),
    FETUS: ("fetus", "foetus", "twin", "fetus id", "fetus number", "fetus no"),
}
ACCESSION_PATTERN = re.compile(r"(accession|acc|accn)(number|num|no|nr|id)?")
UNIT_PATTERN = re.compile(r"(?<![a-z])(?:in )?([cm]m2?)\W*$")
# A comma is a decimal mark. No measurement reaches 1,000, so it cannot be a thousands separator.
NUMBER_PATTERN = re.compile(r"\+?(\d+[.,]?\d*(?:e[-+]?\d+)?|[.,]\d+) *([cm]m2?)?")
MISSING_PATTERN = re.compile(
    r"[-\u2013\u2014?.]*|#?n/?a|n\.a\.|nan|null|none|n[smv]|not (seen|measured|visuali[sz]ed)"
)
UNIT_FACTORS = {("mm", "mm"): 1, ("cm", "mm"): 10, ("cm2", "cm2"): 1, ("mm2", "cm2"): 0.01}
"""By the spreadsheet's unit and cavum's."""
MAX_VALUE = 1000


@dataclass(frozen=True)
class SpreadsheetRow:
    location: str
    accession: str
    fetus: str
    values: dict[str, float]


@dataclass
class Spreadsheet:
    rows: list[SpreadsheetRow] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    """Measurement names, by heading."""
    ignored_columns: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The cells that were skipped, and why."""


@dataclass(frozen=True)
class Column:
    index: int
    heading: str
    unit: str | None


def read_spreadsheet(content: bytes) -> Spreadsheet:
    """Read every sheet that has a row of headings. Raise `RequestError` if none has."""
    spreadsheet, sheets = Spreadsheet(), read_sheets(content, _is_heading_row)
    for title, rows in sheets.items():
        columns: dict[str, Column] = {}
        column_count = 0
        for number, row in enumerate(rows, 1):
            location = f"{title}, row {number}" if len(sheets) > 1 else f"Row {number}"
            if _is_heading_row(row):
                columns, column_count = _read_headings(row, spreadsheet), len(row)
            elif columns and not title and any(row[column_count:]):
                # An unquoted decimal comma shifts every later value of a text file into the wrong column.
                spreadsheet.problems.append(f"{location}: it has more cells than there are headings")
            elif columns:
                _read_row(row, location, columns, spreadsheet)
    if not spreadsheet.columns:
        raise RequestError(
            "The spreadsheet has no row of headings with both an accession number and a measurement, such as"
            " Accession, HC (mm), BPD (mm), CSP width (mm)."
        )
    return spreadsheet


def _format_cell(cell: object) -> str:
    text = (
        str(int(cell)) if isinstance(cell, float) and cell.is_integer() else "" if cell is None else str(cell)
    )
    text = "".join(
        character
        for character in unicodedata.normalize("NFKC", text)
        if unicodedata.category(character) != "Cf"
    )
    # ="007" and '007 are the two ways to keep a number as text.
    return re.sub(r"""^="(.*)"$|^'""", r"\1", text.strip()).strip()


def _normalise_heading(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _build_roles() -> dict[str, str]:
    """Return each accepted heading, normalised, with its measurement name or role."""
    headings = {name: list(synonyms) for name, synonyms in SYNONYMS.items()}
    for name, definition in MEASUREMENTS.items():
        if is_comparable(name):
            loinc_names = [definition.code[2]] if definition.code and definition.code[1] == "LN" else []
            headings.setdefault(name, []).extend([definition.stem, definition.label, *loinc_names])
    return {_normalise_heading(heading): role for role, texts in headings.items() for heading in texts}


def _is_accession_heading(cell: object) -> bool:
    return isinstance(cell, str) and bool(ACCESSION_PATTERN.fullmatch(_normalise_heading(cell)))


def _is_heading_row(row: Row) -> bool:
    return len(row) > 1 and any(map(_is_accession_heading, row))


def _read_headings(row: Row, spreadsheet: Spreadsheet) -> dict[str, Column]:
    """Return the recognised columns by role, or nothing if none is a measurement."""
    roles = _build_roles()
    columns: dict[str, Column] = {}
    for index, heading in enumerate(map(_format_cell, row)):
        unit_match = UNIT_PATTERN.search(heading.casefold())
        name = _normalise_heading(UNIT_PATTERN.sub("", heading.casefold()))
        role = ACCESSION if _is_accession_heading(heading) else roles.get(name)
        if role is None:
            if heading and heading not in spreadsheet.ignored_columns:
                spreadsheet.ignored_columns.append(heading)
        elif role in columns:
            raise RequestError(
                f'The columns "{columns[role].heading}" and "{heading}" mean the same: rename one.'
            )
        else:
            columns[role] = Column(index, heading, unit_match[1] if unit_match else None)
    measurement_columns = {column.heading: role for role, column in columns.items() if role in MEASUREMENTS}
    spreadsheet.columns |= measurement_columns
    return columns if measurement_columns else {}


def _read_row(row: Row, location: str, columns: dict[str, Column], spreadsheet: Spreadsheet) -> None:
    cells = {role: row[column.index] if column.index < len(row) else None for role, column in columns.items()}
    accession, fetus = _format_cell(cells.pop(ACCESSION)), _format_cell(cells.pop(FETUS, None))
    units = {name: _format_cell(cell).casefold().strip("()[]") for name, cell in cells.items()}
    if set(units.values()) <= {"", "mm", "cm", "mm2", "cm2"}:
        # A second row of headings, with the units.
        columns |= {name: replace(columns[name], unit=unit) for name, unit in units.items() if unit}
        return
    values = {}
    for name, cell in cells.items():
        try:
            if value := _parse_value(cell, columns[name].unit, get_measurement(name).unit.ucum):
                values[name] = value
        except ValueError as error:
            spreadsheet.problems.append(f"{location}, {columns[name].heading}: {error}")
    if not values:
        return
    if not accession:
        spreadsheet.problems.append(f"{location}: the accession number is blank")
    elif re.fullmatch(r"\d[.,]\d+E\+\d+", accession, re.IGNORECASE):
        spreadsheet.problems.append(
            f"{location}: the accession number was rounded to {accession}; save it as text"
        )
    else:
        spreadsheet.rows.append(SpreadsheetRow(location, accession, normalise_fetus_label(fetus), values))


def _parse_value(cell: object, column_unit: str | None, unit: str) -> float | None:
    """Return the value in `unit`. A blank, a word for "not measured" and 0 all mean that there is none."""
    if isinstance(cell, date | time):
        raise ValueError("the spreadsheet program turned the number into a date")
    text = _format_cell(cell).casefold()
    if MISSING_PATTERN.fullmatch(text):
        return None
    match = NUMBER_PATTERN.fullmatch(text)
    if match is None:
        raise ValueError(f'"{text[:20]}" is not one number')
    cell_unit = match[2] or column_unit or unit
    if (cell_unit, unit) not in UNIT_FACTORS:
        raise ValueError(f"the unit must be convertible to {unit}, and is {cell_unit}")
    value = float(match[1].replace(",", ".")) * UNIT_FACTORS[cell_unit, unit]
    if value >= MAX_VALUE:
        raise ValueError(f"{value:g} {unit} is impossible")
    return round(value, 3)
