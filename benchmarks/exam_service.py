"""Whole exams through `cavum serve`, with its default settings."""

import resource
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from pydicom.uid import generate_uid
from sqlalchemy import update

from benchmarks.exam_files import COLUMNS, write_exam
from benchmarks.row import BenchmarkRow
from benchmarks.service import NO_DELAY_ROUTES, Service, count_cpu_seconds
from tests import requirements
from tests.servers import CeleryWorker, Pacs, Redis, run_storescu, wait_until
from tests.studies import write_image_file
from worker.db import Analysis, now
from worker.scheduler.publisher import TaskPublisher

TIMED_EXAM_COUNT = 3
MAX_CPU_RATIO = 1.5
MAX_REPORT_DELAY_S = 2.5
TRICKLE_INTERVAL_S = 3

Exam = Sequence[Path]


def run_benchmark() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        exams = [write_exam(directory / str(index)) for index in range(1 + TIMED_EXAM_COUNT)]
        first_cpu_s, all_cpu_s = (
            _measure_analyze_cpu_seconds(exam_subset, directory / "out") for exam_subset in (exams[:1], exams)
        )
        analyze_cpu_s = (all_cpu_s - first_cpu_s) / TIMED_EXAM_COUNT
        yield from _benchmark_serve(directory / "embedded", exams, analyze_cpu_s, uses_redis=False)
        yield from _benchmark_serve(directory / "redis", exams, analyze_cpu_s, uses_redis=True)
        rates = [measure_backlog_rate(exams, process_count, "cpu") for process_count in (2, 1)]
    yield BenchmarkRow("Two one-thread Celery workers on a backlog", "one", *rates, "exams/s", 1.7, "higher")


def _measure_analyze_cpu_seconds(exams: Sequence[Exam], output_directory: Path) -> float:
    command = [requirements.CAVUM, "analyze", *(exam[0].parent for exam in exams), "--out", output_directory]
    initial_cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command, "--json"], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_cpu_s


def _benchmark_serve(
    directory: Path, exams: Sequence[Exam], analyze_cpu_s: float, *, uses_redis: bool
) -> Iterator[BenchmarkRow]:
    """Measure the service's CPU time and report delay. The first of `exams` is a warm-up."""
    with ExitStack() as exit_stack:
        pacs = exit_stack.enter_context(Pacs())
        redis = exit_stack.enter_context(Redis(directory / "redis")) if uses_redis else None
        broker = {"broker_url": redis.url} if redis else {}
        service = exit_stack.enter_context(Service(directory, destinations=[pacs.destination], **broker))
        processes = [psutil.Process(server.process.pid) for server in (service, redis) if server]
        processes += service.list_processes()

        def measure_report_delay_s(paths: Exam) -> float:
            pacs.received_objects.clear()
            run_storescu(service.port, paths, "--propose-jpeg8")
            sent_at = time.time()
            # The database is polled only afterwards, because that takes CPU time from the service.
            wait_until(lambda: pacs.received_objects)
            time.sleep(0.3)
            service.wait_until_idle()
            if pacs.get_datasets()[-1].Modality != "SR" or len(pacs.get_datasets("sr")) != 1:
                raise RuntimeError(f"expected one SR, sent last; the PACS received {pacs.list_kinds()}")
            return pacs.received_objects[-1][0] - sent_at

        samples = []
        for exam in exams:
            initial_cpu_s = count_cpu_seconds(processes)
            samples.append((measure_report_delay_s(exam), count_cpu_seconds(processes) - initial_cpu_s))
        delay_s, cpu_s = map(statistics.median, zip(*samples[1:], strict=True))
        label = "on Redis" if uses_redis else "embedded"
        operation = f"CPU of all processes for an exam, {label}"
        yield BenchmarkRow(operation, "cavum analyze", cpu_s, analyze_cpu_s, "s", 1 / MAX_CPU_RATIO)
        yield BenchmarkRow(
            f"An exam's last image to its SR, {label}", "", delay_s, None, "s", MAX_REPORT_DELAY_S
        )

        study_uid = generate_uid()
        *non_heads, head = (
            write_image_file(directory, study_uid, width_mm, COLUMNS, jpeg=True)
            for width_mm in (None, None, 5.5)
        )
        for path in non_heads:
            run_storescu(service.port, [path], "--propose-jpeg8")
            time.sleep(TRICKLE_INTERVAL_S)
        operation = f"An image every {TRICKLE_INTERVAL_S} s: the first head to the first SR, {label}"
        yield BenchmarkRow(operation, "", measure_report_delay_s([head]), None, "s", MAX_REPORT_DELAY_S)


def measure_backlog_rate(exams: Sequence[Exam], process_count: int, device: str) -> float:
    """Return the exams per second that a started Celery worker analyses and reports, once all are stored."""
    worker_settings = {"processes": process_count, "threads": 1, "device": device}
    with (
        TemporaryDirectory() as directory_name,
        Redis(Path(directory_name, "redis")) as redis,
        Service(
            directory_name,
            ["listener"],
            broker_url=redis.url,
            routes=NO_DELAY_ROUTES,
            worker=worker_settings,
        ) as service,
        closing(TaskPublisher(service.settings, service.database)),
    ):

        def postpone_analyses(delay: timedelta) -> None:
            with service.database.write() as session:
                session.execute(update(Analysis).values(due_at=now() + delay))

        for exam in exams:
            service.send_files(exam)
        postpone_analyses(timedelta(days=1))
        with CeleryWorker(service):
            start = time.perf_counter()
            postpone_analyses(timedelta())
            studies = service.wait_until_idle(600)
            duration_s = time.perf_counter() - start
            details = [
                heartbeat.detail for heartbeat in service.list_heartbeats() if heartbeat.role == "worker"
            ]
        if [detail["device"] for detail in details] != [device] * process_count:
            raise RuntimeError(f"expected {process_count} workers on {device}, but found {details}")
        if (states := {study.state for study in studies}) != {"reported"}:
            raise RuntimeError(f"expected every exam to be reported, but their states are {states}")
        return len(exams) / duration_s
