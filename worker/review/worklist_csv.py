"""The worklist as CSV, with each study's scanner and every measurement."""

import csv
import io
from collections.abc import Iterator

from sqlalchemy import select

from worker.db import Database, Study
from worker.db.tables.quality import StudySummary
from worker.formatting.spreadsheet import escape_formula
from worker.quality.values import list_export_columns
from worker.review.filters import StudyFilter
from worker.review.worklist import Entry, iterate_entry_batches

_RESULT_COLUMNS = Study.flags, Study.incomplete, Study.borderline, StudySummary.scanner


def generate_csv(database: Database, study_filter: StudyFilter) -> Iterator[str]:
    result_names = [column.key for column in _RESULT_COLUMNS]
    # The released columns come first, in their released order.
    entry_names = [name for name in Entry.model_fields if name not in result_names]
    column_names = [*entry_names, *result_names, *list_export_columns()]
    # Without the byte order mark, Excel garbles every name that is not ASCII.
    yield "\ufeff" + ",".join(column_names) + "\r\n"
    query = select(Study.id, *_RESULT_COLUMNS, StudySummary.reported_values).outerjoin(StudySummary)
    for entries in iterate_entry_batches(database, study_filter):
        with database.read() as session:
            rows = session.execute(query.where(Study.id.in_([entry.id for entry in entries])))
            results = {row.id: row._asdict() | (row.reported_values or {}) for row in rows}
        buffer = io.StringIO()
        # Text is always quoted: where the list separator is a semicolon, one in a name would start a cell.
        writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
        for entry in entries:
            values = entry.model_dump(mode="json") | results.get(entry.id, {})
            writer.writerow(_format_cell(values.get(name)) for name in column_names)
        yield buffer.getvalue()


def _format_cell(value: object) -> object:
    return escape_formula(" ".join(value) if isinstance(value, list | tuple) else value)
