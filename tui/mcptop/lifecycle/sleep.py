"""Decides whether an instance sleeps, which ends its generation until its next request.

An instance is one use of a server, whose clients stay connected while it sleeps. Its generation is
the current spawn of the server, and a wake is the spawn that ends a sleep.

`decide` is the only place that answers this, and it does no I/O. The tick, `max_instances`,
`memory_budget` and `status` all describe an instance as `Facts`, and use the one verdict.

By default an instance sleeps only on evidence that nothing is lost: nobody has called it, and it
has been observed doing nothing. Every other sleep is a guess, made by one of these:

- The user, through `mcptop sleep`, a timeout, `stateless`, `lazy` or `memory_budget`.
- `max_instances`, as the last resort against a host that abandons its connections. Such a host
  keeps the pipes open, so the only sign is that it has opened a newer one.
"""

import math
from collections.abc import Hashable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcptop.lifecycle.policy import Policy
from mcptop.units import format_duration

WINDOW = 30.0
"""A generation is observed for so many seconds before it sleeps, unless a timeout is shorter."""
CAP_SETTLE, BUDGET_SETTLE = 0.1, 1.0
"""A limit waits for so many quiet seconds, since a client may be between two requests."""
HOST_SILENCE = 15.0
"""A request within so many seconds shows that whoever holds a dead host's pipes is the client."""
JOB_FACTOR, LONGEST_JOB_GRACE = 4, 600.0
"""A thread that a call started makes a timeout so many times as long, but adds at most so much."""


class Evidence(Struct, frozen=True, kw_only=True):
    """Says what a generation has done since its last request. `status` shows the texts."""

    watched_for: float | None = None
    """The latest measurements span so many seconds. None means that none is recent."""
    work: str | None = None
    """This is what the generation did in that time, such as "writes to disk"."""
    listens: str | None = None
    holds: str | None = None
    """This is what sleep would lose, such as "holds a file watch"."""
    restart_cost: str | None = None
    """This is why a second start would be slow or would fail."""


class Facts(Struct, frozen=True, kw_only=True):
    """Describes an instance whose generation is ready. Durations are seconds."""

    idle: float
    used: bool = False
    resident: bool = False
    in_a_call: bool = False
    anchor: str | None = None
    """This is what the client still waits for, such as a task or a subscription."""
    superseded_for: float | None = None
    """This counts from the host's newer connection, or from a shared instance's last client."""
    deserted_for: float | None = None
    """This counts from the host's exit, if no request has come after that."""
    pushes: str | None = None
    """This says which unsolicited messages the server sends, which its client would miss."""
    call_started_process: bool = False
    call_started_thread: bool = False
    evidence: Evidence = Evidence()
    asked: bool = False
    """True if the user has asked, with `mcptop sleep`, that the instance sleep now."""
    over_cap: bool = False
    """True if the server has more than `max_instances` instances awake."""
    over_budget: str | None = None
    """These words say that the servers hold more than `memory_budget`, if they do."""

    def later(self, seconds: float = WINDOW) -> "Facts":
        """Returns the facts as they will be if nothing happens, and nothing new is seen."""
        superseded_for = None if self.superseded_for is None else self.superseded_for + seconds
        return replace(
            self,
            idle=self.idle + seconds,
            superseded_for=superseded_for,
            evidence=replace(self.evidence, watched_for=seconds),
        )


class Verdict(Struct, frozen=True):
    sleeps: bool
    reason: str
    is_sign: bool = False
    """True if the reason is a sign of work, which keeps an idle instance awake."""
    sleeps_in: int | None = None
    """If only time is lacking, the instance sleeps in so many seconds."""


def decide(facts: Facts, policy: Policy) -> Verdict:
    """Returns whether the instance sleeps now, with the reason for sleeping or staying awake."""
    if facts.resident and not facts.asked:
        return Verdict(False, "configured to stay up")
    if facts.in_a_call:
        return Verdict(False, "in a call")
    if facts.deserted_for is not None and facts.deserted_for >= HOST_SILENCE:
        return Verdict(True, "its host has gone, and its connection is silent")
    if facts.anchor is not None:
        return Verdict(False, facts.anchor)
    if facts.asked:
        return Verdict(True, "put to sleep by the user")
    rules = (_by_unused_timeout, _by_users_timeouts, _by_cap, _by_budget)
    verdicts = [verdict for rule in rules if (verdict := rule(facts, policy))]
    sleeps = (verdict for verdict in verdicts if verdict.sleeps)
    return next(sleeps, None) or next(iter(verdicts), None) or _wait(facts, policy)


def window_of(policy: Policy) -> float:
    """Returns the seconds for which a generation has to be observed before it may sleep."""
    timeouts = (WINDOW, policy.unused_timeout, policy.idle_timeout, policy.superseded_limit)
    return min(timeout for timeout in timeouts if timeout is not None)


def is_worth_watching(facts: Facts, policy: Policy) -> bool:
    """True if the instance would sleep after a window in which it was seen to do nothing."""
    later = replace(facts, evidence=Evidence()).later(max(window_of(policy), BUDGET_SETTLE))
    return policy.lazy is None and decide(later, policy).sleeps


def would_sleep_if_stateless(facts: Facts, policy: Policy) -> bool:
    """True if, of all that is known so far, only the state from calls keeps the instance awake."""
    later = facts.later(max(WINDOW, policy.unused_timeout or 0))
    stateless = replace(policy, stateless=True)
    return decide(later, stateless).sleeps and not decide(later, policy).sleeps


def sleeps_if_stateless(facts: Facts, policy: Policy) -> bool:
    """True if only the state that calls may have set up keeps the instance from ever sleeping."""
    later = facts.later((policy.unused_timeout or 0) + LONGEST_JOB_GRACE + WINDOW)
    sleeps_then = decide(later, replace(policy, stateless=True)).sleeps
    return sleeps_then and not decide(later, policy).sleeps


