"""The PACS sends known images again with a corrected accession number or corrected patient details."""

import pytest
from pydicom import dcmread

from tests.dicom_files import get_numeric_values
from tests.pacs_changes import create_corrected_copy, get_predecessor_uid, list_visible_results
from tests.servers import associate_for_files, store_file
from worker.db import Image, Study, StudyEvent
from worker.studies.conflicts import resolve_conflict
from worker.studies.deliveries import resend_result
from worker.studies.revisions import request_revision

WIDTH_CODE = "103355008"
ORIGINAL_ATTRIBUTES = {"AccessionNumber": "A1", "PatientBirthDate": "19900101"}


@pytest.fixture
def harness(make_harness, pacs):
    return make_harness(destinations=[pacs.destination | {"rejection_notes": True}])


def get_visible_values(pacs, keyword):
    return [str(dataset.get(keyword)) for dataset in list_visible_results(pacs.get_datasets())]


@pytest.mark.parametrize(
    ("keyword", "value", "jpeg_quality"),
    [
        ("AccessionNumber", "A2", None),
        ("PatientName", "Wałęsa^Zofia", None),
        ("PatientBirthDate", "19910202", None),
        ("PatientName", "Roe^Mary", 75),
    ],
)
def test_a_correction_replaces_the_results_in_the_same_record(harness, pacs, keyword, value, jpeg_quality):
    images = (
        harness.create_image(20, **ORIGINAL_ATTRIBUTES),
        harness.create_image(None, **ORIGINAL_ATTRIBUTES),
    )
    harness.process_files(*images)

    harness.process_files(*(create_corrected_copy(path, jpeg_quality, **{keyword: value}) for path in images))

    (study,) = harness.list_rows(Study)
    assert (study.state, study.conflict, study.width_mm) == ("delivered", None, 4.0)
    assert get_visible_values(pacs, keyword) == [value] * 3
    first_report, second_report = pacs.get_datasets("sr")
    assert get_predecessor_uid(second_report) == first_report.SOPInstanceUID
    assert len(pacs.get_datasets("rejection")) == 1
    assert [image.state for image in harness.list_rows(Image)] == ["stored"] * 2
    assert not [event for event in harness.list_rows(StudyEvent) if value in event.text]


def test_orthanc_forwards_a_corrected_study_and_a_replay_keeps_the_correction(
    make_harness, orthanc, database
):
    destination = orthanc.destination | {"rejection_notes": True}
    harness = make_harness(destinations=[destination], listener={"port": orthanc.cavum_port}, **database)

    def forward_from_orthanc(path):
        instance_id = orthanc.request_api("POST", "/instances", data=path.read_bytes()).json()["ID"]
        orthanc.request_api("POST", "/modalities/cavum/store", json=[instance_id])
        harness.advance_and_run(31)
        return instance_id

    head_path = harness.create_image(20, **ORIGINAL_ATTRIBUTES)
    orthanc.request_api("DELETE", f"/instances/{forward_from_orthanc(head_path)}")
    forward_from_orthanc(create_corrected_copy(head_path, AccessionNumber="A2"))
    with harness.database.write() as session:
        request_revision(session, harness.study)
    assert harness.advance_and_run().state == "delivered"

    results = list_visible_results(orthanc.download_datasets(harness.study_uid))
    assert {dataset.AccessionNumber for dataset in results} == {"A2"}
    assert [dataset.Modality for dataset in results].count("SR") == 2


def test_one_corrected_image_corrects_the_results_of_all(harness, pacs):
    non_head_path = harness.create_image(None, **ORIGINAL_ATTRIBUTES)
    harness.process_files(harness.create_image(20, **ORIGINAL_ATTRIBUTES), non_head_path)

    harness.process_files(create_corrected_copy(non_head_path, PatientName="Roe^Mary"))
    assert get_visible_values(pacs, "PatientName") == ["Roe^Mary"] * 3


def test_a_scanner_that_still_sends_the_old_identity_does_not_revert_the_correction(harness, pacs):
    head_path = harness.create_image(20, **ORIGINAL_ATTRIBUTES)
    harness.process_files(head_path)
    harness.process_files(create_corrected_copy(head_path, PatientName="Roe^Mary"), calling="PACS")

    harness.process_files(head_path, harness.create_image(60, **ORIGINAL_ATTRIBUTES))
    (study,) = harness.list_rows(Study)
    assert (study.patient_name, study.category, study.conflict) == ("Roe^Mary", "enlarged", None)
    assert set(get_visible_values(pacs, "PatientName")) == {"Roe^Mary"}


def test_the_pacs_can_revert_its_own_correction(harness, pacs):
    head_path = harness.create_image(20, **ORIGINAL_ATTRIBUTES)
    for path in (head_path, create_corrected_copy(head_path, AccessionNumber="A2"), head_path):
        harness.process_files(path)

    assert get_visible_values(pacs, "AccessionNumber") == ["A1"] * 3


@pytest.mark.parametrize("is_one_association", [True, False])
def test_a_new_image_that_arrives_before_the_correction_joins_the_study(harness, pacs, is_one_association):
    head_path = harness.create_image(20)
    harness.process_files(head_path)
    files = (
        harness.create_image(60, PatientName="Roe^Mary"),
        create_corrected_copy(head_path, PatientName="Roe^Mary"),
    )

    for paths in [files] if is_one_association else zip(files):
        harness.process_files(*paths)
    harness.advance_and_run()

    corrected_study, obsolete_study = harness.list_rows(Study)
    assert (corrected_study.category, corrected_study.conflict, obsolete_study.state) == (
        "enlarged",
        None,
        "obsolete",
    )
    (report,) = [dataset for dataset in list_visible_results(pacs.get_datasets()) if dataset.Modality == "SR"]
    assert (report.PatientName, report.PatientID) == ("Roe^Mary", "P1")
    assert 12 in get_numeric_values(report, WIDTH_CODE)


