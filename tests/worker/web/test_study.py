import csv
import io
import re

import numpy as np
import pydicom
from PIL import Image

from tests.console import IMMEDIATE_ROUTE, ConsoleHarness
from tests.dicom_files import build_task_analyser, draw_head
from tests.worker.pipeline.analysers import WIDE_VENTRICLE, AbnormalAnalyser

BLANK_IMAGE = np.zeros((300, 400), np.uint8)


def test_the_page_shows_candidates_and_why_others_were_skipped(console):
    study_id = console.receive(4, 4.4, BLANK_IMAGE)

    page = console.create_user_client("viewer").get(f"/studies/{study_id}").text
    assert page.count("data-image=") == 2 and page.count("mm at BPD 48.2 mm") == 2
    assert "No head" in page and "Image 3" in page
    assert 'id="review"' not in page and 'id="replay"' not in page


def test_frames_and_downloads_are_what_was_received_and_sent(console, pacs):
    study, other_study_id = console.get_study_detail(console.receive(4)), console.receive(5)
    viewer, url = console.create_user_client("viewer"), f"/api/studies/{study['study_uid']}"
    image_path = f"images/{study['images'][0]['id']}"

    frame = Image.open(io.BytesIO(viewer.get(f"{url}/{image_path}/frames/1").content))
    assert np.array_equal(frame, draw_head(20))
    assert Image.open(io.BytesIO(viewer.get(f"{url}/{image_path}/frames/1?size=small").content)).size == (
        240,
        180,
    )
    outputs = [viewer.get(f"{url}/outputs/{item['id']}").content for item in study["revisions"][0]["outputs"]]
    downloaded_uids = {pydicom.dcmread(io.BytesIO(output)).SOPInstanceUID for output in outputs}
    assert downloaded_uids == {
        item.SOPInstanceUID for item in pacs.get_datasets(study_uid=study["study_uid"])
    }
    assert viewer.get(f"/api/studies/{other_study_id}/{image_path}").status_code == 404


def test_a_study_keeps_its_measurements_after_retention(console):
    study_id = console.receive(4)
    console.remove_images()

    page = console.create_user_client("reviewer").get(f"/studies/{study_id}").text
    assert (
        "Retention has removed this image" in page and "<b>4.0 mm</b>" in page and 'id="review"' not in page
    )
    assert console.review(study_id, "accepted").status_code == 409


def test_a_held_report_is_displayed_and_signable(tmp_path):
    with ConsoleHarness(tmp_path, routes=[IMMEDIATE_ROUTE | {"not_visualised_s": 900}]) as console:
        page = console.create_user_client("reviewer").get(f"/studies/{console.receive(0)}").text
    assert "held back" in page and "not visualised" in page and 'id="review"' in page


def test_a_study_that_is_not_yet_analysed_has_a_page(console):
    page = console.create_user_client().get(f"/studies/{console.receive(4, run_jobs=False)}").text
    assert "There is no result yet" in page


def test_findings_after_a_review_are_shown_as_unsent_and_block_plain_acceptance(console):
    study_id = console.receive(4, StudyInstanceUID="1.2.3")
    console.review(study_id, "accepted")
    console.receive(12, StudyInstanceUID="1.2.3")

    page = console.create_user_client("reviewer").get(f"/studies/{study_id}").text
    assert "(12.0 mm)" in page and "That is not part of this result, and has not been sent" in page
    assert "Delivered:" not in page and "Accept and sign" not in page


def test_a_study_with_no_route_says_so_and_offers_no_replay(tmp_path):
    with ConsoleHarness(tmp_path, routes=[{"name": "other", "calling_ae": "OTHER"}]) as console:
        page = console.create_user_client().get(f"/studies/{console.receive(4)}").text
    assert "No route in the settings" in page and "No route matches it" in page and 'id="replay"' not in page


def test_another_task_shows_its_own_measurements_and_its_caveat(console):
    console.jobs["analyse"].analysers.get_analysers = lambda plan: [build_task_analyser("levator-hiatus")]
    study_id = console.receive(4)

    page = console.create_user_client("reviewer").get(f"/studies/{study_id}").text
    assert "Hiatal AP diameter" in page and "not validated" in page and "CSP width" not in page
    correction = {"image": 0, "measurement": "hiatus_ap_mm", "ends": [[100, 100], [100, 130]]}
    assert console.review(study_id, "corrected", corrections=[correction]).status_code == 200
    assert console.get_study_detail(study_id)["result"]["images"][0]["measurements"]["hiatus_ap_mm"] == 6


