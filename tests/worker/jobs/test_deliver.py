import pytest
from pydicom.uid import ImplicitVRLittleEndian

from dicom_io.net.tls import build_client_context, build_server_context
from tests.certificates import CertificateAuthority
from tests.servers import RESULT_CLASSES, Pacs, find_free_port
from worker.db import Delivery, DestinationState, Receipt, now
from worker.studies.deliveries import resend_result, retry_delivery


def test_an_unreachable_pacs_is_retried_with_backoff_for_days(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination], **database)
    pacs.stop()
    study = harness.process_files(harness.create_image())
    assert (study.state, study.reason) == ("sending", "pacs: no connection: Connection refused")

    delays_s = []
    for _ in range(6):
        (state,) = harness.list_rows(DestinationState)
        delays_s.append(round((state.due_at - now()).total_seconds()))
        harness.advance_and_run(delays_s[-1])
    assert delays_s == [1, 2, 4, 8, 10, 10]

    assert harness.advance_and_run(6 * 86400).state == "sending"
    pacs.start()
    study = harness.advance_and_run(10)
    assert (study.state, study.reason) == ("delivered", None)
    assert harness.list_rows(DestinationState)[0].error is None


def test_after_a_week_a_delivery_fails_visibly_and_can_be_retried(harness, pacs):
    pacs.stop()
    harness.process_files(harness.create_image())
    study = harness.advance_and_run(8 * 86400)
    assert study.state == "failed"
    assert "retries stopped" in study.reason

    pacs.start()
    with harness.database.write() as session:
        retry_delivery(session, session.get(Delivery, 1))
    assert harness.advance_and_run(10).state == "delivered"


def test_an_unreachable_destination_does_not_block_another(make_harness, pacs):
    unreachable_destination = {
        "name": "dead",
        "ae_title": "DEAD",
        "host": "127.0.0.1",
        "port": find_free_port(),
    }
    harness = make_harness(destinations=[unreachable_destination, pacs.destination])
    harness.process_files(harness.create_image())

    assert {delivery.destination: delivery.state for delivery in harness.list_rows(Delivery)} == {
        "dead": "pending",
        "pacs": "delivered",
    }


def test_an_abort_after_storing_resends_the_same_bytes(harness, pacs):
    pacs.get_store_status = lambda dataset, event: (
        event.assoc.abort() if len(pacs.received_objects) == 1 else 0
    )
    assert harness.process_files(harness.create_image()).state == "sending"
    assert pacs.list_kinds() == ["capture", "seg", "sr"], "the other objects are sent on a new association"

    assert harness.advance_and_run(1).state == "delivered"
    assert len(pacs.received_objects) == 4
    assert pacs.received_objects[3][1] == pacs.received_objects[0][1]


def test_a_rejected_sop_class_is_reported_and_the_others_are_sent(make_harness):
    with Pacs(unsupported_kinds=["seg"]) as pacs:
        harness = make_harness(destinations=[pacs.destination])
        study = harness.process_files(harness.create_image())

    assert pacs.list_kinds() == ["capture", "sr"]
    assert (study.state, study.reason) == (
        "delivered",
        "pacs: seg refused: the peer does not accept Segmentation Storage",
    )
    assert harness.list_rows(Delivery)[0].state == "partial"


def test_a_pacs_that_accepts_no_class_is_a_failure(make_harness):
    with Pacs(unsupported_kinds=RESULT_CLASSES) as pacs:
        harness = make_harness(destinations=[pacs.destination])
        assert harness.process_files(harness.create_image()).state == "failed"


@pytest.mark.parametrize(
    ("status", "state", "attempt_count"),
    [(0xB000, "delivered", 1), (0x0111, "delivered", 1), (0xA900, "partial", 1), (0xA700, "pending", 2)],
    ids=["warning", "duplicate", "permanent", "out of resources"],
)
def test_only_transient_errors_are_retried(harness, pacs, status, state, attempt_count):
    pacs.get_store_status = lambda dataset, event: status if dataset.Modality == "SEG" else 0
    harness.process_files(harness.create_image())
    harness.advance_and_run(1)

    assert harness.list_rows(Delivery)[0].state == state
    assert pacs.list_kinds() == ["capture", *["seg"] * attempt_count, "sr"]


