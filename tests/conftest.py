import gc

import pytest
from argon2 import PasswordHasher

from dicom_io.parsing import disable_value_validation
from tests.servers import Orthanc, Pacs, Postgres, Redis
from worker.config.settings import list_setting_variables

# Slowest first. They run before the other files, so that the xdist workers finish at the same time.
SLOW_TEST_FILES = (
    "tests/worker/runtime/test_faults.py",
    "tests/upgrade/test_upgrade.py",
    "tests/worker/cli/test_models.py",
    "tests/worker/runtime/test_round_trip.py",
    "tests/viewer/test_ohif.py",
    "tests/worker/web/test_review_browser.py",
    "tests/worker/web/test_admin_browser.py",
    "tests/worker/web/test_browser.py",
    "tests/worker/runtime/test_compose.py",
    "tests/worker/cli/test_service.py",
)


def pytest_configure():
    """Apply the process-wide settings that cavum's entry points apply."""
    disable_value_validation()
    gc.set_threshold(20_000, 20, 50)


def pytest_collection_modifyitems(items):
    ranks = {path: rank for rank, path in enumerate(SLOW_TEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


def pytest_collection_finish():
    """Exclude the imported modules from later garbage collections."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def isolated_environment(tmp_path_factory):
    """Keep tests from reading or writing a developer's own service through CAVUM_* variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list_setting_variables():
            patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True, scope="session")
def fast_password_hasher():
    """Use Argon2id at its minimum cost in this process. Subprocesses keep the production parameters."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("worker.auth.passwords._hasher", PasswordHasher(1, 8, 1))
        yield


@pytest.fixture
def pacs():
    with Pacs() as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    """Yield a shared server. Call `create_database()` for an empty database."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        yield server


@pytest.fixture
def make_harness(tmp_path, monkeypatch):
    """Yield a factory that takes settings and returns a `tests.worker.harness.ServiceHarness`."""
    from tests.worker.harness import FakeClock, ServiceHarness

    clock, harnesses = FakeClock(), []
    monkeypatch.setattr("worker.db.types.datetime", clock)

    def create_harness(**values):
        harnesses.append(ServiceHarness(tmp_path, clock, **values))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        harness.close()


@pytest.fixture
def harness(make_harness, pacs):
    return make_harness(destinations=[pacs.destination])


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """Return the settings for an empty database, on SQLite and on PostgreSQL."""
    if request.param == "sqlite":
        return {}
    return {"database_url": request.getfixturevalue("postgres").create_database()}
