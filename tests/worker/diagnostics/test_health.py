import json
import logging

from worker.db import Heartbeat, now
from worker.diagnostics.health import find_problems
from worker.observability.logs import StructuredFormatter
from worker.spool import Spool


def get_problems(harness, live_roles=("listener", "worker", "delivery")):
    with harness.database.write() as session:
        for role in live_roles:
            session.merge(Heartbeat(name=role, role=role, host="h", pid=1, seen_at=now()))
    with harness.database.read() as session:
        return find_problems(session, harness.settings)


def test_a_role_without_a_recent_heartbeat_is_a_problem(harness):
    assert get_problems(harness) == []
    harness.advance_clock(seconds=21)

    assert get_problems(harness, ("listener", "delivery")) == ["no worker process is running"]


def test_work_that_stalls_at_any_stage_is_a_problem_though_every_process_is_live(
    make_harness, pacs, database
):
    harness = make_harness(destinations=[pacs.destination], **database)
    harness.send_files(harness.create_image())
    assert get_problems(harness) == []

    for task, symptom in (
        ("analyse", "no worker has"),
        ("report", "no worker has"),
        ("deliver", "waiting for pacs"),
    ):
        harness.advance_clock(seconds=303)
        assert symptom in " ".join(get_problems(harness))
        harness.run_jobs(task)
        assert get_problems(harness) == []


def test_a_report_held_for_a_better_image_is_no_problem_until_it_is_overdue(harness):
    harness.process_files(harness.create_image(0))
    harness.advance_clock(seconds=890)
    assert get_problems(harness) == []

    harness.advance_clock(seconds=400)
    assert get_problems(harness) == ["reports are ready and are not being released"]


def test_a_pacs_that_stays_down_and_a_full_disk_are_problems(harness, pacs, monkeypatch):
    pacs.stop()
    harness.process_files(harness.create_image())
    assert get_problems(harness) == []

    harness.advance_clock(seconds=301)
    monkeypatch.setattr(Spool, "get_free_gb", lambda self: -1)
    assert get_problems(harness) == [
        "the disk is nearly full, so images are being refused",
        "pacs cannot be reached: no connection: Connection refused",
    ]


def test_an_archive_that_never_commits_is_a_problem(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination | {"storage_commitment": True}], **database)
    harness.process_files(harness.create_image())
    pacs.stop()
    harness.advance_and_run(3600)
    assert get_problems(harness) == []

    harness.advance_clock(days=1)
    (problem,) = get_problems(harness)
    assert problem.startswith("pacs has not committed") and "Connection refused" in problem


def test_a_logged_exception_has_its_traceback_but_not_its_message():
    try:
        int("Doe^Jane")
    except ValueError as error:
        record = logging.makeLogRecord({"msg": "task failed", "study": 7, "exc_info": (None, error, None)})
    line = StructuredFormatter("worker", as_json=True).format(record)

    assert "Doe" not in line
    assert json.loads(line).items() >= {"event": "task failed", "study": 7, "error": "ValueError"}.items()
    assert "test_health.py" in line
