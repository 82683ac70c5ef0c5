"""Message destinations after the PACS corrects a study."""

import json

import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.parser import parse_message

from tests.pacs_changes import create_corrected_copy, create_rejection_note
from tests.worker.delivery.messages.receivers import MllpServer, WebServer, build_acknowledgement
from worker.db import Delivery


@pytest.fixture
def harness(make_harness, ris):
    return make_harness(destinations=[ris.destination | {"timeout_s": 0.5}])


def list_orders(ris):
    """Return each message's accession number, whether it is a withdrawal, and its filler order number."""
    obr_segments = [
        next(line for line in text.split("\r") if line.startswith("OBR")).split("|") for text in ris.messages
    ]
    filler_numbers = list(dict.fromkeys(fields[3] for fields in obr_segments))
    return [
        (fields[18], "|withdrawn^" in text, filler_numbers.index(fields[3]))
        for fields, text in zip(obr_segments, ris.messages, strict=True)
    ]


def test_a_corrected_accession_gets_a_new_report_and_the_old_one_is_cancelled_once(harness, ris):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))
    harness.process_files(harness.create_image(60, AccessionNumber="RIGHT"))

    assert list_orders(ris) == [
        ("WRONG", False, 0),
        ("RIGHT", False, 1),
        ("WRONG", True, 0),
        ("RIGHT", False, 1),
    ]
    observations = [line.split("|") for line in ris.messages[2].split("\r") if "|csp_width_mm^" in line]
    assert [(fields[5], fields[11]) for fields in observations] == [("", "W")]
    assert parse_message(ris.messages[2]).validate()
    assert len({text.split("|")[9] for text in ris.messages}) == 4, "each message has its own control ID"


@pytest.mark.parametrize("correction", [{"PatientName": "Roe^Mary"}, {"AccessionNumber": "FIRST"}])
def test_a_correction_that_replaces_no_order_updates_the_report_in_place(harness, ris, correction):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber=""))
    harness.process_files(create_corrected_copy(head_path, **correction))

    assert list_orders(ris) == [("", False, 0), (correction.get("AccessionNumber", ""), False, 0)]


def test_an_order_that_a_rejection_note_withdrew_is_not_cancelled_again(harness, ris):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    harness.process_files(create_rejection_note([head_path], "113038"))
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))

    assert list_orders(ris) == [("WRONG", False, 0), ("WRONG", True, 0), ("RIGHT", False, 1)]


def test_a_report_that_got_no_acknowledgement_is_cancelled_too(harness, ris):
    def reset_connection(_):
        raise ConnectionResetError

    ris.build_response, ris.handle_error = reset_connection, lambda *_: None
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    ris.build_response = build_acknowledgement
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))

    assert list_orders(ris)[-2:] == [("RIGHT", False, 1), ("WRONG", True, 0)]


@pytest.mark.parametrize("kind", ["hl7", "webhook"])
def test_a_report_for_an_unreachable_destination_is_not_counted_as_sent(make_harness, kind):
    with MllpServer() as mllp_server, WebServer() as web_server:
        destination = mllp_server.destination if kind == "hl7" else web_server.webhook_destination
    harness = make_harness(destinations=[destination])

    assert harness.process_files(harness.create_image(20)).state == "sending"
    assert [delivery.may_have_arrived for delivery in harness.list_rows(Delivery)] == [False]


def test_a_refused_cancellation_is_shown_and_does_not_block_the_result(harness, ris):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    ris.build_response = lambda text: build_acknowledgement(text, "AE" if "WRONG" in text else "AA")

    study = harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))
    assert study.state == "delivered" and "former accession number was not cancelled" in study.reason
    assert harness.list_rows(Delivery)[-1].state == "partial"
    assert ("RIGHT", False, 1) in list_orders(ris)


def test_fhir_and_webhook_receivers_keep_nothing_valid_under_the_old_accession(
    message_console, fhir_server, webhook_server
):
    head_path = message_console.create_image(20, AccessionNumber="WRONG")
    for path in (head_path, create_corrected_copy(head_path, AccessionNumber="RIGHT")):
        message_console.send_files(path)
        message_console.run_jobs()

    resources = {
        entry.request.url: entry.resource
        for body in fhir_server.bodies
        for entry in Bundle.model_validate_json(body).entry
    }
    assert {(resource.basedOn[0].identifier.value, resource.status) for resource in resources.values()} == {
        ("WRONG", "entered-in-error"),
        ("RIGHT", "preliminary"),
    }
    reports = {report["report_id"]: report for report in map(json.loads, webhook_server.bodies)}
    assert [
        (report["accession"], report["status"], bool(report["measurements"])) for report in reports.values()
    ] == [
        ("WRONG", "withdrawn", False),
        ("RIGHT", "preliminary", True),
    ]
