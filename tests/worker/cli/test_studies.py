import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.console import ConsoleHarness
from training.data.loading import read_cases
from worker.cli.main import app


@pytest.fixture
def console(tmp_path, monkeypatch):
    with ConsoleHarness(tmp_path) as console:
        monkeypatch.setenv("CAVUM_DATA_DIR", str(console.settings.data_dir))
        yield console


def run_cavum(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_studies_lists_and_filters(console):
    console.receive(4, PatientName="[bold]Doe^Jane", StudyDate="20260101")
    console.receive(11, PatientName="=1+1")

    assert "[bold]Doe, Jane" in run_cavum("studies").stdout
    assert [
        study_entry["width_mm"]
        for study_entry in json.loads(run_cavum("studies", "--until", "2026-01-31", "--json").stdout)[
            "studies"
        ]
    ] == [4]
    assert '"\'=1+1"' in run_cavum("studies", "--csv").stdout
    invalid_result = run_cavum("studies", "--state", "done")
    assert invalid_result.exit_code == 2 and "'delivered'" in invalid_result.stderr


def test_status_exits_1_without_a_service_and_imports_no_large_library(console):
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    script += "from worker.cli.main import app; app(['status', '--json'])"
    completed_process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (
        completed_process.returncode == 1
        and "no worker process is running" in json.loads(completed_process.stdout)["problems"]
    )
    assert not {"numpy", "pydicom", "fastapi", "celery", "alembic", "rich", "requests"} & set(
        completed_process.stderr.split()
    )


def test_a_replay_stays_queued_until_the_service_runs(console):
    study = console.get_study_detail(console.receive(4))
    assert "Nothing would be sent" in run_cavum("replay", "--accession", "A1", "--dry-run").stdout
    assert run_cavum("replay").exit_code == run_cavum("replay", "1", "--all").exit_code == 2
    assert "is blank" in run_cavum("replay", "--accession", "", "--since", "2026-01-01", "--send").stderr

    queue_result = run_cavum("replay", study["study_uid"], "--model", "second", "--compare")
    assert queue_result.exit_code == 0 and "is not running" in queue_result.stderr
    console.run_jobs()
    replay_output = run_cavum("replays", 1).stdout
    assert replay_output.index("CSP width 4.0 mm") < replay_output.index("CSP width 5.0 mm")

    run_cavum("replay", "--all")
    run_cavum("replays", 2, "--cancel")
    assert "1 cancelled" in run_cavum("replays").stdout


def test_a_failed_replay_prints_its_reason_and_exits_1(console):
    console.receive(4)
    run_cavum("replay", 1, "--resend")
    console.run_jobs()

    replay_output = run_cavum("replays", 1)
    assert replay_output.exit_code == 1 and "no destination" in replay_output.stdout


def test_the_users_and_tokens_commands_grant_and_revoke_access(console):
    link = run_cavum("users", "add", "ann", "--role", "reviewer").stdout.strip()
    assert "ann" in console.create_anonymous_client().get(link).text
    assert (
        run_cavum("users", "add", "Ann").exit_code
        == run_cavum("users", "role", "ann", "sender").exit_code
        == 2
    )
    run_cavum("users", "disable", "ann")
    assert (
        "disabled" in run_cavum("users", "list").stdout
        and console.create_anonymous_client().get(link).status_code == 404
    )

    api_client = console.create_anonymous_client(
        headers={"Authorization": f"Bearer {run_cavum('tokens', 'add', 'ris').stdout.strip()}"}
    )
    assert (
        api_client.get("/api/studies").status_code == 200 and "viewer" in run_cavum("tokens", "list").stdout
    )
    run_cavum("tokens", "revoke", "ris")
    assert api_client.get("/api/studies").status_code == 401


def test_training_reads_what_export_writes(console, tmp_path):
    console.review(console.receive(4), "accepted")

    assert run_cavum("export", tmp_path / "cases").exit_code == 0
    assert "not empty" in run_cavum("export", tmp_path / "cases").stderr
    (case,) = read_cases(tmp_path / "cases")
    assert (
        case.mm_per_pixel == 0.2
        and case.get_outline("csp") is not None
        and case.get_outline("head") is not None
    )
