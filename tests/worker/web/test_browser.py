"""Chromium on a real `cavum serve`, with the shipped models and Orthanc as the PACS."""

import json
import re
import subprocess
from itertools import combinations, count

import pytest
from playwright.sync_api import expect
from pydicom.uid import generate_uid

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.browser import drag_pointer, get_centre, get_displayed_value, launch_browser
from tests.console import SPECIAL_CHARACTER_NAMES
from tests.dicom_files import get_numeric_values, get_report_text, iterate_content_items, save_dataset
from tests.servers import RESULT_CLASSES, Service, run_storescu, wait_until
from tests.validators import run_dciodvfy
from training.simulator import simulate_fetal_head, simulate_non_head
from worker.formatting.text import format_person_name

PASSWORD, CSP_WIDTH_CODE, OTHER_ENGINE = "correct horse battery", "103355008", "ac-fcn-asm"
PATIENT_COUNTER = count(1)
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def service(tmp_path_factory, orthanc):
    with Service(
        tmp_path_factory.mktemp("console"),
        destinations=[orthanc.destination | {"rejection_notes": True}],
        routes=[{"name": "quick", "quiet_s": 0.2, "not_visualised_s": 0.2}],
    ) as service:
        yield service


@pytest.fixture(scope="module")
def admin_context(service):
    """Yield a context that is logged in as the first admin, by the link that the service printed."""
    with launch_browser() as browser:
        context = browser.new_context(base_url=service.url, viewport={"width": 1440, "height": 900})
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.goto(re.search(r"http\S+/login/\S+", service.log)[0])
        for name, value in {
            "name": "ann",
            "full_name": "Ann Admin",
            "password": PASSWORD,
            "again": PASSWORD,
        }.items():
            page.fill(f"[name={name}]", value)
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_text("No studies yet")).to_be_visible()
        page.close()
        yield context


@pytest.fixture
def page(admin_context):
    page, page_errors = admin_context.new_page(), []
    page.on("pageerror", page_errors.append)
    page.on(
        "console",
        lambda message: "Content Security Policy" in message.text and page_errors.append(message.text),
    )
    page.on(
        "dialog",
        lambda dialog: page_errors.append(dialog.message) if dialog.type == "alert" else dialog.accept(),
    )
    page.goto("/")
    yield page
    page.close()
    assert not page_errors


def send_study(service, name, *images):
    uid, patient = generate_uid(), f"P{next(PATIENT_COUNTER)}"
    header = {
        "StudyInstanceUID": uid,
        "PatientName": name,
        "PatientID": patient,
        "StudyDescription": name[:60],
    }
    datasets = (
        build_ultrasound_instance(image.pixels, image.mm_per_pixel, InstanceNumber=instance_number, **header)
        for instance_number, image in enumerate(images, 1)
    )
    run_storescu(
        service.port,
        [save_dataset(dataset, service.directory / f"{dataset.SOPInstanceUID}.dcm") for dataset in datasets],
    )
    return uid


def locate_row(page, name):
    return page.locator("tr[data-study]", has_text=format_person_name(name))


def wait_for_stored_results(orthanc, study_uid, kind, min_count):
    def find_results():
        return [
            dataset
            for dataset in orthanc.download_datasets(study_uid)
            if dataset.SOPClassUID == RESULT_CLASSES[kind]
        ]

    wait_until(lambda: len(find_results()) >= min_count)
    return find_results()


def has_overlap(first_box, second_box):
    axes = ("x", "width"), ("y", "height")
    return all(
        first_box[origin] < second_box[origin] + second_box[size]
        and second_box[origin] < first_box[origin] + first_box[size]
        for origin, size in axes
    )


