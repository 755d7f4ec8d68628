"""The one decision on sleep. No test here starts a process."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.sleep import Evidence, Facts, decide, is_worth_watching, superseded

QUIET = Evidence(watched_for=30)
UNUSED = Facts(idle=60, evidence=QUIET)
USED = Facts(idle=7200, used=True, evidence=QUIET)
ABANDONED = replace(USED, superseded_for=7200)
OVER = "2 GB in all, over memory_budget (1 GB)"


def seen(facts, **evidence):
    return replace(facts, evidence=replace(facts.evidence, **evidence))


def but(facts, **changes):
    return replace(facts, **changes)


SLEEPS = [
    (UNUSED, {}, "unused for 60 s"),
    (USED, {"stateless": True}, "stateless and idle for 60 s"),
    (Facts(idle=60, pushes="pushes messages"), {"lazy": True}, "unused for 60 s"),
    (but(UNUSED, superseded_for=60), {"lazy": False}, "superseded and unused for 60 s"),
    (
        seen(Facts(idle=1, superseded_for=1, over_cap=True), work="writes to disk"),
        {},
        "superseded and unused, over max_instances (8)",
    ),
    (
        seen(but(ABANDONED, over_cap=True, call_started_process=True), holds="holds a file watch"),
        {},
        "superseded and idle for 30 min, over max_instances (8)",
    ),
    (ABANDONED, {"superseded_timeout": 1800}, "superseded and idle for 30 min"),
    (seen(USED, holds="is connected to db:5432"), {"idle_timeout": 300}, "idle for 5 min"),
    (but(USED, over_budget=OVER), {}, f"least recently used, with {OVER}"),
    (
        but(USED, deserted_for=15, anchor="has a subscription"),
        {},
        "its host has gone, and its connection is silent",
    ),
]
STAYS = [
    (but(UNUSED, idle=59), {}, "unused; sleeps in 1 s"),
    (seen(UNUSED, watched_for=None), {}, "sleeps once it is seen to be idle"),
    (seen(UNUSED, watched_for=29), {}, "sleeps once it is seen to be idle"),
    (seen(UNUSED, work="writes to disk"), {}, "writes to disk"),
    (seen(UNUSED, holds="holds a file watch"), {}, "holds a file watch"),
    (seen(UNUSED, restart_cost="took 12 s to start"), {}, "took 12 s to start"),
    (but(UNUSED, pushes="pushes messages"), {}, "pushes messages"),
    (but(UNUSED, resident=True), {}, "configured to stay up"),
    (but(UNUSED, anchor="has a task open"), {}, "has a task open"),
    (but(UNUSED, in_a_call=True, deserted_for=99), {}, "in a call"),
    (UNUSED, {"lazy": False}, "lazy is off"),
    (UNUSED, {"unused_timeout": None}, "unused_timeout is off"),
    (but(UNUSED, idle=1, over_cap=True), {}, "unused; sleeps in 59 s"),
    (USED, {}, "used 120 min ago"),
    (ABANDONED, {}, "used 120 min ago"),
    (but(ABANDONED, over_cap=True, idle=1799), {}, "used 29 min ago"),
    (but(ABANDONED, over_cap=True), {"superseded_timeout": None}, "used 120 min ago"),
    (seen(but(ABANDONED, over_cap=True), work="keeps using CPU"), {}, "keeps using CPU"),
    (but(USED, call_started_process=True), {"stateless": True}, "a call started a process"),
    (but(USED, call_started_process=True), {"idle_timeout": 1}, "a call started a process"),
    (but(USED, idle=3, call_started_thread=True), {"idle_timeout": 1}, "a call started a thread"),
    (seen(USED, listens="listens on port 80"), {"idle_timeout": 1}, "listens on port 80"),
    (seen(ABANDONED, work="writes to disk"), {"superseded_timeout": 5}, "writes to disk"),
    (but(USED, over_budget=OVER), {"superseded_timeout": None}, "used 120 min ago"),
    (but(USED, over_budget=OVER), {"lazy": False}, "lazy is off"),
]


@pytest.mark.parametrize(
    ("sleeps", "facts", "policy", "reason"),
    [(True, *row) for row in SLEEPS] + [(False, *row) for row in STAYS],
)
def test_the_verdict_and_its_reason(sleeps, facts, policy, reason):
    verdict = decide(facts, Policy(**policy))
    assert (verdict.sleeps, verdict.reason) == (sleeps, reason)


def rarely(value):
    return st.sampled_from([None] * 5 + [value])


seconds = st.sampled_from([0, 0.5, 5, 30, 60, 600, 1800, 86400])
sometimes = st.sampled_from([False] * 5 + [True])
evidence = st.builds(
    Evidence,
    watched_for=st.none() | seconds,
    **{name: rarely(name) for name in ("work", "listens", "holds", "restart_cost")},
)
any_facts = st.builds(
    Facts,
    idle=seconds,
    used=st.booleans(),
    resident=sometimes,
    in_a_call=sometimes,
    anchor=rarely("anchor"),
    superseded_for=st.none() | seconds,
    pushes=rarely("pushes"),
    call_started_process=sometimes,
    call_started_thread=sometimes,
    evidence=evidence,
    over_cap=st.booleans(),
)
many_facts = st.lists(any_facts, min_size=20, max_size=20)
policies = st.builds(
    Policy,
    lazy=st.sampled_from([None, True, False]),
    stateless=st.booleans(),
    unused_timeout=st.none() | seconds,
    superseded_timeout=st.sampled_from(["auto", None, 5]),
    idle_timeout=rarely(30),
)


@given(many_facts)
def test_by_default_only_evidence_or_the_cap_puts_an_instance_to_sleep(drawn):
    for facts in drawn:
        shown, was_watched = facts.evidence, (facts.evidence.watched_for or 0) >= 30
        is_still = was_watched and not (shown.work or facts.pushes)
        holds = shown.holds or shown.listens or shown.restart_cost or facts.call_started_process
        is_proven = not facts.used and facts.idle >= 60 and is_still and not holds
        is_surplus = facts.over_cap and facts.superseded_for is not None and facts.idle > 0
        is_last_resort = is_surplus and (not facts.used or (facts.idle >= 1800 and is_still))
        is_needed = facts.resident or facts.in_a_call or facts.anchor
        expected = bool((is_proven or is_last_resort) and not is_needed)
        assert decide(facts, Policy()).sleeps == expected, facts


@given(many_facts, policies)
def test_under_any_policy_a_sign_of_work_never_brings_sleep_and_a_call_forbids_it(drawn, policy):
    for facts in drawn:
        assert not decide(but(facts, in_a_call=True, over_budget=OVER), policy).sleeps
        if decide(seen(facts, work="work", holds="holds"), policy).sleeps:
            assert decide(facts, policy).sleeps


@given(many_facts, policies)
def test_an_instance_that_lacks_only_evidence_is_watched(drawn, policy):
    for facts in drawn:
        unseen = but(facts, evidence=Evidence())
        if decide(facts, policy).sleeps and not decide(unseen, policy).sleeps:
            assert is_worth_watching(unseen, policy)


def test_only_the_same_host_supersedes():
    assert superseded([(1, "codex"), (2, "gemini"), (3, "codex"), (4, "codex")]) == {1, 3}


def test_a_sign_of_work_is_told_from_a_routine_reason():
    for sign in ("work", "listens", "holds", "restart_cost"):
        assert decide(seen(UNUSED, **{sign: "a sign"}), Policy()).is_sign
    busy = seen(UNUSED, holds="holds a file watch")
    assert decide(but(busy, idle=0), Policy()).is_sign
    routine = (but(busy, resident=True), but(busy, in_a_call=True), but(busy, used=True))
    for facts in (*routine, but(UNUSED, idle=0), Facts(idle=60)):
        assert not decide(facts, Policy()).is_sign
    assert not decide(busy, Policy(lazy=False)).is_sign
