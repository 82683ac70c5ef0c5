from tests.dicom_files import get_numeric_values, iterate_content_items

CSP_WIDTH_CODE = "103355008"


def get_uids(datasets):
    return {dataset.SOPInstanceUID for dataset in datasets}


def get_rejected_uids(note):
    return {
        item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for item in iterate_content_items(note)
        if "ReferencedSOPSequence" in item
    }


def get_predecessor_uid(report):
    return (
        report.PredecessorDocumentsSequence[0]
        .ReferencedSeriesSequence[0]
        .ReferencedSOPSequence[0]
        .ReferencedSOPInstanceUID
    )


def test_accepting_sends_a_verified_report_that_supersedes_ours(console, pacs):
    console.review(console.receive(4), "accepted")

    automatic_report, signed_report = pacs.get_datasets("sr")
    assert (automatic_report.VerificationFlag, signed_report.VerificationFlag) == ("UNVERIFIED", "VERIFIED")
    assert "Test reviewer" in str(signed_report.VerifyingObserverSequence[0].VerifyingObserverName)
    assert get_predecessor_uid(signed_report) == automatic_report.SOPInstanceUID
    assert not pacs.get_datasets("rejection")


def test_a_correction_is_recategorised_and_withdraws_the_results_that_it_replaces(console, pacs):
    study_id = console.receive(9)
    superseded_uids = get_uids(pacs.get_datasets())
    assert console.review(study_id, "corrected", 10.6).json()["category"] == "enlarged"

    assert (
        10.6 in get_numeric_values(pacs.get_datasets("sr")[-1], CSP_WIDTH_CODE)
        and len(pacs.get_datasets("capture")) == 2
    )
    assert superseded_uids == get_rejected_uids(*pacs.get_datasets("rejection"))
    detail = console.get_study_detail(study_id)
    assert (detail["width_mm"], detail["flagged"], detail["needs_review"]) == (10.6, True, False)


def test_a_rejection_withdraws_every_revision_and_every_number(console, pacs):
    study_id = console.receive(11)
    console.replay(studies=[str(study_id)], model="second")
    sent_uids = get_uids(pacs.get_datasets())
    console.review(study_id, "rejected")

    assert get_rejected_uids(*pacs.get_datasets("rejection")) == sent_uids
    assert not get_numeric_values(pacs.get_datasets("sr")[-1], CSP_WIDTH_CODE)
    detail = console.get_study_detail(study_id)
    assert (detail["width_mm"], detail["result"]["images"], detail["flagged"]) == (None, [], False)


def test_rejected_instances_are_not_reused_by_a_later_revision(console, pacs):
    study_id = console.receive(4)
    console.review(study_id, "rejected")
    console.review(study_id, "accepted")

    outputs = {
        output["sop_instance_uid"]
        for output in console.get_study_detail(study_id)["revisions"][-1]["outputs"]
    }
    assert not outputs & get_rejected_uids(*pacs.get_datasets("rejection"))


def test_a_width_can_be_placed_where_none_was_found(console):
    assert console.review(console.receive(0), "corrected", 4).json()["category"] == "normal"


def test_a_dry_run_signs_nothing(console):
    study = console.get_study_detail(console.receive(4))
    decision = {"revision_id": study["revision_id"], "verdict": "rejected"}
    response = console.create_user_client("reviewer").post(
        f"/api/studies/{study['id']}/review?dry_run=true", json=decision
    )

    assert (
        "rejected" in response.json()["headline"] and console.get_study_detail(study["id"])["review"] is None
    )


def test_only_the_current_revision_can_be_signed(console):
    study = console.get_study_detail(console.receive(4))
    console.receive(11, StudyInstanceUID=study["study_uid"])

    assert console.review(study["id"], "accepted", revision_id=study["revision_id"]).status_code == 409


