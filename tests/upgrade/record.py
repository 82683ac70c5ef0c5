"""Records the fixture: `python -m tests.upgrade.record CHECKOUT`, with a checkout of the release."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import MetaData, create_engine, text

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import requirements
from tests.dicom_files import build_jpeg_cine, save_dataset
from tests.servers import Pacs, Postgres, send_files
from tests.studies import simulate_pixels
from tests.upgrade import observations
from tests.upgrade.installation import FIXTURE_DIRECTORY, PASSWORD, USER_NAME, Installation
from tests.worker.delivery.messages.receivers import WebServer

IMAGE_COLUMNS = 400
RECIPES = {
    "fine-tuned": """
        start_from = "fetal-axial-ca-unet"
        simulated = { fetal-head = 6 }
        bundle = { name = "fine-tuned", structures = { csp = {}, head = {} } }
        stages = [{ network = "skull", samples = "skull", steps = 2, batch = 4, learning_rate = 1e-5 }]
    """,
    # Too small to segment. It records the keys of the AC-FCN's weights and of the shape model.
    "site-ac-fcn": """
        simulated = { levator-hiatus = 24, not-a-head = 2 }
        stages = [{ network = "segmenter", samples = "whole", steps = 2, batch = 4 }]
        [bundle]
        name = "site-ac-fcn"
        task = "levator-hiatus"
        engine = "ac-fcn-asm"
        structures = { levator-hiatus = {} }
        [bundle.networks.segmenter]
        architecture = "ac-fcn"
        size = [32, 32]
        maps = ["levator-hiatus"]
        classes = ["task"]
        options = { widths = [4, 4, 4, 4, 4], scores = 4, levels = 2 }
    """,
}


def train_bundles(installation):
    for name, recipe in RECIPES.items():
        (installation.directory / "recipe.toml").write_text(recipe)
        installation.run_cavum("train", "recipe.toml", "--threads", 1)
        installation.run_cavum("models", "add", f"runs/{name}")


def send_study(installation, study_id, widths_mm, frame_count=1, called="CAVUM"):
    """Send an image for each of `widths_mm`. A width of None is an image without a head."""
    attributes = {
        "StudyInstanceUID": f"2.25.1000{study_id}",
        "PatientName": f"Simulated^Müller {study_id}",
        "PatientID": f"SIM{study_id}",
        "PatientBirthDate": "19900101",
        "AccessionNumber": f"ACC{study_id}",
        "StudyDate": f"2026030{study_id}",
        "StudyTime": "101500",
    }
    paths = []
    for number, width_mm in enumerate(widths_mm, 1):
        pixels, mm_per_pixel = simulate_pixels(width_mm, IMAGE_COLUMNS)
        if frame_count > 1:
            frames = [np.roll(pixels, index, axis=1) for index in range(frame_count)]
            dataset = build_jpeg_cine(frames, mm_per_pixel, InstanceNumber=number, **attributes)
        else:
            dataset = build_ultrasound_instance(pixels, mm_per_pixel, InstanceNumber=number, **attributes)
        paths.append(save_dataset(dataset, installation.directory / f"{study_id}-{number}.dcm"))
    assert send_files(installation.listener_port, paths, called=called) == [0] * len(paths)
    return paths


def sign_correction(installation, study_id):
    study = installation.get_json(f"/api/studies/{study_id}")
    start, (end_x, end_y) = study["result"]["images"][0]["calipers"]["csp_width_mm"]
    decision = {
        "revision_id": study["revision_id"],
        "verdict": "corrected",
        "corrections": [{"image": 0, "ends": [start, [end_x, end_y + 1]]}],
        "comment": "Caliper moved by one pixel",
    }
    installation.send_request("POST", f"/api/studies/{study_id}/review", json=decision)


def populate_installation(installation):
    invitation_url = installation.run_cavum(
        "users", "add", USER_NAME, "--role", "admin", "--full-name", "Test Reviewer"
    )
    invitation_path = "/login/" + invitation_url.strip().rpartition("/")[2]
    with Pacs() as pacs, WebServer() as webhook:
        installation.write_settings(pacs.port, webhook.port)
        with installation.run_service("listener", "web"):
            form = {"password": PASSWORD, "again": PASSWORD}
            installation.send_request("POST", invitation_path, data=form, allow_redirects=False)
            installation.http.cookies.clear()
            token = installation.run_cavum("tokens", "add", "upgrade-test", "--user", USER_NAME).strip()
            (installation.directory / "token").write_text(token)
            installation.use_token(token)
            with installation.run_service("worker"):
                with installation.run_service("delivery"):
                    send_study(installation, observations.SIGNED_STUDY, [5.5, None])
                    installation.wait_for_state(observations.SIGNED_STUDY, "delivered")
                    sign_correction(installation, observations.SIGNED_STUDY)
                    send_study(installation, observations.REPLAYED_STUDY, [12.0], frame_count=4)
                    installation.wait_for_state(observations.REPLAYED_STUDY, "delivered")
                    installation.run_cavum(
                        "replay", observations.REPLAYED_STUDY, "--compare", "--model", "fine-tuned"
                    )
                send_study(installation, observations.UNDELIVERED_STUDY, [5.5])
                installation.wait_for_state(observations.UNDELIVERED_STUDY, "sending")
            (path,) = send_study(installation, observations.UNANALYSED_STUDY, [5.5], called="SITE")
            path.rename(installation.directory / "image.dcm")


def dump_as_postgresql(installation, release_directory):
    """Copy the rows into a schema that the release's migrations created, so that one spool serves both."""
    source = create_engine(f"sqlite:///{installation.data_directory / 'ledger.sqlite'}")
    with Postgres() as postgres:
        database_url = postgres.create_database()
        Installation(installation.directory / "empty", release_directory, database_url).run_cavum("studies")
        target = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
        metadata = MetaData()
        metadata.reflect(target)
        with source.connect() as reader, target.begin() as writer:
            for table in metadata.sorted_tables:
                writer.execute(table.delete())
                if rows := [row._asdict() for row in reader.execute(table.select())]:
                    writer.execute(table.insert(), rows)
                if rows and "id" in table.columns:
                    sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                    writer.execute(text(f"SELECT setval({sequence}, max(id)) FROM {table.name}"))
        dump = subprocess.check_output(
            [requirements.require_program("pg_dump"), "-O", database_url], text=True
        )
        target.dispose()
    with source.connect() as connection:
        connection.exec_driver_sql("VACUUM")
    source.dispose()
    # Older versions of psql and PostgreSQL reject these lines.
    dump = re.sub(r"^(\\restrict|\\unrestrict|SET transaction_timeout).*\n", "", dump, flags=re.MULTILINE)
    (installation.directory / "postgresql.sql").write_text(dump)


