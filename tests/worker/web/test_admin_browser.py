"""The administrator's pages in Chromium. The jobs run in the test's process, on request."""

import json
import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import select, update

from models.findings import Findings
from tests.browser import launch_browser, open_page
from tests.console import ConsoleHarness, OffsetAnalyser
from tests.oidc_provider import CLIENT, OidcProvider
from tests.servers import Pacs, find_free_port
from worker.auth import invitations
from worker.db import Delivery, DestinationState, Heartbeat, Output, Study, now
from worker.db.tables.replays import Replay

PASSWORD = "correct horse battery"


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_console(browser, tmp_path, monkeypatch):
    """Yield a function that takes destinations and settings, and returns a harness and an admin's page."""
    monkeypatch.setattr("worker.db.heartbeats.HEARTBEAT_TIMEOUT", timedelta(hours=1))
    with ExitStack() as stack:

        def open_console(*destinations, log_in=True, web=None, **settings):
            web = {"port": find_free_port()} | (web or {})
            console = stack.enter_context(ConsoleHarness(tmp_path, *destinations, web=web, **settings))
            with console.database.write() as session:
                for role in ("listener", "worker", "delivery"):
                    session.add(Heartbeat(name=role, role=role, host="test", pid=1))
            return console, stack.enter_context(open_page(browser, console, log_in))

        yield open_console


def update_rows(console, table, **values):
    with console.database.write() as session:
        session.execute(update(table).values(**values))


def retry_deliveries(console, expire=False):
    """Skip the backoff. With `expire`, make every delivery and replay older than `retry_days`."""
    age = timedelta(days=console.settings.retry_days + 1 if expire else 0)
    with console.database.write() as session:
        for row in (*session.scalars(select(Delivery)), *session.scalars(select(Replay))):
            row.created_at -= age
    for table in (Delivery, DestinationState):
        update_rows(console, table, due_at=now())
    console.run_jobs()


def assert_no_success_status(page):
    expect(page.locator("#health .success, #destinations .delivered")).to_have_count(0)


def test_a_pacs_that_associates_but_stores_nothing_is_shown_with_the_cause(open_console):
    release_event = threading.Event()
    behaviours = {
        "full": (lambda dataset, event: 0xA700, "0xA700"),
        "aborting": (lambda dataset, event: event.assoc.abort() or 0, "aborted"),
        "hanging": (lambda dataset, event: release_event.wait(30) and 0, "timeout_s"),
    }
    with ExitStack() as stack:
        archives = [stack.enter_context(Pacs(name)) for name in behaviours]
        stack.callback(release_event.set)
        for archive, (get_status, _) in zip(archives, behaviours.values(), strict=True):
            archive.get_store_status = get_status
        archives[-1].destination["timeout_s"] = 0.5
        console, page = open_console(*(archive.destination | {"outputs": ["sr"]} for archive in archives))
        console.receive(4, run_jobs=False)
        while not console.list_rows(Delivery):
            console.run_due_jobs_once()
        page.goto("/operations")
        page.locator("#destinations tr", has_text="full").get_by_role("button", name="Echo").click()
        expect(page.locator("#toast")).to_contain_text("Answered in")

    assert_no_success_status(page)
    for name, (_, cause) in behaviours.items():
        for rows in ("#health .notice", "#destinations tr", "#failures tr"):
            expect(page.locator(rows, has_text=name)).to_contain_text(cause, ignore_case=True)


def test_an_echo_updates_the_destination_and_the_banner(open_console, pacs):
    console, page = open_console(pacs.destination)
    console.receive(4)
    page.goto("/operations")
    expect(page.locator("#health .success")).to_be_visible()

    pacs.stop()
    page.get_by_role("button", name="Echo").click()
    expect(page.locator("#destinations")).to_contain_text("Not answering")
    assert_no_success_status(page)
    expect(page.locator("#health")).not_to_contain_text("retried")

    pacs.start()
    page.get_by_role("button", name="Echo").click()
    expect(page.locator("#destinations .delivered")).to_have_text("Up")
    expect(page.locator("#health .success")).to_be_visible()


def test_the_banner_shows_a_refused_report_and_no_retry_for_an_expired_delivery(open_console):
    with Pacs(unsupported_kinds=["sr"]) as pacs:
        console, page = open_console(pacs.destination)
        console.receive(4)
    page.goto("/operations")
    expect(page.locator("#health")).to_contain_text("pacs refused part of the latest result: sr refused")
    assert_no_success_status(page)

    console.receive(4)
    page.reload()
    expect(page.locator("#health")).to_contain_text("retried automatically: 1")
    retry_deliveries(console, expire=True)
    page.reload()
    expect(page.locator("#health")).to_contain_text("Failed deliveries to pacs")
    expect(page.locator("#health")).not_to_contain_text("retried automatically")