def test_a_result_that_is_refused_does_not_block_other_studies(harness, pacs):
    pacs.get_store_status = lambda dataset, event: (
        0xA700 if dataset.StudyInstanceUID == harness.study_uid else 0
    )
    harness.process_files(harness.create_image())

    assert harness.process_files(harness.create_image(StudyInstanceUID="9.9")).state == "delivered"


def test_a_refused_revision_is_replaced_by_the_next_and_is_not_its_predecessor(harness, pacs):
    pacs.get_store_status = lambda dataset, event: 0xA700
    harness.process_files(harness.create_image(20))
    harness.advance_and_run(20)
    harness.send_files(harness.create_image(60))
    harness.advance_and_run(2.01)
    pacs.get_store_status = lambda dataset, event: 0
    pacs.received_objects.clear()
    harness.advance_and_run(10)

    (report,) = pacs.get_datasets("sr")
    assert (report.InstanceNumber, "PredecessorDocumentsSequence" in report) == (2, False)


def test_outputs_are_chosen_for_each_destination(make_harness):
    with (
        Pacs("a") as default_pacs,
        Pacs("b") as reporting_pacs,
        Pacs("c", syntaxes=[ImplicitVRLittleEndian]) as legacy_pacs,
    ):
        destinations = [
            reporting_pacs.destination | {"outputs": "ob-sr"},
            legacy_pacs.destination | {"outputs": ["capture"]},
        ]
        harness = make_harness(destinations=[default_pacs.destination, *destinations])
        harness.process_files(harness.create_image())

    assert default_pacs.list_kinds() == ["capture", "seg", "sr"]
    assert [sr.ContentTemplateSequence[0].TemplateIdentifier for sr in reporting_pacs.get_datasets()] == [
        "5000"
    ]
    assert legacy_pacs.list_kinds() == ["capture"]
    assert (
        legacy_pacs.get_datasets()[0].pixel_array == default_pacs.get_datasets("capture")[0].pixel_array
    ).all()


def test_a_resend_is_the_same_bytes(harness, pacs):
    study = harness.process_files(harness.create_image())
    with harness.database.write() as session:
        resend_result(session, harness.settings, study)
    harness.advance_and_run()

    sent_objects = [data for _, data in pacs.received_objects]
    assert len(sent_objects) == 6
    assert sent_objects[3:] == sent_objects[:3]


def test_a_destination_removed_from_the_settings_fails_visibly(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination])
    pacs.stop()
    harness.process_files(harness.create_image())

    study = make_harness().advance_and_run()
    assert (study.state, study.reason) == ("failed", "pacs: it is no longer in the settings")


def test_an_hl7_receiver_that_is_down_is_retried_like_a_pacs(make_harness):
    harness = make_harness(
        destinations=[{"name": "ris", "kind": "hl7", "host": "127.0.0.1", "port": find_free_port()}]
    )

    assert harness.process_files(harness.create_image()).state == "sending"
    assert harness.list_rows(DestinationState)[0].down_since
    assert not harness.list_rows(Receipt)


def test_mutual_tls_works_for_receiving_and_sending(make_harness, tmp_path):
    ca = CertificateAuthority(tmp_path / "ca")
    cert, key = ca.issue_certificate("127.0.0.1")
    files = {"cert": cert, "key": key, "ca_file": ca.file}
    with Pacs(tls=build_server_context(**files)) as pacs:
        harness = make_harness(
            listener={"tls": files}, destinations=[pacs.destination | files | {"tls": True}]
        )

        assert (
            harness.process_files(harness.create_image(), tls=build_client_context(**files)).state
            == "delivered"
        )
