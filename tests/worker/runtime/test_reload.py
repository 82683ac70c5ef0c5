import threading
import tomllib

import pytest
import requests
from pydicom.uid import generate_uid

from dicom_io.net.errors import PeerError
from tests.servers import Pacs, Service, send_files, wait_until
from tests.studies import write_image_file
from worker.auth import credentials
from worker.diagnostics.rejected_senders import list_rejected_senders

SCANNER = {"ae_title": "SCANNER", "address": "127.0.0.1"}


def build_routing_settings(pacs):
    route = {"name": "r", "quiet_s": 0.2, "destinations": [pacs.destination["name"]]}
    return {"destinations": [pacs.destination], "routes": [route]}


@pytest.fixture(scope="module")
def first_pacs():
    with Pacs("first") as pacs:
        yield pacs


@pytest.fixture(scope="module")
def service(tmp_path_factory, first_pacs):
    directory = tmp_path_factory.mktemp("reload")
    with Service(
        directory, listener={"senders": [SCANNER]}, **build_routing_settings(first_pacs)
    ) as running_service:
        yield running_service


def test_a_reload_under_load_loses_and_refuses_no_image(service, first_pacs, tmp_path):
    pids, statuses, stop_event = {process.pid for process in service.list_processes()}, {}, threading.Event()

    def send_studies():
        while not stop_event.wait(0.1):
            study_uid = generate_uid()
            statuses[study_uid] = None
            (statuses[study_uid],) = send_files(service.port, [write_image_file(tmp_path, study_uid, 5.5)])

    with Pacs("second") as second_pacs:
        sender = threading.Thread(target=send_studies)
        sender.start()
        try:
            wait_until(lambda: first_pacs.get_datasets("sr"))
            assert service.reload_settings(**build_routing_settings(second_pacs))
            wait_until(lambda: second_pacs.get_datasets("sr"))
        finally:
            stop_event.set()
            sender.join()
        states = {study.study_uid: study.state for study in service.wait_until_idle()}
        reports = first_pacs.get_datasets("sr") + second_pacs.get_datasets("sr")

    assert set(statuses.values()) == {0}
    assert states == dict.fromkeys(statuses, "delivered")
    assert {report.StudyInstanceUID for report in reports} == statuses.keys()
    assert {process.pid for process in service.list_processes()} == pids
    assert service.reload_settings(**build_routing_settings(first_pacs))


@pytest.mark.parametrize(
    ("route", "cause"), [({"destinations": ["typo"]}, "typo, which is not"), ({"model": "typo"}, "no model")]
)
def test_invalid_settings_are_logged_and_the_previous_ones_stay(service, first_pacs, tmp_path, route, cause):
    assert not service.reload_settings(routes=[{"name": "r"} | route])
    service.write_config(**build_routing_settings(first_pacs))
    service.send_files([write_image_file(tmp_path, study_uid := generate_uid(), 5.5)])

    assert cause in service.log
    assert wait_until(lambda: first_pacs.get_datasets("sr", study_uid))


def test_a_rejected_sender_is_shown_with_the_setting_that_would_allow_it(service, tmp_path):
    with service.database.write() as session:
        token = credentials.issue_credential(session, "token", None, name="operator", role="admin")
    image_path = write_image_file(tmp_path, generate_uid(), None)
    with pytest.raises(PeerError):
        send_files(service.port, [image_path], calling='<US "2">')

    def get_operations_page():
        return requests.get(f"{service.url}/operations", headers={"Authorization": f"Bearer {token}"}).text

    # A reload makes the listener write its heartbeat at once.
    service.reload_settings()
    assert "&lt;US" in get_operations_page()
    with service.database.read() as session:
        (rejected_sender,) = list_rejected_senders(session, service.settings)
    senders = tomllib.loads(f"senders = [{rejected_sender.setting}]")["senders"]
    service.reload_settings(listener={"port": service.port, "senders": [SCANNER, *senders]})

    assert send_files(service.port, [image_path], calling='<US "2">') == [0]
    assert "&lt;US" not in get_operations_page()


def test_a_second_service_may_share_the_database_only_with_the_same_destinations(
    service, first_pacs, pacs, tmp_path
):
    data_dir = str(service.settings.data_dir)
    process = Service(tmp_path, data_dir=data_dir, **build_routing_settings(pacs)).run_command(
        "serve", "--role", "delivery"
    )
    assert process.returncode == 2
    assert f"with other settings for destinations and routes, from {service.config}" in process.stderr

    with Service(
        tmp_path, ["listener"], data_dir=data_dir, **build_routing_settings(first_pacs)
    ) as second_service:
        assert not second_service.reload_settings(**build_routing_settings(pacs))
        assert "already uses this database" in second_service.log
