"""Moving the database to PostgreSQL, and reloading the settings, at the usual size and ten times it."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select, update

from benchmarks.console import insert_studies
from benchmarks.row import SCALE_FACTOR, BenchmarkRow, build_scaling_row
from tests.servers import Postgres, Service, wait_until
from worker.config import ProcessingPlan
from worker.db import Study
from worker.db.states import StudyState

MOVED_STUDY_COUNT, PENDING_STUDY_COUNT = 5_000, 50


def run_benchmark() -> Iterator[BenchmarkRow]:
    with Postgres() as postgres:
        move_times_s = [measure_move_s(postgres, MOVED_STUDY_COUNT * scale) for scale in (1, SCALE_FACTOR)]
    yield build_scaling_row(
        f"cavum move-database, {MOVED_STUDY_COUNT * SCALE_FACTOR:,} studies", *move_times_s
    )
    reload_times_s = [measure_reload_s(PENDING_STUDY_COUNT * scale) for scale in (1, SCALE_FACTOR)]
    operation = f"A reload that changes the route of {PENDING_STUDY_COUNT * SCALE_FACTOR} pending studies"
    yield build_scaling_row(operation, *reload_times_s)


def measure_move_s(postgres: Postgres, study_count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        service, url = Service(Path(directory)), postgres.create_database()
        insert_studies(service.database, study_count)
        service.database.close()
        started_at = time.perf_counter()
        service.run_command("move-database", url).check_returncode()
        return time.perf_counter() - started_at


def measure_reload_s(study_count: int) -> float:
    """Return the seconds from SIGHUP until every pending study has the new plan."""
    with tempfile.TemporaryDirectory() as directory, Service(Path(directory), roles=("listener",)) as service:
        insert_studies(service.database, study_count)
        with service.database.write() as session:
            session.execute(update(Study).values(state=StudyState.RECEIVING, plan=ProcessingPlan()))
        started_at = time.perf_counter()
        service.reload_settings(routes=[{"name": "default", "priority": 1}])

        def is_applied() -> bool:
            with service.database.read() as session:
                return not session.scalar(select(Study.id).where(Study.plan == ProcessingPlan()).limit(1))

        wait_until(is_applied)
        return time.perf_counter() - started_at
