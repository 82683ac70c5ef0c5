from worker.db import Heartbeat, Revision
from worker.db.heartbeats import list_live_processes
from worker.jobs.clock import ClockJob
from worker.scheduler.leases import LeaseRegistry


def set_clock_back(harness, **duration):
    """Return whether the clock job found anything to reschedule."""
    harness.advance_clock(**{unit: -count for unit, count in duration.items()})
    harness.jobs["reschedule"] = ClockJob(harness.settings, harness.database, LeaseRegistry())
    was_due = bool(harness.list_due_keys("reschedule"))
    harness.run_jobs("reschedule")
    return was_due


def test_work_at_every_stage_continues_after_the_clock_is_set_back(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination], **database)
    for stage_count, study_uid in enumerate(["1.1", "1.2", "1.3", "1.4"]):
        harness.send_files(harness.create_image(StudyInstanceUID=study_uid))
        for job_name in ("analyse", "report", "release")[:stage_count]:
            harness.run_jobs(job_name)
            harness.advance_clock(seconds=1)

        assert set_clock_back(harness, hours=1)
        assert harness.advance_and_run().state == "delivered"


def test_a_held_report_keeps_its_delay_after_the_clock_is_set_back(harness):
    assert harness.process_files(harness.create_image(0)).state == "waiting"
    assert not set_clock_back(harness, hours=0)

    set_clock_back(harness, hours=1)
    assert harness.advance_and_run(890).state == "waiting"
    assert harness.advance_and_run(20).state == "delivered"


def test_revisions_finish_in_order_although_the_clock_is_set_back(harness):
    harness.process_files(harness.create_image(20))
    set_clock_back(harness, hours=1)
    study = harness.process_files(harness.create_image(60))

    finish_times = [revision.finished_at for revision in harness.list_rows(Revision)]
    assert study.category == "enlarged" and finish_times == sorted(finish_times)


def test_a_heartbeat_from_before_the_clock_was_set_back_is_not_live(harness):
    with harness.database.write() as session:
        session.add(Heartbeat(name="n", role="worker", host="h", pid=1))
    harness.advance_clock(hours=-1)

    with harness.database.read() as session:
        assert not list_live_processes(session)