def test_a_replay_follows_its_delivery_after_it_has_finished(open_console, pacs):
    console, page = open_console(pacs.destination)
    study_id = console.receive(4)
    pacs.stop()
    page.goto(f"/replays/{console.replay(studies=[str(study_id)], model='second')['id']}")
    expect(page.locator("#progress")).to_have_text("Waiting for a destination")
    expect(page.locator("#items")).to_contain_text("has not taken it yet")

    retry_deliveries(console, expire=True)
    expect(page.locator("#progress")).to_have_text("Finished, with failures")
    expect(page.locator("#items")).to_contain_text("not sent to pacs (retries stopped")

    pacs.start()
    console.create_user_client().post(f"/api/deliveries/{console.list_rows(Delivery)[-1].id}/retry")
    retry_deliveries(console)
    page.reload()
    expect(page.locator("#progress")).to_have_text("Finished")
    expect(page.locator("#items")).to_contain_text("Revision 2: sent to pacs")


def test_a_replay_that_cannot_fetch_its_images_says_why(open_console, pacs):
    console, page = open_console(pacs.destination)
    study_id = console.receive(4)
    console.remove_images()
    pacs.stop()
    page.goto(f"/replays/{console.replay(studies=[str(study_id)])['id']}")

    for selector in ("#replay > .notice", "#items"):
        expect(page.locator(selector)).to_contain_text("pacs: no connection")


def test_a_model_of_another_task_is_refused(open_console, pacs):
    console, page = open_console(pacs.destination)
    manifest_path = console.settings.model_directories[0] / "second" / "manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"task": "fetal-sagittal"}))
    study_id = console.receive(4)
    message = "second is for the task fetal-sagittal"

    page.goto("/replays?action=analyse&model=second&send=on")
    expect(page.get_by_role("alert").first).to_contain_text(message)
    expect(page.get_by_role("button", name="Start the replay")).to_have_count(0)
    body = {"studies": [str(study_id)], "model": "second"}
    assert message in console.create_user_client().post("/api/replays", json=body).json()["detail"]
    console.run_jobs()
    assert len(pacs.get_datasets("sr")) == 1


def test_a_comparison_counts_a_study_that_is_no_longer_reported_as_changed(open_console, monkeypatch):
    console, page = open_console()
    console.receive(4, PatientName="Kept^Kim")
    console.receive(8, PatientName="Lost^Lee")
    console.receive(8, mm_per_pixel=None, PatientName="Uncalibrated^Una")
    build_findings = OffsetAnalyser.build_findings

    def recognise_narrow_widths_only(analyser, image):
        findings = build_findings(analyser, image)
        is_recognised = findings.measurements.get("csp_width_mm", 99) < 6
        return findings if is_recognised else Findings("not-applicable", "no fetal head")

    monkeypatch.setattr(OffsetAnalyser, "build_findings", recognise_narrow_widths_only)
    page.goto(f"/replays/{console.replay(selection={}, action='compare', model='second')['id']}")

    for label, value in {
        "Changed category": "2",
        "No longer reported": "2",
        "over 1 study": "1.00 mm",
    }.items():
        expect(page.locator("#agreement .card", has_text=label).locator("dd")).to_have_text(value)
    expect(page.locator("#items .urgent")).to_contain_text(["Nothing to report"] * 2)


def test_start_replays_only_the_previewed_studies(open_console):
    console, page = open_console()
    console.receive(4)
    page.goto("/replays?action=compare")
    console.receive(4)
    page.get_by_role("button", name="Start the replay").click()
    expect(page.locator("#replay progress")).to_have_attribute("max", "1")

    console.create_user_client().get("/studies/1")
    page.goto("/replays?action=compare&view=unread")
    update_rows(console, Study, read_at=None)
    page.get_by_role("button", name="Start the replay").click()
    expect(page.locator("#toast")).to_contain_text("changed since the preview")


def test_the_preview_of_a_resend_excludes_results_that_retention_removed(open_console, pacs):
    console, page = open_console(pacs.destination)
    console.receive(4)
    update_rows(console, Output, path=None)
    page.goto("/replays?action=resend")

    for text in ("Nothing will be sent", "Fail: retention has removed", "results of 1 of them"):
        expect(page.locator("#dry-run")).to_contain_text(text)


@pytest.mark.parametrize(("path", "field"), [("/replays", "q"), ("/audit", "patient")])
def test_a_reversed_date_range_keeps_the_form_values(open_console, path, field):
    _, page = open_console()
    page.goto(path)
    values = {field: 'Doe "J"', "since": "2026-03-02", "until": "2026-03-01"}
    for name, value in values.items():
        page.fill(f"[name={name}]", value)
    page.press(f"[name={field}]", "Enter")

    expect(page.locator("main [role=alert]")).to_contain_text("is after the last")
    assert {name: page.input_value(f"[name={name}]") for name in values} == values


