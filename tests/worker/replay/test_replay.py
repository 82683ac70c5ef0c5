import pytest
from sqlalchemy import func, select

from tests.console import ConsoleHarness
from worker.config import Settings
from worker.db import Revision
from worker.replay import dispatch


def test_a_named_study_is_sent_as_a_revision_that_names_its_predecessor(console, pacs):
    study = console.get_study_detail(console.receive(4))
    replay = console.replay(studies=[study["study_uid"]], model="second")

    first_report, second_report = pacs.get_datasets("sr")
    assert first_report.SOPInstanceUID in str(second_report.PredecessorDocumentsSequence[0])
    assert replay["finished_at"] and replay["items"][0]["outcome"] == "revision 2: sent to pacs"
    assert console.get_study_detail(study["id"])["width_mm"] == 5


def test_a_selection_is_sent_only_when_asked(console, pacs):
    study_ids = [console.receive(4, StudyDate=day) for day in ("20260101", "20260601")]
    console.replay(selection={"since": "2026-03-01"}, model="second")
    assert [console.get_study_detail(study_id)["width_mm"] for study_id in study_ids] == [4, 5] and len(
        pacs.get_datasets("sr")
    ) == 2

    response = console.create_user_client().post("/api/replays", json={"selection": {}, "action": "resend"})
    assert response.status_code == 400
    console.replay(selection={"state": "reported"}, action="resend", send=True)
    assert len(pacs.get_datasets("sr")) == 3


def test_a_comparison_changes_and_sends_nothing(console, pacs):
    study_ids = [console.receive(width_mm) for width_mm in (9.6, 4)]
    console.review(study_ids[1], "corrected", 4.4)
    sent_count = len(pacs.received_objects)
    replay = console.replay(selection={}, action="compare", model="second")

    widths = [
        [item[side]["measurements"]["csp_width_mm"] for side in ("old", "new")] for item in replay["items"]
    ]
    assert widths == [[9.6, 10.6], [4.4, 5]]
    assert list(replay["agreement"].values())[:6] == [2, 1, 0.8, 1, 2, 0]
    assert [console.get_study_detail(study_id)["width_mm"] for study_id in study_ids] == [9.6, 4.4] and len(
        pacs.received_objects
    ) == sent_count


def test_resending_gives_the_same_bytes(console, pacs):
    console.replay(studies=[str(console.receive(4))], action="resend", destination="pacs")

    copies = [data for _, data in pacs.received_objects]
    assert len(copies) == 6 and set(copies[:3]) == set(copies[3:])


def test_a_reviewed_result_is_replaced_only_with_replace_reviewed(console):
    study_id = console.receive(4)
    console.review(study_id, "accepted")

    assert console.replay(studies=[str(study_id)], model="second")["counts"] == {"skipped": 1}
    assert console.get_study_detail(study_id)["review"] == "accepted"
    console.replay(studies=[str(study_id)], model="second", replace_reviewed=True)
    assert (console.get_study_detail(study_id)["review"], console.get_study_detail(study_id)["width_mm"]) == (
        None,
        5,
    )


def test_a_review_signed_during_a_replay_is_kept(console):
    study_id = console.receive(4)
    replay = console.replay(studies=[str(study_id)], model="second", run_jobs=False)
    dispatch.dispatch_replays(console.database, console.settings)
    console.review(study_id, "accepted")

    assert console.get_study_detail(study_id)["width_mm"] == 4
    assert console.create_user_client().get(f"/api/replays/{replay['id']}").json()["counts"] == {"skipped": 1}


@pytest.mark.parametrize("is_named", [True, False])
def test_a_study_that_no_route_matched_is_replayed_when_named_or_when_a_route_matches(
    tmp_path, pacs, is_named
):
    with ConsoleHarness(tmp_path, pacs.destination, routes=[{"name": "other", "calling_ae": "X"}]) as console:
        study_id = console.receive(4)
        (item,) = console.replay(selection={}, send=True)["items"]
        assert item["state"] == "skipped" and "no route" in item["outcome"]

        if is_named:
            console.replay(studies=[str(study_id)])
        else:
            console.settings.update_from(
                Settings(routes=[{"name": "new", "calling_ae": "SCANNER"}], destinations=[pacs.destination])
            )
            console.replay(selection={}, send=True)
        assert (console.study.state, console.study.width_mm) == ("delivered", 4)
        assert console.study.plan.route == ("default" if is_named else "new")
    assert len(pacs.get_datasets("sr")) == 1


