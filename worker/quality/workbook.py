"""Reads the cells of an .xlsx workbook or a delimited text file."""

import csv
import io
import warnings
import zipfile
from collections.abc import Callable, Sequence
from itertools import islice

import charset_normalizer

from worker.errors import RequestError

MAX_ROW_COUNT, MAX_COLUMN_COUNT = 200_000, 100
MAX_UNCOMPRESSED_BYTES = 100_000_000
MAX_TITLE_ROW_COUNT = 100
DELIMITERS = ",;\t|"
ZIP_SIGNATURE, XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
UNSUPPORTED_FORMAT = "The spreadsheet cannot be read. Save it as .xlsx or CSV, without a password."

Row = Sequence[object]


def read_sheets(content: bytes, is_heading_row: Callable[[Row], bool]) -> dict[str, list[Row]]:
    """Return the rows of each visible sheet, by its title. A text file is one sheet."""
    if content.startswith(XLS_SIGNATURE):
        raise RequestError(UNSUPPORTED_FORMAT)
    sheets = (
        _read_workbook(content)
        if content.startswith(ZIP_SIGNATURE)
        else {"": _read_text(content, is_heading_row)}
    )
    # A workbook can have formatted, empty rows down to its last, which are not read.
    if any(len(rows) > MAX_ROW_COUNT and any(rows[-1]) for rows in sheets.values()):
        raise RequestError(f"The spreadsheet has more than {MAX_ROW_COUNT:,} rows: split it.")
    return sheets


def _read_workbook(content: bytes) -> dict[str, list[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        if uncompressed_bytes <= MAX_UNCOMPRESSED_BYTES:
            # openpyxl warns of formatting that it ignores.
            with warnings.catch_warnings(action="ignore"):
                workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
                sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
                for sheet in sheets:
                    # Some programs state too small a range.
                    sheet.reset_dimensions()
                return {
                    sheet.title: [row[:MAX_COLUMN_COUNT] for row in islice(sheet.values, MAX_ROW_COUNT + 1)]
                    for sheet in sheets
                }
    except Exception as error:
        # A damaged workbook raises whatever its ZIP, XML or value parser does.
        raise RequestError(UNSUPPORTED_FORMAT) from error
    raise RequestError(
        f"The workbook is over {MAX_UNCOMPRESSED_BYTES // 10**6} MB uncompressed: save it as CSV."
    )


def _read_text(content: bytes, is_heading_row: Callable[[Row], bool]) -> list[Row]:
    """Use the delimiter that gives a row of headings: csv.Sniffer fails on titles and decimal commas."""
    text = str(charset_normalizer.from_bytes(content).best() or "")
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows: list[Row] = list(islice(reader, MAX_ROW_COUNT + 1))
        except csv.Error as error:
            raise RequestError(
                f"The spreadsheet cannot be read at line {reader.line_num}: {error}."
            ) from error
        if any(map(is_heading_row, rows[:MAX_TITLE_ROW_COUNT])):
            return rows
    return []