def test_no_admin_page_scrolls_horizontally_on_a_phone(open_console):
    with Pacs(unsupported_kinds=["sr"]) as pacs:
        console, page = open_console(pacs.destination)
        console.receive(4, PatientName="Wolfeschlegelsteinhausenbergerdorff" * 2, PatientID="1" * 64)
        console.replay(selection={}, model="second", send=True)
    console.create_token_client("monitor")
    page.set_viewport_size({"width": 360, "height": 740})
    overflow_script = """() => [document.documentElement, ...document.querySelectorAll(".card")]
        .filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.outerHTML)"""

    for path in ("operations", "replays?action=compare", "replays/1", "access", "audit", "erasure?study=1"):
        assert page.goto(f"/{path}").ok
        assert page.evaluate(overflow_script) == [], path


def test_a_role_and_a_full_name_change_only_on_save(open_console):
    console, page = open_console()
    viewer = console.create_user_client("viewer", "bob")
    page.goto("/access")
    page.get_by_label("Role of bob").select_option("admin")
    page.get_by_label("Full name of bob").fill("Robert Müller")
    assert viewer.get("/audit").status_code == 403

    page.locator("#users tr", has_text="bob").get_by_role("button", name="Save").click()
    expect(page.locator("#toast")).to_have_text("Done.")
    assert "Robert Müller" in viewer.get("/audit").text
    changes = [entry["detail"] for entry in viewer.get("/api/audit?actor=demo").json()]
    assert changes[0] == "bob, admin, full name from Test bob to Robert Müller"


def test_the_audit_trail_answers_who_saw_a_patient_and_erasure_removes_the_name(open_console):
    console, page = open_console()
    study_id = console.receive(4, 5, 6, PatientName="Müller^Anna", PatientID="P77")
    console.receive(4)
    page.goto(f"/studies/{study_id}", wait_until="networkidle")
    page.goto("/audit?patient=MULLER&actor=Demo")
    expect(page.locator("#entries tbody tr")).to_contain_text(["Viewed study"])
    expect(page.locator("#entries tbody tr")).to_have_count(1)
    expect(page.get_by_role("link", name="Müller, Anna")).to_have_attribute("href", f"/studies/{study_id}")

    page.goto("/erasure")
    page.get_by_label("Patient ID").fill("P77")
    page.get_by_role("button", name="Show what would be erased").click()
    expect(page.locator("#erasure")).to_contain_text("Müller, Anna")
    page.get_by_role("button", name="Erase permanently").click()
    expect(page.locator("#entries")).to_contain_text("Erased")
    assert "muller" not in page.locator("main").inner_text().lower()
    assert [study.patient_id for study in console.list_rows(Study)] == ["P1"]


@pytest.fixture
def single_sign_on(open_console, tmp_path):
    port = find_free_port()
    with OidcProvider(tmp_path / "provider", [f"http://127.0.0.1:{port}/login/sso/callback"]) as provider:
        roles = {"admin": "pacs-admins", "reviewer": ["fetal-medicine"]}
        oidc = CLIENT | {"issuer": provider.issuer, "roles": roles}
        yield provider, *open_console(log_in=False, web={"port": port, "oidc": oidc})


def sign_on(page, account_id):
    page.get_by_role("link", name="Continue with single sign-on").click()
    page.get_by_label("Account").fill(account_id)
    page.get_by_role("button", name="Sign in").click()


def test_single_sign_on_maps_groups_to_roles_and_keeps_local_accounts(single_sign_on):
    provider, console, page = single_sign_on
    fields = {"name": "ann", "password": PASSWORD, "again": PASSWORD}
    console.create_anonymous_client().post(invitations.create_first_admin_url(console.settings), data=fields)
    provider.set_account("ann", name="Ann^Lee", groups=["staff", "fetal-medicine", "pacs-admins"])
    page.goto("/operations")
    sign_on(page, "ann")
    expect(page.locator("h1")).to_have_text("Operations")
    expect(page.locator("header")).to_contain_text("Ann Lee admin")
    accounts = {user["name"]: user["single_sign_on"] for user in page.request.get("/api/users").json()}
    assert accounts == {"ann": False, "ann.sso": True}

    # After a logout the provider asks again, though its own session is still open.
    provider.set_account("ann", name="Ann Lee", groups="fetal-medicine")
    page.get_by_role("button", name="Log out").click()
    sign_on(page, "ann")
    expect(page.locator("header")).to_contain_text("Ann Lee reviewer")

    provider.set_account("ann", groups=["staff"])
    page.goto("/login/sso")
    expect(page.get_by_role("alert").first).to_contain_text("no access")
    assert page.request.get("/api/studies").status == 401

    page.context.clear_cookies()
    sign_on(page, "unknown")
    expect(page.get_by_role("alert").first).to_contain_text("access_denied")

    provider.stop()
    page.get_by_text("Use a local account").click()
    page.get_by_label("Name").fill("ann")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator("header")).to_contain_text("ann admin")

    page.goto("/account")
    for name, value in {"old": PASSWORD, "new": PASSWORD + "1", "again": PASSWORD + "2"}.items():
        page.fill(f"[name={name}]", value)
    page.get_by_role("button", name="Change it").click()
    expect(page.locator("#toast")).to_contain_text("differ")
