"""docker-compose.yml, checked by Compose and then run without Docker: each service's own command,
environment, files and health check, as local processes. Only addresses, ports and paths are changed.
"""

import json
import os
import re
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests

from tests import requirements
from tests.servers import Postgres, Server, build_loopback_shim, find_free_port, is_listening, wait_until
from tests.studies import write_image_file

PASSWORDS = {f"{name}_PASSWORD": secrets.token_hex(8) for name in ("POSTGRES", "REDIS", "ORTHANC")}
ROLES = ("listener", "worker", "delivery", "web")


def run_compose_config(variables):
    command = [
        requirements.require_program("docker-compose"),
        "--env-file",
        os.devnull,
        "--profile",
        "*",
        "config",
    ]
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(
        [*command, "--format", "json"], cwd=requirements.ROOT, env=environment, capture_output=True
    )


@pytest.fixture(scope="module")
def services():
    process = run_compose_config(PASSWORDS)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)["services"]


@pytest.mark.parametrize("omitted_variable", PASSWORDS)
def test_no_password_is_built_in(omitted_variable):
    process = run_compose_config(PASSWORDS | {omitted_variable: ""})

    assert process.returncode != 0
    assert omitted_variable in process.stderr.decode()


def test_every_service_has_a_health_check_and_listens_only_on_loopback(services):
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    assert re.findall(r"^USER (\w+)", (requirements.ROOT / "Dockerfile").read_text(), re.MULTILINE) == [
        "cavum"
    ]


class Container(Server):
    def __init__(self, directory, service, localise_config, **environment):
        super().__init__(directory)
        self.service, self.localise_config = service, localise_config
        service_environment = {name: localise_config(value) for name, value in service["environment"].items()}
        self.environment = {"PATH": os.environ["PATH"]} | service_environment | environment

    def build_command(self, arguments):
        is_script = arguments[0] in ("cavum", "celery")
        program = (
            Path(requirements.CAVUM).with_name(arguments[0])
            if is_script
            else requirements.require_program(arguments[0])
        )
        return [program, *map(self.localise_config, arguments[1:])]

    def start(self):
        arguments = [*(self.service.get("entrypoint") or ()), *self.service["command"]]
        return self.launch_process(self.build_command(arguments), env=self.environment, cwd=self.directory)

    def is_ready(self):
        return self.process is not None

    def is_healthy(self):
        command = self.build_command(self.service["healthcheck"]["test"][1:])
        return subprocess.run(command, env=self.environment, capture_output=True).returncode == 0


@pytest.mark.timeout(600)
def test_an_image_uploaded_to_its_orthanc_gets_results(services, tmp_path):
    database = services["postgres"]["environment"]
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(database["POSTGRES_PASSWORD"]))
        postgres.create_database(database["POSTGRES_DB"])
        ports = {"5432": postgres.port} | {
            port: find_free_port() for port in ("6379", "4242", "8042", "8000", "11112")
        }

        def localise_config(text):
            text = re.sub(rf"\b({'|'.join(ports)})\b", lambda port: str(ports[port[0]]), text)
            text = re.sub(r"/(etc/cavum|var/lib/cavum|var/lib/orthanc)", rf"{tmp_path}/\1", text)
            hosts = r'(?<=@)(postgres|redis)|(?<=host = ")orthanc|listener(?=",)|0\.0\.0\.0|172\.29\.112\.10'
            return re.sub(hosts, "127.0.0.1", text)

        (config_directory := tmp_path / "etc/cavum").mkdir(parents=True)
        for file in Path(services["listener"]["volumes"][1]["source"]).iterdir():
            (config_directory / file.name).write_text(localise_config(file.read_text()))
        extra_environment = {
            "CAVUM_LISTENER__PORT": str(ports["11112"]),
            "LD_PRELOAD": str(build_loopback_shim(tmp_path)),
        }
        extra_environment["CAVUM_LOG_LEVEL"] = "debug"
        containers = {
            name: stack.enter_context(
                Container(tmp_path / name, services[name], localise_config, **extra_environment)
            )
            for name in ("redis", "orthanc", *ROLES)
        }
        assert Container(tmp_path, services["postgres"], localise_config).is_healthy()
        wait_until(lambda: all(is_listening(port) for port in ports.values()), 240)

        url, login = f"http://127.0.0.1:{ports['8042']}", ("orthanc", PASSWORDS["ORTHANC_PASSWORD"])
        image = write_image_file(tmp_path, "1.2.3", 5.5).read_bytes()
        assert requests.post(f"{url}/instances", image).status_code == 401
        requests.post(f"{url}/instances", image, auth=login).raise_for_status()

        def get_modalities():
            series = requests.get(f"{url}/series?expand", auth=login).json()
            return {item["MainDicomTags"]["Modality"] for item in series}

        wait_until(
            lambda: {"SEG", "SR"} <= get_modalities(),
            120,
            lambda: "\n".join(container.log for container in containers.values()),
        )
        assert requests.get(f"http://localhost:{ports['8000']}/api/studies").status_code == 401
        assert "running deliver from the broker" in containers["delivery"].log
        assert [name for name, container in containers.items() if not container.is_healthy()] == []
        containers["listener"].stop()
        assert not containers["listener"].is_healthy()
