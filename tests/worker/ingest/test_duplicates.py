import pydicom
import pytest
from pydicom.uid import RLELossless

from tests.dicom_files import save_dataset
from worker.db import Image, Study


def list_image_states(harness):
    return [image.state for image in harness.list_rows(Image)]


def test_the_same_image_in_another_lossless_syntax_is_a_duplicate(harness, pacs, tmp_path):
    head_path = harness.create_image(20)
    dataset = pydicom.dcmread(head_path)
    dataset.compress(RLELossless, generate_instance_uid=False)
    dataset.InstitutionName = "Added by the PACS"

    study = harness.process_files(head_path, save_dataset(dataset, tmp_path / "rle.dcm"), head_path)
    assert list_image_states(harness) == ["stored"]
    assert study.conflict is None
    assert len(harness.list_spool_files()) == 1 + len(pacs.received_objects) == 4


@pytest.mark.parametrize("changes", [{"csp_width_px": 60}, {"mm_per_pixel": 0.6}], ids=["pixels", "scale"])
def test_a_known_uid_with_other_content_is_acknowledged_and_quarantined(
    make_harness, pacs, database, changes
):
    harness = make_harness(destinations=[pacs.destination], **database)
    harness.process_files(harness.create_image(SOPInstanceUID="1.2.3"))
    conflicting_file = harness.create_image(SOPInstanceUID="1.2.3", **changes)

    study = harness.process_files(conflicting_file, conflicting_file)
    assert list_image_states(harness) == ["stored", "conflict"]
    assert "kept apart" in study.conflict
    assert study.width_mm == 4.0
    assert len(pacs.get_datasets("sr")) == 1

    harness.run_retention(days=31)
    (spooled_path,) = harness.list_spool_files()
    assert pydicom.dcmread(spooled_path) == pydicom.dcmread(conflicting_file)


def test_a_uid_known_from_another_study_with_other_pixels_is_not_measured(harness, pacs):
    harness.process_files(harness.create_image(20, SOPInstanceUID="1.2.3"))

    study = harness.process_files(harness.create_image(60, SOPInstanceUID="1.2.3", StudyInstanceUID="9.9"))
    assert study.state == "nothing-to-report"
    assert "kept apart" in study.conflict
    assert not pacs.get_datasets(study_uid="9.9")


@pytest.mark.parametrize(
    "changes", [{"PatientID": "P2"}, {"PatientName": "Roe^Mary"}, {"IssuerOfPatientID": "ELSEWHERE"}], ids=str
)
def test_two_patients_under_one_study_uid_are_never_merged(harness, pacs, changes):
    issuer = {"IssuerOfPatientID": "HERE"}
    harness.process_files(harness.create_image(20, **issuer), harness.create_image(60, **issuer | changes))

    first_study, second_study = harness.list_rows(Study)
    assert (first_study.category, second_study.category) == ("normal", "enlarged")
    assert "another patient" in first_study.conflict
    assert second_study.conflict == first_study.conflict
    assert (
        len({(sr.PatientID, str(sr.PatientName), sr.IssuerOfPatientID) for sr in pacs.get_datasets("sr")})
        == 2
    )


def test_a_header_with_more_attributes_is_the_same_patient(harness):
    extra_attributes = {"PatientName": "DOE^JANE^M", "IssuerOfPatientID": "HERE", "AccessionNumber": "A77"}
    harness.process_files(harness.create_image(20), harness.create_image(22, **extra_attributes))

    (study,) = harness.list_rows(Study)
    assert (study.conflict, study.accession, study.search_text) == (None, "A77", "doe jane m p1 a77")


def test_images_moved_to_the_right_patient_get_results_of_their_own(harness, pacs):
    harness.process_files(harness.create_image(20, SOPInstanceUID="1.2.3"))

    assert (
        harness.process_files(harness.create_image(20, SOPInstanceUID="1.2.3", PatientID="P2")).state
        == "delivered"
    )
    results = pacs.get_datasets()
    assert [dataset.PatientID for dataset in results] == ["P1"] * 3 + ["P2"] * 3
    assert len({dataset.SOPInstanceUID for dataset in results}) == 6


def test_after_retention_a_duplicate_is_still_distinguished_from_a_conflict(harness, pacs):
    head_path = harness.create_image(20, SOPInstanceUID="1.2.3")
    harness.process_files(head_path)
    harness.run_retention(days=31)

    harness.process_files(harness.create_image(60, SOPInstanceUID="1.2.3"), head_path)
    assert [(image.state, bool(image.path)) for image in harness.list_rows(Image)] == [
        ("stored", True),
        ("conflict", True),
    ]
    assert len(pacs.received_objects) == 3


def test_an_image_that_is_lost_before_its_analysis_is_repaired_by_a_copy_in_the_same_batch(harness):
    harness.send_files(head_path := harness.create_image(20))
    harness.list_spool_files()[0].unlink()

    study = harness.process_files(head_path)
    assert (study.state, study.width_mm, study.conflict) == ("delivered", 4.0, None)
