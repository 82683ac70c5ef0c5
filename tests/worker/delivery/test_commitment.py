import pytest

from dicom_io.net.commitment import CommitmentReport
from worker.db import Output, Receipt
from worker.delivery.commitment import apply_commitment_report


@pytest.fixture
def transaction_uids(monkeypatch):
    """Record the transaction UID of each commitment request, and send no report."""
    uids = []
    monkeypatch.setattr("worker.jobs.commit.request_commitment", lambda node, uid, *_: uids.append(uid))
    return uids


@pytest.fixture
def harness(make_harness, pacs):
    return make_harness(destinations=[pacs.destination | {"storage_commitment": True}])


def list_output_uids(harness):
    return frozenset(output.sop_instance_uid for output in harness.list_rows(Output))


def test_a_late_report_for_an_earlier_request_is_accepted(harness, transaction_uids):
    harness.process_files(harness.create_image())
    for _ in range(3):
        harness.advance_and_run(3601)
    assert len(set(transaction_uids)) == 3

    for transaction_uid, expected in (("1.2.3", "uncommitted"), (transaction_uids[0], "committed")):
        apply_commitment_report(
            harness.database, CommitmentReport(transaction_uid, list_output_uids(harness), frozenset())
        )
        assert {receipt.state for receipt in harness.list_rows(Receipt)} == {expected}


def test_only_current_results_are_resent_after_a_failed_commitment(harness, pacs, transaction_uids):
    harness.process_files(harness.create_image(20, InstanceNumber=2))
    harness.process_files(harness.create_image(60))
    harness.advance_and_run()
    current_uids = [dataset.SOPInstanceUID for dataset in pacs.get_datasets()[3:]]
    pacs.received_objects.clear()

    for transaction_uid in list(transaction_uids):
        apply_commitment_report(
            harness.database, CommitmentReport(transaction_uid, frozenset(), list_output_uids(harness))
        )
    assert harness.advance_and_run(10).state == "delivered"
    assert [dataset.SOPInstanceUID for dataset in pacs.get_datasets()] == current_uids
