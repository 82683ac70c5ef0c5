"""When later images cause a revision."""

import random
from dataclasses import replace

import pytest

from tests.dicom_files import get_numeric_values
from tests.servers import Pacs
from tests.worker.pipeline.analysers import UNRECOGNISED, AbnormalAnalyser
from worker.db import Output, Revision, Study
from worker.studies.queries import load_result

WIDTH_CODE = "103355008"


def test_an_exam_received_image_by_image_gives_at_most_two_reports(make_harness, orthanc):
    harness, rng = make_harness(destinations=[orthanc.destination]), random.Random(15)
    for index in range(80):
        width_px = rng.choice([18, 20, 22, 24]) if index % 5 == 0 else None
        harness.send_files(harness.create_image(width_px, InstanceNumber=80 - index))
        harness.advance_and_run(2.1)
        assert len(orthanc.find_instance_ids(harness.study_uid)) == 3, "one SEG, one SR and one capture"

    assert harness.advance_and_run(600).state == "delivered"
    datasets = orthanc.download_datasets(harness.study_uid)
    assert sum(dataset.Modality == "SR" for dataset in datasets) <= 2
    assert len({dataset.SeriesInstanceUID for dataset in datasets}) == len(datasets) <= 10
    assert len(harness.list_spool_files()) == 80 + len(datasets)


def test_a_changed_measurement_waits_until_no_image_has_arrived_for_ten_minutes(harness, pacs):
    harness.process_files(harness.create_image(60, InstanceNumber=2))
    assert harness.process_files(harness.create_image(70)).state == "waiting"
    harness.advance_clock(minutes=9)
    harness.process_files(harness.create_image(None))

    assert harness.advance_and_run(590).state == "waiting"
    study = harness.advance_and_run(10)
    assert (study.state, study.width_mm, len(pacs.get_datasets("sr"))) == ("delivered", 14.0, 2)


def test_changes_within_repeatability_are_not_sent_until_they_add_up(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination], routes=[{"name": "quick", "revision_s": 5}])
    # Of equally good images, the one with the lowest Instance Number is reported.
    harness.process_files(harness.create_image(60, InstanceNumber=40))

    for width_px in (61, 62):
        harness.process_files(harness.create_image(width_px, InstanceNumber=100 - width_px))
        study = harness.advance_and_run(3600)
        assert (study.state, study.reason, study.width_mm) == ("delivered", None, 12.0)
    assert [(revision.number, revision.width_mm) for revision in harness.list_rows(Revision)] == [
        (1, 12.0),
        (None, 12.4),
    ]

    harness.process_files(harness.create_image(63))
    assert harness.advance_and_run(3).width_mm == 12.6
    assert len(pacs.get_datasets("sr")) == 2


def test_a_new_flag_is_sent_immediately_although_the_category_is_the_same(harness, pacs):
    harness.process_files(harness.create_image(20))

    study = harness.process_files(harness.create_image(48))
    assert (study.state, study.category, study.flags) == ("delivered", "normal", ("csp-wide-for-size",))
    assert 9.6 in get_numeric_values(pacs.get_datasets("sr")[1], WIDTH_CODE)


@pytest.mark.parametrize("flag", ["head-not-found", "brain-not-recognised"])
def test_a_flagged_study_without_a_measurement_is_reported_after_the_hold(
    make_harness, pacs, flag, monkeypatch
):
    harness = make_harness(destinations=[pacs.destination], routes=[{"name": "anomaly", "expect_head": True}])
    build_findings = harness.analyser.build_findings
    monkeypatch.setattr(
        harness.analyser,
        "build_findings",
        lambda image: replace(build_findings(image), brain_recognised=False, missing=()),
    )

    assert (
        harness.process_files(harness.create_image(None if flag == "head-not-found" else 0)).state
        == "waiting"
    )
    study = harness.advance_and_run(900)
    assert (study.state, study.flags) == ("delivered", (flag,))
    assert len(pacs.get_datasets("sr")) == 1


def test_only_a_destination_with_all_segmentations_gets_a_seg_for_every_head(make_harness, pacs):
    with Pacs("research") as research_pacs:
        harness = make_harness(
            destinations=[pacs.destination, research_pacs.destination | {"all_segmentations": True}]
        )
        harness.process_files(
            *(harness.create_image(19 + index, InstanceNumber=index) for index in (1, 2, 3))
        )
        harness.process_files(harness.create_image(60, InstanceNumber=4))

    assert len(research_pacs.get_datasets("seg")) == 4
    assert len(pacs.get_datasets("seg")) == 2
    outputs = harness.list_rows(Output)
    assert (
        len({output.path for output in outputs})
        == len({output.sop_instance_uid for output in outputs})
        < len(outputs)
    )


def test_a_late_image_that_puts_a_normal_width_in_doubt_causes_a_revision(harness, pacs):
    harness.analyser = AbnormalAnalyser(ventricle_mm=6)
    harness.process_files(harness.create_image(20))
    harness.process_files(harness.create_image(UNRECOGNISED))
    assert not harness.advance_and_run(600).flagged

    with harness.database.read() as session:
        results = [load_result(revision) for revision in session.get(Study, 1).revisions if revision.number]
    assert [result.conclusion.is_normal for result in results] == [True, False]
    assert len(pacs.get_datasets("sr")) == 2
