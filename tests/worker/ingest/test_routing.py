import pytest

from worker.config import Settings
from worker.db import Delivery
from worker.ingest.routing import update_pending_studies


def change_settings(harness, **values):
    harness.settings.update_from(Settings(**values))
    harness.jobs["deliver"].apply_settings()
    update_pending_studies(harness.database, harness.settings)


def build_routing_settings(pacs, name, route_name="r", **route):
    return {
        "destinations": [pacs.destination | {"name": name}],
        "routes": [{"name": route_name, "destinations": [name], **route}],
    }


@pytest.mark.parametrize("route_name", ["r", "renamed"])
@pytest.mark.parametrize("stage_count", range(4))
def test_a_pending_study_follows_its_renamed_destination(make_harness, pacs, stage_count, route_name):
    harness = make_harness(**build_routing_settings(pacs, "old"))
    harness.send_files(harness.create_image())
    for job_name in ("analyse", "report", "release")[:stage_count]:
        harness.run_jobs(job_name)
        harness.advance_clock(seconds=1)

    change_settings(harness, **build_routing_settings(pacs, "new", route_name))
    assert harness.advance_and_run().state == "delivered"
    assert pacs.list_kinds() == ["capture", "seg", "sr"]


def test_a_late_image_of_a_finished_study_follows_the_renamed_destination(make_harness, pacs):
    harness = make_harness(**build_routing_settings(pacs, "old"))
    harness.process_files(harness.create_image(20))
    change_settings(harness, **build_routing_settings(pacs, "new"))

    assert harness.process_files(harness.create_image(60)).state == "delivered"
    assert [delivery.destination for delivery in harness.list_rows(Delivery)] == ["old", "new"]


def test_a_study_without_a_route_or_destination_fails_until_they_are_restored(make_harness, pacs):
    harness = make_harness(**build_routing_settings(pacs, "old"))
    harness.send_files(harness.create_image())
    change_settings(harness, **build_routing_settings(pacs, "new", "other", calling_ae="OTHER"))
    study = harness.advance_and_run()
    assert (study.state, study.reason) == ("failed", "old: it is no longer in the settings")

    change_settings(harness, **build_routing_settings(pacs, "old"))
    assert harness.advance_and_run().state == "delivered"
    assert pacs.list_kinds() == ["capture", "seg", "sr"]


def test_a_pending_study_is_analysed_again_by_the_model_that_its_route_now_names(make_harness, pacs):
    harness, model_names = make_harness(**build_routing_settings(pacs, "pacs", model="first")), []

    def get_analysers(plan):
        model_names.append(plan.choices[0].model)
        return [harness.analyser]

    harness.jobs["analyse"].analysers.get_analysers = get_analysers
    harness.send_files(harness.create_image())
    harness.run_jobs("analyse")
    change_settings(harness, **build_routing_settings(pacs, "pacs", model="second"))
    assert harness.advance_and_run().state == "delivered"

    change_settings(harness, **build_routing_settings(pacs, "pacs", model="third"))
    harness.advance_and_run()
    assert model_names == ["first", "second"]
