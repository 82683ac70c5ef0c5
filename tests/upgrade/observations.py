"""The data that client programs can read from an installation that was restored from the fixture."""

import csv
import hashlib
import io
import json
import re

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import Pacs, wait_until
from tests.upgrade.installation import PASSWORD, USER_NAME
from tests.worker.delivery.messages.receivers import WebServer

SIGNED_STUDY, REPLAYED_STUDY, UNDELIVERED_STUDY, UNANALYSED_STUDY = STUDY_IDS = 1, 2, 3, 4
LIST_COMMANDS_SCRIPT = """
import json, typer.main
from worker.cli.main import app

def describe(command):
    children = {name: describe(child) for name, child in getattr(command, "commands", {}).items()}
    names = [name for parameter in command.params for name in parameter.opts + parameter.secondary_opts]
    names = [name for name in names if name.startswith("-")]
    return children | {"options": names}

print(json.dumps(describe(typer.main.get_command(app))))
"""


def observe_service(installation):
    """Read the stored data, then let the service finish the pending work.

    `stored_values` has values that were read or resent, `computed` those that a model has computed since, and
    `structure` those of which only the keys are stable.
    """
    with Pacs() as pacs, WebServer() as webhook:
        installation.write_settings(pacs.port, webhook.port)
        with installation.run_service("web"):
            stored_values = read_stored_data(installation)
            with installation.run_service("worker", "delivery"):
                for study_id in (UNDELIVERED_STUDY, UNANALYSED_STUDY):
                    installation.wait_for_state(study_id, "delivered")
                stored_values["metrics"] = wait_until(lambda: read_metric_names(installation))
                structure = {"status": installation.get_json("/api/status")}
            analysed_study = installation.get_json(f"/api/studies/{UNANALYSED_STUDY}")
    undelivered_uid = stored_values[f"/api/studies/{UNDELIVERED_STUDY}"]["study_uid"]
    stored_values["delivered objects"] = [
        hashlib.sha256(dataset_bytes[find_dataset_offset(dataset_bytes) :]).hexdigest()
        for _, dataset_bytes in pacs.received_objects
        if undelivered_uid.encode() in dataset_bytes
    ]
    (stored_values["webhook"],) = map(json.loads, webhook.bodies)
    stored_values["webhook"]["url"] = re.sub(r":\d+", "", stored_values["webhook"]["url"])
    stored_values["site models"] = {
        name: analysed_study[name] for name in ("model_name", "model_version", "engine")
    }
    return {
        "stored": stored_values,
        "computed": {"analysis": analysed_study["result"]},
        "structure": structure,
    }


def observe_commands(installation):
    stored_values = {
        "commands": json.loads(installation.run_python("-c", LIST_COMMANDS_SCRIPT)),
        "studies": installation.read_json_output("studies"),
        "replays": installation.read_json_output("replays", 1),
        "model versions": re.findall(
            r"(?:fine-tuned|site-ac-fcn)\b.*?\b([0-9a-f]{12})\b", installation.run_cavum("models", "list")
        ),
    }
    analysis = installation.read_json_output("analyze", "image.dcm", "--model", "fine-tuned")
    return {"stored": stored_values, "computed": {"analyze": analysis}, "structure": {}}


def find_dataset_offset(file_bytes):
    """Skip the file meta information, which the receiver writes."""
    return 144 + int.from_bytes(file_bytes[140:144], "little")


def read_stored_data(installation):
    paths = ["/api/audit", "/api/studies", "/api/replays", "/api/replays/1", "/api/users", "/api/tokens"]
    stored_values = {path: installation.get_json(path) for path in paths}
    # The newest entry records the request that read the trail.
    stored_values["/api/audit"] = stored_values["/api/audit"][:0:-1]
    for token in stored_values["/api/tokens"]:
        del token["used_at"]
    for study_id in STUDY_IDS:
        stored_values |= read_study(installation, f"/api/studies/{study_id}")
    csv_text = installation.send_request("GET", "/api/studies.csv").content.decode("utf-8-sig")
    stored_values["/api/studies.csv"] = list(csv.DictReader(io.StringIO(csv_text)))
    stored_values["openapi"] = summarise_openapi(installation.get_json("/api/openapi.json"))
    with requests.Session() as browser:
        browser.trust_env, browser.headers["Connection"] = False, "close"
        url, form = f"http://127.0.0.1:{installation.web_port}", {"name": USER_NAME, "password": PASSWORD}
        stored_values["login"] = browser.post(f"{url}/login", form, allow_redirects=False).status_code
        stored_values["pages"] = [
            browser.get(f"{url}{path}", allow_redirects=False).status_code
            for path in ("/", "/replays/1", *(f"/studies/{study_id}" for study_id in STUDY_IDS))
        ]
    return stored_values


def read_study(installation, study_path):
    study = installation.get_json(study_path)
    stored_values = {study_path: study}
    file_paths = [f"{study_path}/images/{image['id']}" for image in study["images"]]
    for revision in study["revisions"]:
        file_paths += [f"{study_path}/outputs/{output['id']}" for output in revision["outputs"]]
        if revision["state"] == "done":
            revision_path = f"{study_path}/revisions/{revision['id']}"
            stored_values[revision_path] = installation.get_json(revision_path)
    for path in file_paths:
        stored_values[path] = hashlib.sha256(installation.send_request("GET", path).content).hexdigest()
    return stored_values


def summarise_openapi(document):
    operations = {
        f"{method.upper()} {path}": {
            "operation_id": operation["operationId"],
            "parameters": [parameter["name"] for parameter in operation.get("parameters", ())],
            "responses": list(operation["responses"]),
        }
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    schemas = {
        name: list(schema.get("properties") or schema.get("enum", ()))
        for name, schema in document["components"]["schemas"].items()
    }
    return {"operations": operations, "schemas": schemas}


def read_metric_names(installation):
    """Return each metric's type and each gauge's labels, or None until the worker has sent a heartbeat."""
    text = installation.send_request("GET", "/metrics").text
    if 'cavum_processes{role="worker"} 1' not in text:
        return None
    return {
        family.name: {
            "type": family.type,
            "labels": sorted({label for sample in family.samples for label in sample.labels})
            if family.type == "gauge"
            else [],
        }
        for family in text_string_to_metric_families(text)
    }