def superseded(connections: Sequence[tuple[int, Hashable]]) -> set[int]:
    """Returns all but each host's newest instance, given (instance, host) pairs, oldest first."""
    newest = {host: instance for instance, host in connections}
    return {instance for instance, _ in connections} - set(newest.values())


# Each rule returns None until its time has come, and then the sleep or what stands in its way.


def _by_unused_timeout(facts: Facts, policy: Policy) -> Verdict | None:
    timeout, waited = policy.unused_timeout, facts.idle
    if timeout is None or _has_state(facts, policy):
        return None
    reason = f"{'stateless and idle' if facts.used else 'unused'} for {format_duration(timeout)}"
    if policy.lazy is False:
        if facts.superseded_for is None:
            return None
        waited, reason = min(waited, facts.superseded_for), f"superseded and {reason}"
    if waited < timeout:
        return None
    seen = facts.evidence
    signs = (seen.listens, seen.holds, facts.pushes, seen.work, seen.restart_cost)
    return _unless(reason, _started_process(facts), _sign(facts, policy, window_of(policy), *signs))


def _by_users_timeouts(facts: Facts, policy: Policy) -> Verdict | None:
    limit = None if policy.superseded_timeout == "auto" else policy.superseded_limit
    if policy.idle_timeout is not None and facts.idle >= policy.idle_timeout:
        timeout, reason = policy.idle_timeout, "idle"
    elif limit is not None and facts.used and _is_abandoned_for(facts, limit):
        timeout, reason = limit, "superseded and idle"
    else:
        return None
    grace = min(JOB_FACTOR * timeout, timeout + LONGEST_JOB_GRACE)
    # A thread may be a background job, or only a runtime's pool.
    may_have_a_job = facts.call_started_thread and facts.idle < grace and policy.lazy is None
    return _unless(
        f"{reason} for {format_duration(timeout)}",
        _started_process(facts),
        Verdict(False, "a call started a thread", is_sign=True) if may_have_a_job else None,
        _sign(facts, policy, window_of(policy), *_work(facts), facts.evidence.listens),
    )


def _by_cap(facts: Facts, policy: Policy) -> Verdict | None:
    if not facts.over_cap or facts.superseded_for is None or facts.idle < CAP_SETTLE:
        return None
    over = f"over max_instances ({policy.max_instances})"
    if not facts.used or (policy.stateless and not facts.call_started_process):
        return Verdict(True, f"superseded and {'stateless' if facts.used else 'unused'}, {over}")
    limit = policy.superseded_limit
    if limit is None or policy.superseded_timeout != "auto" or facts.idle < limit:
        return None
    reason = f"superseded and idle for {format_duration(limit)}, {over}"
    return _unless(reason, _sign(facts, policy, window_of(policy), *_work(facts)))


def _by_budget(facts: Facts, policy: Policy) -> Verdict | None:
    is_to_stay = policy.lazy is False or (policy.lazy is None and policy.unused_timeout is None)
    is_to_stay |= facts.used and policy.superseded_timeout is None
    if facts.over_budget is None or is_to_stay or facts.idle < BUDGET_SETTLE:
        return None
    sign = _sign(facts, policy, BUDGET_SETTLE / 2, *_work(facts), facts.evidence.listens)
    return _unless(f"least recently used, with {facts.over_budget}", _started_process(facts), sign)


def _has_state(facts: Facts, policy: Policy) -> bool:
    return facts.used and not policy.stateless


def _is_abandoned_for(facts: Facts, seconds: float) -> bool:
    return facts.superseded_for is not None and min(facts.idle, facts.superseded_for) >= seconds


def _work(facts: Facts) -> tuple[str | None, ...]:
    return facts.pushes, facts.evidence.work


def _started_process(facts: Facts) -> Verdict | None:
    return _first_sign("a call started a process" if facts.call_started_process else None)


def _first_sign(*signs: str | None) -> Verdict | None:
    return next((Verdict(False, sign, is_sign=True) for sign in signs if sign), None)


def _sign(facts: Facts, policy: Policy, needed: float, *signs: str | None) -> Verdict | None:
    """Returns the first sign, or that too little has been seen. A set `lazy` needs no evidence."""
    if policy.lazy is not None:
        return None
    watched = facts.evidence.watched_for
    is_unproven = watched is None or watched < min(needed, window_of(policy))
    unproven = Verdict(False, "sleeps once it is seen to be idle") if is_unproven else None
    return _first_sign(*signs) or unproven


def _unless(reason: str, *obstacles: Verdict | None) -> Verdict:
    """Returns a sleep for `reason`, unless one of the obstacles is present."""
    return next(filter(None, obstacles), Verdict(True, reason))


def _wait(facts: Facts, policy: Policy) -> Verdict:
    """Says why no rule applies yet. Only a countdown's last two minutes change every second."""
    if policy.lazy is False:
        return Verdict(False, "lazy is off")
    if facts.call_started_process:
        return Verdict(False, "a call started a process")
    if _has_state(facts, policy):
        when = "just now" if facts.idle < 60 else f"{facts.idle // 60:.0f} min ago"
        return Verdict(False, f"used {when}")
    if policy.unused_timeout is None:
        return Verdict(False, "unused_timeout is off")
    seen = facts.evidence
    signs = (seen.listens, seen.holds, facts.pushes, seen.restart_cost)
    if policy.lazy is None and (sign := _first_sign(*signs)):
        return sign
    what = "stateless" if facts.used else "unused"
    left = math.ceil(policy.unused_timeout - facts.idle)
    return Verdict(False, f"{what}; sleeps in {format_duration(left)}", sleeps_in=left)
