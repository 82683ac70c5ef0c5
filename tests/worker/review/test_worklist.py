import csv
import io
from datetime import date
from typing import get_args
from unittest.mock import Mock

import numpy as np
import pytest
from sqlalchemy import text

from models import diagnosis
from models.registry.lookup import BundleError
from tests.console import IMMEDIATE_ROUTE, SPECIAL_CHARACTER_NAMES, ConsoleHarness
from tests.worker.pipeline.analysers import DetailedAnalyser
from worker.formatting import labels
from worker.review import filters, worklist


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def console(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    with ConsoleHarness(tmp_path_factory.mktemp("worklist"), database_url=url) as console:
        for accession, image, name, study_date in (
            ("opened", 11, "MÜLLER^Anna", "20260105"),
            ("flagged", 1.4, "Muller^Eve", "20260210"),
            ("signed", 11, "100%_sure", "20260210"),
            ("unread", 4, "Yamada^Hanako=山田^花子", ""),
            ("read", 4, "Other", "20260301"),
            ("empty", np.zeros((300, 400), np.uint8), "Other", "20260301"),
        ):
            console.receive(
                image,
                AccessionNumber=accession,
                PatientName=name,
                StudyDate=study_date,
                PatientID=f"ID-{study_date}",
            )
        console.review(3, "accepted")
        console.replay(studies=["5"], model="second")
        for study_id in (1, 5):
            console.create_user_client("viewer").get(f"/studies/{study_id}")
        yield console


def list_accessions(console, **query):
    return [
        entry["accession"]
        for entry in console.create_user_client("viewer").get("/api/studies", params=query).json()["studies"]
    ]


def test_flagged_and_unread_come_first(console):
    assert list_accessions(console) == ["flagged", "opened", "unread", "empty", "read", "signed"]
    assert list_accessions(console, limit=2, offset=2) == ["unread", "empty"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"q": "müller"}, ["flagged", "opened"]),
        ({"q": "anna, MULLER"}, ["opened"]),
        ({"q": "山田"}, ["unread"]),
        ({"q": "%"}, ["signed"]),
        ({"q": "id-20260105"}, ["opened"]),
        ({"q": "muller 2026-02-10"}, ["flagged"]),
        ({"q": "10 Feb 2026"}, ["flagged", "signed"]),
        ({"q": "february 2026 eve"}, ["flagged"]),
        ({"q": "5 jan"}, ["opened"]),
        ({"q": "mar"}, []),
        ({"q": "muller-anna"}, ["opened"]),
        ({"flag": "csp-narrow"}, ["flagged"]),
        ({"flag": "csp-wide-for-size"}, ["opened", "signed"]),
        ({"accession": "read"}, ["read"]),
        ({"since": "2026-02-01", "until": "2026-02-10"}, ["flagged", "signed"]),
        ({"since": str(date.today()), "category": "", "state": "reported"}, ["unread"]),
        ({"category": "enlarged"}, ["opened", "signed"]),
        ({"view": "needs-review"}, ["flagged", "opened"]),
        ({"view": "unread"}, ["flagged", "unread"]),
        ({"view": "reviewed"}, ["signed"]),
        ({"made_by": "2"}, ["read"]),
    ],
)
def test_each_search_and_filter_selects_the_expected_studies(console, query, expected):
    assert list_accessions(console, **query) == expected


def test_every_page_renders(console):
    admin = console.create_user_client()
    for path in (
        "/",
        "/studies/3",
        "/operations",
        "/replays?action=analyse",
        "/replays/1",
        "/access",
        "/audit",
    ):
        assert admin.get(path).status_code == 200, path


def test_the_worklist_is_read_from_its_index_and_never_sorted(tmp_path):
    query = worklist.select_ordered_ids(filters.StudyFilter(q="doe", category="narrow")).limit(50)
    with ConsoleHarness(tmp_path) as console, console.database.read() as session:
        sql = query.compile(console.database.engine, compile_kwargs={"literal_binds": True})
        (plan,) = session.execute(text(f"EXPLAIN QUERY PLAN {sql}")).all()
    assert "ix_studies_worklist" in plan.detail


