from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcptop.lifecycle.backoff import backoff
from mcptop.lifecycle.breaker import Breaker
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash

POLICY = Policy()


def crash(breaker, now, stable=False, policy=POLICY):
    return breaker.after_crash(policy, now, stable=stable, crash=Crash("exit 1"), fingerprint="a")


def tripped():
    breaker = Breaker()
    for now in range(5):
        breaker = crash(breaker, now)
    return breaker


@given(st.lists(st.floats(0, 1e6), min_size=5, max_size=5))
def test_handshake_does_not_refill_the_breaker(gaps):
    breaker, states = Breaker(), []
    for now in accumulate(gaps):
        breaker = crash(breaker.after_ready(), now)
        states.append(breaker.state)
    assert states == ["closed"] * 4 + ["open"]


@given(st.floats(61, 1000))
def test_stable_generations_trip_it_only_within_the_window(gap):
    breaker = Breaker()
    for index in range(5):
        breaker = crash(breaker.after_stable(trial=False), index * gap, stable=True)
    assert (breaker.state == "open") == (4 * gap < POLICY.crash_window)


def test_stable_generations_that_die_together_count_once():
    breaker = Breaker()
    for index in range(20):
        breaker = crash(breaker, 100 + index / 100, stable=True)
    assert (breaker.state, breaker.crashes(POLICY, 101)) == ("closed", 1)


def test_the_cooldown_doubles_to_fifteen_minutes_but_not_for_another_definition():
    breaker, waits = tripped(), []
    for _ in range(7):
        now = breaker.retry_at(POLICY, "a")
        waits.append(now - breaker.times[-1])
        breaker = crash(breaker.after_trial_start(), now)
    assert waits == [30, 60, 120, 240, 480, 900, 900]
    assert breaker.retry_at(POLICY, "edited") == now
    assert replace(breaker, changes=2).retry_at(POLICY, "edited") == now + 30


def test_only_a_stable_trial_closes_it():
    half_open = tripped().after_trial_start()
    assert tripped().after_stable(trial=False).state == "open"
    assert half_open.after_ready().after_stable(trial=False).state == "half-open"
    assert half_open.after_stable(trial=True) == Breaker()


@given(st.integers(1, 8), st.lists(st.booleans(), min_size=16, max_size=16))
def test_a_server_that_dies_of_every_probe_still_trips(max_crashes, probes):
    policy, breaker, spawns = Policy(max_crashes=max_crashes), Breaker(), 0
    while breaker.state == "closed":
        if probes[spawns] and breaker.may_excuse_probe(policy, spawns):
            breaker = breaker.after_probe_death()
        else:
            breaker = crash(breaker, spawns, policy=policy)
        spawns += 1
    assert max_crashes <= spawns <= (max_crashes if not probes[0] else 2 * max_crashes)


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_backoff_doubles_within_its_bounds(failures, chance):
    nominal = min(0.25 * 2 ** min(failures - 1, 20), 30)
    assert 0.8 * nominal <= backoff(failures, chance) <= nominal
