"""Just before sending, a delivery is adapted to its destination's contents and its files are verified."""

import errno

import pydicom
import pytest
from sqlalchemy import update
from sqlalchemy.exc import OperationalError

from tests.pacs_changes import create_corrected_copy, get_predecessor_uid, get_rejected_uids
from tests.servers import Pacs
from worker.db import Delivery, Image, Output, StudyEvent
from worker.spool import Spool
from worker.studies.deliveries import dismiss_delivery, resend_result

DAMAGE_FUNCTIONS = {
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"Doe^Jane", b"Doe^June")),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "missing": lambda path: path.unlink(),
}


def test_after_an_outage_only_the_current_result_is_sent(harness, pacs):
    pacs.stop()
    for width_px in (20, 48, 60):
        harness.process_files(harness.create_image(width_px, InstanceNumber=100 - width_px))
    pacs.start()

    assert harness.advance_and_run(10).state == "delivered"
    assert pacs.list_kinds() == ["capture", "seg", "sr"]
    assert get_predecessor_uid(pacs.get_datasets("sr")[0]) is None
    assert [delivery.state for delivery in harness.list_rows(Delivery)] == [
        "superseded",
        "superseded",
        "delivered",
    ]


def test_each_destination_gets_the_predecessor_that_it_stored(make_harness, pacs, database):
    with Pacs("flaky") as flaky_pacs:
        harness = make_harness(destinations=[pacs.destination, flaky_pacs.destination], **database)
        harness.process_files(harness.create_image(20))
        flaky_pacs.stop()
        harness.process_files(harness.create_image(48))
        harness.advance_and_run(8 * 86400)
        with harness.database.write() as session:
            (failed_delivery,) = harness.list_rows(Delivery, state="failed")
            dismiss_delivery(session, session.get(Delivery, failed_delivery.id))
        flaky_pacs.start()
        harness.process_files(harness.create_image(60))
        harness.advance_and_run(10)

        for archive, report_count in ((pacs, 3), (flaky_pacs, 2)):
            reports = archive.get_datasets("sr")
            assert len(reports) == report_count
            assert list(map(get_predecessor_uid, reports)) == [None] + [
                report.SOPInstanceUID for report in reports[:-1]
            ]

        with harness.database.write() as session:
            resend_result(session, harness.settings, harness.study, ["flaky"])
        harness.advance_and_run()
        assert flaky_pacs.get_datasets("sr")[-1] == flaky_pacs.get_datasets("sr")[-2]


def test_a_rejection_note_lists_possibly_stored_objects_and_not_refused_ones(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination | {"rejection_notes": True}])
    pacs.get_store_status = lambda dataset, event: (
        {"SEG": 0xA700, "SR": None}.get(dataset.Modality, 0)
        or (event.assoc.abort() if dataset.Modality == "SR" else 0)
    )
    harness.process_files(head_path := harness.create_image(20))
    possibly_stored_uids = {
        dataset.SOPInstanceUID for dataset in pacs.get_datasets() if dataset.Modality != "SEG"
    }
    pacs.get_store_status = lambda dataset, event: 0

    harness.process_files(create_corrected_copy(head_path, AccessionNumber="A2"))
    assert get_rejected_uids(pacs.get_datasets()) == possibly_stored_uids


@pytest.mark.parametrize("has_digest", [True, False], ids=["digest", "no digest"])
@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_a_damaged_result_is_written_again_as_the_same_bytes(harness, pacs, damage, has_digest):
    harness.send_files(harness.create_image(20))
    harness.advance_and_run(1.5)
    paths = [harness.spool.get_path(output.path) for output in harness.list_rows(Output)]
    expected = [pydicom.dcmread(path) for path in paths]
    for path in paths:
        DAMAGE_FUNCTIONS[damage](path)
    if not has_digest:
        with harness.database.write() as session:
            session.execute(update(Output).values(digest=None))

    assert harness.advance_and_run().state == "delivered"
    assert pacs.get_datasets() == expected
    assert len(harness.list_spool_files()) == 4
    assert any("was written again" in event.text for event in harness.list_rows(StudyEvent))


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_a_resent_image_repairs_a_lost_one_and_the_results_made_from_it(harness, pacs, damage):
    pacs.stop()
    harness.process_files(head_path := harness.create_image(20))
    DAMAGE_FUNCTIONS[damage](harness.spool.get_path(harness.list_rows(Image)[0].path))
    harness.spool.get_path(harness.list_rows(Output, kind="capture")[0].path).unlink()
    pacs.start()
    study = harness.advance_and_run(10)
    assert (study.state, pacs.list_kinds()) == ("sending", ["seg", "sr"])
    assert "send the study again" in study.reason

    study = harness.process_files(head_path)
    assert (study.state, study.conflict, pacs.list_kinds()) == ("delivered", None, ["capture", "seg", "sr"])
    (image,) = harness.list_rows(Image)
    assert pydicom.dcmread(harness.spool.get_path(image.path)) == pydicom.dcmread(head_path)
    assert len(harness.list_spool_files()) == 4


@pytest.mark.parametrize("failing_part", ["spool", "database"])
def test_a_report_that_fails_on_a_full_disk_leaves_no_file(harness, pacs, monkeypatch, failing_part):
    harness.send_files(harness.create_image(20))
    harness.run_jobs("analyse")
    harness.advance_clock(seconds=3)
    save_bytes = Spool.save_bytes

    def save_two_files(spool, data):
        if len(harness.list_spool_files()) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return save_bytes(spool, data)

    def fail_to_record(*_):
        raise OperationalError("INSERT", {}, Exception("database or disk is full"))

    with monkeypatch.context() as patch, pytest.raises((OSError, OperationalError)):
        if failing_part == "spool":
            patch.setattr(Spool, "save_bytes", save_two_files)
        else:
            patch.setattr("worker.jobs.report.record_result", fail_to_record)
        harness.run_jobs("report")

    assert len(harness.list_spool_files()) == 1
    assert harness.advance_and_run(10).state == "delivered"
