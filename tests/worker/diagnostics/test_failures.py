from sqlalchemy import update

from tests.console import ConsoleHarness
from tests.servers import Pacs
from tests.worker.delivery.messages.receivers import MllpServer
from worker.db import Analysis
from worker.scheduler.job import MAX_ATTEMPTS


def list_failures(admin):
    return admin.get("/api/status").json()["failures"]


def test_an_undeliverable_result_can_be_dismissed_and_is_not_marked_delivered(tmp_path, database):
    with MllpServer() as ris, ConsoleHarness(tmp_path, ris.destination, **database) as console:
        study_id, admin = console.receive(4, PatientID=""), console.create_user_client()
        (failure,) = list_failures(admin)

        assert [admin.post(failure["dismiss"]).status_code for _ in range(2)] == [204, 409]
        detail = console.get_study_detail(study_id)
        assert (
            detail["state"] == "reported" and "no Patient ID" in detail["reason"] and not list_failures(admin)
        )


def test_a_dismissed_conflict_is_no_longer_a_problem(console):
    study_ids = [console.receive(4, StudyInstanceUID="1.2.3", PatientID=patient) for patient in ("P1", "P2")]
    admin = console.create_user_client()
    for failure in list_failures(admin):
        admin.post(failure["dismiss"])

    assert not list_failures(admin) and not admin.get("/api/studies?view=problems").json()["studies"]
    assert "another patient" in str(console.get_study_detail(study_ids[0])["journal"])


def test_a_permanently_failed_image_is_listed_though_the_rest_was_delivered(console):
    study_id, admin = console.receive(11, 4, run_jobs=False), console.create_user_client()
    with console.database.write() as session:
        session.execute(update(Analysis).filter_by(id=1).values(attempts=MAX_ATTEMPTS))
    console.run_jobs()
    (failure,) = list_failures(admin)
    assert (
        console.get_study_detail(study_id)["state"] == "delivered" and "on every attempt" in failure["cause"]
    )

    admin.post(failure["retry"])
    console.run_jobs()
    assert console.get_study_detail(study_id)["category"] == "enlarged" and not list_failures(admin)


def test_repeated_refusals_of_one_sop_class_do_not_hide_other_failures(tmp_path, monkeypatch):
    monkeypatch.setattr("worker.diagnostics.failures.MAX_LISTED_FAILURES", 3)
    with Pacs(unsupported_kinds=["seg"]) as pacs, ConsoleHarness(tmp_path, pacs.destination) as console:
        for patient in ("P1", "P2"):
            console.receive(4, StudyInstanceUID="1.2.3", PatientID=patient)
        for _ in range(3):
            console.receive(4)

        assert [failure["what"] for failure in list_failures(console.create_user_client())] == [
            "Kept apart"
        ] * 2 + ["Sending to pacs"]
