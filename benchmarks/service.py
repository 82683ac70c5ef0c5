"""The service's speed, on simulated 1136 x 852 colour images of 2.9 MB sent by DCMTK."""

import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import requests
from pydicom.uid import generate_uid

from benchmarks.row import BenchmarkRow
from dicom_io.net.dicomweb import MULTIPART_MEDIA_TYPE
from tests import requirements, servers
from tests.servers import Orthanc, Server, build_loopback_shim, run_storescu
from tests.studies import WIDTHS_MM, write_image_file
from worker.auth import credentials
from worker.scheduler.poller import IDLE_AFTER_S

NO_DELAY_ROUTES = [{"name": "no delay", "quiet_s": 0, "not_visualised_s": 0}]
TRIAL_COUNT = 3
IDLE_DURATION_S = 10
MIN_INGEST_RATIOS = {1: 2, 8: 1.5}
"""The minimum ratio to Orthanc's rate, for each number of senders."""

# Restores the product's defaults, which the tests' Service overrides.
Service = partial(servers.Service, worker={}, log_level="info")


class DiscardingPacs(Server):
    """A storescp that discards what it receives, to use as little CPU as possible."""

    def start(self) -> DiscardingPacs:
        self.destination = {"name": "sink", "ae_title": "SINK", "host": "127.0.0.1", "port": self.port}
        command = [
            requirements.require_program("storescp"),
            "--ignore",
            "--max-pdu",
            "131072",
            str(self.port),
        ]
        self.launch_process(
            command, env=os.environ | {"LD_PRELOAD": str(build_loopback_shim(self.directory))}
        )
        return self


@contextmanager
def create_studies(study_count: int, image_count: int, head_count: int) -> Iterator[list[Path]]:
    with TemporaryDirectory() as directory:
        widths = [WIDTHS_MM[number % 3] if number < head_count else None for number in range(image_count)]
        uids = [generate_uid() for _ in range(study_count)]
        files = [
            write_image_file(Path(directory), uid, width, 1136, colour=True)
            for uid in uids
            for width in widths
        ]
        os.sync()
        yield files


def measure_send_seconds(port: int, files: Sequence[Path], sender_count: int = 1) -> float:
    files_per_sender, start = len(files) // sender_count, time.perf_counter()
    with ThreadPoolExecutor(sender_count) as pool:
        list(
            pool.map(
                lambda number: run_storescu(port, files[number * files_per_sender :][:files_per_sender]),
                range(sender_count),
            )
        )
    return time.perf_counter() - start


def measure_fsync_seconds(files: Sequence[Path], writer_count: int) -> float:
    """Time only writing and syncing the same bytes: the lower bound for a durable listener."""
    data = files[0].read_bytes()

    def write_copy(file: Path) -> None:
        with file.with_suffix(".copy").open("wb", buffering=0) as copy:
            copy.write(data)
            os.fsync(copy.fileno())

    start = time.perf_counter()
    with ThreadPoolExecutor(writer_count) as pool:
        list(pool.map(write_copy, files))
    return time.perf_counter() - start


def benchmark_ingest(service: servers.Service, directory: Path) -> Iterator[BenchmarkRow]:
    with Orthanc(directory / "orthanc") as orthanc:
        for sender_count, min_ratio in MIN_INGEST_RATIOS.items():
            rates = []
            for _ in range(TRIAL_COUNT):
                with create_studies(8, 20, head_count=4) as files:
                    baseline_rate = len(files) / measure_send_seconds(orthanc.port, files, sender_count)
                    rate = len(files) / measure_send_seconds(service.port, files, sender_count)
                    service.wait_until_idle(600)
                    rates.append(
                        (rate, baseline_rate, len(files) / measure_fsync_seconds(files, sender_count))
                    )
            rate, baseline_rate, disk_rate = map(statistics.median, zip(*rates, strict=True))
            operation = (
                f"Durable C-STORE of 2.9 MB images, {sender_count} sender{'s' if sender_count > 1 else ''}"
            )
            yield BenchmarkRow(operation, "Orthanc", rate, baseline_rate, "images/s", min_ratio, "higher")
            yield BenchmarkRow(
                "The same", "only writing and syncing the bytes", rate, disk_rate, "images/s", None, "higher"
            )


def benchmark_stow(service: servers.Service) -> Iterator[BenchmarkRow]:
    with service.database.write() as session:
        token = credentials.issue_credential(session, "token", None, name="benchmark", role="sender")
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": f"{MULTIPART_MEDIA_TYPE}; boundary=cavum-benchmark",
    }

    def iterate_body(files: Sequence[Path]) -> Iterator[bytes]:
        for file in files:
            yield (
                b"--cavum-benchmark\r\nContent-Type: application/dicom\r\n\r\n" + file.read_bytes() + b"\r\n"
            )
        yield b"--cavum-benchmark--\r\n"

    rates = []
    for image_count in (20, 200):
        with create_studies(1, image_count, head_count=4) as files:
            start = time.perf_counter()
            requests.post(
                f"{service.url}/dicom-web/studies", iterate_body(files), headers=headers
            ).raise_for_status()
            rates.append(image_count / (time.perf_counter() - start))
        service.wait_until_idle(600)
    yield BenchmarkRow(
        "STOW-RS of 200 images in one request", "20 images", rates[1], rates[0], "images/s", 0.7, "higher"
    )


def count_cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def benchmark_idle_service(service: servers.Service) -> Iterator[BenchmarkRow]:
    processes = [service.list_processes()[0].parent(), *service.list_processes()]
    time.sleep(IDLE_AFTER_S)
    initial_cpu_s = count_cpu_seconds(processes)
    time.sleep(IDLE_DURATION_S)
    yield BenchmarkRow(
        "Idle service, all processes",
        "",
        (count_cpu_seconds(processes) - initial_cpu_s) / IDLE_DURATION_S * 100,
        None,
        "% of a core",
        3,
    )
    yield BenchmarkRow("Worker's peak memory", "", service.get_peak_memory_mb("worker"), None, "MB", 1000)


def run_benchmark() -> Iterator[BenchmarkRow]:
    # Without this DCMTK and Orthanc leave Nagle's algorithm on, and Orthanc is far slower than it can be.
    os.environ["TCP_NODELAY"] = "1"
    with (
        TemporaryDirectory() as directory_name,
        DiscardingPacs((directory := Path(directory_name)) / "sink") as sink,
        Service(directory / "service", destinations=[sink.destination]) as service,
    ):
        yield from benchmark_ingest(service, directory)
        yield from benchmark_stow(service)
        yield from benchmark_idle_service(service)
