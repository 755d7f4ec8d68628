"""What the lifecycle asks the supervisor to do."""

from enum import IntEnum

from msgspec import Struct

from mcptop.lifecycle.problems import EventDetail
from mcptop.lifecycle.states import EventKind


class Obstacle(IntEnum):
    """Why a request gets no generation. Each value is the JSON-RPC error code for it."""

    ENDED = -31000
    TRIPPED = -31001
    PINNED = -31002
    DISABLED = -31003
    STUCK = -31004


class Spawn(Struct, frozen=True):
    instance: int
    number: int


class Drain(Struct, frozen=True):
    """Hold new requests, and let those at the server finish."""

    instance: int


class Stop(Struct, frozen=True):
    """Answer the requests at the server with `message`, and tear the generation down."""

    instance: int
    message: str
    force: bool = False
    died_of_probe: bool = False
    retries: bool = False
    """The handshake gets no error, and waits for the next generation."""


class Refuse(Struct, frozen=True):
    """Answer the held requests with an error."""

    instance: int
    obstacle: Obstacle
    message: str


class Report(Struct, frozen=True):
    kind: EventKind
    generation: int | None
    message: str
    alert: bool = False
    detail: EventDetail = EventDetail()


Effect = Spawn | Drain | Stop | Refuse | Report
