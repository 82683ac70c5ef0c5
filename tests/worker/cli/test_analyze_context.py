import json

from typer.testing import CliRunner

from tests.dicom_files import FakeAnalyser, save_dataset, write_head_file
from tests.scanner_reports import LMP, LMP_AT_22_WEEKS, build_date, build_fetus, build_scanner_report
from worker.cli.main import app


def test_analyze_reads_the_scanners_report_and_the_sites_chart(tmp_path, monkeypatch):
    monkeypatch.setattr("worker.pipeline.analysis.load_analysers", lambda *_: [FakeAnalyser()])
    (exam := tmp_path / "exam").mkdir()
    identity = {"StudyInstanceUID": "1.2.3", "PatientID": "P1"}
    write_head_file(exam / "head.dcm", **identity)
    report = build_scanner_report(build_fetus(), summary=[build_date(LMP, LMP_AT_22_WEEKS)], **identity)
    save_dataset(report, exam / "report.dcm")
    (tmp_path / "hc.csv").write_text("age_weeks,mean_mm,sd_mm\n20,150,5\n24,190,5\n")
    (config := tmp_path / "cavum.toml").write_text('[reporting.charts]\nhc_mm = { file = "hc.csv" }\n')

    def run_analyze(*options):
        return CliRunner().invoke(app, ["analyze", str(exam), *options], catch_exceptions=False).stdout

    (study,) = json.loads(run_analyze("--json"))["studies"]
    assert (study["flags"], study["gestational_age"]) == (
        ["head-small"],
        {"days": 154, "source": "scanner-report"},
    )
    text = " ".join(run_analyze("--config", str(config)).split())
    assert "expected 170.0 mm (hc)" in text and "Head small" not in text
