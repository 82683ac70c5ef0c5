"""`cavum recover` restores how studies are filed, after the database was lost or restored from a backup."""

import json
import sqlite3
from contextlib import closing
from itertools import product

import pytest
from sqlalchemy import make_url

from tests.console import IMMEDIATE_ROUTE, ConsoleHarness
from tests.dicom_files import get_numeric_values
from tests.pacs_changes import create_corrected_copy, create_rejection_note, list_visible_results
from tests.worker.delivery.messages.receivers import MllpServer, WebServer
from tests.worker.harness import ServiceHarness, build_migrated_database
from worker.config import Settings
from worker.db import Database, Study
from worker.ingest.recovery import check_recent_files, recover_spool
from worker.studies.state import FINISHED_STATES

OTHER_PATIENT = {"PatientID": "P2", "PatientName": "Roe^Mary"}
WIDTH_CODE = "103355008"


class RecoveryHarness(ConsoleHarness):
    def __init__(self, directory, *destinations, postgres=None):
        self.postgres = postgres
        super().__init__(directory, *destinations, database_url=postgres and postgres.create_database())

    def process_files(self, *paths, **options):
        self.send_files(*paths, **options)
        self.run_jobs()

    def resolve_conflict(self, study_id, action):
        response = self.create_user_client().post(f"/api/studies/{study_id}/resolve", json={"action": action})
        assert response.status_code == 204, response.text

    def create_backup(self):
        """Return the bytes of a copy of the SQLite database, or the URL of a copy of the PostgreSQL one."""
        if self.postgres:
            self.database.close()
            return self.postgres.create_database(template=self.database.engine.url.database)
        with closing(sqlite3.connect(self.database.path)) as connection:
            connection.execute("VACUUM INTO ?", [str(path := self.directory / "backup.sqlite")])
        return path.read_bytes()

    def replace_database(self, backup=None):
        """Stop, replace the database with `backup` or an empty one, and start again."""
        self.close()
        database_url = None
        if self.postgres:
            database_url = self.postgres.create_database(template=backup and make_url(backup).database)
            Database(
                Settings(data_dir=self.settings.data_dir, database_url=database_url), ignore_spool=True
            ).close()
        else:
            for path in self.settings.data_dir.glob("ledger.sqlite*"):
                path.unlink()
            self.database.path.write_bytes(backup or build_migrated_database()[1])
        study_uid, destinations = self.study_uid, self.settings.destinations
        vars(self).pop("app", None)
        super(ConsoleHarness, self).__init__(
            self.directory,
            None,
            destinations=destinations,
            routes=[IMMEDIATE_ROUTE],
            database_url=database_url,
        )
        self.study_uid = study_uid

    def recover_spool(self, backup=None):
        self.replace_database(backup)
        with closing(Database(self.settings)) as database:
            summary = recover_spool(self.settings, database, None, None)
        self.run_jobs()
        return summary

    def list_records(self):
        studies = self.list_rows(Study)
        return sorted((study.patient_id, study.state, study.conflict, study.width_mm) for study in studies)


@pytest.fixture
def database_server(request):
    """Return the PostgreSQL server if the test's parameter is `postgresql`, and None for SQLite."""
    return request.getfixturevalue("postgres") if getattr(request, "param", None) == "postgresql" else None


@pytest.fixture
def harness(tmp_path, pacs, database_server):
    with RecoveryHarness(
        tmp_path, pacs.destination | {"rejection_notes": True}, postgres=database_server
    ) as harness:
        yield harness


def get_visible_values(pacs, keyword):
    return {str(dataset[keyword].value) for dataset in list_visible_results(pacs.get_datasets())}


@pytest.mark.parametrize(
    ("action", "has_backup", "database_server"),
    [*product(["move", "merge"], [False, True], ["sqlite"]), ("merge", True, "postgresql")],
    indirect=["database_server"],
)
def test_an_obsolete_identity_is_not_reported_again(harness, pacs, action, has_backup):
    harness.process_files(head_path := harness.create_image(20), harness.create_image(None))
    backup = harness.create_backup() if has_backup else None
    corrected_copy = create_corrected_copy(head_path, **OTHER_PATIENT)
    harness.process_files(corrected_copy if action == "move" else harness.create_image(None, **OTHER_PATIENT))
    harness.resolve_conflict(1, action)
    harness.run_jobs()
    sent_count = len(pacs.received_objects)

    assert not harness.recover_spool(backup).errors
    assert not harness.recover_spool().errors, "the recovered database can be lost too"
    assert harness.list_records() == [("P1", "obsolete", None, None), ("P2", "delivered", None, 4.0)]
    harness.process_files(harness.create_image(60))

    assert harness.list_records() == [("P1", "obsolete", None, None), ("P2", "delivered", None, 12.0)]
    resent_results = [dataset for dataset in pacs.get_datasets()[sent_count:] if dataset.Modality != "KO"]
    assert (
        {dataset.PatientID for dataset in resent_results} == get_visible_values(pacs, "PatientID") == {"P2"}
    )


def test_a_move_to_another_study_is_completed_if_the_database_was_lost_before_its_withdrawal(harness, pacs):
    harness.process_files(harness.create_image(20), misfiled_path := harness.create_image(60))
    harness.process_files(create_corrected_copy(misfiled_path, StudyInstanceUID="9.9", **OTHER_PATIENT))
    harness.resolve_conflict(1, "move")

    harness.recover_spool()
    assert harness.list_records() == [("P1", "delivered", None, 4.0), ("P2", "delivered", None, 12.0)]
    reports = [dataset for dataset in list_visible_results(pacs.get_datasets()) if dataset.Modality == "SR"]
    widths = {(report.PatientID, *get_numeric_values(report, WIDTH_CODE)) for report in reports}
    assert widths == {("P1", 4.0), ("P2", 12.0)}


