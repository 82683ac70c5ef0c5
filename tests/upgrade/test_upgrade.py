"""The data that release 0.1.0 stored is still readable, and its API and command output are compatible."""

import json

import pytest

from tests.upgrade.comparison import find_differences, find_missing_keys
from tests.upgrade.installation import FIXTURE_DIRECTORY, Installation
from tests.upgrade.observations import observe_commands, observe_service

# The site's own weights are frozen, but the code around them may be refined.
COMPUTED_TOLERANCE = 0.05


def remove_age_from_hc(recording):
    """Remove the age from HC, which a new analysis omits because the recorded heads are over 181 days."""
    return json.loads(
        json.dumps(recording),
        object_hook=lambda fields: {
            key: value for key, value in fields.items() if key != "gestational_age_weeks"
        },
    )


def assert_compatible(recording_name, actual):
    expected = json.loads((FIXTURE_DIRECTORY / f"{recording_name}.json").read_text())
    differences = [
        *find_differences(expected["stored"], actual["stored"]),
        *find_differences(remove_age_from_hc(expected["computed"]), actual["computed"], COMPUTED_TOLERANCE),
        *find_missing_keys(expected["structure"], actual["structure"]),
    ]
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_the_service_reads_the_released_data_and_finishes_its_pending_work(tmp_path, request, backend):
    database_url = request.getfixturevalue("postgres").create_database() if backend == "postgresql" else None
    installation = Installation(tmp_path, database_url=database_url)
    installation.restore_fixture()

    assert_compatible("service", observe_service(installation))


def test_a_database_moved_to_postgresql_is_read_as_the_released_one_is(tmp_path, postgres):
    installation, database_url = Installation(tmp_path), postgres.create_database()
    installation.restore_fixture()
    installation.run_cavum("move-database", database_url)
    installation.environment["CAVUM_DATABASE_URL"] = database_url

    assert_compatible("service", observe_service(installation))


def test_the_commands_read_the_released_data_and_bundles(tmp_path):
    installation = Installation(tmp_path)
    installation.restore_fixture()

    assert_compatible("commands", observe_commands(installation))


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"rows": [{"id": 9}, {"id": 1, "width_mm": 4.0, "new": 1}], "names": ["b", "a"], "new": 1}, 0),
        ({"rows": [{"id": 1, "width_mm": 4.1}], "names": ["a"]}, 1),
        ({"rows": [{"id": 1, "width": 4.0}], "names": ["a"]}, 1),
        ({"rows": [], "names": ["b"]}, 2),
        ({"rows": None}, 2),
    ],
)
def test_only_additions_are_compatible(actual, difference_count):
    expected = {"rows": [{"id": 1, "width_mm": 4.0}], "names": ["a"]}

    assert len(list(find_differences(expected, actual))) == difference_count
