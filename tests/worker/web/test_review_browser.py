"""The worklist and the review in Chromium, on the in-process harness and its exact analyser."""

from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import (
    drag_pointer,
    get_centre,
    get_displayed_value,
    launch_browser,
    open_context_page,
    open_page,
    serve_console,
)
from tests.console import IMMEDIATE_ROUTE, ConsoleHarness
from tests.dicom_files import get_numeric_values
from tests.servers import Pacs, find_free_port
from worker.formatting.text import format_person_name

CSP_WIDTH_CODE, HC_CODE = "103355008", "11984-2"
BLANK_IMAGE = np.zeros((300, 400), np.uint8)
HELD_ROUTE = IMMEDIATE_ROUTE | {
    "name": "held",
    "match": {"StudyDescription": "HELD"},
    "not_visualised_s": 900,
}
POLL_INTERVAL_MS = 2000
STUDY_COUNTER = count(1)


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def pacs():
    with Pacs() as pacs:
        yield pacs


@pytest.fixture(scope="module")
def console(tmp_path_factory, pacs):
    directory, web = tmp_path_factory.mktemp("review"), {"port": find_free_port()}
    routes = [HELD_ROUTE, IMMEDIATE_ROUTE]
    with (
        ConsoleHarness(directory, pacs.destination, routes=routes, web=web) as console,
        serve_console(console),
    ):
        yield console


@pytest.fixture
def open_as(browser, console):
    """Yield a function that opens a path as a user. The page lists its confirmations in `prompts`."""

    def open_path(path, name="ann", role="reviewer", **context_options):
        options = {"viewport": {"width": 1440, "height": 1000}} | context_options
        page = stack.enter_context(open_context_page(browser, console, **options))
        cookies = console.create_user_client(role, name).cookies.items()
        page.context.add_cookies(
            [{"name": key, "value": value, "url": console.settings.web.url} for key, value in cookies]
        )

        def handle_dialog(dialog):
            if dialog.type == "confirm":
                page.prompts.append(dialog.message)
            return dialog.accept() if page.accepts_prompts else dialog.dismiss()

        page.prompts, page.accepts_prompts = [], True
        page.on("dialog", handle_dialog)
        page.clock.install()
        page.goto(path)
        return page

    with ExitStack() as stack:
        yield open_path


class StudyDriver:
    """A study of its own patient, to which images can be added."""

    def __init__(self, console, *images, **attributes):
        number = next(STUDY_COUNTER)
        self.console, self.uid = console, f"1.2.826.{number}"
        self.attributes = {"StudyInstanceUID": self.uid, "PatientID": f"P{number}"} | attributes
        self.id = self.add_images(*images)
        self.path = f"/studies/{self.id}"

    def add_images(self, *images):
        return self.console.receive(*images, **self.attributes)

    @property
    def detail(self):
        return self.console.get_study_detail(self.id)

    def get_signed_report(self, pacs):
        self.console.run_jobs()
        report = pacs.get_datasets("sr", self.uid)[-1]
        assert report.VerificationFlag == "VERIFIED"
        return report


def advance_to_next_poll(page):
    with page.expect_response(lambda response: "x-refresh" in response.request.headers):
        page.clock.fast_forward(POLL_INTERVAL_MS)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def sign_review(page, button_name):
    with page.expect_navigation():
        click_button(page, button_name)


def scale_caliper(page, factor, measurement="csp_width_mm"):
    handles = page.locator(f"figure:visible [data-name={measurement}] .handle")
    expect(handles).to_have_count(2)
    start, end = map(get_centre, handles.all())
    drag_pointer(page, end, start + factor * (end - start))


def drag_across_image(page, offset_mm):
    """Drag through the centre of the displayed image, which is 80 mm wide."""
    image = page.locator("figure:visible image")
    offset = offset_mm * image.bounding_box()["width"] / 80
    drag_pointer(page, get_centre(image) - offset / 2, get_centre(image) + offset / 2)


