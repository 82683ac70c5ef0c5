"""Real servers for tests and benchmarks, each on loopback and in its own directory."""

import io
import itertools
import json
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pydicom
import requests
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, _config, build_context, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance, Verification
from pynetdicom.transport import ThreadedAssociationServer
from sqlalchemy import select

from dicom_io.net.association import Node, request_association
from dicom_io.net.pdu_stream import P_DATA
from tests import requirements
from worker.config import Settings
from worker.db import Database, Study, now
from worker.db.heartbeats import list_live_processes
from worker.diagnostics.health import get_queue_depths

# Each process starts elsewhere below the ephemeral range, so that a restarted server can rebind its port.
_PORTS = itertools.count(os.getpid() * 397)
RESULT_CLASSES = {
    "seg": pydicom.uid.SegmentationStorage,
    "sr": pydicom.uid.Comprehensive3DSRStorage,
    "ob-sr": pydicom.uid.ComprehensiveSRStorage,
    "pdf": pydicom.uid.EncapsulatedPDFStorage,
    "capture": pydicom.uid.SecondaryCaptureImageStorage,
    "rejection": pydicom.uid.KeyObjectSelectionDocumentStorage,
}


def find_free_port():
    while True:
        port = 12000 + next(_PORTS) % 20000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, timeout_s=90, describe_timeout=None):
    """Poll `condition()` and return its first truthy value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                describe_timeout() if describe_timeout else f"condition not met after {timeout_s} s"
            )
        time.sleep(0.05)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def associate_for_files(port, paths, calling="SCANNER", called="CAVUM", tls=None):
    file_metas = [pydicom.filereader.read_file_meta_info(path) for path in paths]
    pairs = {(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID) for meta in file_metas}
    return request_association(
        Node(called, "127.0.0.1", port, calling, tls, 60), [build_context(*pair) for pair in pairs]
    )


def store_file(association, path):
    """Send the file's bytes unchanged. Return the C-STORE status, or None without a response."""
    _config.STORE_SEND_CHUNKED_DATASET = True
    return association.send_c_store(path).get("Status")


def send_files(port, paths, **options):
    association = associate_for_files(port, paths, **options)
    try:
        return [store_file(association, path) for path in paths]
    finally:
        association.release()


def run_storescu(port, paths, *options):
    """Send `paths` with DCMTK's storescu."""
    command = [
        requirements.require_program("storescu"),
        "-R",
        "-aec",
        "CAVUM",
        *options,
        "127.0.0.1",
        str(port),
        *paths,
    ]
    subprocess.run(command, check=True, capture_output=True)


def build_loopback_shim(directory):
    """Compile an LD_PRELOAD library that restricts a program's listening sockets to loopback."""
    source, library = Path(__file__).with_name("loopback_only.c"), directory / "loopback_only.so"
    subprocess.run(
        [requirements.require_program("cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
    )
    return library


class Server:
    """A program that can be started, killed and restarted. Use it as a context manager."""

    process = None
    stop_signal = signal.SIGTERM

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def is_ready(self):
        return is_listening(self.port)

    def launch_process(self, command, **options):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), 180, lambda: self.log)
        assert self.process.poll() is None, self.log
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            try:
                self.process.wait(40)
            except subprocess.TimeoutExpired:
                self.kill()


class Redis(Server):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self, *options):
        settings = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", "--dir", self.directory]
        return self.launch_process([requirements.require_program("redis-server"), *settings, *options])


