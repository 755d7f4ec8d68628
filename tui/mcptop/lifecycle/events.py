"""Everything that can happen to a server's lifecycle. `apply` is the one way to change it."""

from collections.abc import Mapping
from typing import Protocol, assert_never

from msgspec import Struct

from mcptop.lifecycle.admission import Barrier
from mcptop.lifecycle.breaker import Breaker
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import Cause, ServerState


class _OfInstance(Struct, frozen=True):
    instance: InstanceRecord


# What happened to an instance or its generation.


class Added(_OfInstance, frozen=True):
    pass


class Demanded(_OfInstance, frozen=True):
    """What its clients need of it may have changed."""

    miss: str | None = None
    """Why the catalog could not answer."""


class AnsweredFor(_OfInstance, frozen=True):
    """Its client has been answered from the catalog, and needs no generation for now."""


class Ready(_OfInstance, frozen=True):
    message: str


class ShowedLife(_OfInstance, frozen=True):
    """While it starts."""

    at: float


class Died(_OfInstance, frozen=True):
    crash: Crash
    on_probe: bool = False
    may_pass: bool = False
    """It was a wrapped server's first start, and what it died of may be gone in a moment."""


class Starved(_OfInstance, frozen=True):
    why: str


class Stuck(_OfInstance, frozen=True):
    what: str


class Emptied(_OfInstance, frozen=True):
    stragglers: int


class TimePassed(Struct, frozen=True):
    """Also the way to have what is due performed at once."""


# What the user, the config or a client wants.


class End(_OfInstance, frozen=True):
    cause: Cause
    reason: str
    force: bool = False


class Close(_OfInstance, frozen=True):
    cause: Cause
    reason: str
    drain: bool = False
    force: bool = False


class Restart(_OfInstance, frozen=True):
    reason: str
    drain: bool = True


class Mend(Struct, frozen=True):
    """What made the generations under one breaker crash may be gone."""

    scope: str
    edited: bool = False
    """True if the server's files have changed, so that its crashes were those of other code."""


class Reside(_OfInstance, frozen=True):
    """Whether it runs even if no client is asking."""

    resident: bool


class Pin(Struct, frozen=True):
    pass


class Unpin(Struct, frozen=True):
    pass


class Reset(Struct, frozen=True):
    pass


class SetPolicy(Struct, frozen=True):
    policy: Policy


class Redefine(Struct, frozen=True):
    fingerprint: str
    reason: str


class LeftConfig(Struct, frozen=True):
    """The name now belongs to a wrapped server."""


class Restore(Struct, frozen=True):
    """What an earlier supervisor saved, with its times on this one's clock."""

    pinned: bool
    last_number: int
    breakers: dict[str, Breaker]


Event = (
    Added
    | Demanded
    | AnsweredFor
    | Ready
    | ShowedLife
    | Died
    | Starved
    | Stuck
    | Emptied
    | TimePassed
    | End
    | Close
    | Restart
    | Mend
    | Reside
    | Pin
    | Unpin
    | Reset
    | SetPolicy
    | Redefine
    | LeftConfig
    | Restore
)


def apply(lifecycle: ServerLifecycle, event: Event, now: float) -> None:
    """Records it. What follows from it comes out of the next `advance`."""
    match event:
        case Added(instance):
            lifecycle.add(instance)
        case Demanded(instance, miss):
            lifecycle.attend(instance, miss)
        case AnsweredFor(instance):
            lifecycle.answered_for(instance)
        case Ready(instance, message):
            lifecycle.ready(instance, now, message)
        case ShowedLife(instance, at):
            lifecycle.showed_life(instance, at)
        case Died(instance, crash, on_probe, may_pass):
            lifecycle.died(instance, now, crash, on_probe=on_probe, may_pass=may_pass)
        case Starved(instance, why):
            lifecycle.starved(instance, now, why)
        case Stuck(instance, what):
            lifecycle.stuck(instance, now, what)
        case Emptied(instance, stragglers):
            lifecycle.emptied(instance, now, stragglers)
        case TimePassed():
            pass
        case End(instance, cause, reason, force):
            lifecycle.end(instance, now, cause, reason, force=force)
        case Close(instance, cause, reason, drain, force):
            lifecycle.close(instance, now, cause, reason, drain=drain, force=force)
        case Restart(instance, reason, drain):
            lifecycle.restart(instance, now, reason, drain=drain)
        case Mend(scope, edited):
            lifecycle.mend(scope, edited=edited)
        case Reside(instance, resident):
            lifecycle.reside(instance, resident=resident)
        case Pin():
            lifecycle.pin(now)
        case Unpin():
            lifecycle.unpin()
        case Reset():
            lifecycle.reset()
        case SetPolicy(policy):
            lifecycle.set_policy(policy, now)
        case Redefine(fingerprint, reason):
            lifecycle.redefine(now, fingerprint, reason)
        case LeftConfig():
            lifecycle.forget_configured()
        case Restore(pinned, last_number, breakers):
            lifecycle.restore(now, pinned, last_number, breakers)
        case _:
            assert_never(event)


class LifecycleView(Protocol):
    """What may be read of a lifecycle by those who do not drive it."""

    @property
    def policy(self) -> Policy: ...

    @property
    def pinned(self) -> bool: ...

    @property
    def last_number(self) -> int: ...

    @property
    def breakers(self) -> Mapping[str, Breaker]: ...

    @property
    def active(self) -> Mapping[int, InstanceRecord]: ...

    def breaker(self, scope: str) -> Breaker: ...

    def barrier(self, instance: InstanceRecord, now: float) -> Barrier | None: ...

    def state_of(self, instance: InstanceRecord) -> ServerState: ...