def test_images_after_a_review_wait_for_a_reviewer(console, pacs):
    study = console.get_study_detail(console.receive(4))
    console.review(study["id"], "accepted")
    console.receive(11, StudyInstanceUID=study["study_uid"])

    assert "Review what they show" in console.create_user_client("viewer").get(f"/studies/{study['id']}").text
    detail = console.get_study_detail(study["id"])
    assert (detail["width_mm"], detail["needs_review"], len(pacs.get_datasets("sr"))) == (4, True, 2)

    late_revision_id = detail["revisions"][-1]["id"]
    assert (
        'id="review"'
        in console.create_user_client("reviewer")
        .get(f"/studies/{study['id']}?revision={late_revision_id}")
        .text
    )
    assert console.review(study["id"], "accepted", revision_id=late_revision_id).status_code == 200
    detail = console.get_study_detail(study["id"])
    assert (detail["width_mm"], detail["needs_review"], len(pacs.get_datasets("sr"))) == (11, False, 3)
    assert console.review(study["id"], "accepted", revision_id=late_revision_id).status_code == 409


def test_an_invalid_correction_changes_nothing(console):
    study_id = console.receive(4)

    for verdict, corrections in (
        ("corrected", []),
        ("accepted", [{"image": 0, "ends": [[1, 1], [9, 9]]}]),
        ("corrected", [{"image": 0, "ends": [[1, 1], [1, 1]]}]),
        ("corrected", [{"image": 0, "ends": [[1, 1], [1, 9000]]}]),
        ("corrected", [{"image": 0, "ends": [[1, 1], [1, "nan"]]}]),
        ("corrected", [{"image": -1, "ends": [[1, 1], [9, 9]]}]),
    ):
        assert console.review(study_id, verdict, corrections=corrections).status_code in (400, 422)
    assert console.get_study_detail(study_id)["review"] is None


def test_a_token_without_a_user_cannot_sign(console):
    study = console.get_study_detail(console.receive(4))
    decision = {"revision_id": study["revision_id"], "verdict": "accepted"}

    assert (
        "person"
        in console.create_token_client("admin")
        .post(f"/api/studies/{study['id']}/review", json=decision)
        .json()["detail"]
    )


def test_flagged_late_images_are_overruled_only_with_their_revision_id(console):
    study_id = console.receive(4, StudyInstanceUID="1.2.3")
    console.review(study_id, "accepted")
    console.receive(12, StudyInstanceUID="1.2.3")
    late_revision_id = console.get_study_detail(study_id)["revisions"][-1]["id"]

    assert console.review(study_id, "corrected", 4.2).status_code == 409
    assert (
        console.review(study_id, "corrected", 4.2, overruled_revision_id=late_revision_id).status_code == 200
    )
    detail = console.get_study_detail(study_id)
    assert (detail["width_mm"], detail["flags"], detail["needs_review"]) == (4.2, [], False)


def test_a_flagged_image_that_is_unanalysed_at_signing_needs_review_again(console):
    study_id = console.receive(4, StudyInstanceUID="1.2.3")
    console.receive(12, StudyInstanceUID="1.2.3", run_jobs=False)

    assert console.review(study_id, "corrected", 4.2).status_code == 200
    detail = console.get_study_detail(study_id)
    assert detail["needs_review"] and "csp-enlarged" in detail["flags"] and detail["width_mm"] == 4.2


def test_contradictory_or_invalid_edits_change_nothing(console):
    study_id = console.receive(4, 4.4)
    correction = {"image": 0, "ends": [[240, 140], [240, 160]]}

    for edits in (
        {"corrections": [correction], "csp_absent_images": [1]},
        {"deciding_images": [0, 1]},
        {"deciding_images": [-1]},
        {"csp_absent_images": [2]},
        {"discards": [{"image": 0, "measurement": "ventricle_width_mm"}]},
        {"discards": [{"image": 0, "measurement": "unknown"}]},
        {"corrections": [correction | {"measurement": "hc_mm"}]},
        {"head_ellipses": [{"image": 0, "bpd_ends": [[9, 9], [9, 9]], "ofd_ends": correction["ends"]}]},
    ):
        assert console.review(study_id, "corrected", **edits).status_code == 400, edits
    assert console.get_study_detail(study_id)["review"] is None
