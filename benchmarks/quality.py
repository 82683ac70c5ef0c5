"""The Quality and Agreement pages, over 100,000 studies from 8 scanners."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from itertools import batched
from pathlib import Path

from sqlalchemy import insert

from benchmarks.console import STUDY_COUNT, create_page_fetcher, insert_studies, post_as_admin
from benchmarks.row import SCALE_FACTOR, BenchmarkRow, build_scaling_row
from benchmarks.timing import measure_seconds
from tests.servers import Service
from worker.db import Database
from worker.db.tables.quality import Comparison, StudySummary

SCANNER_COUNT, STUDIES_PER_DAY = 8, 140
TARGET_MS = 200
PAGES = {
    "Quality page": "/quality",
    "Quality page, 52 weeks": "/quality?weeks=52",
    "GET /api/quality": "/api/quality",
    "Agreement page": "/quality/agreement",
    "Agreement page, one month": "/quality/agreement?since={month_ago}",
    "GET /api/agreement for HC": "/api/agreement?reference=scanner&measurement=hc_mm",
    "GET /metrics": "/metrics",
}


def run_benchmark() -> Iterator[BenchmarkRow]:
    month_ago = date.today() - timedelta(days=30)
    with _start_service(STUDY_COUNT // SCALE_FACTOR) as service:
        base_durations_s = _measure_agreement_seconds(service, STUDY_COUNT // SCALE_FACTOR)
    with _start_service(STUDY_COUNT) as service:
        fetch_page = create_page_fetcher(service)
        for name, path in PAGES.items():
            median_ms = 1000 * measure_seconds(partial(fetch_page, path.format(month_ago=month_ago)), 15)
            yield BenchmarkRow(f"{name}, {STUDY_COUNT:,} studies", "", median_ms, None, "ms", TARGET_MS)
        for name, duration_s in _measure_agreement_seconds(service, STUDY_COUNT).items():
            yield build_scaling_row(f"{name}, {STUDY_COUNT:,} studies", base_durations_s[name], duration_s)


@contextmanager
def _start_service(study_count: int) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as directory:
        service = Service(Path(directory), roles=("web",))
        insert_studies(service.database, study_count)
        _insert_summaries(service.database, study_count)
        with service:
            yield service


def _measure_agreement_seconds(service: Service, study_count: int) -> dict[str, float]:
    """Return the seconds that each interface takes. The spreadsheet has a row for every tenth study."""
    spreadsheet = service.directory / "measurements.csv"
    spreadsheet.write_text(
        "Accession,HC\n" + "".join(f"ACC{number:09},185\n" for number in range(0, study_count, 10))
    )
    command = "agreement", "--spreadsheet", spreadsheet, "--out", service.directory / "agreement.html"
    fetch_report = partial(create_page_fetcher(service), "/api/agreement")
    import_spreadsheet = partial(
        post_as_admin, service, "/api/agreement/spreadsheet", data=spreadsheet.read_bytes()
    )
    return {
        "GET /api/agreement": measure_seconds(fetch_report, 5),
        "cavum agreement --spreadsheet --out": measure_seconds(
            lambda: service.run_command(*command).check_returncode()
        ),
        "POST /api/agreement/spreadsheet": measure_seconds(import_spreadsheet),
    }


def _insert_summaries(database: Database, study_count: int) -> None:
    """Give each study every indicator, and a scanner's HC, BPD and OFD."""
    generator = random.Random(1)
    for study_ids in batched(range(1, study_count + 1), 5000, strict=False):
        summaries, comparisons = [], []
        for study_id in study_ids:
            exam_date = date.today() - timedelta(days=(study_count - study_id) // STUDIES_PER_DAY)
            key_values = {
                "study_id": study_id,
                "scanner": f"Room {study_id % SCANNER_COUNT}",
                "exam_date": exam_date,
            }
            values = {"hc_mm": 185.0, "bpd_mm": 52.0, "ofd_mm": 66.0}
            values = {name: round(mean * generator.gauss(1, 0.07), 1) for name, mean in values.items()}
            summaries.append(
                key_values
                | {
                    "automatic_values": {"": values},
                    "reported_values": values,
                    "undated_hc_mm": values["hc_mm"],
                    "csp_z": generator.gauss(),
                    "hc_z": generator.gauss(),
                    "scanner_hc_ratio": generator.gauss(1, 0.02),
                    "measured_fraction": generator.random(),
                    "flagged": int(generator.random() < 0.02),
                    "corrected": 0,
                }
            )
            comparisons += [
                key_values
                | {"reference": "scanner", "measurement": name, "fetus": "", "value": value}
                | {"reference_value": round(value * generator.gauss(1, 0.02), 1)}
                for name, value in values.items()
            ]
        with database.write() as session:
            session.connection().execute(insert(StudySummary), summaries)
            session.connection().execute(insert(Comparison), comparisons)
