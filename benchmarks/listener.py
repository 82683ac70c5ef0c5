"""The CPU time of the listener's own socket loop against pynetdicom's SCP. Both discard the data."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import uid
from pynetdicom import AE, build_context, evt
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE

from benchmarks.exam_files import COLUMNS, ROWS
from benchmarks.row import BenchmarkRow
from dicom_io.net.negotiation import build_user_information
from dicom_io.net.pdu_stream import ASSOCIATE_AC, MAX_PDU_BYTES
from dicom_io.net.storage_scp import AssociationHandlers, Listener
from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.dicom_files import save_dataset
from tests.servers import run_storescu

IMAGE_COUNT = 100
IDLE_ASSOCIATION_COUNT, IDLE_DURATION_S = 20, 3


class DiscardingReceiver:
    """A receiver that is also its own sink, and discards all data."""

    def begin(self) -> DiscardingReceiver:
        return self

    def write(self, data: bytes | memoryview) -> None: ...

    def finish(self) -> None: ...

    def discard(self) -> None: ...

    def close(self) -> None: ...


@contextmanager
def run_listener() -> Iterator[int]:
    listener = Listener(("127.0.0.1", 0), lambda requestor: AssociationHandlers(DiscardingReceiver()))
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    yield listener.server_address[1]
    listener.stop()


@contextmanager
def run_pynetdicom_scp() -> Iterator[int]:
    entity = AE("CAVUM")
    entity.maximum_pdu_size, entity.maximum_associations = MAX_PDU_BYTES, IDLE_ASSOCIATION_COUNT + 1
    entity.add_supported_context(uid.UltrasoundImageStorage, uid.ExplicitVRLittleEndian)
    server = entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, lambda event: 0)])
    yield server.server_address[1]
    entity.shutdown()


def measure_cpu_ms(operation: Callable[[], object]) -> float:
    start = time.process_time()
    operation()
    return 1000 * (time.process_time() - start)


def measure_idle_cpu_ms(port: int) -> float:
    """Open the associations on bare sockets, so that the requestor's side uses no CPU."""
    context = build_context(uid.UltrasoundImageStorage, uid.ExplicitVRLittleEndian)
    context.context_id = 1
    request = A_ASSOCIATE()
    request.application_context_name = uid.UID("1.2.840.10008.3.1.1.1")
    request.calling_ae_title, request.called_ae_title = "SCANNER", "CAVUM"
    request.presentation_context_definition_list = [context]
    request.user_information = build_user_information()
    with ExitStack() as exit_stack:
        for _ in range(IDLE_ASSOCIATION_COUNT):
            connection = exit_stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(A_ASSOCIATE_RQ(request).encode())
            if connection.recv(1 << 16)[0] != ASSOCIATE_AC:
                raise RuntimeError("the association was not accepted")
        return measure_cpu_ms(lambda: time.sleep(IDLE_DURATION_S)) / IDLE_DURATION_S


def run_benchmark() -> list[BenchmarkRow]:
    logging.disable(logging.WARNING)  # The idle associations end without a release.
    store_ms, idle_ms = [], []
    with TemporaryDirectory() as directory:
        image = build_ultrasound_instance(np.zeros((ROWS, COLUMNS, 3), np.uint8), 0.2)
        paths = [save_dataset(image, Path(directory, "image.dcm"))] * IMAGE_COUNT
        for run_scp in (run_listener, run_pynetdicom_scp):
            with run_scp() as port:
                store_ms.append(measure_cpu_ms(lambda: run_storescu(port, paths)) / IMAGE_COUNT)
                idle_ms.append(measure_idle_cpu_ms(port))
    baseline = "pynetdicom's SCP"
    return [
        BenchmarkRow("CPU to receive a 2.9 MB image", baseline, *store_ms, "ms", 2),
        BenchmarkRow(
            f"CPU per second with {IDLE_ASSOCIATION_COUNT} idle associations", baseline, *idle_ms, "ms", 10
        ),
    ]
