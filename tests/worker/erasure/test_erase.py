import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import inspect, select, text, update
from typer.testing import CliRunner

from tests import requirements
from tests.console import TEST_ACTOR, ConsoleHarness
from tests.pacs_changes import create_corrected_copy
from worker.cli.main import app
from worker.db import Delivery, Image, Revision, Study, now
from worker.db.tables import list_tables
from worker.erasure import cascade, erase
from worker.erasure.scope import ErasureRequest

PATIENT = {"PatientName": "Quarrington^Zoë", "PatientID": "MRN-7741", "AccessionNumber": "ACC990017"}
IDENTIFYING_BYTES = (b"quarr", "zoë".encode(), b"mrn-7741", b"acc990017")
TABLES_WITHOUT_STUDY_DATA = {
    "users",
    "credentials",
    "login_attempts",
    "destinations",
    "heartbeats",
    "issued_revisions",
}
REDACTED_TABLES = {"audit", "replays"}
# SQLite's checkpoint lock is byte 121 of the WAL index. It is held until standard input closes.
HOLD_CHECKPOINT_LOCK = """
import fcntl, sys
with open(sys.argv[1], "r+b") as file:
    fcntl.lockf(file, fcntl.LOCK_EX, 1, 121)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def console(tmp_path, pacs, database):
    with ConsoleHarness(tmp_path, pacs.destination, **database) as console:
        yield console


@pytest.fixture
def sqlite_console(tmp_path):
    with ConsoleHarness(tmp_path) as console:
        yield console


def read_stored_bytes(console):
    """Return the lower-cased bytes of every file under `data_dir` and of a PostgreSQL dump."""
    files = [
        path for path in console.settings.data_dir.rglob("*") if path.is_file() and not path.is_symlink()
    ]
    # In another process: closing a descriptor of an open SQLite file would release this process's locks.
    data = subprocess.run(["cat", "/dev/null", *files], capture_output=True, check=True).stdout
    if url := console.settings.database_url:
        command = [requirements.require_program("pg_dump"), url.get_secret_value()]
        data += subprocess.run(command, capture_output=True, check=True).stdout
    return data.lower()


def find_identifying_bytes(console):
    data = read_stored_bytes(console)
    return [value for value in IDENTIFYING_BYTES if value in data]


def run_forget(console, *arguments, answer=None):
    config = console.directory / "cavum.toml"
    config.write_text(f'data_dir = "{console.settings.data_dir}"\n')
    return CliRunner().invoke(app, ["forget", *arguments, "--config", str(config)], input=answer)


def test_every_table_is_erased_with_its_study_or_is_listed_as_having_no_study_data(sqlite_console):
    """A new table needs a foreign key chain to `studies`, or an entry in one of the sets above."""
    erased_tables = {table.name for table in cascade.build_row_conditions([1])}
    existing_tables = set(inspect(sqlite_console.database.engine).get_table_names()) - {"alembic_version"}
    assert existing_tables - erased_tables == TABLES_WITHOUT_STUDY_DATA | REDACTED_TABLES

    for table in list_tables():
        for column in table.columns:
            assert column.name == cascade.PATH_COLUMN or not column.name.endswith(("path", "file")), column
            if table.name not in erased_tables:
                assert not column.name.startswith(("patient", "accession")), column


def test_no_byte_of_the_patient_remains_and_other_patients_are_untouched(console):
    other_id = console.receive(5, PatientName="Other^Olga", PatientID="MRN-1")
    study_ids = [console.receive(4, **PATIENT), console.receive(11, 4, **PATIENT)]
    console.review(study_ids[0], "corrected", 4.4)
    replay = console.replay(selection={"q": "Quarrington MRN-7741"}, action="compare", model="second")
    admin = console.create_user_client()
    for query in ("q=Quarr", "q=QUARRINGTON,+Zoe", "accession=ACC990017", "q=Olga"):
        admin.get(f"/api/studies?{query}")
    admin.get("/api/audit?patient=mrn-7741")
    image_bytes = console.spool.get_path(console.list_rows(Image)[-1].path).read_bytes()
    console.spool.save_bytes(image_bytes)
    truncated_file = console.spool.create_file()
    truncated_file.write(image_bytes[: image_bytes.index(b"MRN-7741") + 9])
    truncated_file.flush()
    other_detail = console.get_study_detail(other_id)
    assert b"quarr" in find_identifying_bytes(console)

    result = admin.post("/api/erasures", json={"patient_id": "MRN-7741"})
    assert result.json()["study_count"] == 2
    assert find_identifying_bytes(console) == []
    truncated_file.discard()

    assert console.get_study_detail(other_id) == other_detail and len(console.list_spool_files()) == 4
    trail = admin.get("/api/audit").json()
    assert {"q Olga", "q (erased), (erased)"} <= {entry["detail"] for entry in trail}
    assert {("erased a patient", None), ("reviewed", None)} <= {
        (entry["action"], entry["study_id"]) for entry in trail
    }
    assert admin.get(f"/api/replays/{replay['id']}").json()["counts"] == {"erased": 2}


def test_ids_are_not_reused_for_another_patient(sqlite_console):
    study_id = sqlite_console.receive(4, **PATIENT)
    assert run_forget(sqlite_console, "--study", str(study_id), "--yes").exit_code == 0

    assert sqlite_console.receive(4) > study_id
    with sqlite_console.database.read() as session:
        assert session.scalar(text("PRAGMA integrity_check")) == "ok"
        assert Delivery.__tablename__ in session.scalars(text("SELECT name FROM sqlite_sequence")).all()


def test_the_command_previews_the_erasure_and_asks_for_confirmation(sqlite_console):
    sqlite_console.receive(4, **PATIENT)
    result = run_forget(sqlite_console, "--patient-id", "MRN-7741", answer="n\n")
    assert result.exit_code == 1 and "Quarrington, Zoë" in result.output and "4 files" in result.output
    for arguments in (["--patient-id", "MRN-774"], ["--patient-id", " "], []):
        assert run_forget(sqlite_console, *arguments, "--yes").exit_code == 2
    assert len(sqlite_console.list_spool_files()) == 4

    assert run_forget(sqlite_console, "--patient-id", "MRN-7741", answer="y\n").exit_code == 0
    assert find_identifying_bytes(sqlite_console) == []


def test_an_id_of_two_issuers_or_a_stale_preview_erases_nothing(sqlite_console):
    study_ids = [sqlite_console.receive(4, IssuerOfPatientID=issuer) for issuer in ("NORTH", "SOUTH")]
    admin = sqlite_console.create_user_client()
    for body in ({}, {"issuer": "NORTH", "expected_studies": []}):
        assert admin.post("/api/erasures", json={"patient_id": "P1"} | body).status_code == 409

    admin.post("/api/erasures", json={"patient_id": "P1", "issuer": "NORTH"})
    assert [study.id for study in sqlite_console.list_rows(Study)] == study_ids[1:]


def test_a_leased_study_is_erased_only_after_the_lease_expires(sqlite_console, monkeypatch):
    sqlite_console.receive(4)
    admin = sqlite_console.create_user_client()
    with sqlite_console.database.write() as session:
        session.execute(update(Revision).values(holder="worker", due_at=now() + timedelta(hours=1)))
    with monkeypatch.context() as patch:
        patch.setattr(erase, "BUSY_TIMEOUT_S", 0)
        assert admin.post("/api/erasures", json={"patient_id": "P1"}).status_code == 409
    assert len(sqlite_console.list_spool_files()) == 4

    with sqlite_console.database.write() as session:
        session.scalar(select(Revision)).due_at = now() + timedelta(seconds=0.3)
    assert admin.post("/api/erasures", json={"patient_id": "P1"}).json()["study_count"] == 1


@pytest.mark.parametrize("action", ["move", "merge"])
@pytest.mark.parametrize("erased_patient", ["former", "current"])
def test_erasure_follows_images_that_changed_patient(sqlite_console, action, erased_patient):
    console, other_patient = (
        sqlite_console,
        {"PatientName": "Other^Olga", "PatientID": "P2", "AccessionNumber": "A2"},
    )
    former_patient, current_patient = (
        (PATIENT, other_patient) if erased_patient == "former" else (other_patient, PATIENT)
    )
    head_path = console.create_image(20, **former_patient)
    second_path = (
        create_corrected_copy(head_path, **current_patient)
        if action == "move"
        else console.create_image(30, **current_patient)
    )
    for path in (head_path, second_path):
        console.send_files(path)
        console.run_jobs()
    admin = console.create_user_client()
    assert admin.post("/api/studies/1/resolve", json={"action": action}).status_code == 204
    console.run_jobs()

    assert admin.post("/api/erasures", json={"patient_id": "MRN-7741"}).status_code == 200
    assert find_identifying_bytes(console) == []
    assert [study.patient_id for study in console.list_rows(Study)] == (
        ["P2"] if erased_patient == "former" else []
    )
    assert erased_patient == "current" or admin.get("/studies/2").status_code == 200


def test_nothing_is_erased_while_the_copy_of_a_moved_database_remains(sqlite_console):
    sqlite_console.receive(4, **PATIENT)
    (copy_path := sqlite_console.settings.data_dir / "ledger.sqlite.moved").touch()

    result = run_forget(sqlite_console, "--patient-id", "MRN-7741", "--yes")
    assert result.exit_code and "ledger.sqlite.moved" in result.output and sqlite_console.list_rows(Study)
    copy_path.unlink()
    assert run_forget(sqlite_console, "--patient-id", "MRN-7741", "--yes").exit_code == 0


def test_erasure_waits_for_the_checkpoint_of_another_process(sqlite_console):
    sqlite_console.receive(4, **PATIENT)
    path = sqlite_console.database.path
    with (
        closing(sqlite3.connect(path)) as connection,
        subprocess.Popen(
            [sys.executable, "-c", HOLD_CHECKPOINT_LOCK, f"{path}-shm"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        process.stdout.readline()
        assert connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0], "the lock is not held"
        # The other process ends its checkpoint only when the erasure sleeps before a retry.
        patch.setattr(
            "worker.db.compaction.time",
            SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: process.communicate()),
        )
        request = ErasureRequest(patient_id=PATIENT["PatientID"])
        result = erase.run_erasure(sqlite_console.database, sqlite_console.settings, TEST_ACTOR, request)
        assert process.returncode == 0

    stored_bytes = read_stored_bytes(sqlite_console)
    assert result.study_count == 1 and not any(value in stored_bytes for value in IDENTIFYING_BYTES)


def test_a_snapshot_that_a_crash_left_in_the_spool_is_erased_with_its_patient(sqlite_console):
    head_path = sqlite_console.create_image(20, **PATIENT | {"AccessionNumber": "WRONG"})
    for path in (head_path, create_corrected_copy(head_path, **PATIENT)):
        sqlite_console.send_files(path)
        sqlite_console.run_jobs()
    (path,) = sqlite_console.spool.root.rglob("*.json")
    path.with_name("orphan.json").write_bytes(path.read_bytes())
    path.with_name("truncated.part").write_bytes(path.read_bytes()[:-20])

    request = ErasureRequest(patient_id=PATIENT["PatientID"])
    erase.run_erasure(sqlite_console.database, sqlite_console.settings, TEST_ACTOR, request)
    assert sqlite_console.list_spool_files() == []
