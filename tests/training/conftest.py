from dataclasses import replace

import pytest

from training.data.simulated import simulate_cases


@pytest.fixture(scope="session")
def axial_cases():
    """Return simulated heads and other anatomy, marked as human-labelled so that samplers edit them."""
    heads = [case for case in simulate_cases("fetal-head", 4) if case.shapes["csp"]]
    return [replace(case, labelled_by="people") for case in (*heads, *simulate_cases("not-a-head", 3))]