def test_a_replay_after_a_rejection_sends_an_outline_that_is_not_hidden(console, pacs):
    study_id = console.receive(4)
    console.review(study_id, "rejected")
    console.replay(studies=[str(study_id)], replace_reviewed=True)

    assert len({seg.SOPInstanceUID for seg in pacs.get_datasets("seg")}) == 2


def test_a_dry_run_says_what_would_be_done_and_does_nothing(console):
    console.review(console.receive(4), "accepted")
    console.receive(4)
    console.remove_images()
    admin = console.create_user_client()

    dry_run = admin.post("/api/replays/dry-run", json={"selection": {}, "engine": "ca-unet"}).json()
    assert [step["would"] for step in dry_run["steps"]] == [
        "fetch from the PACS, analyse again with ca-unet and send nothing",
        "pass over: a reviewer has accepted its result",
    ]
    assert admin.get("/api/replays").json() == []


def test_a_long_replay_yields_to_live_studies_and_can_be_cancelled(console, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_IN_FLIGHT", 3)
    for _ in range(8):
        console.receive(4)
    replay = console.replay(selection={}, model="second", run_jobs=False)
    dispatch.dispatch_replays(console.database, console.settings)
    live_study_id = console.receive(11, run_jobs=False)
    console.run_due_jobs_once()

    with console.database.read() as session:
        state_count_query = (
            select(Revision.state, func.count()).filter_by(origin="replay").group_by(Revision.state)
        )
        assert dict(session.execute(state_count_query).all()) == {"pending": 3}
    assert console.get_study_detail(live_study_id)["state"] == "delivered"

    console.run_due_jobs_once()
    admin = console.create_user_client()
    assert admin.post(f"/api/replays/{replay['id']}/cancel").status_code == 204
    console.run_jobs()
    finished_replay = admin.get(f"/api/replays/{replay['id']}").json()
    assert finished_replay["finished_at"] and finished_replay["counts"] == {"done": 1, "cancelled": 7}


def test_a_destination_that_is_down_does_not_block_a_replay(console, pacs):
    study_id = console.receive(4)
    pacs.stop()

    replay = console.replay(studies=[str(study_id)], model="second")
    assert replay["finished_at"] and "has not taken it yet" in replay["items"][0]["outcome"]


def test_an_earlier_result_that_keeps_failing_does_not_block_a_replay(console, pacs):
    pacs.get_store_status = lambda dataset, event: 0xA700
    study_id = console.receive(4)

    assert console.replay(studies=[str(study_id)], model="second")["finished_at"]


def test_images_that_retention_removed_are_fetched_from_the_pacs(tmp_path, orthanc):
    with ConsoleHarness(tmp_path, orthanc.destination | {"calling_ae_title": "CAVUM"}) as console:
        study_id = console.receive(4)
        orthanc.upload_files(tmp_path.glob("*.dcm"))
        console.remove_images()

        assert console.replay(studies=[str(study_id)], model="second")["counts"] == {"done": 1}
        assert console.get_study_detail(study_id)["width_mm"] == 5


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "one or the other"),
        ({"studies": ["1.2.3"]}, "no study 1.2.3"),
        ({"studies": ["1"], "engine": "ca_unet"}, "there is no model"),
        ({"studies": ["1"], "action": "compare", "send": True}, "never sent"),
        ({"studies": ["1"], "action": "resend", "destination": "nowhere"}, "No destination"),
        ({"selection": {"acession": "A1"}}, "acession"),
        ({"selection": {"accession": " "}, "send": True}, "accession is blank"),
        ({"selection": {"accession": "none"}}, "No study matches"),
    ],
)
def test_an_invalid_request_is_rejected_immediately(console, body, message):
    console.receive(4, run_jobs=False)
    admin = console.create_user_client()

    assert message in admin.post("/api/replays", json=body).json()["detail"]
    assert admin.get("/api/replays").json() == []
