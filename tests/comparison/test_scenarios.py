"""No call through `run` acts on state or a definition other than the one that its client knows.

For a long run:
SCENARIO_SECONDS=300 SCENARIO_SEED=2 pytest -n0 -s tests/comparison/test_scenarios.py
"""

import os
import time

import pytest

from tests.comparison.scenarios import Stage

SECONDS = float(os.environ.get("SCENARIO_SECONDS", 0))
SEED = os.environ.get("SCENARIO_SEED", "1")
EVERY_RUN = (
    *("results", "calls cut off", "groups of calls", "idle crashes", "crashes in a call"),
    *("told of lost state", "told of a schema", "told of instructions", "changes heeded"),
    *("sleeps unused", "sleeps after use", "sleeps put off for a job", "changes while running"),
    *("supervisors killed", "supervisors stopped"),
)
"""The run goes on until each of these has been counted, however slow the machine is."""
TIMEOUT = 240


@pytest.mark.timeout(SECONDS + 2 * TIMEOUT)
def test_a_call_meets_what_its_client_knows_or_gets_an_error_that_says_why(sandbox):
    stage, end = Stage(sandbox, SEED), time.monotonic() + SECONDS

    def missing():
        return [kind for kind in EVERY_RUN if not stage.counts[kind]]

    try:
        stage.play(lambda: time.monotonic() > end + (TIMEOUT if missing() else 0))
    finally:
        print(*(f"{count:7} {kind}" for kind, count in sorted(stage.counts.items())), sep="\n")
    assert not missing()
