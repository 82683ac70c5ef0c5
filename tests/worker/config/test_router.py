import tomllib

import pytest
from pydicom import Dataset

from dicom_io.header import read_header
from tests.dicom_files import FakeAnalyser, build_task_analyser, write_head_file
from tests.servers import Pacs
from worker.config import Route
from worker.config.router import Router, matches_any_pattern
from worker.db import Image, Revision
from worker.pipeline.study_result import StudyResult


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [
        ("*ob*", "US OB 2nd trimester", True),
        ("US?", "US", False),
        ("OBSTETRICAL", "ORIGINAL\\PRIMARY\\OBSTETRICAL", True),
        ("scan [2]", "Scan [2]", True),
        ("scan [2]", "scan 2", False),
        (".*", "anything", False),
        ("", "", True),
        ("*US\u00a0OB*", "US  OB scan", True),
        ("?*", "", False),
        ("schädel*", "SCHÄDEL fetal", True),
    ],
)
def test_only_star_and_question_mark_are_special(pattern, value, expected):
    assert matches_any_pattern([pattern], value) is expected


def test_a_route_chooses_destinations_outputs_and_waits(make_harness, pacs):
    with Pacs("research") as research_pacs:
        trial_route = {
            "name": "trial",
            "calling_ae": "US*",
            "match": {"StudyDescription": ["*trial*", "*study*"]},
        }
        trial_route |= {"destinations": ["research"], "outputs": ["seg"], "quiet_s": 60}
        harness = make_harness(
            destinations=[pacs.destination, research_pacs.destination], routes=[trial_route]
        )

        assert (
            harness.process_files(harness.create_image(StudyDescription="CSP Trial"), calling="US3").state
            == "receiving"
        )
        assert harness.advance_and_run(60).state == "delivered"
    assert (research_pacs.list_kinds(), pacs.list_kinds()) == (["seg"], [])


def test_an_image_that_no_route_matches_is_stored_and_listed_and_can_be_resent(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination], routes=[{"name": "r", "called_ae": "FETAL"}])
    study = harness.process_files(head_path := harness.create_image())
    assert (study.state, study.reason) == ("not-routed", "no route matches it")
    assert harness.spool.get_path(harness.list_rows(Image)[0].path).exists()

    assert harness.process_files(head_path, called="FETAL").state == "delivered"


@pytest.mark.parametrize("order", [1, -1])
def test_a_study_takes_the_first_route_that_any_image_matches_in_any_arrival_order(make_harness, order):
    pelvic_route = {"name": "pelvic", "match": {"SeriesDescription": "hiatus"}, "task": "levator-hiatus"}
    harness = make_harness(routes=[pelvic_route, {"name": "rest"}])
    analysers_by_task = {
        "fetal-axial": FakeAnalyser(),
        "levator-hiatus": build_task_analyser("levator-hiatus"),
    }
    harness.jobs["analyse"].analysers.get_analysers = lambda plan: [
        analysers_by_task[choice.task] for choice in plan.choices
    ]
    for file in [harness.create_image(), harness.create_image(SeriesDescription="Hiatus")][::order]:
        harness.process_files(file)

    # The latest revision is not always published: here the second image changes no measurement.
    with harness.database.read() as session:
        result = StudyResult.from_json(session.get(Revision, harness.list_rows(Revision)[-1].id).result)
    assert [image.model.task for image in result.reported] == ["levator-hiatus"] * 2


def test_a_study_sent_again_under_another_route_reaches_its_destinations(make_harness, pacs):
    routes = [{"name": "share", "called_ae": "SHARE"}, {"name": "keep", "destinations": []}]
    harness = make_harness(destinations=[pacs.destination], routes=routes)
    assert harness.process_files(head_path := harness.create_image()).state == "reported"

    assert harness.process_files(head_path, called="SHARE").state == "delivered"
    assert pacs.list_kinds() == ["capture", "seg", "sr"]


@pytest.mark.parametrize(
    ("codes", "description", "calling", "is_routed"),
    [
        (["76700", "76811"], "OB", "US1", True),
        (["76700"], "OB", "US1", False),
        ([], "OB", "US1", False),
        (["76811"], "OB phantom", "US1", False),
        (["76811"], "OB", "TEST1", False),
    ],
)
def test_a_route_matches_inside_a_sequence_and_excludes(tmp_path, codes, description, calling, is_routed):
    route = tomllib.loads("""
        name = "anatomy"
        match.ProcedureCodeSequence.CodeValue = "76811"
        exclude = { StudyDescription = "*phantom*", calling_ae = "TEST*" }
    """)
    router, items = Router([Route(**route)]), [Dataset() for _ in codes]
    for item, code in zip(items, codes, strict=True):
        item.CodeValue = code
    path = write_head_file(tmp_path / "a.dcm", ProcedureCodeSequence=items, StudyDescription=description)

    assert bool(router.select_plan(calling, "CAVUM", read_header(path, router.keywords).values)) is is_routed
