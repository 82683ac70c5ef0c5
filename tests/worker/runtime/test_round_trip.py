"""Real images, sent by DCMTK to `cavum serve` with the shipped model, with results stored in Orthanc."""

import base64
import csv
import io
import json
import subprocess
import threading
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
import redis as redis_client
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import get_numeric_values, save_dataset
from tests.servers import Pacs, Redis, Service, run_storescu, wait_until
from tests.studies import ACCESSION, BIRTH_DATE, NAME, PATIENT_ID, find_patient_details
from tests.validators import run_dciodvfy
from worker.auth import credentials

WIDTH_CODE = "103355008"


@pytest.fixture(scope="module")
def real_studies(tmp_path_factory):
    """Return files of the test split, one study each, and the widths that `cavum analyze` gives."""
    directory = tmp_path_factory.mktemp("real")
    with requirements.require_shared_path("fetal/labels.csv").open() as table:
        rows = [
            row
            for row in csv.DictReader(table)
            if row["split"] == "test" and row["csp_width"] and row["mm_per_pixel"]
        ]
    patient = {"PatientName": NAME, "PatientID": PATIENT_ID, "PatientBirthDate": BIRTH_DATE}
    datasets = []
    for row in rows[:4]:
        pixels = np.asarray(Image.open(requirements.require_shared_path(f"fetal/{row['file']}")).convert("L"))
        datasets.append(
            build_ultrasound_instance(
                pixels, float(row["mm_per_pixel"]), AccessionNumber=ACCESSION, **patient
            )
        )
    paths = [save_dataset(dataset, directory / f"{index}.dcm") for index, dataset in enumerate(datasets)]
    command = [requirements.CAVUM, "analyze", *paths, "--json", "--out", directory / "out"]
    studies = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["studies"]
    widths = {study["study_uid"]: study["csp"]["width_mm"] for study in studies if "width_mm" in study["csp"]}
    assert len(widths) >= 3
    return paths, widths


def monitor_redis(url, commands):
    """Append every command that Redis receives to `commands`, until the server stops."""
    started_event = threading.Event()

    def record_commands():
        with (
            pytest.raises(redis_client.ConnectionError),
            redis_client.Redis.from_url(url, socket_timeout=None).monitor() as monitor,
        ):
            started_event.set()
            commands.extend(entry["command"] for entry in monitor.listen())

    threading.Thread(target=record_commands, daemon=True).start()
    started_event.wait()


@pytest.mark.parametrize("broker", ["embedded", "redis"])
def test_orthanc_gets_valid_results_with_the_widths_that_analyze_prints(
    tmp_path, orthanc, real_studies, broker
):
    (paths, widths), redis_commands = real_studies, []
    for study_uid in widths:
        for instance_id in orthanc.find_instance_ids(study_uid):
            orthanc.request_api("DELETE", f"/instances/{instance_id}")
    with ExitStack() as stack:
        # A second PACS, which refuses every instance with patient details in its Error Comment.
        refusing_pacs, failure_status = stack.enter_context(Pacs("rejecting")), pydicom.Dataset()
        failure_status.Status, failure_status.ErrorComment = 0xA900, f"unknown patient {NAME} {PATIENT_ID}"
        refusing_pacs.get_store_status = lambda dataset, event: failure_status
        settings = {"destinations": [orthanc.destination, refusing_pacs.destination]}
        if broker == "redis":
            settings["broker_url"] = stack.enter_context(Redis(tmp_path / "redis")).url
            monitor_redis(settings["broker_url"], redis_commands)
        service = stack.enter_context(Service(tmp_path, **settings))
        run_storescu(service.port, paths)
        damaged_path = tmp_path / "damaged.dcm"
        damaged_path.write_bytes(paths[0].read_bytes().replace(BIRTH_DATE.encode(), b"Xanthe  ")[:-999])
        service.send_files([damaged_path])
        service.wait_until_idle()
        send_console_requests(service)
        metrics = check_metrics(service, len(paths))
        assert "libtorch" not in str(service.list_processes("listener")[0].memory_maps())
        assert service.run_command("health").returncode == 0

    for study_uid, width_mm in widths.items():
        results = {
            pydicom.dcmread(io.BytesIO(file)).Modality: file for file in orthanc.download_files(study_uid)
        }
        assert {"SEG", "SR"} <= results.keys()
        for file in results.values():
            (tmp_path / "result.dcm").write_bytes(file)
            assert run_dciodvfy(tmp_path / "result.dcm") == []
        assert get_numeric_values(pydicom.dcmread(io.BytesIO(results["SR"])), WIDTH_CODE) == [width_mm]

    assert service.process.returncode == 0
    assert not service.list_heartbeats()
    assert "task failed" not in service.log
    assert all(f"running {task}" in service.log for task in ("analyse", "report", "deliver"))
    assert "refused: status 0xA900" in service.log
    files = list(service.settings.data_dir.rglob("*"))
    assert not [path for path in [service.settings.data_dir, *files] if path.stat().st_mode & 0o077]

    assert not find_patient_details(f"{service.log} {metrics} {files} {redis_commands}")
    if broker == "redis":
        messages = [
            json.loads(line[line.index("{") :]) for line in redis_commands if line.startswith("LPUSH")
        ]
        assert {"cavum.analyse", "cavum.report", "cavum.deliver"} <= {
            message["headers"]["task"] for message in messages
        }
        for message in messages:
            (key,), keywords, _ = json.loads(base64.b64decode(message["body"]))
            assert (message["content-type"], type(key), keywords) == ("application/json", int, {})


def send_console_requests(service):
    """Request URLs that contain patient details, including requests that fail."""
    with service.database.write() as session:
        token = credentials.issue_credential(session, "token", None, name="reader", role="viewer")
    paths = (
        f"/?q={PATIENT_ID}",
        f"/api/studies.csv?q={NAME}",
        f"/?since={ACCESSION}",
        f"/studies/{PATIENT_ID}",
    )
    responses = [
        requests.get(service.url + path, headers={"Authorization": f"Bearer {token}"}) for path in paths
    ]
    assert [response.status_code for response in responses] == [200, 200, 422, 404] and find_patient_details(
        responses[1].text
    )


def check_metrics(service, image_count):
    with service.database.write() as session:
        token = credentials.issue_credential(session, "token", None, name="prometheus", role="monitor")

    def scrape_metrics():
        text = requests.get(f"{service.url}/metrics", headers={"Authorization": f"Bearer {token}"}).text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        analysed_count = sum(
            sample.value for sample in samples if sample.name == "cavum_images_analysed_total"
        )
        return analysed_count == image_count and "cavum_deliveries_total{" in text and text

    text = wait_until(scrape_metrics)
    for expected in ('cavum_queue_depth{queue="analyse"} 0.0', "cavum_csp_width_mm_bucket", 'stage="report"'):
        assert expected in text
    return text
