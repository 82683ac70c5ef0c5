import re

import pytest

from tests import servers
from tests.dicom_files import get_numeric_values, get_report_text
from worker.db import Output, Revision, StudyEvent

WIDTH_CODE = "103355008"


def test_a_study_is_reported_two_seconds_after_its_association_ends(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination], **database)
    harness.send_files(harness.create_image(20), harness.create_image(None))

    assert harness.advance_and_run(1.9).state == "waiting"
    assert harness.list_rows(Output), "the report is written before its release"
    assert not pacs.received_objects

    study = harness.advance_and_run(0.2)
    assert (study.state, study.category, study.width_mm) == ("delivered", "normal", 4.0)
    assert pacs.list_kinds() == ["capture", "seg", "sr"]
    assert get_numeric_values(pacs.get_datasets("sr")[0], WIDTH_CODE) == [4.0]


def test_a_study_waits_thirty_seconds_while_any_of_its_associations_stays_open(harness, pacs):
    path = harness.create_image()
    association = servers.associate_for_files(harness.port, [path])
    assert servers.store_file(association, path) == 0
    harness.send_files(harness.create_image(22))

    assert harness.advance_and_run(28).state == "receiving"
    assert harness.advance_and_run(2.1).state == "delivered"
    association.release()


def test_an_image_received_while_the_report_is_held_is_in_the_only_report_sent(harness, pacs):
    harness.send_files(harness.create_image(20))
    assert harness.advance_and_run(1.5).state == "waiting"

    assert harness.process_files(harness.create_image(60)).category == "enlarged"
    (report,) = pacs.get_datasets("sr")
    assert sorted(get_numeric_values(report, WIDTH_CODE)) == [4.0, 12.0]
    assert "PredecessorDocumentsSequence" not in report
    assert len(harness.list_spool_files()) == 2 + len(pacs.received_objects), (
        "the first draft's files are deleted"
    )


def test_an_image_received_while_the_report_is_being_written_is_included(harness, pacs, monkeypatch):
    harness.send_files(harness.create_image(20))
    late_paths, save_bytes = [harness.create_image(60)], harness.jobs["report"].spool.save_bytes

    def save_with_late_image(data):
        if late_paths:
            harness.send_files(late_paths.pop())
            harness.run_jobs("analyse")
        return save_bytes(data)

    monkeypatch.setattr(harness.jobs["report"].spool, "save_bytes", save_with_late_image)
    harness.advance_and_run()
    assert harness.advance_and_run().category == "enlarged"
    assert len(pacs.get_datasets("sr")) == 1


def test_not_visualised_waits_fifteen_minutes(harness, pacs):
    study = harness.process_files(harness.create_image(0))
    assert study.state == "waiting"
    assert "may still arrive" in study.reason
    assert harness.advance_and_run(890).state == "waiting"

    study = harness.advance_and_run(10)
    assert (study.state, study.category, study.flagged) == ("delivered", "not-visualised", True)


def test_a_good_image_within_the_wait_means_not_visualised_is_never_reported(harness, pacs):
    harness.process_files(harness.create_image(0))
    harness.advance_and_run(600)

    assert harness.process_files(harness.create_image(20)).category == "normal"
    harness.advance_and_run(3600)
    assert len(pacs.get_datasets("sr")) == 1


def test_not_visualised_names_an_image_that_could_not_be_read(harness, pacs):
    truncated_file = harness.create_image(20, InstanceNumber=77)
    truncated_file.write_bytes(truncated_file.read_bytes()[:-50_000])
    harness.send_files(harness.create_image(0), truncated_file)
    harness.advance_and_run(901)

    assert re.search("Could not read .*77", get_report_text(pacs.get_datasets("sr")[0]))


def test_a_study_with_no_head_sends_nothing_and_has_a_reason(harness, pacs):
    study = harness.process_files(harness.create_image(None))

    assert (study.state, study.reason) == ("nothing-to-report", "no head")
    assert not pacs.received_objects
    assert harness.process_files(harness.create_image(20)).state == "delivered"
    assert harness.list_rows(Revision)[-1].number == 1


def test_a_late_image_that_changes_the_findings_gives_a_report_naming_its_predecessor(
    make_harness, pacs, database
):
    harness = make_harness(destinations=[pacs.destination], **database)
    harness.process_files(harness.create_image(20))

    assert harness.process_files(harness.create_image(60)).flagged
    first_report, second_report = pacs.get_datasets("sr")
    (predecessor,) = (
        second_report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    )
    assert predecessor.ReferencedSOPInstanceUID == first_report.SOPInstanceUID
    assert len(pacs.get_datasets("seg")) == 2, "the first image's SEG is not sent twice"


@pytest.mark.parametrize("late_input", ["another organ", "the same image", "our own results"])
def test_late_input_that_changes_no_finding_sends_nothing(harness, pacs, late_input):
    head_path = harness.create_image(20)
    harness.process_files(head_path)
    own_results = [harness.spool.get_path(output.path) for output in harness.list_rows(Output)]

    study = harness.process_files(
        *{
            "another organ": [harness.create_image(None)],
            "the same image": [head_path],
            "our own results": own_results,
        }[late_input]
    )
    assert study.state == "delivered"
    assert len(pacs.received_objects) == 3
    assert len(harness.list_rows(Revision)) == 1


def test_the_event_log_records_each_step(harness):
    harness.process_files(harness.create_image(20))

    assert [entry.text for entry in harness.list_rows(StudyEvent)] == [
        "Its first image came from SCANNER.",
        "Revision 1: CSP width within 2 to 10 mm (4.0 mm).",
        "Revision 1 to pacs: delivered.",
    ]


def test_a_report_that_cannot_be_written_is_a_visible_failure(harness, pacs):
    harness.send_files(harness.create_image(20))
    harness.run_jobs("analyse")
    (spooled_path,) = harness.list_spool_files()
    spooled_path.unlink()

    study = harness.advance_and_run()
    assert study.state == "failed"
    assert "could not be read again" in study.reason
    assert not pacs.received_objects
