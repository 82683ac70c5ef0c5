import json
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet
from typer.testing import CliRunner

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import get_numeric_values, get_report_text, save_dataset
from tests.validators import run_dciodvfy
from training.simulator import simulate_fetal_head, simulate_fetal_sagittal, simulate_non_head
from worker.cli.main import app

STUDY = {"StudyInstanceUID": "1.2.3", "PatientID": "P1", "PatientName": "Secret^Name"}


@pytest.fixture(scope="module")
def head():
    return simulate_fetal_head(3, csp_width_mm=5.0, hc_mm=200.0)


def write_head(head, path, **attributes):
    return save_dataset(build_ultrasound_instance(head.pixels, head.mm_per_pixel, **STUDY | attributes), path)


def run_analyze(*arguments):
    return CliRunner().invoke(app, ["analyze", *map(str, arguments)])


def analyze_studies(*arguments):
    result = run_analyze(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["studies"]


def test_a_directory_with_bad_files_gives_results_and_names_each_cause(head, tmp_path):
    directory, output_directory = tmp_path / "in", tmp_path / "out"
    (directory / "deeper").mkdir(parents=True)
    write_head(head, directory / "deeper" / "Secret", InstanceNumber=1)
    save_dataset(
        build_ultrasound_instance(simulate_non_head(1).pixels, 0.2, InstanceNumber=2, **STUDY),
        directory / "other.dcm",
    )
    truncated_path = write_head(head, directory / "cut.dcm", InstanceNumber=3)
    truncated_path.write_bytes(truncated_path.read_bytes()[:5000])
    write_head(head, directory / "report.dcm", InstanceNumber=4, SOPClassUID=uid.ComprehensiveSRStorage)
    (directory / "notes.txt").write_text("not an image")
    FileSet().write(directory)
    bad_charset_path = directory / "other.dcm"
    bad_charset_path.write_bytes(bad_charset_path.read_bytes().replace(b"ISO_IR 192", b"ISO IR 100"))

    process = subprocess.run(
        [requirements.CAVUM, "analyze", directory, "--out", output_directory, "--json"],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    output = json.loads(process.stdout)
    (study,) = output["studies"]
    assert [image["status"] for image in study["images"]] == [
        "measured",
        "not-applicable",
        "unreadable",
        "not-applicable",
    ]
    assert "truncated" in study["images"][2]["reason"]
    assert "notes.txt: not a DICOM file" in process.stderr and "DICOMDIR" in process.stderr
    assert "Warning" not in process.stderr
    assert study["csp"]["category"] == "normal"
    assert study["csp"]["width_mm"] == pytest.approx(5.0, abs=1.0)

    written_paths = {path.name.split("-")[0]: path for path in (output_directory / "1.2.3").iterdir()}
    assert set(written_paths) == {"seg", "sr", "capture", "overlay"}
    assert "Secret" not in str(study["written"])
    assert (
        get_numeric_values(pydicom.dcmread(written_paths["sr"]), "103355008")[0] == study["csp"]["width_mm"]
    )
    overlay = np.asarray(Image.open(written_paths["overlay"]).convert("RGB"))
    assert (overlay == (255, 214, 10)).all(axis=2).any()


def test_the_table_shows_the_conclusion_and_a_name_with_brackets_in_another_encoding(head, tmp_path):
    result = run_analyze(write_head(head, tmp_path / "[bold]a\udce9.dcm"))
    for expected in (
        "CSP width within 2 to 10 mm",
        "[bold]a\ufffd.dcm",
        "Not from a certified medical device",
    ):
        assert expected in result.stdout


def test_the_table_distinguishes_files_with_one_name_and_marks_the_key_image(head, tmp_path):
    for series in ("SE1", "SE2"):
        (tmp_path / series).mkdir()
        write_head(head, tmp_path / series / "IM1")
    table = run_analyze(tmp_path).stdout
    assert [table.count(part) for part in ("SE1/IM1", "SE2/IM1", "(key image)")] == [1, 1, 1]


def test_a_second_run_into_the_same_directory_writes_nothing_new(head, tmp_path):
    write_head(head, tmp_path / "a.dcm")
    first_run, second_run = (analyze_studies(tmp_path, "--out", tmp_path / "results") for _ in range(2))
    assert [study["written"] for study in first_run] == [study["written"] for study in second_run]


def test_batched_images_give_the_same_width_as_a_single_image(head, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for number in range(20):
        write_head(head, tmp_path / f"{number}.dcm", StudyInstanceUID=f"1.2.{number % 2}")
    (single_image_study,) = analyze_studies(tmp_path / "0.dcm")
    for study in analyze_studies(tmp_path, "--out", tmp_path / "out", "--write", "ob-sr"):
        widths = [image["measurements"]["csp_width_mm"] for image in study["images"]]
        assert widths == [pytest.approx(single_image_study["csp"]["width_mm"], abs=0.05)] * 10
        assert sum("ob-sr" in path for path in study["written"]) == 1


def test_two_patients_or_two_images_under_one_uid_become_separate_studies(head, tmp_path):
    original_path = write_head(head, tmp_path / "a.dcm", SOPInstanceUID="1.2.3.4")
    (tmp_path / "copy.dcm").write_bytes(original_path.read_bytes())
    write_head(head, tmp_path / "b.dcm", PatientID="P2")
    save_dataset(
        build_ultrasound_instance(head.pixels[::-1], head.mm_per_pixel, SOPInstanceUID="1.2.3.4", **STUDY),
        tmp_path / "c.dcm",
    )
    (tmp_path / "d.dcm").write_bytes((tmp_path / "c.dcm").read_bytes())
    rescaled_image = build_ultrasound_instance(
        head.pixels, 1.1 * head.mm_per_pixel, SOPInstanceUID="1.2.3.4", **STUDY
    )
    save_dataset(rescaled_image, tmp_path / "e.dcm")
    results = analyze_studies(tmp_path, "--out", tmp_path / "out")
    assert [len(study["images"]) for study in results] == [1, 1, 1, 1]
    assert ["Kept apart" in str(study["notes"]) for study in results] == [False, True, True, True]
    assert [{Path(path).parent.name for path in study["written"]} for study in results] == [
        {"1.2.3"},
        {"1.2.3-2"},
        {"1.2.3-3"},
        {"1.2.3-4"},
    ]


def test_a_uid_cannot_name_a_path(head, tmp_path):
    path = write_head(head, tmp_path / "a.dcm", StudyInstanceUID="../..", SOPInstanceUID="../../x")
    (study,) = analyze_studies(path, "--out", tmp_path / "deep" / "out")
    assert len(list((tmp_path / "deep" / "out").glob("*/*"))) == len(study["written"]) > 0


def test_png_and_jpeg_in_any_mode_are_measured_with_mm_per_pixel(head, tmp_path):
    directory = tmp_path / "in"
    directory.mkdir()
    image = Image.fromarray(head.pixels)
    image.convert("RGBA").save(directory / "alpha.png")
    image.convert("P").save(directory / "palette.PNG")
    Image.fromarray(head.pixels.astype(np.uint16) * 257).save(directory / "deep.png")
    image.save(directory / "photo.jpg", quality=95)
    (dicom_study,) = analyze_studies(write_head(head, tmp_path / "a.dcm"))
    results = analyze_studies(directory, "--mm-per-pixel", head.mm_per_pixel, "--out", tmp_path / "out")
    assert [study["csp"]["width_mm"] for study in results] == [
        pytest.approx(dicom_study["csp"]["width_mm"], abs=0.25)
    ] * 4
    assert all(run_dciodvfy(path) == [] for path in results[0]["written"] if path.endswith(".dcm"))
    uncalibrated_result = run_analyze(directory / "photo.jpg")
    assert "uncalibrated" in uncalibrated_result.stdout and "--mm-per-pixel" in uncalibrated_result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--engine", "other"], "there is no model"),
        (["--task", "other"], "there is no model"),
        (["--mm-per-pixel", "nan"], "--mm-per-pixel must be"),
        (["--out", "{file}/below"], "cannot write the results"),
    ],
)
def test_a_wrong_option_is_explained(options, message, head, tmp_path):
    path = write_head(head, tmp_path / "a.dcm")
    result = run_analyze(path, *(option.format(file=path) for option in options))
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_nothing_readable_is_a_failure_that_still_prints_json(tmp_path):
    result = run_analyze(tmp_path / "missing.dcm", "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["skipped"][0]["reason"] == "there is no such file or directory"


def test_axial_and_sagittal_images_give_one_result_whose_width_is_the_axial_ones(head, tmp_path):
    sagittal = simulate_fetal_sagittal(1)
    write_head(head, tmp_path / "a.dcm", InstanceNumber=1)
    write_head(sagittal, tmp_path / "b.dcm", InstanceNumber=2)
    (study,) = analyze_studies(
        tmp_path, "--task", "fetal-axial", "--task", "fetal-sagittal", "--out", tmp_path / "out"
    )
    assert [image["task"] for image in study["images"]] == ["fetal-axial", "fetal-sagittal"]
    assert study["csp"]["width_mm"] == study["images"][0]["measurements"]["csp_width_mm"]
    (report,) = (tmp_path / "out").glob("*/sr-*")
    assert "not validated on real" in get_report_text(pydicom.dcmread(report))
    assert all(run_dciodvfy(path) == [] for path in (tmp_path / "out").glob("*/*.dcm"))
