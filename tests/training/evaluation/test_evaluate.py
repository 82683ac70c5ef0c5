"""`cavum evaluate` and `cavum analyze` give the same results on the real test split."""

import json

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.analyser import Analyser
from models.registry import lookup
from tests import requirements
from tests.dicom_files import save_dataset
from training.data.loading import read_cases
from training.evaluation.axial_metrics import compute_metrics
from training.evaluation.metrics import compute_overlap, rasterise_outlines
from training.evaluation.perturbations import run_trials
from worker.cli.main import app


def run_cavum(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def read_csp_mask(directory, shape):
    for path in directory.glob("seg-*.dcm"):
        seg = pydicom.dcmread(path)
        for segment, mask in zip(seg.SegmentSequence, seg.pixel_array.reshape(-1, *shape), strict=True):
            if segment.TrackingID == "csp":
                assert "rectangles" in segment.SegmentDescription
                return mask > 0
    return np.zeros(shape, bool)


@pytest.mark.parametrize("engine", ["ca-unet", "ac-fcn-asm"])
def test_the_dicom_round_trip_gives_the_dice_and_widths_that_evaluation_does(tmp_path, engine):
    cases = [case for case in read_cases(requirements.require_shared_path("fetal")) if case.split == "test"]
    cases = [case for case in cases if case.shapes.get("csp")]
    paths = [
        save_dataset(build_ultrasound_instance(case.read(), case.mm_per_pixel), tmp_path / f"{number}.dcm")
        for number, case in enumerate(cases)
    ]
    studies = json.loads(run_cavum("analyze", *paths, "--engine", engine, "--json", "--out", tmp_path))[
        "studies"
    ]

    analyser = Analyser(lookup.find_bundle(engine=engine))
    outcomes = run_trials(analyser.analyse, cases, edits=False)
    dice_scores = []
    for case, study, (_, findings) in zip(cases, studies, outcomes, strict=True):
        shape = case.read().shape
        predicted_mask = read_csp_mask(tmp_path / study["study_uid"], shape)
        dice_scores.append(
            compute_overlap(predicted_mask, rasterise_outlines(case.shapes["csp"], shape)).dice
        )
        assert study["csp"].get("width_mm") == pytest.approx(
            findings.measurements.get("csp_width_mm"), abs=0.05
        )
    assert np.mean(dice_scores) == pytest.approx(compute_metrics(outcomes)["csp_dice"].value, abs=0.003)
    assert np.mean(dice_scores) >= 0.72


def test_the_command_writes_a_report_whose_intervals_contain_its_estimates(tmp_path, monkeypatch):
    monkeypatch.setattr("training.workflows.SIMULATED_CASE_COUNT", 4)
    output = run_cavum("evaluate", "--simulated", "fetal-head", "--out", tmp_path)
    estimates = json.loads((tmp_path / "figures.json").read_text())
    assert all(name.endswith("/simulated") for name in estimates)
    for metric in (
        "csp_dice",
        "csp_width_error_mm",
        "thalamus_dice",
        "f1_enlarged",
        "removed_not_visualised",
    ):
        name = f"{metric}/simulated"
        assert estimates[name]["low"] <= estimates[name]["value"] <= estimates[name]["high"]
        assert name in output
        assert name in (tmp_path / "report.md").read_text()
    assert {path.name for path in tmp_path.glob("*.png")} == {"agreement.png", "worst.png"}
