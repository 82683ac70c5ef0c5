"""A cavum installation, driven only through its commands, its HTTP API and its files.

The same code drives the release, when the fixture is recorded, and the working tree, when it is tested.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import requests

from tests import requirements
from tests.servers import find_free_port, is_listening, wait_until

FIXTURE_DIRECTORY = Path(__file__).with_name("0.1.0")
USER_NAME, PASSWORD = "reviewer", "upgrade test password"
SETTINGS_TEMPLATE = """
data_dir = "data"
retry_days = 36500
stalled_after_s = 300
log_level = "info"
listener = {{ port = {listener_port}, ae_title = "CAVUM", max_associations = 10, idle_timeout_s = 60 }}
web = {{ port = {web_port}, organisation = "Upgrade test", idle_minutes = 60 }}
worker = {{ processes = 1, threads = 1, device = "cpu", batch_size = 8 }}
retention = {{ days = 36500, keep_free_gb = 0, refuse_below_gb = 0 }}

[[destinations]]
name = "pacs"
ae_title = "PACS"
host = "127.0.0.1"
port = {pacs_port}

[[destinations]]
name = "webhook"
kind = "webhook"
url = "http://127.0.0.1:{webhook_port}/results"
secret = "upgrade test secret"

[[routes]]
name = "site-models"
called_ae = "SITE"
task = ["fetal-axial", "levator-hiatus"]
model = {{ fetal-axial = "fine-tuned", levator-hiatus = "site-ac-fcn" }}
destinations = ["pacs"]
quiet_s = 0

[[routes]]
name = "default"
match = {{ Modality = "US" }}
quiet_s = 0
open_s = 30
not_visualised_s = 0
"""


class Installation:
    """`source_directory` is the checkout whose code runs."""

    def __init__(self, directory, source_directory=requirements.ROOT, database_url=None):
        self.directory, self.data_directory = directory, directory / "data"
        self.listener_port, self.web_port = find_free_port(), find_free_port()
        directory.mkdir(parents=True, exist_ok=True)
        self.environment = os.environ | {
            "PYTHONPATH": str(source_directory),
            "CAVUM_CONFIG": str(directory / "cavum.toml"),
            "LOGNAME": "administrator",
        }
        if database_url:
            self.environment["CAVUM_DATABASE_URL"] = database_url
        self.http = requests.Session()
        self.http.trust_env = False
        self.write_settings(find_free_port(), find_free_port())

    def write_settings(self, pacs_port, webhook_port):
        ports = {"listener_port": self.listener_port, "web_port": self.web_port}
        settings = SETTINGS_TEMPLATE.format(**ports, pacs_port=pacs_port, webhook_port=webhook_port)
        (self.directory / "cavum.toml").write_text(settings)

    def restore_fixture(self):
        with tarfile.open(FIXTURE_DIRECTORY / "data.tar.xz") as archive:
            archive.extractall(self.directory, filter="data")
        shutil.copytree(FIXTURE_DIRECTORY / "models", self.data_directory / "models")
        self.use_token((self.directory / "token").read_text())
        if database_url := self.environment.get("CAVUM_DATABASE_URL"):
            (self.data_directory / "ledger.sqlite").unlink()
            options = ["--quiet", "--set", "ON_ERROR_STOP=1", "--file", self.directory / "postgresql.sql"]
            subprocess.run(
                [requirements.require_program("psql"), *options, database_url],
                check=True,
                capture_output=True,
            )

    def use_token(self, token):
        self.http.headers["Authorization"] = f"Bearer {token}"

    def run_python(self, *arguments, expected_status=0):
        command = [sys.executable, "-P", *map(str, arguments)]
        process = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True
        )
        assert process.returncode == expected_status, process.stderr
        return process.stdout

    def run_cavum(self, *arguments, expected_status=0):
        return self.run_python(requirements.CAVUM, *arguments, expected_status=expected_status)

    def read_json_output(self, *arguments, expected_status=0):
        return json.loads(self.run_cavum(*arguments, "--json", expected_status=expected_status))

    def send_request(self, method, path, **options):
        response = self.http.request(method, f"http://127.0.0.1:{self.web_port}{path}", timeout=60, **options)
        assert response.ok, f"{method} {path}: HTTP {response.status_code}: {response.text}"
        return response

    def get_json(self, path):
        return self.send_request("GET", path).json()

    def wait_for_state(self, study_id, state):
        def describe_timeout():
            return f"Study {study_id} is not {state}:\n{(self.directory / 'log').read_text()[-4000:]}"

        wait_until(lambda: self.get_json(f"/api/studies/{study_id}")["state"] == state, 180, describe_timeout)

    @contextmanager
    def run_service(self, *roles):
        command = [requirements.CAVUM, "serve", *(f"--role={role}" for role in roles)]
        ports = [{"web": self.web_port, "listener": self.listener_port}.get(role) for role in roles]
        with (
            (self.directory / "log").open("ab") as log,
            subprocess.Popen(command, cwd=self.directory, env=self.environment, stderr=log) as process,
        ):
            try:
                wait_until(
                    lambda: process.poll() is not None or all(map(is_listening, filter(None, ports))), 180
                )
                assert process.poll() is None, (self.directory / "log").read_text()
                yield
            finally:
                process.terminate()
