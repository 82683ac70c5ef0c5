import random
from collections import defaultdict
from dataclasses import replace

import pytest
from sqlalchemy import select

from tests.dicom_files import FakeAnalyser, get_numeric_values
from tests.pacs_changes import create_rejection_note, list_visible_results
from tests.servers import Pacs, wait_until
from worker.auth.roles import Actor, Role
from worker.db import Delivery, Receipt, Revision
from worker.review.decision import Decision
from worker.review.signing import submit_review
from worker.studies.queries import load_result
from worker.studies.revisions import (
    BULK_PRIORITY,
    cancel_replay,
    request_revision,
)

WIDTH_CODE = "103355008"


def install_second_engine(harness):
    second_analyser = FakeAnalyser(replace(FakeAnalyser.identity, engine="other"))
    harness.jobs["analyse"].analysers.get_analysers = lambda plan: [
        second_analyser if plan.choices[0].engine else harness.analyser
    ]
    return harness


def request_replay(harness, **options):
    with harness.database.write() as session:
        return request_revision(session, harness.study, **options)


def sign_study(harness, verdict="accepted"):
    study, reviewer = harness.study, Actor("reviewer", Role.REVIEWER, full_name="Test Reviewer")
    decision = Decision(revision_id=study.revision_id, verdict=verdict)
    submit_review(harness.database, harness.settings, reviewer, study.id, decision)


def test_a_late_image_does_not_undo_a_replay_with_another_engine(make_harness, pacs, database):
    harness = install_second_engine(make_harness(destinations=[pacs.destination], **database))
    harness.process_files(harness.create_image(20))
    request_replay(harness, engine="other")
    assert harness.advance_and_run().engine == "other"

    harness.process_files(harness.create_image(None))
    assert len(pacs.get_datasets("sr")) == 2
    assert harness.process_files(harness.create_image(60)).engine == "other"


def test_a_comparison_changes_nothing(harness, pacs):
    install_second_engine(harness).process_files(harness.create_image(20))
    request_replay(harness, engine="other", compare=True)

    assert (harness.advance_and_run().engine, harness.list_rows(Revision)[-1].engine) == (
        "threshold",
        "other",
    )
    assert len(pacs.received_objects) == 3


def test_a_replay_waits_for_live_studies_and_can_be_cancelled(harness, pacs):
    existing_study = harness.process_files(harness.create_image(20))
    bulk_revision = request_replay(harness, priority=BULK_PRIORITY)
    harness.send_files(harness.create_image(StudyInstanceUID="9.9"))
    harness.jobs["analyse"].run(0)
    with harness.database.write() as session:
        assert cancel_replay(session, session.get(Revision, bulk_revision.id))

    assert not harness.list_due_keys("analyse")
    assert harness.advance_and_run().state == "delivered"
    assert len(pacs.get_datasets("sr", existing_study.study_uid)) == 1


def test_nothing_automatic_supersedes_a_review_but_an_abnormal_late_image_is_flagged(harness, pacs):
    harness.process_files(harness.create_image(20))
    sign_study(harness)
    assert harness.process_files(harness.create_image(None)).reason is None

    study = harness.process_files(harness.create_image(60))
    request_replay(harness)
    harness.advance_and_run()
    assert (study.category, study.review, study.flagged) == ("normal", "accepted", True)
    assert "after the review show: CSP enlarged" in study.reason
    assert [sr.VerificationFlag for sr in pacs.get_datasets("sr")] == ["UNVERIFIED", "VERIFIED"]