class Postgres(Server):
    stop_signal = signal.SIGINT

    def __init__(self, password=""):
        # PostgreSQL will not run as root, and its own user cannot enter pytest's directories.
        super().__init__(tempfile.mkdtemp(prefix="cavum-postgres-"))
        self._process_options = {"cwd": self.directory} | (
            {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        )
        self._process_options["env"] = os.environ | {"PGPASSWORD": password}
        (self.directory / "password").write_text(password)
        auth_options = ["-A", "scram-sha-256", "--pwfile", "password"] if password else ["-A", "trust"]
        initdb = [
            requirements.require_program("initdb"),
            "--no-sync",
            *auth_options,
            "-U",
            "cavum",
            "-E",
            "UTF8",
            "data",
        ]
        if os.geteuid() == 0:
            shutil.chown(self.directory, "postgres")
        subprocess.run(initdb, check=True, capture_output=True, **self._process_options)
        self._database_numbers = itertools.count()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        options = ["-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        return self.launch_process(
            [requirements.require_program("postgres"), *options], **self._process_options
        )

    def is_ready(self):
        command = [
            requirements.require_program("pg_isready"),
            "-q",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "cavum",
        ]
        return subprocess.run([*command, "-d", "postgres"]).returncode == 0

    def crash(self):
        """Stop without a checkpoint, so that the next start recovers from the WAL."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def create_database(self, name=None, template=None):
        name = name or f"cavum{next(self._database_numbers)}"
        createdb = [
            requirements.require_program("createdb"),
            *(["--template", template] if template else []),
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "cavum",
            name,
        ]
        subprocess.run(createdb, check=True, capture_output=True, **self._process_options)
        return f"postgresql://cavum@127.0.0.1:{self.port}/{name}"


class Orthanc(Server):
    """An Orthanc server, with cavum's listener as the modality `cavum`. `port` is its DICOM port."""

    def __init__(self, directory, cavum_port=None, **configuration):
        super().__init__(directory)
        self.http_port, self.cavum_port = find_free_port(), cavum_port or find_free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.destination = {"name": "orthanc", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": self.port}
        self._configuration = configuration

    def start(self):
        program, shim = requirements.require_program("Orthanc"), build_loopback_shim(self.directory)
        plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
        configuration = {
            "StorageDirectory": str(self.directory / "store"),
            "IndexDirectory": str(self.directory / "store"),
            "HttpPort": self.http_port,
            "DicomPort": self.port,
            "DicomAet": "ORTHANC",
            "RemoteAccessAllowed": False,
            "DicomModalities": {"cavum": ["CAVUM", "127.0.0.1", self.cavum_port]},
            "Plugins": [str(plugin)]
            if plugin.exists()
            else requirements.skip_or_fail("orthanc-dicomweb is not installed"),
            "DicomWeb": {"Enable": True, "StudiesMetadata": "Full", "SeriesMetadata": "Full"},
        }
        (self.directory / "orthanc.json").write_text(json.dumps(configuration | self._configuration))
        self.launch_process(
            [program, self.directory / "orthanc.json"], env=os.environ | {"LD_PRELOAD": str(shim)}
        )
        assert {connection.laddr.ip for connection in psutil.Process(self.process.pid).net_connections()} <= {
            "127.0.0.1",
            "::1",
        }
        return self

    def is_ready(self):
        return is_listening(self.http_port) and is_listening(self.port)

    def request_api(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(method, f"{self.url}{path}", timeout=60, **options)
        response.raise_for_status()
        return response

    def upload_files(self, paths):
        for path in paths:
            self.request_api("POST", "/instances", data=Path(path).read_bytes())

    def find_instance_ids(self, study_uid):
        """Return Orthanc's IDs of the study's instances."""
        query = {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid}}
        return self.request_api("POST", "/tools/find", json=query).json()

    def download_files(self, study_uid):
        return [
            self.request_api("GET", f"/instances/{instance_id}/file").content
            for instance_id in self.find_instance_ids(study_uid)
        ]

    def download_datasets(self, study_uid):
        return [pydicom.dcmread(io.BytesIO(file)) for file in self.download_files(study_uid)]


class BackgroundAssociationServer(ThreadedAssociationServer):
    """Stops within 20 ms. The server of `AE.start_server` polls for its shutdown every 500 ms."""

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def service_actions(self):
        """Skip the base class's full garbage collection on every 60th poll."""

    def shutdown(self):
        socketserver.BaseServer.shutdown(self)
        self.server_close()


class Pacs:
    """An in-process storage SCP that records every received object, with hooks to inject failures."""

    def __init__(
        self,
        name="pacs",
        unsupported_kinds=(),
        syntaxes=ALL_TRANSFER_SYNTAXES,
        tls=None,
        max_pdu_length=0,
        calling_ae_titles=(),
    ):
        self.port, self.tls, self._server = find_free_port(), tls, None
        self.pdu_lengths = set()
        self.destination = {"name": name, "ae_title": "PACS", "host": "127.0.0.1", "port": self.port}
        self.received_objects = []
        """The receive time and the bytes of each object."""
        self.get_store_status = lambda dataset, event: 0
        """Called once the object is stored; returns the status."""
        self.should_commit = lambda sop_instance_uid: True
        self._entity = AE("PACS")
        self._entity.maximum_pdu_size = max_pdu_length
        self._entity.require_calling_aet = list(calling_ae_titles)
        for sop_class in [uid for kind, uid in RESULT_CLASSES.items() if kind not in unsupported_kinds]:
            self._entity.add_supported_context(sop_class, syntaxes)
        self._entity.add_supported_context(Verification)
        self._entity.add_supported_context(StorageCommitmentPushModel)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._handle_store), (evt.EVT_N_ACTION, self._handle_commitment)]
        handlers.append((evt.EVT_DATA_RECV, self._record_pdu_length))
        self._server = self._entity.make_server(
            ("127.0.0.1", self.port),
            ssl_context=self.tls,
            evt_handlers=handlers,
            server_class=BackgroundAssociationServer,
        )
        self._server.start()
        return self

    def stop(self):
        if self._server:
            self._server.shutdown()
            for association in self._server.active_associations:
                association.abort()
            self._server = None

    def get_datasets(self, kind=None, study_uid=None):
        datasets = [pydicom.dcmread(io.BytesIO(data)) for _, data in list(self.received_objects)]
        datasets = [
            dataset for dataset in datasets if kind is None or dataset.SOPClassUID == RESULT_CLASSES[kind]
        ]
        return [dataset for dataset in datasets if study_uid in (None, dataset.StudyInstanceUID)]

    def list_kinds(self):
        kinds = {uid: kind for kind, uid in RESULT_CLASSES.items()}
        return sorted(kinds[dataset.SOPClassUID] for dataset in self.get_datasets())

    def _record_pdu_length(self, event):
        if event.data[0] == P_DATA:
            self.pdu_lengths.add(len(event.data) - 6)

    def _handle_store(self, event):
        self.received_objects.append((time.time(), event.encoded_dataset()))
        return self.get_store_status(event.dataset, event)

    def _handle_commitment(self, event):
        """Send the storage commitment report on the requesting association, just after the response."""
        request, report = event.action_information, pydicom.Dataset()
        report.TransactionUID = request.TransactionUID
        committed_items = [
            item
            for item in request.ReferencedSOPSequence
            if self.should_commit(item.ReferencedSOPInstanceUID)
        ]
        report.ReferencedSOPSequence = committed_items
        report.FailedSOPSequence = [
            item for item in request.ReferencedSOPSequence if item not in committed_items
        ]
        arguments = report, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
        threading.Timer(0.1, event.assoc.send_n_event_report, arguments).start()
        return 0, None


