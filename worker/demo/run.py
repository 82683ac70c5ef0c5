"""Starts the service and a PACS, sends simulated studies, and prints the results that the PACS receives."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydicom.uid import ComprehensiveSRStorage, UltrasoundImageStorage
from rich.console import Console
from sqlalchemy import select

from dicom_io.net.association import Node
from dicom_io.net.errors import PeerError
from dicom_io.net.storage_scu import StoreClient
from worker.auth.invitations import create_demo_url
from worker.config import Settings
from worker.config.settings import list_setting_variables
from worker.db import Database, Study
from worker.db.heartbeats import list_live_processes
from worker.demo.cases import DemoExam, build_routes, list_available_cases, write_exam
from worker.demo.pacs import AE_TITLE, DemoPacs
from worker.demo.table import build_results_table, format_object_counts
from worker.diagnostics.health import ROLES, get_queue_depths
from worker.observability.logs import silence_libraries

WAIT_TIMEOUT_S = 240


def run_demo(*, explore: bool) -> bool:
    """Return True if the PACS received the expected objects for every study."""
    console = Console(highlight=False)
    silence_libraries()
    # CAVUM_* variables could direct the simulated studies to a production database or PACS.
    for variable in list_setting_variables():
        del os.environ[variable]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="cavum-demo-")))
        pacs = stack.enter_context(closing(DemoPacs()))
        setting_values = _build_settings(directory, pacs)
        settings = Settings(**setting_values)
        database = stack.enter_context(closing(Database(settings)))
        service = stack.enter_context(_run_service(setting_values, directory / "log"))
        try:
            with console.status("Starting the service, and simulating studies"):
                exams = [
                    write_exam(case, number, directory)
                    for number, case in enumerate(list_available_cases(), 1)
                ]
                _wait_until(
                    service,
                    database,
                    lambda session: (
                        {heartbeat.role for heartbeat in list_live_processes(session)} == set(ROLES)
                    ),
                )
            console.print(
                f"cavum listens on port {settings.listener.port}; a small PACS on port {pacs.port}."
            )
            with console.status(f"Sending {len(exams)} studies by C-STORE, and waiting for their results"):
                for exam in exams:
                    _send_exam(exam, settings)
                _wait_until(service, database, lambda session: not any(get_queue_depths(session).values()))
        except (TimeoutError, PeerError) as error:
            console.print(f"The demo failed: {error}\n{(directory / 'log').read_text()}", markup=False)
            return False
        has_succeeded = _print_results(console, exams, database, pacs)
        if explore:
            url = create_demo_url(settings)
            console.print(f"\nThe console is open to explore, until Ctrl-C:\n  {url}", soft_wrap=True)
            with suppress(KeyboardInterrupt):
                # Without a display, webbrowser may start a text browser in this terminal.
                if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
                    webbrowser.open(url)
                service.wait()
        return has_succeeded


def _build_settings(directory: Path, pacs: DemoPacs) -> dict[str, Any]:
    with (
        socket.create_server(("127.0.0.1", 0)) as dicom_socket,
        socket.create_server(("127.0.0.1", 0)) as web_socket,
    ):
        return {
            "data_dir": str(directory / "data"),
            "log_format": "text",
            "listener": {"port": dicom_socket.getsockname()[1]},
            "web": {"port": web_socket.getsockname()[1]},
            "worker": {"processes": 1},
            "retention": {"keep_free_gb": 0, "refuse_below_gb": 0.05},
            "destinations": [
                {
                    "name": "pacs",
                    "ae_title": AE_TITLE,
                    "host": "127.0.0.1",
                    "port": pacs.port,
                    "outputs": ["seg", "sr", "capture", "pdf"],
                }
            ],
            "routes": list(build_routes(list_available_cases())),
        }


@contextmanager
def _run_service(setting_values: dict[str, Any], log_path: Path) -> Iterator[subprocess.Popen[bytes]]:
    variables = {
        f"CAVUM_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in setting_values.items()
    }
    command = [sys.executable, "-P", "-c", "from worker.cli.main import app; app()", "serve"]
    with (
        log_path.open("wb") as output,
        subprocess.Popen(command, env=os.environ | variables, stderr=output) as service,
    ):
        # Forward SIGTERM, which would otherwise orphan the service. The demo exits when the service does.
        previous_handler = signal.signal(signal.SIGTERM, lambda *_: service.terminate())
        try:
            yield service
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
            service.terminate()


def _wait_until(
    service: subprocess.Popen[bytes], database: Database, condition: Callable[[Any], bool]
) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while service.poll() is None and time.monotonic() < deadline:
        with database.read() as session:
            if condition(session):
                return
        time.sleep(0.1)
    raise TimeoutError(f"the service exited, or did not finish within {WAIT_TIMEOUT_S} s. Its log:")


def _send_exam(exam: DemoExam, settings: Settings) -> None:
    listener_node = Node(exam.case.called_ae, "127.0.0.1", settings.listener.port, "DEMO-SCANNER")
    with closing(StoreClient(listener_node, [UltrasoundImageStorage, ComprehensiveSRStorage])) as scanner:
        for path in exam.files:
            scanner.store(path)


def _print_results(console: Console, exams: list[DemoExam], database: Database, pacs: DemoPacs) -> bool:
    with database.read() as session:
        studies = {study.study_uid: study for study in session.scalars(select(Study))}
    rows = [(exam, studies[exam.study_uid], pacs.studies[exam.study_uid]) for exam in exams]
    console.print(build_results_table(rows))
    console.print(
        f"The PACS holds {format_object_counts([dataset for *_, objects in rows for dataset in objects])}."
    )
    failures = [
        f"{exam.case.name} ({study.reason or study.state})"
        for exam, study, objects in rows
        if any(dataset.Modality == "SR" for dataset in objects) != exam.case.reportable
    ]
    if failures:
        console.print(f"The round trip failed for: {'; '.join(failures)}.", style="red", markup=False)
    else:
        console.print("The round trip worked. Simulated images say nothing of accuracy on real ones.")
    return not failures
