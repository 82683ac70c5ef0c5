"""A short fault-injection run.

For a long one: FAULT_STUDIES=500 pytest -s tests/worker/runtime/test_faults.py
"""

import os

import pytest

from tests.faults import FaultRun

LONG_RUN_STUDY_COUNT = int(os.environ.get("FAULT_STUDIES", 0))


@pytest.mark.timeout(3600 if LONG_RUN_STUDY_COUNT else 600)
@pytest.mark.parametrize("scaled_out", [False, True], ids=["embedded", "redis-postgresql"])
def test_nothing_acknowledged_is_lost_duplicated_or_misfiled(tmp_path, scaled_out):
    fault_run = FaultRun(
        tmp_path,
        scaled_out=scaled_out,
        studies=LONG_RUN_STUDY_COUNT or 18,
        seed=int(os.environ.get("FAULT_SEED", 6)),
    )
    fault_run.run(rounds=max(1, LONG_RUN_STUDY_COUNT // 200), timed=bool(LONG_RUN_STUDY_COUNT))

    if LONG_RUN_STUDY_COUNT:
        max_recovery_s = {
            fault: round(max(seconds), 1) for fault, seconds in fault_run.recovery_times_s.items()
        }
        print(f"\n{fault_run.summary}\nslowest recoveries in seconds: {max_recovery_s}")  # noqa: T201
        assert max(max_recovery_s.values()) <= 15
