import io
from datetime import UTC, datetime

import numpy as np
import pypdf
import pytest

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.dicom_files import read_encoded
from tests.validators import run_dciodvfy
from worker.pipeline.corrections import sign_result
from worker.pipeline.study_result import Review, conclude_study

AT_22_WEEKS = {"StudyDate": "20260301", "LastMenstrualDate": "20250928"}


def write_pdf(exam, study=None):
    """Return the instance, its only page, and that page's text."""
    (instance,) = exam.write_results(study, ["pdf"])
    dataset = read_encoded(instance)
    document = dataset.EncapsulatedDocument[: dataset.EncapsulatedDocumentLength]
    (page,) = pypdf.PdfReader(io.BytesIO(document), strict=True).pages
    return instance, page, " ".join(page.extract_text().split())


def test_a_flagged_study_has_its_flag_checklist_images_and_charts_on_one_valid_page(exam, tmp_path):
    instance, page, text = write_pdf(exam.add(43, PatientName="Wałęsa^<b>Żofia", **AT_22_WEEKS))

    for expected in (
        "FLAGGED FOR REVIEW",
        "CSP wide for head size (8.6 mm, z +8.7)",
        "Abnormal",
        "22+0 weeks",
    ):
        assert expected in text
    assert "Wałęsa, <b>Żofia" in text and "outer to outer" in text and "certified medical device" in text
    assert text.count("mean ± 3 SD") == 4 and len(page.images) == 2
    (tmp_path / "pdf.dcm").write_bytes(instance.data)
    assert run_dciodvfy(tmp_path / "pdf.dcm") == []
    assert write_pdf(exam)[0].data == instance.data


def test_a_study_with_no_head_has_a_page_without_images(exam):
    exam.add(dataset=build_ultrasound_instance(np.zeros((300, 400), np.uint8), 0.2))
    _, page, text = write_pdf(exam, conclude_study(exam.results, expects_head=True))

    assert "Head not found" in text and "No adequate view" in text and not page.images


def test_a_rejected_result_shows_no_measurement(exam):
    review = Review("rejected", "Test reviewer", datetime.now(UTC), comment="Not the cavum")
    _, page, text = write_pdf(exam, sign_result(exam.add(43).study, review))

    assert "REJECTED" in text and "Not the cavum" in text and " mm" not in text and not page.images


def test_quadruplets_fit_on_one_page(exam):
    for label, width_px in zip("ABCD", (20, 0, 60, 22), strict=True):
        exam.add(width_px, ImageComments=f"Fetus {label}", **AT_22_WEEKS)
    _, _, text = write_pdf(exam)

    assert all(f"Fetus {label}" in text for label in "ABCD") and "12.0 mm, high" in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Yamada^Hanako=山田^花子", "Yamada, Hanako"), ("قباني^نزار", "See the DICOM header")],
)
def test_a_name_in_a_script_that_the_font_lacks_is_not_garbled(exam, name, expected):
    _, _, text = write_pdf(exam.add(PatientName=name))

    assert expected in text and "?" not in text
