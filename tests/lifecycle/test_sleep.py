from hypothesis import given
from hypothesis import strategies as st

from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.sleep import Candidate, choose_sleepers, superseded

NOW = 10_000.0
times = st.floats(0, NOW - 1)
rows = st.lists(st.tuples(st.none() | times, st.booleans(), times, st.booleans()), max_size=20)


def candidates(rows):
    return [
        Candidate(instance=id, superseded_at=since, used=used, last_active=last, anchored=anchored)
        for id, (since, used, last, anchored) in enumerate(rows)
    ]


@given(rows, st.integers(1, 8))
def test_no_state_that_a_host_may_want_is_thrown_away(rows, cap):
    everyone = candidates(rows)
    policy = Policy(max_instances=cap)
    for id in choose_sleepers(everyone, len(rows), policy, NOW, lambda id: id % 3 == 0):
        sleeper = everyone[id]
        assert sleeper.superseded_at is not None
        assert not sleeper.anchored
        if sleeper.used:
            assert NOW - max(sleeper.last_active, sleeper.superseded_at) >= 1800
            assert id % 3 != 0


@given(st.integers(0, 30), st.integers(1, 8))
def test_the_cap_takes_the_oldest_and_no_more_than_it_must(alive, cap):
    everyone = candidates([(NOW - 1, False, NOW - 1, False)] * alive)
    sleepers = choose_sleepers(everyone, alive, Policy(max_instances=cap), NOW, lambda id: False)
    assert list(sleepers) == list(range(max(alive - cap, 0)))


def test_idle_timeout_takes_a_current_connection_too():
    everyone = candidates([(None, True, NOW - 11, False), (None, True, NOW - 9, False)])
    sleepers = choose_sleepers(everyone, 2, Policy(idle_timeout=10), NOW, lambda id: False)
    assert sleepers == {0: "idle for 10 s"}


def test_only_the_same_host_supersedes():
    assert superseded([(1, "codex"), (2, "gemini"), (3, "codex"), (4, "codex")]) == {1, 3}
