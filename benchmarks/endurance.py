"""The service's memory with 50 concurrent senders, and over 4,000 images."""

import socket
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pydicom
from pydicom.uid import UltrasoundMultiFrameImageStorage, generate_uid
from sqlalchemy import func, select

from benchmarks.row import BenchmarkRow
from benchmarks.service import NO_DELAY_ROUTES, DiscardingPacs, Service
from dicom_io.net.tls import build_client_context
from tests.certificates import CertificateAuthority
from tests.dicom_files import save_dataset
from tests.servers import associate_for_files, run_storescu, store_file
from tests.studies import write_image_file
from worker.db import Image

ROLES = ("listener", "worker", "delivery")


def write_gigabyte_cine(directory: Path) -> Path:
    dataset = pydicom.dcmread(path := write_image_file(directory, generate_uid(), 5.5, 1136, colour=True))
    frame = dataset.PixelData
    dataset.SOPClassUID, dataset.NumberOfFrames = UltrasoundMultiFrameImageStorage, 10**9 // len(frame) + 1
    del dataset.PixelData
    with save_dataset(dataset, path).open("ab") as file:
        file.write(struct.pack("<HH2s2xL", 0x7FE0, 0x10, b"OB", len(frame) * dataset.NumberOfFrames))
        file.writelines([frame] * dataset.NumberOfFrames)
    return path


def benchmark_concurrent_senders(directory: Path) -> Iterator[BenchmarkRow]:
    ca = CertificateAuthority(directory / "ca")
    cert, key = ca.issue_certificate("127.0.0.1")
    tls = {"cert": cert, "key": key, "ca_file": ca.file}
    file_batches = [[write_gigabyte_cine(directory)]]
    file_batches += [
        [write_image_file(directory, uid, None, 1136, colour=True) for _ in range(4)]
        for uid in map(str, range(49))
    ]
    with Service(directory / "concurrent", ROLES, listener={"tls": tls}, routes=NO_DELAY_ROUTES) as service:
        head_path = write_image_file(directory, generate_uid(), 5.5)
        open_association = associate_for_files(service.port, [head_path], tls=build_client_context(**tls))
        assert store_file(open_association, head_path) == 0
        with (
            socket.create_connection(("127.0.0.1", service.port)),
            ThreadPoolExecutor(len(file_batches)) as pool,
        ):
            list(
                pool.map(
                    lambda files: run_storescu(service.port, files, "+tls", key, cert, "+cf", ca.file),
                    file_batches,
                )
            )
        measured_studies = [study for study in service.wait_until_idle(300) if study.width_mm]
        open_association.abort()
        with service.database.read() as session:
            assert (session.scalar(select(func.count(Image.id))), len(measured_studies)) == (2 + 49 * 4, 2)
        description = "peak memory: 50 TLS senders, a 1 GB cine, a silent peer and one that never releases"
        yield BenchmarkRow(
            f"Listener's {description}", "", service.get_peak_memory_mb("listener"), None, "MB", 300
        )
        yield BenchmarkRow(
            "Worker's peak memory on that cine", "", service.get_peak_memory_mb("worker"), None, "MB", 1000
        )


def benchmark_memory_growth(directory: Path) -> Iterator[BenchmarkRow]:
    """Measure each role's memory while it receives small images, in studies of 20 with one head each."""
    with (
        DiscardingPacs(directory / "sink") as sink,
        Service(
            directory / "long", ROLES, routes=NO_DELAY_ROUTES, destinations=[sink.destination]
        ) as service,
    ):
        memory_samples_mb = []
        for _ in range(4):
            with TemporaryDirectory() as directory_name, ThreadPoolExecutor(2) as pool:
                widths, uids = [5.5] + [None] * 19, [generate_uid() for _ in range(50)]
                batches = [
                    [write_image_file(Path(directory_name), uid, width) for width in widths] for uid in uids
                ]
                list(pool.map(lambda files: run_storescu(service.port, files), batches))
            assert {study.state for study in service.wait_until_idle(300)} == {"delivered"}
            # Shared pages are subtracted: the kernel may evict them, which would hide a leak.
            memory_info = {
                role: [process.memory_info() for process in service.list_processes(role)] for role in ROLES
            }
            memory_samples_mb.append(
                {role: max(usage.rss - usage.shared for usage in memory_info[role]) / 1e6 for role in ROLES}
            )
    for role in ROLES:
        operation = f"Private memory of the {role} after 4,000 images"
        yield BenchmarkRow(
            operation, "after 2,000", memory_samples_mb[-1][role], memory_samples_mb[1][role], "MB", 0.95
        )


def run_benchmark() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as directory_name:
        yield from benchmark_concurrent_senders(Path(directory_name))
        yield from benchmark_memory_growth(Path(directory_name))
