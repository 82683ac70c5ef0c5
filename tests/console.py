"""The service harness extended with the web application and authenticated clients."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property

import pytest
from fastapi.testclient import TestClient
from pydicom.uid import generate_uid
from sqlalchemy import select

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.findings import ModelIdentity
from models.registry import lookup
from tests.dicom_files import FakeAnalyser, draw_head, save_dataset
from tests.worker.harness import ServiceHarness
from worker.auth import sessions, tokens, users
from worker.auth.roles import Actor, Role
from worker.db import Image
from worker.ingest.receiver import InstanceReceiver
from worker.replay.dispatch import dispatch_replays
from worker.web.app import create_app
from worker.web.cookies import get_cookie_name

TEST_ACTOR = Actor("tester", Role.ADMIN)
IMMEDIATE_ROUTE = {"name": "at once", "quiet_s": 0, "not_visualised_s": 0, "revision_s": 0}
SPECIAL_CHARACTER_NAMES = (
    "<script>alert(1)</script>^<img src=x onerror=alert(2)>",
    "O|Brien~Smith&Co^Ann",
    "=1+1",
    "Yamada^Hanako=山田^花子",
    "قباني^نزار",
)


@dataclass
class OffsetAnalyser(FakeAnalyser):
    """The model named `second`, which adds 1 mm to every CSP width."""

    identity: ModelIdentity = ModelIdentity("second", "2", "fetal-axial", "threshold", True)  # noqa: RUF009

    def build_findings(self, image):
        base_findings = super().build_findings(image)
        offset_measurements = {
            name: value_mm + (name == "csp_width_mm") for name, value_mm in base_findings.measurements.items()
        }
        return replace(base_findings, measurements=offset_measurements)


class ConsoleHarness(ServiceHarness):
    """Uses the real clock and no report delays, and installs a second model."""

    def __init__(self, directory, *destinations, **settings_values):
        super().__init__(
            directory, None, destinations=destinations, **{"routes": [IMMEDIATE_ROUTE]} | settings_values
        )
        self.jobs["analyse"].analysers.get_analysers = lambda plan: [
            OffsetAnalyser() if plan.choices[0].model else FakeAnalyser()
        ]
        self._install_second_model()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @cached_property
    def app(self):
        return create_app(self.settings, self.database)

    def _install_second_model(self):
        shipped_bundle, bundle_directory = lookup.find_bundle(), self.settings.model_directories[0] / "second"
        bundle_directory.mkdir(parents=True)
        for weights_path in shipped_bundle.path.glob("*.safetensors"):
            (bundle_directory / weights_path.name).symlink_to(weights_path)
        manifest = shipped_bundle.manifest.model_dump(mode="json") | {"name": "second"}
        (bundle_directory / "manifest.json").write_text(json.dumps(manifest))

    def receive(self, *images, mm_per_pixel=0.2, run_jobs=True, **attributes):
        """Receive a study and return its ID. Each image is a pixel array, or a drawn CSP's width in mm."""
        default_attributes = {
            "PatientName": "Doe^Jane",
            "PatientID": "P1",
            "AccessionNumber": "A1",
            "StudyDate": "20260301",
        }
        attributes = default_attributes | {"StudyInstanceUID": generate_uid()} | attributes
        receive_session = InstanceReceiver(self.settings, self.database, "test").open_session(
            "SCANNER", "CAVUM"
        )
        for instance_number, image in enumerate(images or (4,), 1):
            pixels = image if hasattr(image, "shape") else draw_head(round(image * 5))
            dataset = build_ultrasound_instance(
                pixels, mm_per_pixel, InstanceNumber=instance_number, **attributes
            )
            writer = receive_session.begin()
            writer.write(save_dataset(dataset, self.directory / f"{dataset.SOPInstanceUID}.dcm").read_bytes())
            writer.finish()
        receive_session.close()
        if run_jobs:
            self.run_jobs()
        return receive_session.study_ids.pop()

    def run_due_jobs_once(self):
        """Run each due job once; return whether any ran."""
        any_job_ran = dispatch_replays(self.database, self.settings)
        for name in ("analyse", "report", "release", "deliver", "fetch"):
            for key in self.list_due_keys(name):
                self.jobs[name].run(key)
                any_job_ran = True
        return any_job_ran

    def run_jobs(self):
        while self.run_due_jobs_once():
            pass

    def remove_images(self):
        """Delete every image file, as retention does."""
        with self.database.write() as session:
            for image in session.scalars(select(Image).where(Image.path.is_not(None))):
                self.spool.remove_files([image.path])
                image.path = None

    def create_anonymous_client(self, **options):
        return TestClient(self.app, self.settings.web.url, follow_redirects=False, **options)

    def create_user_client(self, role="admin", name=None):
        """Return a logged-in client that sends the CSRF token, as api.js does."""
        with self.database.write() as session:
            name = name or role
            user = users.find_user(session, name) or users.add_user(
                session, TEST_ACTOR, name, f"Test {name}", Role(role)
            )
            secret = sessions.start_session(session, user, "test")
        client = self.create_anonymous_client(cookies={get_cookie_name(self.settings): secret})
        client.headers["X-CSRF-Token"] = get_csrf_token(client)
        return client

    def create_token_client(self, role):
        with self.database.write() as session:
            secret = tokens.add_token(session, TEST_ACTOR, f"program-{role}", Role(role), None, None)
        return self.create_anonymous_client(headers={"Authorization": f"Bearer {secret}"})

    def get_study_detail(self, study_id):
        return self.create_user_client("viewer").get(f"/api/studies/{study_id}").json()

    def review(self, study_id, verdict, width_mm=None, image=0, **overrides):
        """Sign `verdict`. A caliper `width_mm` long, if given, is centred on the drawn CSP of `image`."""
        decision = {"revision_id": self.get_study_detail(study_id)["revision_id"], "verdict": verdict}
        if width_mm:
            ends = [(239.5, 149.5 + side * width_mm * 2.5) for side in (-1, 1)]
            decision["corrections"] = [{"image": image, "ends": ends}]
        response = self.create_user_client("reviewer").post(
            f"/api/studies/{study_id}/review", json=decision | overrides
        )
        self.run_jobs()
        return response

    def replay(self, run_jobs=True, **request):
        admin = self.create_user_client()
        response = admin.post("/api/replays", json=request)
        assert response.status_code == 202, response.text
        if run_jobs:
            self.run_jobs()
        return admin.get(f"/api/replays/{response.json()['id']}").json()


@pytest.fixture
def console(tmp_path, pacs):
    with ConsoleHarness(tmp_path, pacs.destination | {"rejection_notes": True}) as console:
        yield console


def get_csrf_token(client):
    return re.search(r'name="csrf" content="(\w+)"', client.get("/account").text)[1]
