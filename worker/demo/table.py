"""The demo's table: the values in the SRs that the PACS received, beside the simulated values."""

from collections import Counter
from collections.abc import Sequence

from pydicom import Dataset
from rich import box
from rich.table import Table

from models.tasks.definitions import CSP_WIDTH, get_measurement
from worker.db import Study
from worker.demo.cases import DemoExam
from worker.demo.pacs import find_content_items
from worker.pipeline.codes import get_measurement_code
from worker.pipeline.report_content import CSP_CATEGORY, FLAG

OBJECT_NAMES = {"SEG": "SEG", "SR": "SR", "DOC": "PDF"}
"""Display names by modality. Any other modality is a capture."""


def build_results_table(rows: Sequence[tuple[DemoExam, Study, list[Dataset]]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Simulated", no_wrap=True)
    table.add_column("Known", justify="right", no_wrap=True)
    table.add_column("In the SR", justify="right", no_wrap=True)
    table.add_column("Flags, or else the finding")
    for exam, study, objects in rows:
        report = next((dataset for dataset in reversed(objects) if dataset.Modality == "SR"), Dataset())
        definition = get_measurement(exam.case.measurement)
        unit = definition.unit.symbol
        numeric_item = next(find_content_items(report, get_measurement_code(definition.name)), None)
        coded_items = [*find_content_items(report, FLAG)] or [*find_content_items(report, CSP_CATEGORY)]
        finding = "; ".join(item.ConceptCodeSequence[0].CodeMeaning for item in coded_items)
        if definition.name != CSP_WIDTH and numeric_item and not study.flagged:
            finding = definition.label
        if study.incomplete and not study.flagged:
            finding += f"; no adequate view: {', '.join(study.incomplete)}"
        table.add_row(
            exam.case.name,
            f"{exam.truth:.1f} {unit}" if exam.truth else "-",
            f"{float(numeric_item.MeasuredValueSequence[0].NumericValue):.1f} {unit}"
            if numeric_item
            else "-",
            finding or f"Nothing sent: {study.reason}",
            style="bold yellow" if study.flagged else None,
        )
    return table


def format_object_counts(objects: Sequence[Dataset]) -> str:
    counts = Counter(OBJECT_NAMES.get(dataset.Modality, "capture") for dataset in objects)
    return ", ".join(f"{count} {name}s" for name, count in counts.items())
