"""The administrator's pages and searches, over 100,000 studies and 1,000,000 audit entries."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import batched
from pathlib import Path

from sqlalchemy import insert

from benchmarks.console import STUDY_COUNT, create_page_fetcher, insert_studies, post_as_admin
from benchmarks.row import SCALE_FACTOR, BenchmarkRow, build_scaling_row
from benchmarks.timing import measure_seconds
from tests.servers import Pacs, Service
from worker.db import Database, Delivery, Revision, now
from worker.db.tables.auth import AuditEntry

ENTRIES_PER_STUDY = 10
TARGET_MS = 200
PAGES = {
    "audit trail": "/audit",
    "audit trail, a late page": "/audit?before=500",
    "audit search for one patient": "/audit?patient=P0000007",
    "audit search for a common name": "/audit?patient=ma",
    "audit search that finds nothing": "/audit?patient=nobody+here",
    "audit search by user": "/audit?actor=USER7",
    "audit search by patient and user": "/audit?patient=P0000007&actor=user7",
    "audit search by date": "/audit?since=2020-01-01&until={yesterday}",
    "operations page": "/operations",
    "erasure preview": "/erasure?patient_id=P0000007",
}


def run_benchmark() -> Iterator[BenchmarkRow]:
    size = f"{STUDY_COUNT:,} studies, {STUDY_COUNT * ENTRIES_PER_STUDY:,} audit entries"
    yesterday = (now() - timedelta(days=1)).date()
    with _start_service(STUDY_COUNT // SCALE_FACTOR) as service:
        base_durations_s = _measure_erasure_seconds(service)
    with _start_service(STUDY_COUNT) as service:
        fetch_page = create_page_fetcher(service)
        for name, path in PAGES.items():
            median_s = measure_seconds(partial(fetch_page, path.format(yesterday=yesterday)), 15)
            yield BenchmarkRow(f"{name}, {size}", "", 1000 * median_s, None, "ms", TARGET_MS)
        for name, duration_s in _measure_erasure_seconds(service).items():
            yield build_scaling_row(f"{name}, {size}", base_durations_s[name], duration_s)


@contextmanager
def _start_service(study_count: int) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as directory, Pacs() as pacs:
        service = Service(Path(directory), roles=("web",), destinations=[pacs.destination])
        insert_studies(service.database, study_count)
        _add_history(service.database, study_count)
        with service:
            yield service


def _measure_erasure_seconds(service: Service) -> dict[str, float]:
    """Return the seconds that each interface takes to erase one patient."""
    command = "forget", "--patient-id", "P0000007", "--yes"
    request = {"patient_id": "P0000008"}
    return {
        "cavum forget": measure_seconds(lambda: service.run_command(*command).check_returncode()),
        "POST /api/erasures": measure_seconds(partial(post_as_admin, service, "/api/erasures", json=request)),
    }


def _add_history(database: Database, study_count: int) -> None:
    """Give each study a delivered revision, and audit entries by 50 users."""
    rng, started_at = random.Random(1), now()
    for study_ids in batched(range(1, study_count + 1), 5000, strict=False):
        entries = [
            {
                "at": started_at - timedelta(minutes=40 * (study_count - study_id), seconds=-index),
                "actor": f"user{rng.randrange(50)}",
                "address": "192.0.2.1",
                "action": "viewed study" if index else "listed studies",
                "study_id": max(1, study_id - rng.randrange(100)) if index else None,
                "detail": "" if index else f"q P{study_id:07}",
            }
            for study_id in study_ids
            for index in range(ENTRIES_PER_STUDY)
        ]
        revisions = [{"id": study_id, "study_id": study_id, "state": "done"} for study_id in study_ids]
        delivery_values = {"destination": "pacs", "state": "delivered", "finished_at": started_at}
        deliveries = [
            {"study_id": study_id, "revision_id": study_id} | delivery_values for study_id in study_ids
        ]
        with database.write() as session:
            for table, rows in ((AuditEntry, entries), (Revision, revisions), (Delivery, deliveries)):
                session.connection().execute(insert(table), rows)
