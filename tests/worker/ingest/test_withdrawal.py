"""Received IOCM rejection notes."""

import pytest

from tests.dicom_files import get_numeric_values
from tests.pacs_changes import create_corrected_copy, create_rejection_note, list_visible_results
from worker.db import Image, Study

WIDTH_CODE = "103355008"
REASON_CODES = ["113001", "113037", "113038", "113039"]


@pytest.fixture
def harness(make_harness, pacs):
    return make_harness(destinations=[pacs.destination | {"rejection_notes": True}])


def get_visible_widths(datasets):
    return [
        get_numeric_values(dataset, WIDTH_CODE)
        for dataset in list_visible_results(datasets)
        if dataset.Modality == "SR"
    ]


@pytest.mark.parametrize("code", REASON_CODES)
def test_a_withdrawn_image_no_longer_decides_the_report(harness, pacs, code):
    other_fetus_path = harness.create_image(60)
    assert harness.process_files(harness.create_image(20), other_fetus_path).category == "enlarged"

    study = harness.process_files(create_rejection_note([other_fetus_path], code))
    assert (study.state, study.category, study.flagged) == ("delivered", "normal", False)
    assert get_visible_widths(pacs.get_datasets()) == [[4.0]]
    assert len(list_visible_results(pacs.get_datasets())) == 3


@pytest.mark.parametrize("code", REASON_CODES)
def test_a_note_that_arrives_before_its_image_is_honoured(harness, pacs, code):
    other_fetus_path = harness.create_image(60)
    harness.process_files(create_rejection_note([other_fetus_path], code))

    assert harness.process_files(harness.create_image(20), other_fetus_path).category == "normal"
    assert get_visible_widths(pacs.get_datasets()) == [[4.0]]
    (withdrawn_image,) = harness.list_rows(Image, state="withdrawn")
    assert "the PACS rejected it" in withdrawn_image.reason
    assert harness.spool.get_path(withdrawn_image.path).exists()


def test_a_note_from_orthanc_that_withdraws_the_only_head_withdraws_all_results(
    make_harness, orthanc, database
):
    harness = make_harness(
        destinations=[orthanc.destination | {"rejection_notes": True}],
        listener={"port": orthanc.cavum_port},
        routes=[{"name": "ultrasound", "match": {"Modality": "US"}}],
        **database,
    )
    harness.process_files(head_path := harness.create_image(60))
    note_id = orthanc.request_api(
        "POST", "/instances", data=create_rejection_note([head_path]).read_bytes()
    ).json()["ID"]
    orthanc.request_api("POST", "/modalities/cavum/store", json=[note_id])

    study = harness.advance_and_run(31)
    assert (study.state, study.flagged, study.width_mm) == ("nothing-to-report", False, None)
    assert "the PACS withdrew" in study.reason
    assert list_visible_results(orthanc.download_datasets(harness.study_uid)) == []


def test_a_key_object_selection_with_another_title_withdraws_nothing(harness, pacs):
    harness.process_files(head_path := harness.create_image(60))

    assert harness.process_files(create_rejection_note([head_path], "113000")).category == "enlarged"
    assert len(pacs.received_objects) == 3


@pytest.mark.parametrize("patient_id", ["", "CORRECTED"])
def test_a_note_with_no_or_other_patient_details_finds_its_study(harness, patient_id):
    harness.process_files(harness.create_image(20), other_fetus_path := harness.create_image(60))
    harness.process_files(create_rejection_note([other_fetus_path], PatientID=patient_id, PatientName=""))

    (study,) = harness.list_rows(Study)
    assert (study.category, study.conflict) == ("normal", None)


def test_withdrawing_an_image_without_a_head_sends_nothing(harness, pacs):
    harness.process_files(harness.create_image(20), non_head_path := harness.create_image(None))

    assert harness.process_files(create_rejection_note([non_head_path])).state == "delivered"
    assert len(pacs.received_objects) == 3


@pytest.mark.parametrize("is_note_first", [True, False])
def test_images_rejected_for_a_wrong_worklist_entry_return_under_the_right_one(harness, pacs, is_note_first):
    heads = [harness.create_image(width_px, AccessionNumber="A1") for width_px in (20, 60)]
    harness.process_files(*heads)
    steps = [
        [create_rejection_note(heads, "113038")],
        [create_corrected_copy(head, AccessionNumber="A2") for head in heads],
    ]

    for paths in steps if is_note_first else reversed(steps):
        study = harness.process_files(*paths)
    assert (study.state, study.category) == ("delivered", "enlarged")
    assert {dataset.AccessionNumber for dataset in list_visible_results(pacs.get_datasets())} == {"A2"}
    assert [sorted(widths) for widths in get_visible_widths(pacs.get_datasets())] == [[4.0, 12.0]]


@pytest.mark.parametrize("match", [{}, {"Modality": "US"}], ids=["routed note", "unrouted note"])
def test_withdrawing_every_image_withdraws_the_results_although_a_head_is_expected(make_harness, pacs, match):
    harness = make_harness(
        destinations=[pacs.destination | {"rejection_notes": True}],
        routes=[{"name": "anomaly scan", "match": match, "expect_head": True}],
    )
    harness.process_files(head_path := harness.create_image(60))

    study = harness.process_files(create_rejection_note([head_path]))
    assert (study.state, study.flags) == ("nothing-to-report", ())
    assert list_visible_results(pacs.get_datasets()) == []


@pytest.mark.parametrize("is_note_first", [True, False])
def test_replacement_images_with_new_uids_give_the_study_their_accession(harness, pacs, is_note_first):
    harness.process_files(head := harness.create_image(60, AccessionNumber="A1"))
    steps = [create_rejection_note([head], "113038"), harness.create_image(60, AccessionNumber="A2")]

    for path in steps if is_note_first else reversed(steps):
        study = harness.process_files(path)
    assert (study.state, study.accession, study.category) == ("delivered", "A2", "enlarged")
    assert {dataset.AccessionNumber for dataset in list_visible_results(pacs.get_datasets())} == {"A2"}


def test_a_note_that_already_has_the_right_accession_is_honoured(harness):
    misfiled_path = harness.create_image(60, AccessionNumber="A1")
    harness.process_files(harness.create_image(20, AccessionNumber="A1"), misfiled_path)

    study = harness.process_files(create_rejection_note([misfiled_path], "113038", AccessionNumber="A2"))
    assert (study.accession, study.category) == ("A1", "normal")


@pytest.mark.parametrize(("code", "expected_accession"), [("113038", "A1"), ("113001", "A2")])
def test_replacement_images_restore_a_former_accession_only_after_a_worklist_rejection(
    harness, pacs, code, expected_accession
):
    harness.process_files(first_path := harness.create_image(20, AccessionNumber="A1"))
    second_path = harness.create_image(20, AccessionNumber="A2")
    assert harness.process_files(create_rejection_note([first_path], "113038"), second_path).accession == "A2"

    study = harness.process_files(
        create_rejection_note([second_path], code), harness.create_image(60, AccessionNumber="A1")
    )
    assert (study.accession, study.category) == (expected_accession, "enlarged")
    visible_results = list_visible_results(pacs.get_datasets())
    assert {dataset.AccessionNumber for dataset in visible_results} == {expected_accession}