def test_from_c_store_through_correction_and_replay_to_orthanc(page, service, orthanc, tmp_path):
    uid = send_study(
        service, "Journey^Jo", simulate_fetal_head(1, csp_width_mm=6, hc_mm=240), simulate_non_head(2)
    )
    expect(locate_row(page, "Journey^Jo")).to_contain_text("Delivered")
    locate_row(page, "Journey^Jo").locator(".number").click()
    expect(page.locator("#skipped-images")).to_contain_text("Image 2")
    measured_mm = get_displayed_value(page)
    assert measured_mm == pytest.approx(6, abs=1)
    (automatic_report,) = wait_for_stored_results(orthanc, uid, "sr", 1)
    original_uids = {stored_dataset.SOPInstanceUID for stored_dataset in orthanc.download_datasets(uid)}

    page.keyboard.press("a")
    expect(page.locator("[data-name=ofd_mm]")).to_contain_text("OFD")
    labels = [label.bounding_box() for label in page.locator(".caliper text").all()]
    assert len(labels) >= 4 and not any(has_overlap(*pair) for pair in combinations(labels, 2))
    page.keyboard.press("a")

    caliper, outline = page.locator("[data-name=csp_width_mm]"), page.locator("[data-structure=csp]")
    for key, overlay in (("c", caliper), ("o", outline)):
        page.keyboard.press(key)
        expect(overlay).to_be_hidden()
        page.keyboard.press(key)
        expect(overlay).to_be_visible()

    page.get_by_role("button", name="Zoom in").click()
    start, end = map(get_centre, caliper.locator(".handle").all())
    drag_pointer(page, end, end + (end - start))
    expect(page.locator("#preview")).to_contain_text("CSP enlarged")
    dragged_mm = float(caliper.locator("text").text_content().split()[0])
    page.get_by_role("button", name="Sign the correction").click()
    expect(page.locator("#verification")).to_contain_text("Corrected by Ann Admin")
    assert get_displayed_value(page) == dragged_mm == pytest.approx(2 * measured_mm, abs=0.15)

    (signed_report,) = (
        stored_dataset
        for stored_dataset in wait_for_stored_results(orthanc, uid, "sr", 2)
        if stored_dataset.VerificationFlag == "VERIFIED"
    )
    assert pytest.approx(dragged_mm, abs=0.051) in get_numeric_values(signed_report, CSP_WIDTH_CODE)
    assert "Ann Admin" in str(signed_report.VerifyingObserverSequence[0])
    assert automatic_report.SOPInstanceUID in str(signed_report.PredecessorDocumentsSequence[0])
    (note,) = wait_for_stored_results(orthanc, uid, "rejection", 1)
    assert {
        item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in iterate_content_items(note)
    } == original_uids
    assert len(wait_for_stored_results(orthanc, uid, "capture", 2)) == 2

    study_page = page.url
    for replace_reviewed, outcome in (
        (False, "A reviewer has corrected its result"),
        (True, "sent to orthanc"),
    ):
        page.goto(study_page)
        page.select_option("#replay select", f"fetal-axial-{OTHER_ENGINE}")
        page.get_by_label("Replace the reviewed result").set_checked(replace_reviewed)
        page.get_by_role("button", name="Analyse again and send").click()
        expect(page.locator("#progress")).to_have_text("Finished")
        expect(page.locator("main")).to_contain_text(outcome)

    earlier_uids = automatic_report.SOPInstanceUID, signed_report.SOPInstanceUID
    (replayed_report,) = (
        stored_dataset
        for stored_dataset in wait_for_stored_results(orthanc, uid, "sr", 3)
        if stored_dataset.SOPInstanceUID not in earlier_uids
    )
    assert OTHER_ENGINE in get_report_text(replayed_report) and signed_report.SOPInstanceUID in str(
        replayed_report.PredecessorDocumentsSequence[0]
    )
    for dataset in (signed_report, note, replayed_report):
        assert not run_dciodvfy(save_dataset(dataset, tmp_path / "result.dcm"))