def test_a_rejection_note_is_sent_only_to_destinations_that_accept_it(make_harness, pacs):
    with Pacs("iocm") as iocm_pacs:
        harness = make_harness(
            destinations=[pacs.destination, iocm_pacs.destination | {"rejection_notes": True}]
        )
        harness.process_files(harness.create_image(20))
        sign_study(harness, "rejected")
        harness.advance_and_run()

    assert (len(iocm_pacs.get_datasets("rejection")), len(pacs.get_datasets("rejection"))) == (1, 0)


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_of_events_the_pacs_ends_with_the_conclusion_from_all_images(harness, pacs, seed):
    rng, files, widths = random.Random(seed), [], []

    def send_head():
        widths.append(rng.choice([16, 20, 30, 60]))
        files.append(harness.create_image(widths[-1]))
        harness.send_files(files[-1])

    def run_random_job():
        name = rng.choice(["analyse", "report", "release", "deliver"])
        for key in harness.list_due_keys(name):
            harness.jobs[name].run(key)

    send_head()
    install_second_engine(harness)
    events = [
        send_head,
        lambda: harness.send_files(rng.choice(files)),
        lambda: harness.send_files(harness.create_image(None)),
        lambda: request_replay(harness, engine=rng.choice([None, "other"]), compare=rng.random() < 0.3),
        lambda: setattr(pacs, "get_store_status", rng.choice([lambda *_: 0, lambda *_: 0xA700])),
        *[lambda: harness.advance_clock(seconds=rng.choice([0.5, 1.5, 9]))] * 3,
        *[run_random_job] * 10,
    ]
    for _ in range(50):
        rng.choice(events)()
    pacs.get_store_status = lambda *_: 0
    harness.advance_and_run(600)

    assert harness.advance_and_run(60).state == "delivered"
    with harness.database.read() as session:
        query = select(Revision).filter_by(compare=False, state="done").order_by(Revision.finished_at.desc())
        latest_result = load_result(session.scalar(query))
    assert sorted(image.findings.measurements["csp_width_mm"] for image in latest_result.reported) == sorted(
        width / 5 for width in widths
    )
    assert latest_result.conclusion.width_mm == harness.study.width_mm
    assert harness.study.width_mm in get_numeric_values(pacs.get_datasets("sr")[-1], WIDTH_CODE)
    revision_numbers = sorted(revision.number for revision in harness.list_rows(Revision) if revision.number)
    assert revision_numbers == list(range(1, len(revision_numbers) + 1))
    contents = defaultdict(set)
    for dataset, (_, data) in zip(pacs.get_datasets(), pacs.received_objects, strict=True):
        contents[dataset.SOPInstanceUID].add(data)
    assert {len(copies) for copies in contents.values()} == {1}


@pytest.mark.parametrize("has_earlier_result", [False, True], ids=["first result", "late image"])
def test_a_replay_that_sends_nothing_does_not_suppress_a_live_result(harness, pacs, has_earlier_result):
    if has_earlier_result:
        harness.process_files(harness.create_image(20))
    harness.send_files(harness.create_image(60))
    request_replay(harness, send=False)

    assert harness.advance_and_run().state == "delivered"
    assert 12 in get_numeric_values(pacs.get_datasets("sr")[-1], WIDTH_CODE)


def test_a_result_that_failed_while_a_later_one_waited_is_never_sent_after_it(harness, pacs):
    pacs.stop()
    harness.process_files(harness.create_image(20))
    harness.advance_and_run(6 * 86400)
    sign_study(harness, "rejected")
    harness.advance_and_run(2 * 86400)
    pacs.start()

    assert harness.advance_and_run(10).state == "delivered"
    assert [delivery.state for delivery in harness.list_rows(Delivery)] == ["superseded", "delivered"]


def test_a_withdrawn_object_that_the_archive_will_not_commit_to_is_not_sent_again(make_harness, pacs):
    harness = make_harness(
        destinations=[pacs.destination | {"storage_commitment": True, "rejection_notes": True}]
    )
    harness.process_files(harness.create_image(20))
    withdrawn_uids = {dataset.SOPInstanceUID for dataset in pacs.get_datasets()}
    pacs.should_commit = lambda uid: uid not in withdrawn_uids
    sign_study(harness, "rejected")

    wait_until(
        lambda: (
            harness.advance_and_run(3601)
            and {receipt.state for receipt in harness.list_rows(Receipt)} == {"stored", "committed"}
        ),
        20,
    )
    assert len(
        [dataset for dataset in pacs.get_datasets() if dataset.SOPInstanceUID in withdrawn_uids]
    ) == len(withdrawn_uids)


def test_a_review_of_rejected_images_is_not_issued_under_the_replacements_accession(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination | {"rejection_notes": True}])
    harness.process_files(rejected_path := harness.create_image(20, AccessionNumber="A1"))
    sign_study(harness)
    harness.advance_and_run()

    study = harness.process_files(
        create_rejection_note([rejected_path], "113038"), harness.create_image(60, AccessionNumber="A2")
    )
    assert (study.accession, study.category, study.review) == ("A2", "enlarged", None)
    assert [
        (dataset.AccessionNumber, dataset.VerificationFlag)
        for dataset in list_visible_results(pacs.get_datasets())
        if dataset.Modality == "SR"
    ] == [("A2", "UNVERIFIED")]
