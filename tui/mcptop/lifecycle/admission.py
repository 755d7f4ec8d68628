"""Decides whether an instance may have a new generation: never, not yet, or now.

A generation is one spawn of a server, and an instance is one use of a server that outlives
restarts.
"""

import shlex
from collections.abc import Iterable

from msgspec import Struct

from mcptop.lifecycle.breaker import Breaker
from mcptop.lifecycle.effects import Obstacle
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import DRAINING, STARTING, STOPPING, STUCK, InstanceRecord
from mcptop.lifecycle.states import BreakerState, Cause
from mcptop.units import count, format_duration

FIRST_START_ALONE = 5.0
"""A first start that takes more seconds than this may be waiting for a login, so others go on."""


class Barrier(Struct, frozen=True):
    """Forbids a start. `message` follows the server's name, and ends with the remedy."""

    obstacle: Obstacle
    message: str
    for_command: str | None = None
    """A command gets these words instead, since only a request earns a trial after the cooldown."""


def barrier(
    name: str, policy: Policy, pinned: bool, breaker: Breaker, instance: InstanceRecord, now: float
) -> Barrier | None:
    """Returns why a request must be refused at once, or None if a generation may start for it."""
    if pinned:
        return Barrier(Obstacle.PINNED, f"is pinned off. Run: mcptop unpin {shlex.quote(name)}")
    if not policy.enabled:
        return Barrier(Obstacle.DISABLED, "is disabled. Set enabled = true in mcptop's config.")
    if instance.generation is not None and instance.generation.state is STUCK:
        return Barrier(
            Obstacle.STUCK,
            f"is stuck: generation {instance.generation.number} outlasts KILL, "
            "and nothing starts beside it. Run: mcptop status",
        )
    if breaker.state is BreakerState.CLOSED or breaker.mended:
        return None
    retry_at = breaker.retry_at(policy, instance.fingerprint)
    if breaker.state is BreakerState.HALF_OPEN:
        # Another definition's trial does not shorten the wait of the one that crashed.
        retry_at = breaker.cooled_at(policy, instance.fingerprint)
        if instance.fingerprint != breaker.fingerprint or (
            retry_at is not None and now >= retry_at
        ):
            return None
    elif retry_at is not None and now >= retry_at and instance.demand.waiting:
        return None
    crashes = count(breaker.crashes(policy, now), "crash")
    reason = breaker.client_reason or Crash.from_old_reason(breaker.reason or "").for_clients
    what = f"is tripped after {crashes} ({reason.rstrip('.')})."
    if breaker.holder is not None:
        what += f" {breaker.holder.advice(name, policy, instance.scope)}"
    reset = f"mcptop reset {shlex.quote(name)}"
    message = for_command = f"{what} Run: {reset}"
    if retry_at is not None:
        message = f"{what} Try again in {format_duration(retry_at - now)}, or run: {reset}"
    return Barrier(Obstacle.TRIPPED, message, for_command)


def alone_until(instances: Iterable[InstanceRecord], now: float) -> float | None:
    """Returns until when a server's first generation ever starts alone, or None if that is over.

    A first start often installs the server, and two installs into one cache damage it.
    """
    for instance in instances:
        generation = instance.generation
        if generation is not None and generation.number == 1 and generation.state is STARTING:
            end = generation.since + FIRST_START_ALONE
            return end if now < end else None
    return None


def must_queue(siblings: Iterable[InstanceRecord], *, after_crash: bool) -> bool:
    """True if a generation under the same breaker has to get ready, or go, first.

    A generation that crashed or lost its client may still hold a lock or port that the next needs.
    """
    for sibling in siblings:
        if (generation := sibling.generation) is None:
            continue
        if generation.state is STARTING and after_crash:
            return True
        if generation.state is DRAINING and sibling.closed:
            return True
        if generation.state is STOPPING and generation.cause is not Cause.SLEPT:
            return True
        if generation.state is STUCK and generation.cause is Cause.CRASHED:
            return True
    return False