def test_only_signing_clears_the_need_to_review_a_flagged_late_image(console, open_as):
    study = StudyDriver(console, 4)
    page = open_as(study.path)
    sign_review(page, "Accept and sign")
    study.add_images(12)
    advance_to_next_poll(page)

    expect(page.get_by_role("button", name="Sign without the later images")).to_be_visible()
    assert study.detail["unread"] and study.detail["needs_review"]
    viewer_page = open_as(study.path, "vic", "viewer")
    viewer_page.goto(f"/?q={study.uid}")
    expect(viewer_page.locator("tr[data-study]")).to_contain_text("Needs review again")
    expect(viewer_page.locator("tr[data-study]")).to_contain_text("CSP enlarged")

    page.get_by_role("link", name="Review what they show").click()
    sign_review(page, "Accept and sign")
    assert (study.detail["width_mm"], study.detail["needs_review"]) == (12, False)


def test_an_open_page_shows_a_new_result_without_marking_it_read(console, open_as):
    study = StudyDriver(console, 4)
    viewer_page, reviewer_page = open_as(study.path, "vic", "viewer"), open_as(study.path)
    study.add_images(12)
    for page in (viewer_page, reviewer_page):
        advance_to_next_poll(page)

    expect(viewer_page.locator("#result")).to_contain_text("CSP enlarged")
    expect(reviewer_page.locator("#outdated-notice")).to_contain_text("CSP enlarged")
    assert get_displayed_value(reviewer_page) == 4 and study.detail["unread"]


def test_the_second_of_two_simultaneous_reviews_is_reported_recorded_and_kept(console, open_as):
    study = StudyDriver(console, 4)
    first_page, page = open_as(study.path), open_as(study.path, "bob")
    scale_caliper(page, 3)
    page.get_by_label("Comment").fill("Too narrow a caliper")
    sign_review(first_page, "Accept and sign")
    click_button(page, "Sign the correction")

    expect(page.locator("#journal")).to_contain_text("A review was not applied (corrected; CSP enlarged")
    expect(page.locator("#journal")).to_contain_text("Too narrow a caliper")
    page.clock.fast_forward(60_000)
    expect(page.locator("#review-error")).to_contain_text("Test ann has accepted it")

    sign_review(page, "Show the current result")
    expect(page.get_by_label("Comment")).to_have_value("Too narrow a caliper")
    sign_review(page, "Sign the correction")
    assert study.detail["width_mm"] == pytest.approx(12, abs=0.2)


def test_a_correction_and_its_comment_survive_a_late_image(console, pacs, open_as):
    study = StudyDriver(console, 11)
    console.review(study.id, "corrected", 4.4, comment="The walls were included")
    study.add_images(4)
    page = open_as(study.path)
    page.get_by_role("link", name="Review what they show").click()
    sign_review(page, "Accept and sign")

    assert get_displayed_value(page) == 4.4
    expect(page.locator("#result")).to_contain_text("The walls were included")
    assert 11 not in get_numeric_values(study.get_signed_report(pacs), CSP_WIDTH_CODE)


def test_a_rejected_width_is_not_attributed_to_a_late_image(console, open_as):
    study = StudyDriver(console, 1.6)
    console.review(study.id, "rejected")
    study.add_images(4)
    page = open_as(study.path)

    expect(page.locator("#notices")).to_contain_text("show: CSP width within 2 to 10 mm (4.0 mm).")
    page.get_by_role("link", name="Review what they show").click()
    sign_review(page, "Accept and sign")
    assert (study.detail["width_mm"], study.detail["flags"]) == (4, [])


def test_a_caliper_placed_after_a_rejection_signs_no_rejected_value(console, pacs, open_as):
    study = StudyDriver(console, 1.6, 1.4)
    console.review(study.id, "rejected")
    page = open_as(study.path)
    click_button(page, "Place a new caliper")
    drag_across_image(page, 4j)
    sign_review(page, "Sign the correction")

    report = study.get_signed_report(pacs)
    assert get_numeric_values(report, CSP_WIDTH_CODE) == [pytest.approx(4, abs=0.15)]
    assert not get_numeric_values(report, HC_CODE)


