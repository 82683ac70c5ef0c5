"""The outcome and the audit entries that a replay records for each study."""

from tests.console import ConsoleHarness
from worker.replay import dispatch


def test_the_audit_trail_records_the_outcome_for_each_study(console):
    study_id = console.receive(4)
    admin = console.create_user_client()
    cancelled_replay = console.replay(studies=[str(study_id)], model="second", run_jobs=False)
    dispatch.dispatch_replays(console.database, console.settings)
    admin.post(f"/api/replays/{cancelled_replay['id']}/cancel")
    console.replay(studies=[str(study_id)], model="second")

    assert {
        (entry["action"], entry["detail"]) for entry in admin.get(f"/api/audit?study={study_id}").json()
    } == {
        ("replay cancelled", "replay 1"),
        ("replayed", "replay 2: revision 2: sent to pacs"),
    }


def test_each_replay_reports_its_own_delivery(tmp_path, pacs, database):
    with ConsoleHarness(tmp_path, pacs.destination, **database) as console:
        study_id = console.receive(4)
        delivered_replay = console.replay(studies=[str(study_id)], model="second")
        pacs.get_store_status = lambda dataset, event: 0xC000
        refused_replay = console.replay(studies=[str(study_id)], action="resend")

        assert refused_replay["counts"] == {"failed": 1} and "0xC000" in refused_replay["items"][0]["outcome"]
        admin = console.create_user_client()
        assert admin.get(f"/api/replays/{delivered_replay['id']}").json()["counts"] == {"done": 1}
        assert admin.get("/api/status").json()["destinations"][0]["condition"] == "undelivered"
