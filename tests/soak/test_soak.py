"""The soak's short form."""

import asyncio

from tests.soak.run import EVERY_RUN, Soak


def test_the_guarantees_hold_while_everything_is_killed_at_random(backend, sandbox):
    soak = Soak(sandbox, seed=1, wires=2, churned=(), launches_in_gaps=False)
    asyncio.run(soak.run(seconds=6, kills=2))
    assert not soak.stage.violations
    counts = soak.stage.counts
    assert counts["supervisor kills"] >= 2
    assert counts["open circuits kept"] and counts["calls run"] and counts["calm generations"]
    kinds = (*EVERY_RUN, "interrupted", "calls in the history", "generations in the history")
    assert not [kind for kind in kinds if not counts[kind]]