def test_a_spreadsheet_reads_every_name_as_text(tmp_path):
    names = [*SPECIAL_CHARACTER_NAMES, "@SUM(A1)", "-2+3", 'a;=1+1,"b"']
    with ConsoleHarness(tmp_path) as console:
        for name in names:
            console.receive(4, PatientName=name, PatientID="+1", run_jobs=False)
        csv_bytes = console.create_user_client("viewer").get("/api/studies.csv").content

    rows = list(csv.DictReader(io.StringIO(csv_bytes.decode("utf-8-sig"))))[::-1]
    assert [row["patient_name"] for row in rows] == [
        f"'{name}" if name[0] in "=@-" else name for name in names
    ]
    assert {row["patient_id"] for row in rows} == {"'+1"}


def test_every_category_and_state_has_a_label():
    assert set(get_args(diagnosis.Category)) == set(labels.CATEGORIES)
    assert set(get_args(filters.State)) == set(labels.STATES)


def test_studies_with_nothing_to_read_do_not_stay_unread(tmp_path):
    with ConsoleHarness(
        tmp_path, routes=[IMMEDIATE_ROUTE | {"match": {"StudyDescription": "OB"}}]
    ) as console:
        console.receive(4, AccessionNumber="liver")
        console.jobs["analyse"].analysers.get_analysers = Mock(side_effect=BundleError("there is no model"))
        failed_study_id = console.receive(4, AccessionNumber="failed", StudyDescription="OB")
        assert list_accessions(console, view="unread") == ["failed"]

        console.create_user_client("viewer").get(f"/studies/{failed_study_id}")
        assert list_accessions(console, view="unread") == []


def test_a_signed_study_with_a_size_flag_needs_no_review_even_when_unread(tmp_path):
    with ConsoleHarness(tmp_path) as console:
        study_id = console.receive(8.6)
        viewer = console.create_user_client("viewer")
        assert "Within 2 to 10 mm</span>" not in viewer.get("/").text
        assert list_accessions(console, view="needs-review") == ["A1"]

        console.review(study_id, "accepted")
        viewer.post(f"/api/studies/{study_id}/read", json={"read": False})
        assert list_accessions(console, view="needs-review") == []
        assert '"csp-wide-for-size"' in viewer.get("/api/studies.csv").text


def test_the_incomplete_view_names_what_had_no_adequate_view(tmp_path):
    with ConsoleHarness(tmp_path) as console:
        console.receive(4, AccessionNumber="complete")
        discards = [{"image": 0, "measurement": "csp_width_mm"}]
        console.review(console.receive(4, AccessionNumber="incomplete"), "corrected", discards=discards)

        assert list_accessions(console, view="incomplete") == ["incomplete"]
        assert "Incomplete: CSP" in console.create_user_client("viewer").get("/?view=incomplete").text


def test_a_borderline_width_is_shown_and_replaces_the_reassuring_category(tmp_path):
    with ConsoleHarness(tmp_path) as console:
        console.jobs["analyse"].analysers.get_analysers = lambda plan: [DetailedAnalyser(ventricle_mm=6)]
        study_id, viewer = console.receive(5.2), console.create_user_client("viewer")
        page_text = viewer.get("/").text
        assert "CSP width borderline</span>" in page_text and "Within 2 to 10 mm</span>" not in page_text
        (entry,) = viewer.get("/api/studies").json()["studies"]
        assert (entry["borderline"], entry["needs_review"]) == (["csp_width_mm"], False)

        console.review(study_id, "rejected")
        assert "borderline</span>" not in viewer.get("/").text


def test_an_unreported_study_with_an_unreadable_image_is_a_problem_until_it_is_opened(tmp_path):
    with ConsoleHarness(tmp_path) as console:
        viewer = console.create_user_client("viewer")
        console.send_files(console.create_image(None, AccessionNumber="A1"))
        console.run_jobs()
        viewer.get("/studies/1")
        assert list_accessions(console, view="problems") == []

        console.send_files(console.create_image(20, AccessionNumber="A1", PixelData=bytes(100)))
        console.run_jobs()
        (entry,) = viewer.get("/api/studies?view=problems").json()["studies"]
        assert entry["state"] == "nothing-to-report" and "could not be read" in entry["reason"]
        viewer.get("/studies/1")
        assert list_accessions(console, view="problems") == []