def test_a_corrected_ellipse_changes_hc_and_age_in_the_verified_report(console, pacs, open_as):
    study = StudyDriver(console, 4)
    page = open_as(study.path)
    click_button(page, "Correct the head")
    scale_caliper(page, 1.1, "ofd_mm")
    scale_caliper(page, 1.1, "bpd_mm")
    expect(page.locator("#preview")).to_contain_text("Age from HC")
    sign_review(page, "Sign the correction")

    # The drawn head is 48.2 by 60.2 mm, so the corrected one has a perimeter of 187.9 mm: 21 weeks.
    report = study.get_signed_report(pacs)
    assert get_displayed_value(page, "bpd_mm") == pytest.approx(53, abs=0.3)
    assert get_numeric_values(report, HC_CODE) == [pytest.approx(187.9, abs=1)]
    expect(page.locator("[data-measurement=gestational_age_weeks]")).to_contain_text("21+")


def test_the_reject_dialog_says_what_each_destination_keeps(console, pacs, open_as):
    study = StudyDriver(console, 4)
    page = open_as(study.path)
    sign_review(page, "Reject")

    (prompt,) = page.prompts
    assert f"{pacs.destination['name']} keeps what it was sent" in prompt and "withdrawn" not in prompt
    assert study.get_signed_report(pacs) and not pacs.get_datasets("rejection", study.uid)


def test_a_correction_overrules_a_flagged_late_image_only_once_confirmed(console, open_as):
    study = StudyDriver(console, 4)
    console.review(study.id, "accepted")
    page = open_as(study.path)
    scale_caliper(page, 1.1)
    study.add_images(12)

    page.accepts_prompts = False
    with page.expect_event("dialog"):
        click_button(page, "Sign the correction")
    expect(page.locator("#notices")).to_contain_text("CSP enlarged")
    assert "CSP enlarged" in page.prompts[0]
    assert (study.detail["review"], study.detail["needs_review"]) == ("accepted", True)

    page.accepts_prompts = True
    sign_review(page, "Sign the correction")
    expect(page.locator("#journal")).to_contain_text("Signed without a later result")
    assert (study.detail["review"], study.detail["needs_review"]) == ("corrected", False)


def test_next_study_shows_each_waiting_study_once(browser, tmp_path):
    with (
        ConsoleHarness(tmp_path, web={"port": find_free_port()}) as console,
        open_page(browser, console) as page,
    ):
        for width_mm in (4, 12, 12, 12):
            console.receive(width_mm)
        page.goto("/studies/3")
        for study_id in (4, 2, 1):
            page.get_by_role("link", name="Next study").click()
            expect(page).to_have_title(f"Study {study_id} · cavum")
        expect(page.get_by_role("link", name="Next study")).to_have_count(0)


def test_live_updates_continue_and_keep_a_text_selection(console, open_as):
    StudyDriver(console, 4, PatientName="Selected^Sue")
    page = open_as("/?q=selected")
    page.locator("tr[data-study] .name").select_text()
    StudyDriver(console, 4, PatientName="Selected^Tia")
    advance_to_next_poll(page)

    expect(page.locator("tr[data-study] .name")).to_have_text(["Selected, Tia", "Selected, Sue"])
    assert page.evaluate("getSelection().toString()") == "Selected, Sue"


def test_undo_and_back_keep_the_comment(console, open_as):
    page = open_as(StudyDriver(console, 4).path)
    page.get_by_label("Comment").fill("Discussed with the parents")
    scale_caliper(page, 2)
    click_button(page, "Undo")
    expect(page.locator("[data-name=csp_width_mm]")).to_contain_text("4.0 mm")
    expect(page.get_by_label("Comment")).to_have_value("Discussed with the parents")

    page.get_by_role("link", name="Worklist").click()
    page.go_back()
    expect(page.get_by_label("Comment")).to_have_value("Discussed with the parents")


def test_a_reversed_date_range_shows_an_error(open_as):
    page = open_as("/?until=2026-03-01")
    page.get_by_role("textbox", name="From").fill("2026-03-02")
    expect(page.locator("#filter-error")).to_contain_text("2026-03-02, is after the last, 2026-03-01")
    page.get_by_role("textbox", name="From").fill("2026-02-02")
    expect(page.locator("#filter-error")).to_be_hidden()