def test_a_result_that_waits_for_the_pacs_is_never_sent_under_the_old_identity(harness, pacs):
    pacs.stop()
    head_path = harness.create_image(20, **ORIGINAL_ATTRIBUTES)
    harness.process_files(head_path)
    harness.send_files(create_corrected_copy(head_path, AccessionNumber="A2"))
    harness.run_jobs("analyse")
    with harness.database.write() as session, pytest.raises(ValueError, match="since been corrected"):
        resend_result(session, harness.settings, harness.study)

    pacs.start()
    assert harness.advance_and_run(10).state == "delivered"
    assert [dataset.AccessionNumber for dataset in pacs.get_datasets()] == ["A2"] * 3


def test_a_correction_after_retention_is_reported(harness, pacs):
    head_path = harness.create_image(20, **ORIGINAL_ATTRIBUTES)
    harness.process_files(head_path)
    harness.run_retention(days=31)

    harness.process_files(create_corrected_copy(head_path, AccessionNumber="A2"))
    assert get_visible_values(pacs, "AccessionNumber") == ["A2"] * 3


def test_an_archive_without_rejection_notes_is_named_in_the_event_log(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination])
    harness.process_files(head_path := harness.create_image(20))
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="A2"))

    assert [report.AccessionNumber for report in pacs.get_datasets("sr")] == ["", "A2"]
    assert any("pacs still has the earlier results" in event.text for event in harness.list_rows(StudyEvent))


def test_a_copy_with_different_pixels_is_not_a_correction_even_if_lossy(harness, pacs):
    harness.process_files(harness.create_image(20, SOPInstanceUID="1.2.3"))
    conflicting_path = harness.create_image(30, SOPInstanceUID="1.2.3")

    study = harness.process_files(create_corrected_copy(conflicting_path, 75, PatientName="Roe^Mary"))
    assert (study.patient_name, len(pacs.received_objects)) == ("Doe^Jane", 3)
    assert "other pixels" in study.conflict


def test_a_blank_patient_id_does_not_make_two_names_one_patient(harness):
    harness.process_files(head_path := harness.create_image(20, PatientID=""))
    harness.process_files(create_corrected_copy(head_path, PatientName="Roe^Mary"))

    assert [(study.patient_name, bool(study.conflict)) for study in harness.list_rows(Study)] == [
        ("Doe^Jane", True),
        ("Roe^Mary", True),
    ]


@pytest.mark.parametrize("correction", [{"PatientName": "Möller^Anna"}, {"AccessionNumber": "A2"}], ids=str)
def test_text_in_another_character_set_survives_a_correction(harness, pacs, correction):
    original_attributes = {
        "PatientName": "Müller^Anna",
        "StudyDescription": "Schädel",
        "AccessionNumber": "A1",
    }
    harness.process_files(
        head_path := harness.create_image(20, SpecificCharacterSet="ISO_IR 100", **original_attributes)
    )
    harness.process_files(create_corrected_copy(head_path, **correction))

    for keyword, expected in (original_attributes | correction).items():
        assert get_visible_values(pacs, keyword) == [expected] * 3


def test_the_pacs_corrects_a_study_whose_route_matches_only_the_scanner(make_harness, pacs):
    harness = make_harness(
        destinations=[pacs.destination | {"rejection_notes": True}],
        routes=[{"name": "obstetrics", "calling_ae": ["SCANNER"]}],
    )
    head_path = harness.create_image(20, **ORIGINAL_ATTRIBUTES)
    harness.process_files(head_path, calling="SCANNER")

    harness.process_files(create_corrected_copy(head_path, AccessionNumber="A2"), calling="PACS")
    assert get_visible_values(pacs, "AccessionNumber") == ["A2"] * 3


def test_an_open_association_follows_its_record_into_a_merge(harness, pacs):
    harness.process_files(harness.create_image(20))
    first_path, second_path = (harness.create_image(width_px, PatientID="WRONG") for width_px in (None, 60))
    association = associate_for_files(harness.port, [first_path])
    store_file(association, first_path)
    with harness.database.write() as session:
        resolve_conflict(session, session.get(Study, 2), "merge", 1)
    store_file(association, second_path)
    association.release()
    harness.advance_and_run(40)

    assert [study.category for study in harness.list_rows(Study, replaced_by_id=None)] == ["enlarged"]
    assert "WRONG" not in get_visible_values(pacs, "PatientID")


def test_a_reused_instance_uid_does_not_bring_another_patients_images_into_a_study(harness):
    head_path = harness.create_image(20)
    harness.send_files(head_path)
    harness.process_files(
        harness.create_image(None, SOPInstanceUID=dcmread(head_path).SOPInstanceUID, PatientName="Roe^Mary"),
        harness.create_image(60, PatientName="Roe^Mary"),
    )
    assert [study.width_mm for study in harness.list_rows(Study)] == [4.0, 12.0]


def test_a_surname_alone_does_not_make_two_names_one_patient(harness):
    names_by_width = {None: "Doe", 20: "Doe^Jane", 60: "Doe^Mary"}
    harness.process_files(
        *(harness.create_image(width_px, PatientName=name) for width_px, name in names_by_width.items())
    )
    studies = harness.list_rows(Study)
    assert [(study.patient_name, study.width_mm) for study in studies] == [
        ("Doe^Jane", 4.0),
        ("Doe^Mary", 12.0),
    ]
