"""The console with a database of 100,000 studies, and replays on a running service."""

import random
import tempfile
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import requests
from pydicom.uid import generate_uid
from sqlalchemy import insert

from benchmarks.row import BenchmarkRow
from benchmarks.timing import measure_seconds
from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.servers import Pacs, Service, wait_until
from training.simulator import simulate_fetal_head
from worker.auth import credentials
from worker.auth.invitations import create_demo_url
from worker.auth.roles import Actor, Role
from worker.config import ProcessingPlan
from worker.db import Database, Study, now
from worker.formatting.text import normalise_search_text
from worker.replay import progress
from worker.replay import requests as replay_requests
from worker.review.filters import StudyFilter

STUDY_COUNT, SMALL_REPLAY_SIZE, LARGE_REPLAY_SIZE = 100_000, 20, 200
ADMIN = Actor("benchmark", Role.ADMIN)
PAGES = {
    "worklist": "/",
    "worklist, page 1,000": "/?offset=49950",
    "search for a common name": "/?q=ma",
    "search for one patient": "/?q=P0000007",
    "search that finds nothing": "/?q=nobody+here",
    "search by date and category": "/?since=2020-01-01&until=2020-01-31&category=narrow",
    "the problems view": "/?view=problems",
    "GET /api/studies": "/api/studies",
}


def run_benchmark() -> Iterator[BenchmarkRow]:
    with tempfile.TemporaryDirectory() as directory:
        yield from _benchmark_large_database(Path(directory, "large"))
        yield from _benchmark_replays(Path(directory, "replays"))


def insert_studies(database: Database, count: int) -> None:
    """Insert rows of realistic size, 2% of them flagged. All are unread, which is the slowest case."""
    generator, plan = random.Random(1), ProcessingPlan()
    syllables = ["ma", "ri", "an", "ko", "lé", "su", "ter", "son", "vic", "ya", "mül", "da"]
    rows = []
    for number in range(count):
        name = "^".join(
            "".join(generator.choices(syllables, k=syllable_count)).title() for syllable_count in (4, 3)
        )
        patient_id, accession = f"P{number:07}", f"ACC{number:09}"
        category = generator.choices(("normal", "narrow", "enlarged", "not-assessed"), (90, 1, 1, 8))[0]
        received_at = now() - timedelta(minutes=40 * (count - number))
        rows.append(
            {
                "study_uid": generate_uid(),
                "patient_key": f"{generator.getrandbits(128):032x}",
                "plan": plan,
                "patient_name": name,
                "patient_id": patient_id,
                "accession": accession,
                "birth_date": "19900101",
                "search_text": normalise_search_text(name, patient_id, accession),
                "description": "Obstetric ultrasound, 20 weeks",
                "study_date": f"{received_at:%Y%m%d}",
                "received_at": received_at,
                "state": "delivered" if number % 999 else "failed",
                "category": category,
                "flagged": category in ("narrow", "enlarged"),
                "width_mm": 4.25,
                "engine": "ca-unet",
                "model_name": "fetal-axial-ca-unet",
                "model_version": "0123456789ab",
            }
        )
    with database.write() as session:
        session.execute(insert(Study), rows)


def create_page_fetcher(service: Service) -> Callable[[str], None]:
    browser = requests.Session()
    browser.trust_env = False
    browser.get(create_demo_url(service.settings)).raise_for_status()
    return lambda path: browser.get(service.url + path, allow_redirects=False).raise_for_status()


def post_as_admin(service: Service, path: str, **options: Any) -> None:
    with service.database.write() as session:
        token = credentials.issue_credential(session, "token", None, name=generate_uid()[-20:], role="admin")
    requests.post(
        service.url + path, headers={"Authorization": f"Bearer {token}"}, **options
    ).raise_for_status()


def _benchmark_large_database(directory: Path) -> list[BenchmarkRow]:
    service = Service(directory, roles=("web",))
    insert_studies(service.database, STUDY_COUNT)
    with service:
        fetch_page = create_page_fetcher(service)

        def measure_page(
            operation: str, path: str, target_ms: float | None, repeat_count: int = 15
        ) -> BenchmarkRow:
            return BenchmarkRow(
                f"{operation}, {STUDY_COUNT:,} studies",
                "",
                1000 * measure_seconds(partial(fetch_page, path), repeat_count),
                None,
                "ms",
                target_ms,
            )

        rows = [measure_page(operation, path, 100) for operation, path in PAGES.items()]
        rows += [
            measure_page("operations page", "/operations", None),
            measure_page("CSV export", "/api/studies.csv", None, 1),
        ]
        replay_request = replay_requests.ReplayRequest(selection=StudyFilter(), action="compare")
        queueing_s = measure_seconds(
            partial(replay_requests.start_replay, service.database, service.settings, ADMIN, replay_request)
        )
        return [
            *rows,
            BenchmarkRow(
                f"queueing a replay of {STUDY_COUNT:,} studies", "", 1000 * queueing_s, None, "ms", None
            ),
            measure_page("a replay's page", "/replays/1", None),
        ]


def _benchmark_replays(directory: Path) -> list[BenchmarkRow]:
    head = simulate_fetal_head(1)
    with Pacs() as pacs, Service(directory, destinations=[pacs.destination], worker={}) as service:

        def write_study() -> Path:
            path = directory / f"{generate_uid()}.dcm"
            dataset = build_ultrasound_instance(
                head.pixels, head.mm_per_pixel, StudyInstanceUID=generate_uid(), PatientID="1"
            )
            dataset.save_as(path, enforce_file_format=True)
            return path

        def send_live_study() -> None:
            initial_count = len(pacs.received_objects)
            service.send_files([write_study()])
            wait_until(lambda: len(pacs.received_objects) >= initial_count + 3)

        def start_replay(replay_request: replay_requests.ReplayRequest) -> int:
            return replay_requests.start_replay(service.database, service.settings, ADMIN, replay_request)

        def is_finished(replay_id: int) -> bool:
            with service.database.read() as session:
                return progress.get_progress(session, replay_id).finished_at is not None

        def measure_replay_rate(count: int) -> float:
            replay_id = start_replay(
                replay_requests.ReplayRequest(
                    studies=[str(index + 1) for index in range(count)], action="compare"
                )
            )
            return count / measure_seconds(partial(wait_until, partial(is_finished, replay_id), 900))

        service.send_files([write_study() for _ in range(LARGE_REPLAY_SIZE)])
        service.wait_until_idle(900)
        small_rate = measure_replay_rate(SMALL_REPLAY_SIZE)
        large_rate = measure_replay_rate(LARGE_REPLAY_SIZE)
        idle_s = measure_seconds(send_live_study, 3)
        page_ms = 1000 * measure_seconds(partial(create_page_fetcher(service), "/studies/1"), 15)
        replay_ids = [start_replay(replay_requests.ReplayRequest(selection=StudyFilter())) for _ in range(3)]
        busy_s = measure_seconds(send_live_study, 3)
        if all(map(is_finished, replay_ids)):
            raise RuntimeError("the replays ended before the live studies did, so nothing was measured")
        return [
            BenchmarkRow("a study's page", "", page_ms, None, "ms", 100),
            BenchmarkRow(
                f"comparing {LARGE_REPLAY_SIZE} studies",
                f"comparing {SMALL_REPLAY_SIZE}",
                large_rate,
                small_rate,
                "studies/s",
                0.9,
                "higher",
            ),
            BenchmarkRow(
                "a live study's result during a bulk replay", "on an idle service", busy_s, idle_s, "s", 0.9
            ),
        ]
