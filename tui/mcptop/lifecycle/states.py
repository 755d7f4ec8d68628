"""Names the states, which read the same in the code, the JSON, the log and the app."""

from enum import StrEnum
from typing import Self


class OpenEnum(StrEnum):
    """Accepts values that it does not know, so an older app can read a newer supervisor."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_ = value.upper()
        member._value_ = value
        return member


class ServerState(OpenEnum):
    """Names the state of a server or of an instance. Only an instance is ever sleeping."""

    STARTING = "starting"
    RUNNING = "running"
    BACKOFF = "backoff"
    TRIPPED = "tripped"
    PINNED = "pinned"
    DISABLED = "disabled"
    IDLE = "idle"
    SLEEPING = "sleeping"


class GenerationState(OpenEnum):
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"
    STOPPING = "stopping"
    STUCK = "stuck"
    ENDED = "ended"


class Cause(OpenEnum):
    """Says why a generation ended."""

    CRASHED = "crashed"
    KILLED = "killed"
    PINNED = "pinned"
    REPLACED = "replaced"
    SLEPT = "slept"
    RELEASED = "released"
    SHUTDOWN = "shutdown"


class BreakerState(OpenEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half-open"


class EventKind(OpenEnum):
    STARTED = "started"
    READY = "ready"
    CRASHED = "crashed"
    ENDED = "ended"
    TRIPPED = "tripped"
    RESET = "reset"
    PINNED = "pinned"
    UNPINNED = "unpinned"
    RELOADED = "reloaded"
    WARNING = "warning"
    KEPT = "kept"
    CHANGED = "changed"
    FINDING = "finding"
    REAPED = "reaped"