def test_a_uid_shared_by_two_patients_is_ambiguous(console):
    for patient in ("P1", "P2"):
        console.receive(4, StudyInstanceUID="1.2.3.4", PatientID=patient, PatientName=patient)

    viewer = console.create_user_client("viewer")
    assert viewer.get("/api/studies/1.2.3.4").status_code == 409
    assert len(viewer.get("/api/studies?view=problems&q=1.2.3.4").json()["studies"]) == 2


def test_the_viewer_link_url_encodes_its_fields(tmp_path):
    with ConsoleHarness(tmp_path, web={"viewer_url": "https://viewer.example/?acc={accession}"}) as console:
        page = (
            console.create_user_client("viewer")
            .get(f"/studies/{console.receive(4, AccessionNumber='A&b=1#')}")
            .text
        )
    assert 'href="https://viewer.example/?acc=A%26b%3D1%23"' in page


def test_the_charts_show_only_this_patients_earlier_exams_of_this_pregnancy(console):
    console.receive(3.2, StudyDate="20260201")
    console.review(console.receive(3.4, StudyDate="20260202"), "rejected")
    console.receive(3.6, StudyDate="20250601")
    console.receive(3.8, StudyDate="20260203", PatientName="Roe^Rita")
    console.receive(4.2, StudyDate="20260204", PatientID="P2")
    console.receive(4.4, StudyDate="20260401")

    page = console.create_user_client("viewer").get(f"/studies/{console.receive(4)}").text
    assert page.count('<circle class="earlier-exam"') == 1
    assert "1 Feb 2026</a>: 3.2 mm at BPD 48.2 mm, unverified" in page


def test_each_twin_has_its_own_checklist_and_scores(console):
    for width_mm, label in ((4, "A"), (0, "B")):
        study_id = console.receive(
            width_mm, StudyInstanceUID="1.2.3", ImageComments=f"Twin {label}", LastMenstrualDate="20251005"
        )

    page = console.create_user_client("viewer").get(f"/studies/{study_id}").text
    header_html, twin_b_html, twin_a_html = page.split("<h2>Fetus ")
    assert "Clinical age 21+0 weeks" in header_html
    assert "CSP: seen" in twin_a_html and ">+0.5<" in twin_a_html and "CSP: abnormal" in twin_b_html
    assert re.findall(r'<text class="fetus".*?>(\w)<', page) == ["A", "A", "B"]


def test_a_missing_head_can_be_signed_without_an_image_to_show(tmp_path):
    with ConsoleHarness(tmp_path, routes=[IMMEDIATE_ROUTE | {"expect_head": True}]) as console:
        study_id = console.receive(BLANK_IMAGE, mm_per_pixel=None)
        page = console.create_user_client("reviewer").get(f"/studies/{study_id}").text
        assert "Head not found" in page and 'id="review"' in page and 'id="viewer"' not in page

        assert console.review(study_id, "accepted").json()["flags"] == ["head-not-found"]
        assert not console.get_study_detail(study_id)["needs_review"]


def test_a_study_that_is_flagged_for_its_ventricle_opens_on_that_image(console):
    console.jobs["analyse"].analysers.get_analysers = lambda plan: [AbnormalAnalyser(ventricle_mm=5)]
    study_id = console.receive(4, draw_head(WIDE_VENTRICLE))
    viewer = console.create_user_client("viewer")

    page = viewer.get(f"/studies/{study_id}").text
    assert re.findall(r'<b class="truncated">(.*?)</b>', page) == ["Ventricle 14.0 mm", "CSP 4.0 mm"]
    assert re.search(r'<tr data-measurement="(\w+)"', page)[1] == "ventricle_width_mm"
    (row,) = csv.DictReader(io.StringIO(viewer.get("/api/studies.csv").text))
    assert (row["ventricle_width_interpretation"], row["csp_width_interval_high_mm"]) == ("high", "4.5")
