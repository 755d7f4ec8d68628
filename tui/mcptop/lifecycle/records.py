"""Holds what the lifecycle knows of an instance and a generation, and the table of transitions.

A generation is one spawn of a server with its descendants. An instance is one use of a server, by
one client or by several, and gets a new generation at each restart.
"""

from typing import Protocol

from msgspec import Struct

from mcptop.lifecycle.states import Cause, GenerationState

STARTING = GenerationState.STARTING
READY = GenerationState.READY
DRAINING = GenerationState.DRAINING
STOPPING = GenerationState.STOPPING
STUCK = GenerationState.STUCK
ENDED = GenerationState.ENDED

NOTABLE_WAIT = 1.0
"""A wait for a start slot is shown once it has lasted so many seconds."""

# No way leads to ENDED but through STOPPING: even a clean exit is followed by a teardown.
TRANSITIONS = {
    STARTING: {READY, DRAINING, STOPPING},
    READY: {DRAINING, STOPPING},
    DRAINING: {STOPPING},
    STOPPING: {STUCK, ENDED},
    STUCK: {ENDED},
    ENDED: set(),
}


class Demand(Protocol):
    """Tells what an instance's clients need of it. The instance's session implements this."""

    @property
    def waiting(self) -> bool:
        """True if a request is held for want of a generation."""

    @property
    def busy(self) -> bool:
        """True if a request is at the server."""

    @property
    def subscribed(self) -> bool: ...


class GenerationRecord(Struct, kw_only=True):
    number: int
    fingerprint: str
    trial: bool
    """True if the generation started while its circuit was not closed."""
    is_wake: bool = False
    """True if the generation takes over from one that slept, and nobody asked for a restart."""
    since: float
    """The generation entered its present state at this time."""
    state: GenerationState = STARTING
    alive_at: float = 0.0
    """A starting generation last showed life at this time, from which `start_timeout` runs."""
    was_ready: bool = False
    stable: bool = False
    """True once the generation has been ready for `stable_after`."""
    cause: Cause | None = None
    reason: str | None = None

    @property
    def timed_from(self) -> float:
        """The time limit of the present state runs from this moment."""
        return max(self.since, self.alive_at) if self.state is STARTING else self.since

    def can_become(self, state: GenerationState) -> bool:
        return state in TRANSITIONS[self.state]

    def become(self, state: GenerationState, now: float) -> None:
        if not self.can_become(state):
            raise RuntimeError(f"generation {self.number} cannot go from {self.state} to {state}")
        self.state = state
        self.since = now


class InstanceRecord(Struct, kw_only=True, eq=False):
    id: int
    demand: Demand
    fingerprint: str
    scope: str = ""
    """This names the breaker that counts the crashes: a wrapped server's cwd, or else ""."""
    resident: bool = False
    """True if the instance runs even when no client is asking."""
    generation: GenerationRecord | None = None
    queued_at: float | None = None
    """The instance has lacked only a start slot since this time."""
    retries: int = 0
    """The first start has been tried again so many times, without telling the client."""
    owed: bool = False
    """True if the user was promised a new generation."""
    asleep: bool = False
    closed: bool = False
    next_reason: str | None = None
    """This is why the next generation will start, if a past event explains that."""
    miss: str | None = None
    """This is why the catalog could not make the next start unnecessary."""

    @property
    def wanted(self) -> bool:
        """True if the instance should have a generation now."""
        if self.closed:
            return False
        if self.demand.waiting or self.owed:
            return True
        return not self.asleep and (self.resident or self.demand.subscribed)
