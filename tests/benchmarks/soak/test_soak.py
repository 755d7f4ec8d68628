"""The soak's short form."""

import asyncio

from tests.benchmarks.soak.run import Soak


def test_the_guarantees_hold_while_everything_is_killed_at_random(backend, sandbox):
    soak = Soak(sandbox, seed=1, wires=2, churned=())
    asyncio.run(soak.run(seconds=8, kills=2))
    assert not soak.stage.violations
    counts = soak.stage.counts
    assert counts["supervisor kills"] >= 2
    assert counts["open circuits kept"] and counts["calls run"] and counts["calm generations"]