def write_fixture(installation):
    shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
    shutil.copytree(installation.data_directory / "models", FIXTURE_DIRECTORY / "models")
    with tarfile.open(FIXTURE_DIRECTORY / "data.tar.xz", "w:xz", preset=9) as archive:
        for name in ("data/ledger.sqlite", "data/spool", "postgresql.sql", "image.dcm", "token"):
            archive.add(installation.directory / name, name)


def record_fixture(release_directory, directory):
    installation = Installation(directory / "original", release_directory)
    train_bundles(installation)
    populate_installation(installation)
    dump_as_postgresql(installation, release_directory)
    write_fixture(installation)
    observers = {"service": observations.observe_service, "commands": observations.observe_commands}
    for name, observe in observers.items():
        installation = Installation(directory / name, release_directory)
        installation.restore_fixture()
        recording = observe(installation)
        recording["structure"] = remove_values(recording["structure"])
        (FIXTURE_DIRECTORY / f"{name}.json").write_text(json.dumps(recording, indent=1) + "\n")


def remove_values(value):
    if isinstance(value, dict):
        return {key: remove_values(item) for key, item in value.items()}
    return list(map(remove_values, value[:1])) if isinstance(value, list) else None


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        record_fixture(Path(sys.argv[1]).absolute(), Path(temporary_directory))
