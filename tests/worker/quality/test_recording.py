"""The quality data that the service records for studies, from their arrival to their review."""

import csv
import io

from tests.dicom_files import save_dataset
from tests.scanner_reports import build_fetus, build_scanner_report
from worker.observability.metrics import REGISTRY

SCANNER = {"Manufacturer": "Acme", "ManufacturerModelName": "Echo 9", "StationName": "=ROOM1"}
SCANNER_NAME = "Acme Echo 9 (=ROOM1)"


def get_cases(console, reference, measurement):
    query = {"reference": reference, "measurement": measurement}
    reports = console.create_user_client().get("/api/agreement", params=query).json()
    cases = [case for report in reports for case in report["worst_cases"]]
    return [(case["fetus"], case["value"], case["reference_value"]) for case in cases]


def send_scanner_report(console, *fetuses):
    report = build_scanner_report(*fetuses, StudyInstanceUID="1.2.3", PatientID="P1")
    console.send_files(save_dataset(report, console.directory / "report.dcm"))
    console.run_jobs()


def test_a_scanners_report_that_comes_late_and_changes_nothing_is_still_compared(console):
    study_id = console.receive(4, StudyInstanceUID="1.2.3")
    send_scanner_report(console, build_fetus(hc_mm=171, bpd_mm=47))

    assert [revision["number"] for revision in console.get_study_detail(study_id)["revisions"]] == [1]
    assert get_cases(console, "scanner", "bpd_mm") == [("", 48.2, 47)]


def test_each_twin_is_compared_with_its_own_values(console):
    for label, mm_per_pixel in (("A", 0.2), ("B", 0.21)):
        console.receive(4, mm_per_pixel=mm_per_pixel, StudyInstanceUID="1.2.3", ImageComments=f"Twin {label}")
    send_scanner_report(console, build_fetus("1", bpd_mm=48), build_fetus("2", bpd_mm=50))

    assert get_cases(console, "scanner", "bpd_mm") == [("B", 50.6, 50), ("A", 48.2, 48)]


def test_a_correction_is_paired_with_the_models_value_and_a_replay_updates_a_spreadsheets_pair(console):
    corrected_id, replayed_id = console.receive(4), console.receive(4, AccessionNumber="A2")
    client = console.create_user_client()
    client.post("/api/agreement/spreadsheet", content=b"Accession,CSP\nA1,4.5\nA2,4.6")
    console.review(corrected_id, "corrected", 3)
    console.replay(studies=[str(corrected_id)], model="second", action="compare")
    console.replay(studies=[str(replayed_id)], model="second")
    console.review(replayed_id, "accepted")

    assert get_cases(console, "reviewer", "csp_width_mm") == [("", 4, 3)]
    assert get_cases(console, "spreadsheet", "csp_width_mm") == [("", 4, 4.5), ("", 5, 4.6)]
    assert client.get("/api/quality").json()["scanners"][0]["total"]["means"]["correction_rate"] == 0.5


def test_a_study_counts_once_in_the_metrics_of_its_scanner(console):
    study_id = console.receive(4, StationName="COUNTED", StudyInstanceUID="1.2.3")
    console.replay(studies=[str(study_id)], model="second")
    console.review(study_id, "accepted")
    console.review(study_id, "corrected", 3)

    assert REGISTRY.get_sample_value("cavum_results_total", {"category": "normal", "scanner": "COUNTED"}) == 1
    assert REGISTRY.get_sample_value("cavum_csp_width_mm_sum", {"scanner": "COUNTED"}) == 4


def test_the_csv_has_the_scanner_and_the_current_measurements(console):
    console.review(console.receive(4, LastMenstrualDate="20251012", **SCANNER), "corrected", 8.6)
    console.review(console.receive(4, **SCANNER), "rejected")
    content = console.create_user_client().get("/api/studies.csv").content.decode("utf-8-sig")

    corrected_row, rejected_row = sorted(csv.DictReader(io.StringIO(content)), key=lambda row: row["id"])
    expected = {"scanner": SCANNER_NAME, "flags": "csp-wide-for-size", "clinical_age_days": "140"}
    expected |= {"csp_width_mm": "8.6", "csp_width_z_score": "8.7", "bpd_mm": "48.2", "bpd_z_score": "-0.1"}
    assert {name: corrected_row[name] for name in expected} == expected
    assert (rejected_row["scanner"], rejected_row["csp_width_mm"], rejected_row["bpd_mm"]) == (
        SCANNER_NAME,
        "",
        "",
    )
