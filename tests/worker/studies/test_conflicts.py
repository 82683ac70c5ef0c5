"""An administrator resolves two records of one study, and reviews follow corrections."""

import pytest

from tests.console import ConsoleHarness
from tests.dicom_files import get_numeric_values, save_dataset
from tests.pacs_changes import create_corrected_copy, create_rejection_note, list_visible_results
from tests.scanner_reports import LMP, build_date, build_fetus, build_scanner_report
from tests.validators import run_dciodvfy
from tests.worker.delivery.messages.receivers import MllpServer
from worker.db import Study

WIDTH_CODE = "103355008"
OTHER_PATIENT = {"PatientID": "P2", "PatientName": "Roe^Mary"}


def receive_files(console, *paths):
    console.send_files(*paths)
    console.run_jobs()


def resolve_conflict(console, study_id, action, **body):
    response = console.create_user_client().post(
        f"/api/studies/{study_id}/resolve", json={"action": action} | body
    )
    console.run_jobs()
    return response


def list_visible_reports(pacs):
    return [
        (report.PatientID, report.VerificationFlag, sorted(get_numeric_values(report, WIDTH_CODE)))
        for report in list_visible_results(pacs.get_datasets())
        if report.Modality == "SR"
    ]


@pytest.mark.parametrize("new_study", [{}, {"StudyInstanceUID": "9.9"}], ids=["same UID", "new UID"])
def test_a_move_carries_the_review_over_and_withdraws_the_wrong_patients_results(console, pacs, new_study):
    receive_files(console, head_path := console.create_image(20), console.create_image(None))
    assert console.review(1, "corrected", 5, image=get_head_index(console, 1)).status_code == 200
    receive_files(console, create_corrected_copy(head_path, 75, **OTHER_PATIENT | new_study))
    assert "An administrator must resolve" in console.review(1, "rejected").json()["detail"]

    assert resolve_conflict(console, 1, "move").status_code == 204

    obsolete_study, study = console.list_rows(Study)
    assert (obsolete_study.state, obsolete_study.conflict, obsolete_study.width_mm) == (
        "obsolete",
        None,
        None,
    )
    assert (study.state, study.conflict, study.review, study.width_mm) == (
        "delivered",
        None,
        "corrected",
        5.0,
    )
    assert list_visible_reports(pacs) == [("P2", "VERIFIED", [5.0])]
    assert {
        (dataset.PatientID, dataset.StudyInstanceUID) for dataset in list_visible_results(pacs.get_datasets())
    } == {("P2", study.study_uid)}
    assert "obsolete" in console.review(1, "accepted").json()["detail"]
    assert console.get_study_detail(study.study_uid)["id"] == 2


def get_head_index(console, study_id):
    images = console.get_study_detail(study_id)["result"]["images"]
    return next(index for index, image in enumerate(images) if image["status"] == "measured")


def test_a_move_of_some_images_leaves_each_patient_their_own(console, pacs):
    receive_files(console, console.create_image(20), misfiled_path := console.create_image(60))
    receive_files(console, create_corrected_copy(misfiled_path, **OTHER_PATIENT))

    resolve_conflict(console, 1, "move", target=2)
    assert sorted(list_visible_reports(pacs)) == [("P1", "UNVERIFIED", [4.0]), ("P2", "UNVERIFIED", [12.0])]
    assert [(study.state, study.conflict) for study in console.list_rows(Study)] == [("delivered", None)] * 2


def test_a_move_can_be_undone_when_the_pacs_moves_the_images_back(console, pacs):
    receive_files(console, head_path := console.create_image(20))
    receive_files(console, create_corrected_copy(head_path, **OTHER_PATIENT))
    resolve_conflict(console, 1, "move")
    receive_files(console, head_path)
    assert list_visible_reports(pacs) == [("P2", "UNVERIFIED", [4.0])]

    assert resolve_conflict(console, 2, "move").status_code == 204
    assert list_visible_reports(pacs) == [("P1", "UNVERIFIED", [4.0])]
    assert [study.state for study in console.list_rows(Study)] == ["delivered", "obsolete"]


def test_a_merge_files_all_images_under_the_target_and_so_do_later_images(console, pacs):
    receive_files(console, console.create_image(60, InstanceNumber=2))
    receive_files(console, console.create_image(20, **OTHER_PATIENT))
    assert "none of the images" in resolve_conflict(console, 1, "move").json()["detail"]

    resolve_conflict(console, 1, "merge")
    assert list_visible_reports(pacs)[-1] == ("P2", "UNVERIFIED", [4.0, 12.0])
    receive_files(console, console.create_image(70))

    obsolete_study, study = console.list_rows(Study)
    assert (obsolete_study.state, study.width_mm, study.conflict) == ("obsolete", 14.0, None)
    assert {dataset.PatientID for dataset in list_visible_results(pacs.get_datasets())} == {"P2"}


