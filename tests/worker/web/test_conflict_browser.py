"""An administrator resolves a conflict in Chromium."""

from playwright.sync_api import expect

from tests.browser import launch_browser, open_page
from tests.console import ConsoleHarness
from tests.pacs_changes import create_corrected_copy, list_visible_results
from tests.servers import find_free_port


def test_one_click_moves_a_study_to_the_right_patient(tmp_path, pacs):
    destination, web = pacs.destination | {"rejection_notes": True}, {"port": find_free_port()}
    with ConsoleHarness(tmp_path, destination, web=web) as console, launch_browser() as browser:
        head_path = console.create_image(20)
        for path in (head_path, create_corrected_copy(head_path, PatientID="P2", PatientName="<b>Roe^Mary")):
            console.send_files(path)
            console.run_jobs()

        with open_page(browser, console) as page:
            page.goto("/studies/1")
            expect(page.locator(".conflict")).to_contain_text("<b>Roe, Mary, ID P2")
            expect(page.get_by_role("button", name="Accept and sign")).to_have_count(0)
            page.get_by_role("button", name="Move to study 2").click()
            page.wait_for_url("**/studies/2")
            console.run_jobs()
            expect(page.get_by_role("button", name="Accept and sign")).to_be_visible()

            page.goto("/studies/1")
            expect(page.get_by_text("This record is obsolete")).to_be_visible()
            expect(page.get_by_text("The earlier results are withdrawn")).to_be_visible()

    assert {dataset.PatientID for dataset in list_visible_results(pacs.get_datasets())} == {"P2"}
