"""Query/Retrieve against archives that return fewer attributes and counts than Orthanc does."""

import threading
import time
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from pydicom import Dataset
from pynetdicom import AE, build_context, evt

from dicom_io.net.archive import RetrieveRequest
from dicom_io.net.association import Node, open_association
from dicom_io.net.query_retrieve import FIND, GET, MOVE, QueryClient
from tests.servers import wait_until


@pytest.fixture
def start_archive():
    """Yield a function that starts an SCP with the given event handlers and returns its `Node`."""
    entity = AE("PACS")
    for service in (FIND, MOVE, GET):
        entity.add_supported_context(service)

    def start(*handlers):
        server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=list(handlers))
        return Node("PACS", "127.0.0.1", server.server_address[1], "CAVUM")

    yield start
    entity.shutdown()


def test_a_successful_move_without_counts_is_complete(start_archive):
    def handle_move(event):
        yield "127.0.0.1", event.assoc.acceptor.port
        yield 0

    def remove_counts(event):
        command = event.message.command_set
        for element in list(command):
            if element.keyword.endswith("Suboperations"):
                del command[element.tag]

    node = start_archive((evt.EVT_C_MOVE, handle_move), (evt.EVT_DIMSE_SENT, remove_counts))
    with closing(QueryClient(node, "CAVUM")) as client:
        outcome = client.retrieve([RetrieveRequest("1.2", "1.2.3", "1.2.3.4")], Mock())

    assert (outcome.received_count, outcome.failed_requests) == (1, [])


def test_an_archive_without_image_level_queries_is_asked_for_whole_series(start_archive):
    def handle_find(event):
        match = Dataset()
        match.SeriesInstanceUID, match.Modality = "1.2.3", "US"
        yield (0xFF00, match) if event.identifier.QueryRetrieveLevel == "SERIES" else (0xA900, None)

    with closing(QueryClient(start_archive((evt.EVT_C_FIND, handle_find)))) as client:
        assert client.find_instances("1.2") == [RetrieveRequest("1.2", "1.2.3")]


def test_an_abort_fails_one_request_and_the_next_is_still_sent(start_archive):
    requested_uids = []

    def handle_get(event):
        requested_uids.append(event.identifier.SOPInstanceUID)
        event.assoc.abort()
        yield 0

    requests = [RetrieveRequest("1.2", "1.2.3", instance_uid) for instance_uid in ("1.2.3.1", "1.2.3.2")]
    with closing(QueryClient(start_archive((evt.EVT_C_GET, handle_get)))) as client:
        outcome = client.retrieve(requests, Mock())

    assert requested_uids == ["1.2.3.1", "1.2.3.2"]
    assert outcome.failed_requests == requests
    assert "aborted" in str(outcome.error)


def test_a_response_is_not_lost_to_a_reactor_thread_that_is_scheduled_late(start_archive, monkeypatch):
    node = replace(start_archive((evt.EVT_C_FIND, lambda event: iter(()))), timeout_s=5)
    identifier, checkpoint_passed, query_sent = Dataset(), threading.Event(), threading.Event()
    identifier.QueryRetrieveLevel = "STUDY"
    with open_association(node, "C-FIND", [build_context(FIND)]) as association:
        checkpoint = association._reactor_checkpoint

        def wait_and_stall():
            threading.Event.wait(checkpoint)
            checkpoint_passed.set()
            query_sent.wait()

        monkeypatch.setattr(checkpoint, "wait", wait_and_stall)
        checkpoint_passed.wait()
        responses = association.send_c_find(identifier, FIND)
        wait_until(association.dimse.msg_queue.qsize)
        query_sent.set()
        time.sleep(0.05)

        assert [response.get("Status") for response, _ in responses] == [0]