def test_search_finds_names_without_diacritics_and_the_displayed_date(console, open_as):
    queries = {
        "Sørensen": "sorensen",
        "Wałęsa": "walesa",
        "Đặng": "dang",
        "Yıldız": "yildiz",
        "O'Brien": "obrien",
    }
    for day, name in enumerate(queries, 1):
        console.receive(4, PatientName=name, StudyDate=f"2025110{day}", run_jobs=False)
    page = open_as("/")
    for name, query in queries.items():
        page.get_by_label("Search").fill(query)
        page.clock.fast_forward(300)
        expect(page.locator("tr[data-study] .name")).to_have_text([format_person_name(name)])

    displayed_date = page.locator("tr[data-study] .nowrap").inner_text()
    page.goto(f"/?q={displayed_date}")
    expect(page.locator("tr[data-study] .name")).to_have_text(["O'Brien"])


def test_an_upright_tablet_shows_the_result_and_the_state_and_scrolls_over_the_image(console, open_as):
    study = StudyDriver(
        console, 12, 4, PatientName="Wolfeschlegelsteinhausen^Alexandra", AccessionNumber="A" * 16
    )
    page = open_as("/", viewport={"width": 768, "height": 1024}, has_touch=True)
    expect(page.locator(f"tr[data-study='{study.id}'] .state")).to_be_in_viewport(ratio=1)
    page.goto(study.path)
    expect(page.locator("#result")).to_be_in_viewport(ratio=1)
    devtools = page.context.new_cdp_session(page)

    def swipe_up(start):
        for step in range(6):
            points = [{"x": start.real, "y": start.imag - 20 * step}]
            event_type = "touchMove" if step else "touchStart"
            devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
        devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe_up(get_centre(page.locator("figure:visible [data-name=csp_width_mm] .handle").first))
    expect(page.locator("#preview")).to_contain_text("placed by the reviewer")
    assert page.evaluate("scrollY") == 0
    swipe_up(get_centre(page.locator("figure:visible image")) - 150)
    assert page.evaluate("scrollY") > 0


def test_signing_an_absent_csp_on_a_held_result_keeps_the_flag(console, pacs, open_as):
    study = StudyDriver(console, 0, StudyDescription="HELD")
    assert study.detail["state"] == "waiting"
    page = open_as(study.path)
    click_button(page, "CSP absent")
    sign_review(page, "Sign the correction")

    expect(page.locator("#result .badge")).to_have_text(["CSP absent"])
    assert study.get_signed_report(pacs) and len(pacs.get_datasets("sr", study.uid)) == 1
    detail = study.detail
    assert (detail["category"], detail["flagged"], detail["needs_review"]) == ("absent", True, False)


def test_a_reviewer_chooses_the_deciding_image_and_discards_a_measurement(console, open_as):
    study = StudyDriver(console, 1.4, 4)
    page = open_as(study.path)
    page.get_by_role("button", name="4.0 mm").click()
    click_button(page, "Use this image")
    page.get_by_label("Discard a measurement").select_option("csp_length_mm")
    expect(page.locator("#preview")).to_contain_text("CSP length: 8.0 mm → not reported")
    sign_review(page, "Sign the correction")

    assert (study.detail["width_mm"], study.detail["flags"]) == (4, [])
    expect(page.locator("[data-measurement=csp_length_mm]")).to_have_count(0)


def test_a_reviewer_measures_a_skipped_image(console, pacs, open_as):
    study = StudyDriver(console, BLANK_IMAGE)
    page = open_as(study.path)
    click_button(page, "Measure")
    click_button(page, "Outline the head")
    drag_across_image(page, 60)
    click_button(page, "Place a new caliper")
    drag_across_image(page, 11j)
    sign_review(page, "Sign the correction")

    assert get_displayed_value(page, "bpd_mm") == pytest.approx(48, abs=0.3)
    assert get_numeric_values(study.get_signed_report(pacs), CSP_WIDTH_CODE) == [pytest.approx(11, abs=0.15)]
    assert study.detail["category"] == "enlarged"
