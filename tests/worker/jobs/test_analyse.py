from contextlib import suppress
from pathlib import Path

import pytest

from tests.dicom_files import build_task_analyser, draw_head
from worker.db import Analysis, Image, Revision
from worker.jobs.analyser_cache import AnalyserCache
from worker.scheduler.job import MAX_ATTEMPTS
from worker.studies.revisions import request_revision
from worker.studies.state import retry_study


class SimulatedKill(BaseException):
    """Bypasses `except Exception` handlers, as a killed process would."""


def crash_on_marker(harness, marker=7):
    analyse = harness.analyser.analyse

    def analyse_or_crash(images):
        if any(image.pixels[0, 0] == marker for image in images):
            raise SimulatedKill
        return analyse(images)

    harness.analyser.analyse = analyse_or_crash
    return lambda: setattr(harness.analyser, "analyse", analyse)


def test_the_cooldown_applies_only_when_no_analysis_is_pending_at_any_priority(make_harness):
    harness = make_harness(routes=[{"name": "urgent", "calling_ae": "ER", "priority": 10}, {"name": "rest"}])
    harness.send_files(harness.create_image())
    harness.send_files(harness.create_image(StudyInstanceUID="1.2.3"), calling="ER")
    job = harness.jobs["analyse"]

    job.run(0)
    assert [analysis.state for analysis in harness.list_rows(Analysis)] == ["pending", "done"]
    assert not job.cooldown_s
    job.run(0)
    assert job.cooldown_s


def test_an_image_that_kills_its_worker_fails_and_the_rest_are_reported(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination], **database)
    crashing_pixels = draw_head(60)
    crashing_pixels[0, 0] = 7
    restore_analyser = crash_on_marker(harness)
    harness.send_files(
        harness.create_image(20), harness.create_image(pixels=crashing_pixels), harness.create_image(22)
    )

    for _ in range(MAX_ATTEMPTS):
        with pytest.raises(SimulatedKill):
            harness.run_jobs("analyse")
        harness.advance_clock(seconds=9)
    study = harness.advance_and_run()

    assert [analysis.state for analysis in harness.list_rows(Analysis)] == ["done", "failed", "done"]
    assert (study.state, study.category) == ("delivered", "normal")
    assert "on every attempt" in study.reason

    restore_analyser()
    with harness.database.write() as session:
        retry_study(session, study)
    study = harness.advance_and_run()
    assert (study.category, study.reason) == ("enlarged", None)


def test_leased_work_is_not_due_until_the_lease_expires(harness):
    crash_on_marker(harness, marker=0)
    harness.send_files(harness.create_image())
    with pytest.raises(SimulatedKill):
        harness.run_jobs("analyse")

    harness.advance_clock(seconds=7)
    assert not harness.list_due_keys("analyse")
    harness.advance_clock(seconds=2)
    assert harness.list_due_keys("analyse")


def test_a_worker_that_lost_its_lease_cannot_overwrite_its_successor(make_harness, database):
    harness = make_harness(**database)
    harness.send_files(harness.create_image(20))
    slow_analyser, next_analyser = build_task_analyser("levator-hiatus"), harness.analyser
    analyse = slow_analyser.analyse

    def analyse_after_takeover(images):
        harness.analyser = next_analyser
        harness.advance_clock(seconds=9)
        harness.run_jobs("analyse")
        return analyse(images)

    slow_analyser.analyse, harness.analyser = analyse_after_takeover, slow_analyser
    harness.run_jobs("analyse")

    assert harness.advance_and_run().model_name == "ruler"


def test_a_renewed_lease_keeps_slow_work_with_its_worker(make_harness, database):
    harness = make_harness(**database)
    harness.send_files(harness.create_image(20))
    analyse, due_keys = harness.analyser.analyse, []

    def analyse_slowly(images):
        for _ in range(5):
            harness.advance_clock(seconds=5)
            with harness.database.write() as session:
                harness.jobs["analyse"].leases.renew_all(session)
            due_keys.extend(harness.list_due_keys("analyse"))
        return analyse(images)

    harness.analyser.analyse = analyse_slowly
    assert harness.advance_and_run().width_mm == 4.0
    assert not due_keys


def test_high_priority_routes_are_analysed_first(make_harness, database):
    routes = [{"name": "urgent", "calling_ae": "ED", "priority": 10}, {"name": "rest"}]
    harness = make_harness(routes=routes, **database)
    harness.send_files(harness.create_image(StudyInstanceUID="1.1"))
    harness.send_files(harness.create_image(StudyInstanceUID="1.2"), calling="ED")

    harness.jobs["analyse"].run(0)
    assert [analysis.state for analysis in harness.list_rows(Analysis)] == ["pending", "done"]


def test_a_missing_model_fails_the_study_and_a_retry_succeeds(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination], routes=[{"name": "r", "model": "not-installed"}])
    analysers = harness.jobs["analyse"].analysers
    original_get_analysers, analysers.get_analysers = (
        analysers.get_analysers,
        AnalyserCache(harness.settings).get_analysers,
    )

    study = harness.process_files(harness.create_image(), harness.create_image(22))
    assert study.state == "failed"
    assert "no model named 'not-installed'" in study.reason
    assert not pacs.received_objects

    analysers.get_analysers = original_get_analysers
    with harness.database.write() as session:
        retry_study(session, study)
    assert harness.advance_and_run().state == "delivered"
    assert [revision.state for revision in harness.list_rows(Revision)] == ["failed", "done"]


def test_a_temporarily_unreadable_spool_is_retried(harness):
    harness.send_files(harness.create_image(20))
    unmounted_path = harness.spool.root.rename(harness.directory / "unmounted")
    with pytest.raises(FileNotFoundError):
        harness.run_jobs()
    unmounted_path.rename(harness.spool.root)

    assert harness.advance_and_run().width_mm == 4.0


def exhaust_attempts(harness):
    for _ in range(MAX_ATTEMPTS + 1):
        with suppress(FileNotFoundError):
            harness.advance_and_run(10)
        harness.advance_clock(seconds=10)


def zero_pixels(path):
    """Overwrite the pixels of a 400 x 300 image, and keep the file's size and header."""
    path.write_bytes(path.read_bytes()[: -400 * 300] + bytes(400 * 300))


@pytest.mark.parametrize("damage_file", [zero_pixels, Path.unlink])
def test_a_file_damaged_before_its_analysis_fails_the_study_until_it_is_sent_again(harness, damage_file):
    harness.send_files(head_path := harness.create_image(60))
    damage_file(*harness.list_spool_files())
    exhaust_attempts(harness)

    study = harness.advance_and_run()
    assert study.state == "failed" and "damaged or missing; send the image again" in study.reason
    study = harness.process_files(head_path)
    assert (study.state, study.reason, study.category) == ("delivered", None, "enlarged")


@pytest.mark.parametrize("damage_file", [zero_pixels, Path.unlink])
def test_a_replay_does_not_replace_an_abnormal_result_whose_image_is_damaged(harness, damage_file):
    harness.process_files(harness.create_image(60), harness.create_image(20))
    damage_file(harness.spool.get_path(harness.list_rows(Image)[0].path))
    with harness.database.write() as session:
        request_revision(session, harness.study)
    exhaust_attempts(harness)

    assert harness.advance_and_run().category == "enlarged"
    (replay,) = harness.list_rows(Revision, origin="replay")
    assert replay.state == "failed" and "damaged or missing" in replay.reason