def test_a_merged_review_does_not_hide_a_flagged_image_that_nobody_saw(console, pacs):
    receive_files(console, console.create_image(20))
    console.review(1, "accepted")
    receive_files(console, console.create_image(60, **OTHER_PATIENT))

    resolve_conflict(console, 1, "merge")
    detail = console.get_study_detail(2)
    assert (detail["category"], detail["review"], detail["needs_review"]) == ("enlarged", None, True)
    assert any("not carried over" in event["text"] for event in detail["journal"])


def test_records_that_are_kept_apart_keep_their_results_and_can_be_signed(console, pacs):
    receive_files(console, head_path := console.create_image(20))
    receive_files(console, create_corrected_copy(head_path, **OTHER_PATIENT))
    assert (
        console.create_user_client("reviewer")
        .post("/api/studies/1/resolve", json={"action": "move"})
        .status_code
        == 403
    )
    assert "not a record that shares" in resolve_conflict(console, 1, "move", target=7).json()["detail"]

    resolve_conflict(console, 1, "keep-apart")
    assert [study.conflict for study in console.list_rows(Study)] == [None, None]
    assert len(pacs.received_objects) == 6
    assert console.review(1, "accepted").status_code == 200


def test_a_review_is_issued_again_under_a_corrected_identity(console, pacs):
    receive_files(console, head_path := console.create_image(20))
    console.review(1, "corrected", 5)
    receive_files(console, console.create_image(60))

    receive_files(console, create_corrected_copy(head_path, PatientName="Roe^Mary"))
    assert list_visible_reports(pacs) == [("P1", "VERIFIED", [5.0])]
    assert {str(dataset.PatientName) for dataset in list_visible_results(pacs.get_datasets())} == {"Roe^Mary"}
    detail = console.get_study_detail(1)
    assert (detail["review"], detail["needs_review"]) == ("corrected", True), (
        "the late image is still offered"
    )


def test_a_signed_result_with_a_withdrawn_image_returns_to_the_reviewers(console, pacs):
    receive_files(console, other_fetus_path := console.create_image(22), console.create_image(20))
    console.review(1, "accepted")

    receive_files(console, create_rejection_note([other_fetus_path]))
    detail = console.get_study_detail(1)
    assert (detail["needs_review"], len(pacs.get_datasets("sr"))) == (True, 2)
    assert "withdrew" in detail["reason"]
    assert console.review(1, "accepted").status_code == 409

    assert console.review(1, "accepted", revision_id=detail["revisions"][-1]["id"]).status_code == 200
    assert list_visible_reports(pacs) == [("P1", "VERIFIED", [4.0])]


def test_a_move_cancels_the_wrong_patients_message(tmp_path):
    with MllpServer() as receiver, ConsoleHarness(tmp_path, receiver.destination) as console:
        receive_files(console, head_path := console.create_image(20))
        receive_files(console, create_corrected_copy(head_path, **OTHER_PATIENT))
        resolve_conflict(console, 1, "move")

    segments = [{line[:3]: line.split("|") for line in message.split("\r")} for message in receiver.messages]
    statuses = [(message["PID"][3][:2], message["OBR"][25]) for message in segments]
    assert statuses == [("P1", "P"), ("P2", "P"), ("P1", "C")]
    assert "Withdrawn: its images now belong to study 2" in receiver.messages[-1]


def test_a_record_without_files_is_withdrawn_by_a_valid_note_under_its_own_identity(console, pacs, tmp_path):
    receive_files(console, head_path := console.create_image(20))
    console.remove_images()
    receive_files(console, create_corrected_copy(head_path, **OTHER_PATIENT))

    resolve_conflict(console, 1, "move")
    assert list_visible_reports(pacs) == [("P2", "UNVERIFIED", [4.0])]
    (note,) = pacs.get_datasets("rejection")
    assert (note.PatientID, note.StudyInstanceUID) == ("P1", console.study_uid)
    assert run_dciodvfy(save_dataset(note, tmp_path / "note.dcm")) == []


def test_a_corrected_identity_keeps_a_flag_that_a_late_scanner_report_raised(console):
    receive_files(console, head_path := console.create_image(20))
    console.review(1, "accepted")
    patient = {"StudyInstanceUID": console.study_uid, "PatientID": "P1", "PatientName": "Doe^Jane"}
    report = build_scanner_report(build_fetus(), summary=[build_date(LMP, "20250903")], **patient)
    receive_files(console, save_dataset(report, console.directory / "report.dcm"))
    assert console.get_study_detail(1)["flags"] == ["head-small"]

    receive_files(console, create_corrected_copy(head_path, PatientName="Roe^Mary"))
    detail = console.get_study_detail(1)
    assert (detail["flags"], detail["needs_review"]) == (["head-small"], True)
