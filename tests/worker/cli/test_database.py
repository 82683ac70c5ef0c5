import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from tests import servers
from tests.pacs_changes import create_corrected_copy
from worker.cli.main import app
from worker.config import Settings
from worker.db import Database, DatabaseError, Heartbeat, Study
from worker.db.transfer import list_tables
from worker.ingest.recovery import check_recent_files
from worker.ingest.retrieval import fetch_study


@pytest.fixture
def invoke_cli(tmp_path, monkeypatch):
    monkeypatch.setattr("worker.observability.logs.silence_libraries", lambda: None)
    variables = {"CAVUM_DATA_DIR": str(tmp_path / "data"), "CAVUM_RETENTION__REFUSE_BELOW_GB": "0"}
    return lambda *arguments, **overrides: CliRunner().invoke(app, arguments, env=variables | overrides)


def delete_database(harness):
    for path in harness.settings.data_dir.glob("ledger.sqlite*"):
        path.unlink()


def list_revision_numbers(reports):
    return sorted(report.InstanceNumber for report in reports if report.Modality == "SR")


def test_a_deleted_database_refuses_images_and_a_restart_until_the_spool_is_recovered(
    harness, make_harness, pacs, invoke_cli
):
    harness.process_files(harness.create_image(20))
    harness.send_files(harness.create_image(60))
    delete_database(harness)

    assert servers.send_files(harness.port, [harness.create_image()]) == [0xA700]
    result = invoke_cli("health")
    assert (
        result.exit_code == 2
        and "ledger.sqlite is missing" in result.output
        and "cavum recover" in result.output
    )
    assert not (harness.settings.data_dir / "ledger.sqlite").exists()

    result = invoke_cli("recover", CAVUM_ROUTES='[{"name": "r", "calling_ae": "US*"}]')
    assert result.exit_code == 2 and "give --calling-ae" in result.output
    assert invoke_cli("recover").exit_code == 0
    study = make_harness(destinations=[pacs.destination]).advance_and_run()
    assert (study.state, study.category) == ("delivered", "enlarged")
    assert list_revision_numbers(pacs.get_datasets()) == [1, 2]
    assert invoke_cli("recover").output.startswith("0 images")


def test_a_recovered_study_keeps_the_identity_that_the_pacs_corrected(
    harness, make_harness, pacs, invoke_cli
):
    harness.process_files(head_path := harness.create_image(AccessionNumber="WRONG"))
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT", PatientName="Roe^Mary"))
    delete_database(harness)

    assert invoke_cli("recover").exit_code == 0
    make_harness(destinations=[pacs.destination]).advance_and_run()
    report = pacs.get_datasets("sr")[-1]
    assert (report.InstanceNumber, report.AccessionNumber, report.PatientName) == (3, "RIGHT", "Roe^Mary")


@pytest.mark.parametrize("evidence", ["spool", "archive", "forwarded result"])
def test_a_restored_database_issues_no_revision_number_twice(make_harness, orthanc, tmp_path, evidence):
    harness = make_harness(destinations=[orthanc.destination])
    with closing(sqlite3.connect(harness.database.path)) as source:
        source.execute("VACUUM INTO ?", [str(tmp_path / "backup.sqlite")])
    harness.process_files(harness.create_image(20))
    study_uid = harness.study_uid
    delete_database(harness)
    shutil.copy(tmp_path / "backup.sqlite", harness.database.path)
    if evidence != "spool":
        shutil.rmtree(harness.spool.root)

    restored_harness = make_harness(destinations=[orthanc.destination])
    warnings = check_recent_files(restored_harness.settings, restored_harness.database)
    assert ["cavum recover" in warning for warning in warnings] == ([True] if evidence == "spool" else [])
    image_path = harness.create_image(60)
    if evidence == "archive":
        orthanc.upload_files([image_path])
        fetch_study(restored_harness.settings, restored_harness.database, study_uid)
    else:
        restored_harness.send_files(image_path)
    if evidence == "forwarded result":
        restored_harness.run_jobs("analyse")
        restored_harness.advance_clock(seconds=1)
        restored_harness.run_jobs("report")
        for index, data in enumerate(orthanc.download_files(study_uid)):
            (path := tmp_path / f"{index}.dcm").write_bytes(data)
            restored_harness.send_files(path)

    assert restored_harness.advance_and_run().state == "delivered"
    assert list_revision_numbers(orthanc.download_datasets(study_uid)) == [1, 2]


def read_tables(database):
    with database.read() as session:
        return {
            table.name: session.execute(select(table).order_by(*table.primary_key)).all()
            for table in list_tables()
        }


def test_a_moved_database_has_every_row_and_continues_its_ids(harness, make_harness, postgres, invoke_cli):
    harness.process_files(harness.create_image(PatientName="Müller^Zoë"))
    expected_rows, url = read_tables(harness.database), postgres.create_database()
    harness.database.close()

    assert "with 1 studies" in invoke_cli("move-database", url).output
    moved_harness = make_harness(database_url=url)
    assert read_tables(moved_harness.database) == expected_rows
    assert moved_harness.process_files(moved_harness.create_image()).id == 2
    with pytest.raises(DatabaseError, match="Check database_url"):
        Database(harness.settings)


def test_a_move_is_refused_while_the_service_runs_or_into_a_used_database(
    harness, postgres, invoke_cli, tmp_path
):
    url = postgres.create_database()
    with (
        closing(Database(Settings(data_dir=tmp_path, database_url=url))) as used_database,
        used_database.write() as session,
    ):
        session.add(Study(study_uid="1.2"))
    assert "not empty" in invoke_cli("move-database", url).output

    with harness.database.write() as session:
        session.add(Heartbeat(name="listener@other:1", role="listener", host="other", pid=1))
    assert "Stop the service first" in invoke_cli("move-database", url).output
    assert harness.database.path.exists()
