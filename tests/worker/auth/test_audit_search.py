import csv
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from sqlalchemy import text
from typer.testing import CliRunner

from tests.console import ConsoleHarness
from worker.auth import audit, audit_search
from worker.auth.audit_search import AuditFilter
from worker.auth.roles import Actor, Role
from worker.cli.main import app
from worker.db.tables.auth import AuditEntry

ENTRIES = [(1, "ann", 1), (2, "command:Root", 1), (2, "ann", 2), (3, "émile", None)]
"""Each entry's day of March 2026, actor and study ID. Its detail is its index."""


def fill_database(console):
    console.receive(4, run_jobs=False, PatientName="Müller^Anna", PatientID="X1")
    console.receive(4, run_jobs=False, PatientName="=1+1", PatientID="X2")
    with console.database.write() as session:
        for index, (day, actor, study_id) in enumerate(ENTRIES):
            timestamp = datetime(2026, 3, day, 23, 59).astimezone()
            session.add(
                AuditEntry(at=timestamp, actor=actor, action="test", study_id=study_id, detail=str(index))
            )


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with ConsoleHarness(tmp_path_factory.mktemp("audit")) as console:
        fill_database(console)
        yield console


def get_indices(entries):
    return [int(entry["detail"]) for entry in entries if entry["action"] == "test"]


@pytest.mark.parametrize("max_indexed_studies", [500, 0])
def test_entries_are_found_by_patient_user_and_date(tmp_path, database, monkeypatch, max_indexed_studies):
    monkeypatch.setattr(audit_search, "MAX_INDEXED_STUDIES", max_indexed_studies)
    expected = {
        "patient=anna+MULLER": [1, 0],
        "patient=x2": [2],
        "patient=%25": [],
        "study=1": [1, 0],
        "study=1&patient=x2": [],
        "actor=ANN": [2, 0],
        "actor=test+Ann": [2, 0],
        "actor=COMMAND:root": [1],
        "actor=ÉMILE": [3],
        "since=2026-03-02&until=2026-03-02&actor=": [2, 1],
        "before=3": [1, 0],
    }
    with ConsoleHarness(tmp_path, **database) as console:
        fill_database(console)
        admin = console.create_user_client(name="ann")
        assert {query: get_indices(admin.get(f"/api/audit?{query}").json()) for query in expected} == expected


def test_the_export_has_every_match_and_no_formula(console, monkeypatch):
    monkeypatch.setattr(audit_search, "EXPORT_BATCH_SIZE", 2)
    content = console.create_user_client().get("/api/audit.csv?patient=x").content
    rows = list(csv.DictReader(content.decode("utf-8-sig").splitlines()))

    assert get_indices(rows) == [2, 1, 0] and [row["patient_name"] for row in rows[:2]] == [
        "'=1+1",
        "Müller^Anna",
    ]


def test_the_audit_command_filters_by_patient_and_user(console):
    config = console.directory / "cavum.toml"
    config.write_text(f'data_dir = "{console.settings.data_dir}"\n')
    arguments = ["audit", "--config", str(config), "--patient", "muller", "--user", "Ann"]

    assert "Müller, Anna (X1)" in CliRunner().invoke(app, arguments).output
    assert get_indices(json.loads(CliRunner().invoke(app, [*arguments, "--json"]).output)["entries"]) == [0]


def test_concurrent_requests_record_one_access(console):
    actor = Actor("concurrent", Role.VIEWER)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: audit.record_access(console.database, actor, "viewed"), range(8)))

    assert len(console.list_rows(AuditEntry, actor="concurrent")) == 1


@pytest.mark.parametrize(
    ("filters", "index"),
    [
        ({}, "ix_audit_at"),
        ({"since": "2026-01-01", "until": "2026-02-01"}, "ix_audit_at"),
        ({"actor": "Nobody", "since": "2026-01-01"}, "ix_audit_lower_actor_at"),
        ({"patient": "x"}, "INTEGER PRIMARY KEY"),
        ({"patient": "x", "actor": "nobody", "since": "2026-01-01"}, "INTEGER PRIMARY KEY"),
    ],
)
def test_each_search_starts_from_its_most_selective_index(console, filters, index):
    with console.database.read() as session:
        query = audit_search.select_entries(session, AuditFilter(**filters)).limit(100)
        sql = str(query.compile(console.database.engine, compile_kwargs={"literal_binds": True}))
        plan = session.execute(text("EXPLAIN QUERY PLAN " + sql.replace(":", r"\:"))).all()

    assert index in plan[0].detail
