import socket
import subprocess
from importlib.metadata import version

import psutil
import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from tests import requirements
from tests.dicom_files import write_head_file
from tests.servers import Service, find_free_port, is_listening, wait_until
from worker.cli.main import app
from worker.db.tables.auth import AuditEntry


@pytest.fixture(autouse=True)
def preserved_logging(monkeypatch):
    monkeypatch.setattr("worker.observability.logs.silence_libraries", lambda: None)


def invoke_cli(service, *arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--config", str(service.config)])


def test_check_echoes_each_destination_and_names_a_files_route(tmp_path, pacs):
    unreachable_destination = pacs.destination | {"name": "dead", "port": find_free_port()}
    routes = [{"name": "obstetric", "match": {"StudyDescription": "*OB*"}, "destinations": ["pacs"]}]
    service = Service(tmp_path, destinations=[pacs.destination, unreachable_destination], routes=routes)
    files = [write_head_file(tmp_path / f"{text}.dcm", StudyDescription=text) for text in ("OB", "Liver")]

    result = invoke_cli(service, "check", *files)
    assert result.exit_code == 1
    assert f"ok    pacs (PACS at 127.0.0.1:{pacs.port}) answers" in result.output
    assert f"FAIL  dead (PACS at 127.0.0.1:{unreachable_destination['port']}): no connection" in result.output
    assert "OB.dcm takes the route obstetric" in result.output
    assert "Liver.dcm matches no route" in result.output
    assert invoke_cli(Service(tmp_path, destinations=[pacs.destination]), "check").exit_code == 0


def test_check_reports_an_unknown_sender_and_an_invalid_console_certificate(tmp_path):
    (cert := tmp_path / "cert.pem").write_text("not a certificate")
    senders = [{"ae_title": "PACS", "address": "127.0.0.1"}]
    service = Service(tmp_path, listener={"senders": senders}, web={"tls_cert": cert})

    output = invoke_cli(service, "check", "--calling-ae", "SCANNER").output
    assert "FAIL  SCANNER is not among listener.senders" in output
    assert "FAIL  web.tls_cert needs PEM files" in output


@pytest.mark.parametrize(
    ("route", "warning"),
    [
        ({"match": {"StudyDescription": ".*OB.*"}}, "looks like a regular expression"),
        ({"exclude": {"StudyDescription": "liver|kidney"}}, "looks like a regular expression"),
        ({"calling_ae": "^US[0-9]$"}, "looks like a regular expression"),
        (
            {"calling_ae": ["PACS", "SCANER*"]},
            'calling_ae = "SCANER*" matches no ae_title in listener.senders',
        ),
        (
            {"calling_ae": ["pa*", "STOW-RS"], "match": {"SOPClassUID": "1.2.840.*", "PatientName": "Doe^*"}},
            None,
        ),
    ],
)
def test_check_warns_of_a_pattern_that_cannot_match(tmp_path, route, warning):
    senders = [{"ae_title": "PACS", "address": "127.0.0.1"}]
    result = invoke_cli(
        Service(tmp_path, listener={"senders": senders}, routes=[{"name": "r"} | route]), "check"
    )

    notes = [line for line in result.output.splitlines() if line.startswith("note")]
    assert (result.exit_code, [warning in note for note in notes]) == (0, [True] if warning else [])


def test_the_version_is_that_of_the_package():
    assert CliRunner().invoke(app, ["--version"]).output == f"cavum {version('cavum')}\n"


def test_serve_refuses_to_start_on_a_port_in_use_or_without_its_model(tmp_path):
    service = Service(tmp_path, routes=[{"name": "r", "task": "knees"}])
    with socket.create_server(("127.0.0.1", service.port)):
        result = invoke_cli(service, "serve")

    assert result.exit_code == 2
    assert f"cannot listen on 127.0.0.1:{service.port}: Address already in use" in result.output
    assert "route r: there is no model for the task 'knees'" in result.output


def test_no_process_outlives_a_killed_supervisor(tmp_path):
    with Service(tmp_path, roles=["listener"]) as service:
        (listener,) = service.list_processes()
        service.kill()

        wait_until(lambda: not listener.is_running() or listener.status() == psutil.STATUS_ZOMBIE)
        assert not is_listening(service.port)


def test_fetch_finds_by_accession_number_or_date(tmp_path, orthanc):
    header = {"AccessionNumber": "FETCH-1", "StudyInstanceUID": "1.2.77", "StudyDate": "19990102"}
    orthanc.upload_files([write_head_file(tmp_path / "image.dcm", **header)])
    service = Service(tmp_path, destinations=[orthanc.destination])

    assert invoke_cli(service, "fetch", "--date", "19990101-19990103", "--dry-run").output == "1.2.77\n"
    assert not service.list_studies()
    assert invoke_cli(service, "fetch", "--accession", "FETCH-1").output == "1.2.77: 1 fetched\n"
    assert [study.accession for study in service.list_studies()] == ["FETCH-1"]
    assert invoke_cli(service, "fetch", "--accession", "FETCH-2").exit_code == 1
    with service.database.read() as session:
        trail = [(entry.action, entry.detail) for entry in session.scalars(select(AuditEntry))]
    assert ("fetched", "FETCH-1") in trail


def test_the_demo_completes_the_round_trip_and_does_not_use_the_real_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CAVUM_DATA_DIR", str(tmp_path / "real"))
    process = subprocess.run([requirements.CAVUM, "demo"], capture_output=True, text=True, cwd=tmp_path)

    assert process.returncode == 0, process.stdout + process.stderr
    assert "The round trip worked" in process.stdout
    for expected in (
        "CSP enlarged",
        "Ventricle wide",
        "Brain not recognised",
        "Differs from the scanner",
        "Head not found",
        "SEGs",
        "PDFs",
    ):
        assert expected in " ".join(process.stdout.split())
    assert not list(tmp_path.iterdir())


def test_a_terminated_demo_stops_its_service_and_deletes_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen(
        [requirements.CAVUM, "demo", "--explore"], stdout=subprocess.PIPE, text=True
    ) as demo:
        assert "listens on port" in demo.stdout.readline()
        child_processes = psutil.Process(demo.pid).children(recursive=True)
        demo.terminate()
        demo.communicate()
    remaining_processes = psutil.wait_procs(child_processes, timeout=5)[1]
    for process in remaining_processes:
        process.terminate()
    assert child_processes and not remaining_processes
    assert not list(tmp_path.glob("cavum-demo-*"))
