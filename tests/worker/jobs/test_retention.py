import pytest

from tests.servers import Pacs
from worker.db import Output
from worker.spool import Spool
from worker.studies.deliveries import resend_result


def test_files_are_deleted_after_thirty_days_and_measurements_stay(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination], **database)
    harness.process_files(harness.create_image(20))
    harness.run_retention(days=29)
    assert len(harness.list_spool_files()) == 4

    harness.run_retention(days=2)
    assert not harness.list_spool_files()
    assert (harness.study.width_mm, harness.study.state) == (4.0, "delivered")
    with pytest.raises(ValueError, match="retention has removed"), harness.database.write() as session:
        resend_result(session, harness.settings, harness.study)


def test_low_disk_space_purges_only_the_oldest_studies(make_harness, monkeypatch):
    harness = make_harness(retention={"keep_free_gb": 1})
    studies = [
        harness.process_files(harness.create_image(StudyInstanceUID=f"1.{number}")) for number in range(3)
    ]
    monkeypatch.setattr(Spool, "get_free_gb", lambda self: 0 if len(harness.list_spool_files()) > 8 else 2)

    harness.run_retention(hours=1)
    assert [bool(study.purged_at) for study in harness.list_rows(type(studies[0]))] == [True, False, False]


@pytest.mark.parametrize("state", ["receiving", "waiting", "sending", "failed"])
def test_undelivered_work_is_never_removed(make_harness, pacs, monkeypatch, state):
    harness = make_harness(destinations=[pacs.destination], retention={"keep_free_gb": 1})
    pacs.stop()
    harness.send_files(harness.create_image(0 if state == "waiting" else 20))
    for seconds in {"receiving": (), "failed": (3, 8 * 86400)}.get(state, (3,)):
        harness.advance_and_run(seconds)
    assert harness.study.state == state
    initial_files = harness.list_spool_files()
    monkeypatch.setattr(Spool, "get_free_gb", lambda self: 0)

    harness.run_retention(days=400)
    assert harness.list_spool_files() == initial_files


def test_a_result_that_was_refused_is_kept(make_harness):
    with Pacs(unsupported_kinds=["sr"]) as pacs:
        harness = make_harness(destinations=[pacs.destination])
        harness.process_files(harness.create_image())
    harness.run_retention(days=31)

    assert harness.list_spool_files() == [
        harness.spool.get_path(harness.list_rows(Output, kind="sr")[0].path)
    ]


def test_partial_files_expire_in_a_day_and_orphaned_files_with_retention_days(harness):
    partial_file, orphan_path = (
        harness.spool.create_file(),
        harness.spool.get_path(harness.spool.save_bytes(b"orphan")),
    )

    harness.run_retention(days=2)
    assert harness.list_spool_files() == [orphan_path]
    harness.run_retention(days=30)
    assert not harness.list_spool_files()
    partial_file.discard()
