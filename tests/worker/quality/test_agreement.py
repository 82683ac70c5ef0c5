import json
from datetime import date

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.browser import launch_browser, open_page
from tests.console import ConsoleHarness
from tests.dicom_files import FakeAnalyser, draw_head, save_dataset
from tests.scanner_reports import build_fetus, build_scanner_report
from tests.site_data import record_results, simulate_result
from worker.cli.main import app
from worker.quality.agreement import Pair, compute_statistics

SPREADSHEET_PATH = "/api/agreement/spreadsheet"


def record_two_scanners(console, generator, count=40):
    """Room 2's images are 4% too large. Return the results, whose accession numbers are A1, A2 and so on."""
    results = [
        simulate_result(generator, f"Room {room}", scale)
        for room, scale in ((1, 1), (2, 1.04))
        for _ in range(count)
    ]
    record_results(console.database, results)
    return results


def build_csv(results, offset_mm):
    widths = (result.conclusion.width_mm + offset_mm for result in results)
    rows = (f"A{number};{width:.2f}".replace(".", ",") for number, width in enumerate(widths, 1))
    return "\r\n".join(["Accession;CSP", *rows]).encode()


def test_the_statistics_equal_those_worked_by_hand():
    pairs = [Pair("", date.min, 0, "", value, 100) for value in (101, 102, 103, 104, 110, None)]
    statistics = compute_statistics("", "bpd_mm", pairs)

    # The differences' SD is sqrt(50 / 4), and t(0.975, 4) is 2.776.
    assert (statistics.count, statistics.unmeasured_count, statistics.bias, statistics.sd) == (5, 1, 4, 3.54)
    assert (statistics.limits, statistics.bias_interval) == ((-2.93, 10.93), (-0.39, 8.39))
    assert (statistics.median_difference, statistics.bias_percent, statistics.is_biased) == (3, 4, False)


def test_a_simulated_bias_in_one_of_two_scanners_is_recovered(tmp_path, database, generator):
    with ConsoleHarness(tmp_path, **database) as console:
        results = record_two_scanners(console, generator)
        client = console.create_user_client()
        (report,) = client.get("/api/agreement?measurement=hc_mm").json()
        (limited_report,) = client.get("/api/agreement?measurement=hc_mm&limit=10&until=2026-01-10").json()
        page = client.get("/quality/agreement").text
        for offset_mm in (1.0, 0.5):
            assert (
                client.post(SPREADSHEET_PATH, content=build_csv(results, offset_mm)).json()["problems"] == []
            )
        (spreadsheet_report,) = client.get("/api/agreement?reference=spreadsheet").json()
        client.delete(SPREADSHEET_PATH)
        assert client.get("/api/agreement?reference=spreadsheet").json() == []

    unbiased_scanner, biased_scanner = report["scanners"]
    assert (unbiased_scanner["bias_percent"], unbiased_scanner["is_biased"]) == (
        pytest.approx(0, abs=0.7),
        False,
    )
    assert (biased_scanner["bias_percent"], biased_scanner["is_biased"]) == (pytest.approx(4, abs=0.7), True)
    worst_case = report["worst_cases"][0]
    assert worst_case["scanner"] == "Room 2" and f'href="/studies/{worst_case["study_id"]}"' in page
    assert (
        [scanner["count"] for scanner in limited_report["scanners"]],
        limited_report["omitted_count"],
    ) == ([10, 8], 30)
    assert (spreadsheet_report["overall"]["count"], spreadsheet_report["overall"]["bias"]) == (80, -0.5)


def test_the_command_compares_a_spreadsheet_without_storing_it(console, generator, tmp_path):
    (tmp_path / "site.csv").write_bytes(
        build_csv(record_two_scanners(console, generator, 5), 0.5) + b"\r\nA99;4"
    )
    arguments = [
        "agreement",
        "--spreadsheet",
        str(tmp_path / "site.csv"),
        "--out",
        str(tmp_path / "report.html"),
    ]
    stdout = CliRunner().invoke(app, arguments).stdout

    assert "-0.50 to -0.50" in stdout and "Row 12: no study has this accession number" in stdout
    assert f'href="{console.settings.web.url}/studies/1"' in (tmp_path / "report.html").read_text()
    assert console.create_user_client().get("/api/agreement?reference=spreadsheet").json() == []


def test_a_directory_is_compared_with_the_scanners_reports_in_it(tmp_path, monkeypatch):
    monkeypatch.setattr("worker.pipeline.analysis.load_analysers", lambda *_: [FakeAnalyser()])
    for number, (station, mm_per_pixel) in enumerate([("ROOM1", 0.2), ("ROOM2", 0.21)] * 5):
        study = {"StudyInstanceUID": f"1.2.{number}", "PatientID": "P1"}
        image = build_ultrasound_instance(
            draw_head(), mm_per_pixel, StationName=station, AccessionNumber=f"A{number}", **study
        )
        save_dataset(image, tmp_path / f"image{number}.dcm")
        save_dataset(
            build_scanner_report(build_fetus(bpd_mm=48.2), **study), tmp_path / f"report{number}.dcm"
        )
    report_path = tmp_path / "report.html"
    arguments = ["agreement", str(tmp_path), "--measurement", "bpd_mm", "--json", "--out", str(report_path)]

    (report,) = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["reports"]
    assert [(row["scanner"], row["bias"]) for row in report["scanners"]] == [("ROOM1", 0), ("ROOM2", 2.4)]
    assert report["worst_cases"][0]["accession"] == "A9"
    assert report_path.read_text().count("data:image/jpeg") == 10 and report_path.stat().st_mode & 0o077 == 0


def test_dates_in_the_wrong_order_keep_the_form(console, generator):
    record_two_scanners(console, generator, 1)
    response = console.create_user_client().get("/quality/agreement?since=2026-02-01&until=2026-01-01")

    assert (
        response.status_code == 400 and 'value="2026-02-01"' in response.text and "is after" in response.text
    )


def test_an_administrator_imports_a_spreadsheet_in_the_browser(console, generator):
    content = build_csv(record_two_scanners(console, generator, 5), 0.5) + b"\r\nA1;<b>wide</b>"
    with launch_browser() as browser, open_page(browser, console) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto("/quality/agreement?reference=spreadsheet")
        page.set_input_files("[type=file]", {"name": "site.csv", "mimeType": "text/csv", "buffer": content})
        page.get_by_role("button", name="Import", exact=True).click()

        expect(page.locator("#import-summary")).to_contain_text(
            'Row 12, CSP: "<b>wide</b>" is not one number'
        )
        expect(page.locator(".plots circle")).to_have_count(10)
        for path in ("/quality/agreement", "/quality"):
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
