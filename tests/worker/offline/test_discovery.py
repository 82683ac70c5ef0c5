import json
import shutil
import tempfile
import zipfile
from contextlib import ExitStack

import pydicom
import pytest
from pydicom import uid
from pydicom.fileset import FileSet
from typer.testing import CliRunner

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests.dicom_files import FakeAnalyser, draw_head, save_dataset, write_head_file
from worker.cli.main import app
from worker.offline import input_files
from worker.offline.discovery import discover_files

STUDY = {"StudyInstanceUID": "1.2.3", "StudyDate": "20260101", "StudyTime": "1200", "StudyID": "1"}


@pytest.fixture
def discover():
    with ExitStack() as exit_stack:
        yield lambda *paths: discover_files(paths, exit_stack)


@pytest.fixture
def disc(tmp_path):
    """Write a DICOM file set with two images of one study, and a file that its DICOMDIR does not list."""
    file_set = FileSet()
    for width_px in (20, 30):
        file_set.add(build_ultrasound_instance(draw_head(width_px), 0.2, PatientID="P1", **STUDY))
    file_set.write(tmp_path / "disc")
    (tmp_path / "disc" / "README.TXT").write_text("Start the viewer.")
    return tmp_path / "disc"


def list_study_sizes(discovered_files):
    return [len(study) for study in discovered_files.studies]


@pytest.mark.parametrize(
    ("identities", "expected_sizes"),
    [
        ([{"PatientName": "Doe^Jane"}, {"PatientName": "Roe^Mary"}], [1, 1]),
        ([{"PatientBirthDate": "19900101"}, {"PatientBirthDate": "19850505"}], [1, 1]),
        ([{}, {"PatientName": "Doe^Jane"}, {"PatientName": "Roe^Mary"}], [2, 1]),
        ([{"PatientName": "Doe^Jane"}, {"PatientName": "DOE^JANE^ANN"}], [2]),
    ],
)
def test_patients_with_a_blank_id_are_split_as_the_service_splits_them(
    discover, harness, tmp_path, identities, expected_sizes
):
    paths = [
        write_head_file(tmp_path / f"{index}.dcm", **STUDY, **identity)
        for index, identity in enumerate(identities)
    ]
    assert list_study_sizes(discover(*paths)) == expected_sizes
    harness.send_files(*paths)
    assert harness.study.id == len(expected_sizes)


def test_a_deflated_file_is_not_kept_in_memory(discover, tmp_path):
    dataset = build_ultrasound_instance(draw_head(), 0.2)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    ((input_file,),) = discover(save_dataset(dataset, tmp_path / "a.dcm")).studies
    assert input_file.instance is None
    assert input_file.pixel_count > draw_head().size


def test_a_dicomdir_gives_its_files_in_any_case_and_names_a_missing_one(discover, disc):
    for path in sorted(disc.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.lower()))
    discovered_files = discover(disc / "dicomdir")
    assert (list_study_sizes(discovered_files), discovered_files.skipped_files) == ([2], [])

    discovered_files.studies[0][0].source.path.unlink()
    discovered_files = discover(disc / "dicomdir")
    assert list_study_sizes(discovered_files) == [1]
    assert [file.reason for file in discovered_files.skipped_files] == ["there is no such file or directory"]


def test_a_dicomdir_cannot_reference_a_file_outside_its_directory(discover, disc, tmp_path):
    write_head_file(tmp_path / "OUTSIDE")
    dicomdir = pydicom.dcmread(disc / "DICOMDIR")
    dicomdir.DirectoryRecordSequence[-1].ReferencedFileID = ["..", "OUTSIDE"]
    dicomdir.save_as(disc / "DICOMDIR")
    assert list_study_sizes(discover(disc / "DICOMDIR")) == [1]


def test_a_zip_of_a_disc_is_analysed_and_leaves_no_temporary_file(disc, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "disc", "zip", disc)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    monkeypatch.setattr("worker.pipeline.analysis.load_analysers", lambda *_: [FakeAnalyser()])

    result = CliRunner().invoke(app, ["analyze", archive, "--json", "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    output = json.loads(result.stdout)
    (study,) = output["studies"]
    assert sorted(image["measurements"]["csp_width_mm"] for image in study["images"]) == [4.0, 6.0]
    assert all(image["path"].startswith(f"{archive}/PT000000/") for image in study["images"])
    assert [file["path"] for file in output["skipped"]] == [f"{archive}/DICOMDIR", f"{archive}/README.TXT"]
    assert list((tmp_path / "out").glob("*/sr-*"))
    assert not list(temporary_directory.iterdir())


def test_a_bad_zip_or_member_is_named_and_the_rest_is_read(discover, tmp_path, monkeypatch):
    archive = tmp_path / "a.zip"
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("../escaped.dcm", write_head_file(tmp_path / "a.dcm").read_bytes())
        file.writestr("damaged.dcm", b"original bytes")
    archive.write_bytes(archive.read_bytes().replace(b"original", b"modified"))
    discovered_files = discover(archive)
    assert list_study_sizes(discovered_files) == [1]
    assert not (discovered_files.studies[0][0].source.path.parent.parent / "escaped.dcm").exists()
    assert "cannot be extracted" in discovered_files.skipped_files[0].reason

    monkeypatch.setattr(input_files, "MAX_ZIP_BYTES", 1000)
    assert "the limits are" in discover(archive).skipped_files[0].reason
    archive.write_bytes(archive.read_bytes()[:5000])
    assert "damaged or truncated" in discover(archive).skipped_files[0].reason
