"""From a directory of labelled DICOM to a new bundle that serves results."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.registry import lookup
from tests import requirements
from tests.dicom_files import get_numeric_values, get_report_text, save_dataset
from tests.labelled_files import write_image, write_seg
from tests.servers import Service
from training.evaluation.metrics import rasterise_outlines
from training.simulator import simulate_fetal_head, simulate_levator_hiatus
from worker.cli.main import app

AREA = "42798000"
RECIPE = """
simulated = { fetal-head = 6, not-a-head = 6 }

[bundle]
name = "our-opening"
task = "opening"
engine = "ac-fcn-asm"
structures = { pelvic-opening = {} }
thresholds = { task = 0.5 }

[bundle.networks.segmenter]
architecture = "ac-fcn"
size = [48, 48]
maps = ["pelvic-opening"]
classes = ["task"]
options = { widths = [16, 16, 16, 16, 16], scores = 16, fold = 2, levels = 2 }

[[stages]]
network = "segmenter"
samples = "whole"
level = 0
steps = 260
batch = 12
learning_rate = 0.01
"""


def run_cavum(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def build_instance(image, **attributes):
    return build_ultrasound_instance(image.pixels, image.mm_per_pixel, **attributes)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    data, output_directory = tmp_path_factory.mktemp("labelled"), tmp_path_factory.mktemp("run")
    for seed in range(36):
        image = simulate_levator_hiatus(seed, area_cm2=15, style="held-out")
        source = build_instance(image, PatientID=str(seed))
        save_dataset(source, data / f"{seed}.dcm")
        mask = rasterise_outlines(image.shapes.values(), image.pixels.shape)
        write_seg(data / f"{seed}-labels.dcm", source, {"Pelvic Opening": mask})
    (output_directory / "recipe.toml").write_text(RECIPE)
    command = [
        requirements.CAVUM,
        "train",
        output_directory / "recipe.toml",
        data,
        "--out",
        output_directory,
        "--threads",
        "1",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "leaked" not in result.stderr
    assert result.returncode == 0, result.stderr
    return output_directory / "our-opening"


def test_a_bundle_trained_on_labelled_dicom_serves_results(bundle, pacs, tmp_path):
    assert lookup.read_bundle(bundle).manifest.validation["real, pelvic-opening: Dice"] > 0.88
    route = {"name": "pelvis", "task": "opening", "model": "our-opening", "quiet_s": 0.2}
    service = Service(
        tmp_path, ("listener", "worker", "delivery"), destinations=[pacs.destination], routes=[route]
    )
    assert run_cavum("models", "add", bundle, "--config", service.config).exit_code == 0
    pelvis = build_instance(simulate_levator_hiatus(100, area_cm2=20, style="held-out"))
    head = build_instance(simulate_fetal_head(0))
    with service:
        service.send_files(
            [save_dataset(pelvis, tmp_path / "pelvis.dcm"), save_dataset(head, tmp_path / "head.dcm")]
        )
        service.wait_until_idle()
    (seg,), (report,) = pacs.get_datasets("seg"), pacs.get_datasets("sr")
    assert (seg.StudyInstanceUID, seg.SegmentSequence[0].SegmentLabel) == (
        pelvis.StudyInstanceUID,
        "Pelvic opening",
    )
    assert get_numeric_values(report, AREA) == pytest.approx([20], rel=0.2)
    assert all(part in get_report_text(report) for part in ("our-opening", "ac-fcn-asm", "not validated"))


def test_bundles_are_added_listed_and_inspected(bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("CAVUM_DATA_DIR", str(tmp_path))
    assert run_cavum("models", "add", bundle).exit_code == 0
    assert "--replace" in run_cavum("models", "add", bundle).stderr
    assert run_cavum("models", "add", bundle, "--replace").exit_code == 0
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["our-opening"]
    listed_models = {
        line.split()[0]: line.split()[2:] for line in run_cavum("models", "list").stdout.splitlines()
    }
    assert listed_models["our-opening"] == ["opening", "ac-fcn-asm", "no", "added"]
    assert listed_models["fetal-axial-ca-unet"] == ["fetal-axial", "ca-unet", "yes", "shipped"]
    assert "pelvic-opening: Dice" in run_cavum("models", "inspect", "our-opening").stdout
    assert json.loads(run_cavum("models", "inspect", "our-opening", "--json").stdout)["task"] == "opening"
    assert "there is no model named 'ours'" in run_cavum("models", "inspect", "ours").stderr


def test_an_added_bundle_is_evaluated_and_fine_tuned_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("CAVUM_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("training.workflows.SIMULATED_CASE_COUNT", 2)
    manifest = shutil.copytree(lookup.find_bundle("levator-hiatus").path, tmp_path / "run") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"name": "ours"}))
    assert run_cavum("models", "add", manifest.parent).exit_code == 0
    result = run_cavum(
        "evaluate", "--model", "ours", "--simulated", "levator-hiatus", "--out", tmp_path / "out"
    )
    assert result.exit_code == 0, result.output
    assert "ours" in (tmp_path / "out/report.md").read_text()
    (recipe := tmp_path / "recipe.toml").write_text(
        """start_from = "ours"
        simulated = { levator-hiatus = 4, fetal-head = 1, not-a-head = 1 }
        bundle = { name = "tuned" }
        stages = [{ network = "finder", samples = "whole", steps = 1 }]"""
    )
    result = run_cavum("train", recipe, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert lookup.read_bundle(tmp_path / "out/tuned").manifest.task == "levator-hiatus"


def test_a_damaged_bundle_or_one_with_a_shipped_name_is_not_added(bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("CAVUM_DATA_DIR", str(tmp_path / "data"))
    damaged_directory = shutil.copytree(bundle, tmp_path / "damaged")
    (damaged_directory / "segmenter.safetensors").write_bytes(b"truncated")
    for directory, cause in (
        (damaged_directory, "damaged"),
        (lookup.find_bundle().path, "shipped"),
        (tmp_path, "not a model bundle"),
    ):
        result = run_cavum("models", "add", directory)
        assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "data/models").exists()


@pytest.mark.parametrize(
    ("paper", "methods"),
    [
        ("ca-unet", ["U-net", "U-net with VGG11", "U-net++", "CA-Unet"]),
        (
            "ac-fcn-asm",
            ["U-net", "SegNet", "FCN-8s", *(f"AC-FCN level {level}" for level in range(3)), "level 2 + ASM"],
        ),
    ],
)
def test_a_comparison_holds_out_each_image_once_for_every_method(tmp_path, paper, methods):
    for number in range(8):
        mask = np.zeros((64, 64), np.uint8)
        mask[10 + number : 50, 12 : 44 + number] = 200
        write_image(tmp_path / f"images/{number}.png", mask + 20)
        write_image(tmp_path / f"masks/square/{number}.png", mask)
    options = "--paper", paper, "--steps", 3, "--folds", 2, "--columns", 32, "--out", tmp_path / "out"
    result = run_cavum("compare", tmp_path, "--structure", "square", *options)
    assert result.stdout.startswith("8 held-out images"), result.output
    rows = [
        line.split(" | ")[0][2:] for line in (tmp_path / f"out/{paper}-square.md").read_text().splitlines()
    ]
    assert [row for row in rows if row in methods] == methods * 2
    assert "there are: square" in run_cavum("compare", tmp_path, "--structure", "circle", *options).stderr