def test_records_that_were_kept_apart_are_not_in_conflict_again(harness):
    harness.process_files(head_path := harness.create_image(20))
    harness.process_files(create_corrected_copy(head_path, **OTHER_PATIENT))
    harness.resolve_conflict(1, "keep-apart")

    harness.recover_spool()
    assert harness.list_records() == [("P1", "delivered", None, 4.0), ("P2", "delivered", None, 4.0)]


def test_images_that_returned_under_the_right_worklist_entry_stay_reported(harness, pacs):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    harness.process_files(create_rejection_note([head_path], "113038"))
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))

    harness.recover_spool()
    assert harness.list_records() == [("P1", "delivered", None, 4.0)]
    assert get_visible_values(pacs, "AccessionNumber") == {"RIGHT"}


def test_a_correction_after_the_recovery_withdraws_the_results_from_before_it(harness, pacs):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    harness.recover_spool()
    assert harness.create_user_client().get("/studies/1").status_code == 200
    assert [row["origin"] for row in harness.get_study_detail(1)["revisions"]] == ["automatic", "recovery"]

    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))
    assert get_visible_values(pacs, "AccessionNumber") == {"RIGHT"}


def test_a_restored_database_warns_of_a_correction_that_it_lacks(harness, pacs):
    harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
    backup = harness.create_backup()
    harness.process_files(create_corrected_copy(head_path, AccessionNumber="RIGHT"))

    harness.replace_database(backup)
    (warning,) = check_recent_files(harness.settings, harness.database)
    assert "0 images and 1 snapshots" in warning
    harness.recover_spool(backup)
    assert check_recent_files(harness.settings, harness.database) == []
    assert get_visible_values(pacs, "AccessionNumber") == {"RIGHT"}


def correct_accession(harness, path):
    harness.send_files(create_corrected_copy(path, AccessionNumber="RIGHT"))


def reject_image(harness, path):
    harness.send_files(create_rejection_note([path], "113038"))


def replace_image(harness, path):
    reject_image(harness, path)
    harness.send_files(harness.create_image(20, AccessionNumber="RIGHT"))


def move_image(harness, path):
    harness.process_files(create_corrected_copy(path, AccessionNumber="RIGHT", **OTHER_PATIENT))
    harness.resolve_conflict(1, "move")


@pytest.mark.parametrize(
    ("change", "has_backup", "is_queued", "database_server"),
    [
        (correct_accession, False, True, "sqlite"),
        (correct_accession, True, False, "sqlite"),
        (reject_image, True, False, "sqlite"),
        (reject_image, False, True, "postgresql"),
        (replace_image, False, True, "sqlite"),
        (move_image, False, True, "sqlite"),
    ],
    indirect=["database_server"],
)
def test_an_unsent_message_withdrawal_is_sent_after_the_recovery(
    tmp_path, change, has_backup, is_queued, database_server
):
    with (
        MllpServer() as ris,
        WebServer() as ehr,
        RecoveryHarness(
            tmp_path,
            ris.destination,
            ehr.fhir_destination,
            postgres=database_server,
        ) as harness,
    ):
        backup = harness.create_backup() if has_backup else None
        harness.process_files(head_path := harness.create_image(20, AccessionNumber="WRONG"))
        change(harness, head_path)
        if is_queued:
            ServiceHarness.run_jobs(harness, "analyse", "report", "release")
        assert not any("|withdrawn^" in text for text in ris.messages)

        assert not harness.recover_spool(backup).errors
        assert all(study.state in FINISHED_STATES for study in harness.list_rows(Study))

    orders = [("|WRONG|" in text, "|withdrawn^" in text) for text in ris.messages]
    assert [is_withdrawal for is_wrong, is_withdrawal in orders if is_wrong] == [False, True]
    assert (False, True) not in orders
    resources = {
        entry["request"]["url"]: entry["resource"]
        for body in ehr.bodies
        for entry in json.loads(body)["entry"]
    }
    statuses = {
        (resource["basedOn"][0]["identifier"]["value"], resource["status"]) for resource in resources.values()
    }
    assert statuses == {("WRONG", "entered-in-error")} | (
        set() if change is reject_image else {("RIGHT", "preliminary")}
    )


def test_a_damaged_snapshot_is_named_without_its_content(harness):
    harness.process_files(head_path := harness.create_image(20))
    harness.process_files(create_corrected_copy(head_path, PatientName="Roe^Mary"))
    (path,) = harness.spool.root.rglob("*.json")
    path.write_bytes(path.read_bytes()[:200])

    assert harness.recover_spool().errors == {
        "the snapshot of a corrected, moved or merged study is damaged": 1
    }


def test_retention_deletes_the_snapshot_with_the_images(make_harness):
    harness = make_harness()
    harness.process_files(head_path := harness.create_image(20))
    harness.process_files(create_corrected_copy(head_path, PatientName="Roe^Mary"))
    assert ".json" in {path.suffix for path in harness.list_spool_files()}

    harness.run_retention(days=31)
    assert harness.list_spool_files() == []
