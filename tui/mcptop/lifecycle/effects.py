"""Defines the effects: what the lifecycle asks the supervisor to do."""

from enum import IntEnum

from msgspec import Struct

from mcptop.lifecycle.problems import EventDetail
from mcptop.lifecycle.states import EventKind


class Obstacle(IntEnum):
    """Says why a request gets no generation. Each value is the JSON-RPC error code for it."""

    ENDED = -31000
    TRIPPED = -31001
    PINNED = -31002
    DISABLED = -31003
    STUCK = -31004


class Spawn(Struct, frozen=True):
    instance: int
    number: int


class Drain(Struct, frozen=True):
    """Asks that new requests be held, while the requests at the server finish."""

    instance: int


class Stop(Struct, frozen=True):
    """Asks that the requests at the server fail with `message`, and that the generation end."""

    instance: int
    message: str
    force: bool = False
    died_of_probe: bool = False
    retries: bool = False
    """True if the handshake gets no error, and waits for the next generation."""


class Refuse(Struct, frozen=True):
    """Asks that the held requests be answered with an error."""

    instance: int
    obstacle: Obstacle
    message: str


class Report(Struct, frozen=True):
    """Asks that an event be written to the journal."""

    kind: EventKind
    generation: int | None
    message: str
    alert: bool = False
    detail: EventDetail = EventDetail()


Effect = Spawn | Drain | Stop | Refuse | Report