def test_a_caliper_can_be_placed_where_the_model_found_no_csp(page, service):
    send_study(service, "Unseen^Una", simulate_fetal_head(6, hc_mm=200, absent=True))
    expect(locate_row(page, "Unseen^Una")).to_contain_text("Delivered")
    locate_row(page, "Unseen^Una").get_by_role("link").click()

    head_centre = get_centre(page.locator("[data-structure=head]"))
    for button_name in ("Undo", "Sign the correction"):
        page.get_by_role("button", name="Place a new caliper").click()
        drag_pointer(page, head_centre, head_centre + 25j)
        page.locator("[data-name=csp_width_mm] .handle").last.press("ArrowDown")
        expect(page.locator("#preview")).to_contain_text("CSP width: not reported →")
        page.get_by_role("button", name=button_name).click()
    expect(page.locator("#result")).to_contain_text("placed by the reviewer")

    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#result")).to_contain_text("do not use its measurements")
    assert " mm" not in page.locator("#workspace").inner_text()


def test_names_are_escaped_on_every_page(page, service):
    image = simulate_fetal_head(1, csp_width_mm=4, hc_mm=180)
    uids = [send_study(service, name, image) for name in SPECIAL_CHARACTER_NAMES]
    service.wait_until_idle()
    page.goto("/replays?action=compare")
    for name in SPECIAL_CHARACTER_NAMES:
        expect(page.locator("#dry-run")).to_contain_text(format_person_name(name))
    page.get_by_role("button", name="Start the replay").click()
    expect(page.locator("#progress")).to_have_text("Finished")
    for name in SPECIAL_CHARACTER_NAMES:
        expect(page.locator("main")).to_contain_text(format_person_name(name))

    for name, uid in zip(SPECIAL_CHARACTER_NAMES, uids, strict=True):
        page.goto("/")
        page.get_by_label("Search").fill(name)
        expect(page.locator("tr[data-study] .name")).to_have_text([format_person_name(name)])
        page.goto(f"/studies/{uid}")
        expect(page.locator("h1")).to_have_text(format_person_name(name))
    page.goto("/audit")
    expect(page.locator("main")).to_contain_text(SPECIAL_CHARACTER_NAMES[0])


def test_an_admin_can_echo_and_invite_and_sees_validation_errors(page, admin_context):
    page.goto("/operations")
    page.get_by_role("button", name="Echo").click()
    expect(page.locator("#toast")).to_contain_text("Answered in")

    page.goto("/access")
    for name in ("no spaces", "bob"):
        page.fill("#new-user [name=name]", name)
        page.fill("#new-user [name=full_name]", "Bob <b>Viewer</b>")
        page.get_by_role("button", name="Invite").click()
        expect(page.locator("#toast" if " " in name else "#users")).to_contain_text(name)

    invitee_page = admin_context.browser.new_page()
    invitee_page.goto(page.locator("#secret input").input_value())
    for name in ("password", "again"):
        invitee_page.fill(f"[name={name}]", PASSWORD)
    invitee_page.get_by_role("button", name="Start").click()
    expect(invitee_page.locator("header")).to_contain_text("Bob <b>Viewer</b> viewer")
    invitee_page.get_by_role("button", name="Log out").click()
    expect(invitee_page.get_by_role("button", name="Log in")).to_be_visible()
    invitee_page.close()


def test_status_replay_and_forget_work_on_a_running_service(service):
    uid = send_study(service, "[bold]Command^Line", simulate_fetal_head(1, csp_width_mm=4, hc_mm=180))
    service.wait_until_idle()

    status = service.run_command("status")
    assert status.returncode == 0 and "orthanc" in status.stdout and "Command" not in status.stdout
    replay_process = service.run_command("replay", uid, "--engine", OTHER_ENGINE, "--json")
    (item,) = json.loads(replay_process.stdout)["items"]
    assert item["outcome"] == "revision 2: sent to orthanc" and item["study"]["engine"] == OTHER_ENGINE

    assert service.run_command("forget", "--patient-id", item["study"]["patient_id"], "--yes").returncode == 0
    grep_command = [
        "grep",
        "--recursive",
        "--ignore-case",
        "--fixed-strings",
        "[bold]Command",
        service.settings.data_dir,
    ]
    assert subprocess.run(grep_command, capture_output=True).returncode == 1
