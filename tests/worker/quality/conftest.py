import numpy as np
import pytest

from tests.console import ConsoleHarness


@pytest.fixture
def console(tmp_path, monkeypatch):
    with ConsoleHarness(tmp_path) as console:
        monkeypatch.setenv("CAVUM_DATA_DIR", str(console.settings.data_dir))
        yield console


@pytest.fixture
def generator():
    return np.random.default_rng(1)