class Service(Server):
    """A `cavum serve` process. `port` is the listener's port, and `values` are settings as in TOML."""

    def __init__(
        self, directory, roles=("listener", "worker", "delivery", "web"), environment=None, **values
    ):
        super().__init__(directory)
        self.roles = roles
        values = {"data_dir": str(self.directory / "data"), "log_level": "debug"} | values
        values["listener"] = {"port": self.port} | values.get("listener", {})
        # One worker process starts faster than the default two.
        values.setdefault("worker", {"processes": 1})
        values["web"] = {"port": find_free_port()} | values.get("web", {})
        # Disable the free-space limits, so that no test depends on the state of this disk.
        values["retention"] = {"keep_free_gb": 0, "refuse_below_gb": 0} | values.get("retention", {})
        self.config = self.directory / "cavum.toml"
        self._values = values
        self.write_config()
        self.settings = Settings(**values)
        self.port, self.url = self.settings.listener.port, self.settings.web.url
        self.environment = os.environ | (environment or {})
        self.database = Database(self.settings)

    def __exit__(self, *_):
        self.stop()
        self.database.close()

    def start(self):
        role_arguments = [argument for role in self.roles for argument in ("--role", role)]
        return self.launch_process(
            [requirements.CAVUM, "serve", "--config", self.config, *role_arguments], env=self.environment
        )

    def write_config(self, **changes):
        self._values |= changes
        lines = [f"{key} = {_format_toml(value)}\n" for key, value in self._values.items()]
        self.config.write_text("".join(lines))

    def reload_settings(self, **changes):
        """Rewrite the file and send SIGHUP. Return, once it has taken effect, whether it was accepted."""
        offset, sent_at = len(self.log), now()
        self.write_config(**changes)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in self.log[offset:])
        if "settings reloaded" not in self.log[offset:]:
            return False
        wait_until(lambda: all(heartbeat.seen_at > sent_at for heartbeat in self.list_heartbeats()))
        return True

    def is_ready(self):
        live_pids = {heartbeat.pid for heartbeat in self.list_heartbeats()}
        children = [child.pid for child in self.list_processes()]
        expected_count = len(self.roles) + (self.settings.worker.processes - 1) * ("worker" in self.roles)
        is_web_ready = "web" not in self.roles or is_listening(self.settings.web.port)
        return len(children) == expected_count and live_pids >= set(children) and is_web_ready

    def list_heartbeats(self):
        with self.database.read() as session:
            return list_live_processes(session)

    def list_processes(self, role=None):
        children = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error, IndexError):
                if role in (None, child.cmdline()[-1]):
                    children.append(child)
        return children

    def get_peak_memory_mb(self, role):
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in self.list_processes(role)]
        return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e6

    def send_files(self, paths, **options):
        assert send_files(self.port, paths, **options) == [0] * len(paths)

    def run_command(self, *arguments):
        command = [requirements.CAVUM, *map(str, arguments), "--config", self.config]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment)

    def list_studies(self):
        with self.database.read() as session:
            return session.scalars(select(Study).order_by(Study.id)).all()

    def get_queue_depths(self):
        with self.database.read() as session:
            return get_queue_depths(session)

    def wait_until_idle(self, timeout_s=120):
        """Wait until every queue is empty, and return the studies."""
        wait_until(
            lambda: not any(self.get_queue_depths().values()),
            timeout_s,
            lambda: f"{self.get_queue_depths()}\n{self.log[-6000:]}",
        )
        return self.list_studies()


class CeleryWorker(Server):
    """A stock Celery worker with the settings of `service`. `options` go on its command line."""

    def __init__(self, service, *options, name="celery"):
        super().__init__(service.directory / name)
        self._service, self._options = service, options
        self._environment = service.environment | {"CAVUM_CONFIG": str(service.config)}
        self._command = [Path(requirements.CAVUM).with_name("celery"), "--app", "worker.celery_app"]
        self._hostname = f"{name}@localhost"

    def start(self):
        options = ["--hostname", self._hostname, "--queues", "cavum.inference,cavum.reports", *self._options]
        return self.launch_process([*self._command, "worker", *options], env=self._environment)

    def is_ready(self):
        pids = {process.pid for process in self.list_processes()} or {self.process.pid}
        return {heartbeat.pid for heartbeat in self._service.list_heartbeats()} >= pids

    def list_processes(self):
        """Return the pool's processes."""
        return psutil.Process(self.process.pid).children()

    def run_celery(self, *arguments):
        return subprocess.run(
            [*self._command, *arguments], env=self._environment, capture_output=True, text=True
        )


def _format_toml(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{json.dumps(key)} = {_format_toml(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_toml, value)) + "]"
    return json.dumps(value, default=str)
