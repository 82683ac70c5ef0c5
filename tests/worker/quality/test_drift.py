import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.console import ConsoleHarness
from tests.site_data import record_results, simulate_result
from worker.cli.main import app
from worker.quality.drift import find_level_change, find_rate_change
from worker.quality.indicators import INDICATORS
from worker.quality.trends import DRIFT_HISTORY_COUNT
from worker.quality.values import compute_indicators


@pytest.mark.parametrize(
    ("available_data", "indicator"),
    [
        ({"has_age": False}, "scanner_hc_ratio"),
        ({"has_report": False}, "hc_z_score"),
        ({"has_age": False, "has_report": False}, "undated_hc_mm"),
    ],
)
def test_a_10_percent_change_of_scale_is_detected_within_50_studies(
    console, generator, available_data, indicator
):
    scales = {"<Room 1>": [1.0] * 100 + [1.1] * 50, "Room 2": [1.0] * 50}
    for scanner, values in scales.items():
        record_results(
            console.database,
            [simulate_result(generator, scanner, scale, **available_data) for scale in values],
        )

    client = console.create_user_client("viewer")
    drifted_scanner, stable_scanner = client.get("/api/quality").json()["scanners"]
    (notice,) = (notice for notice in drifted_scanner["notices"] if notice["indicator"] == indicator)
    assert (drifted_scanner["scanner"], stable_scanner["notices"]) == ("<Room 1>", [])
    assert notice["after"] > notice["before"] and abs(notice["study_count"] - 50) <= 10
    page = client.get("/quality").text
    assert f'data-drift="{indicator}"' in page and "<Room 1>" not in page
    assert "&lt;Room 1&gt;" in console.create_user_client().get("/operations").text
    assert 'cavum_drift_notices{scanner="Room 2"} 0.0' in client.get("/metrics").text
    result = CliRunner().invoke(app, ["quality"])
    assert result.exit_code == 1 and notice["message"] in result.stdout


def test_1000_unchanged_studies_raise_no_notice_at_any_time(generator):
    results = (
        simulate_result(generator, "", has_age=index % 4, has_report=index % 2) for index in range(1000)
    )
    rows = [compute_indicators(result) | {"corrected": int(generator.random() < 0.1)} for result in results]

    for indicator in INDICATORS:
        values = np.array([row[indicator.column] for row in rows], float)
        find_change = find_rate_change if indicator.is_rate else find_level_change
        assert np.isfinite(values).sum() >= 250
        for end in range(1, len(values) + 1, 3):
            window = values[max(0, end - DRIFT_HISTORY_COUNT) : end]
            assert find_change(window[np.isfinite(window)], indicator.min_change) is None, indicator.name


def test_a_change_of_rate_is_detected_and_a_short_run_of_flags_is_not(generator):
    baseline_flags = (generator.random(300) < 0.03).astype(float)

    assert find_rate_change(np.r_[baseline_flags, np.zeros(11), np.ones(4)], 0.05) is None
    assert abs(find_rate_change(np.r_[baseline_flags, generator.random(50) < 0.4], 0.05).index - 300) <= 10


def test_a_few_extreme_values_are_not_a_change_of_level(generator):
    assert find_level_change(np.r_[generator.normal(size=200), 12, 15, 20], 0.5) is None
    assert find_level_change(np.zeros(100), 0.5) is None


def test_weekly_means_are_those_of_each_week_on_either_database(tmp_path, database, generator):
    results = [simulate_result(generator, "Room 1") for _ in range(10)]
    with ConsoleHarness(tmp_path, **database) as console:
        record_results(console.database, results, studies_per_day=1)
        client = console.create_user_client("viewer")
        (scanner,) = client.get("/api/quality").json()["scanners"]
        (latest_week_scanner,) = client.get("/api/quality?weeks=1").json()["scanners"]

    z_scores = [compute_indicators(result)["hc_z"] for result in results]
    weeks = [(week["start"], week["study_count"], week["means"]["hc_z_score"]) for week in scanner["weeks"]]
    assert weeks == [
        ("2026-01-05", 7, pytest.approx(np.mean(z_scores[:7]), abs=1e-4)),
        ("2026-01-12", 3, pytest.approx(np.mean(z_scores[7:]), abs=1e-4)),
    ]
    assert (
        latest_week_scanner["weeks"] == scanner["weeks"][1:]
        and scanner["total"]["means"]["correction_rate"] is None
    )


def test_a_site_without_results_has_empty_pages(console):
    client = console.create_user_client("viewer")

    assert "No results yet" in client.get("/quality").text
    assert "Nothing to compare yet" in client.get("/quality/agreement").text
    assert json.loads(CliRunner().invoke(app, ["quality", "--json"]).stdout)["scanners"] == []
    assert CliRunner().invoke(app, ["agreement"]).exit_code == 1
