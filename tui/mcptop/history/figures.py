"""Defines the results of reading the history, which `history --json` and `tools --json` print."""

from msgspec import Struct

from mcptop.control.history_messages import Point, ServerTools
from mcptop.control.status import VERSION
from mcptop.lifecycle.problems import EventDetail


class Level(Struct, frozen=True):
    """Holds what a generation used at one moment. `footprint` is its memory in bytes."""

    footprint: int
    fds: int
    processes: int


class PastGeneration(Struct, frozen=True):
    """Describes one run of a server's process tree, and the host that held it."""

    number: int
    started: float
    ended: float | None
    cause: str | None
    reason: str | None
    host: str | None
    cwd: str | None
    calls: int
    errors: int
    peak: Level | None
    last: Level | None


class ServerHistory(Struct, frozen=True, kw_only=True):
    """Describes one server over the period that was asked for."""

    name: str
    calls: int
    errors: int
    last_call: float | None
    peak_footprint: int | None
    peak_fds: int | None
    points: list[Point]
    generations: list[PastGeneration]
    crashes: tuple[float, ...] = ()
    """These are the times of all crashes in the period. `generations` has only the latest."""
    host: str | None = None
    """This field and those below are set only for a server that a host runs without mcptop."""
    cwd: str | None = None
    first_copies: int | None = None
    first_footprint: int | None = None
    """The two `first_` fields are from the first census that saw the server in the period.

    The first point cannot tell this, because a point has the highest figures of its step.
    """
    peak_copies: int | None = None
    peak_leaked: int | None = None


class History(Struct, frozen=True, kw_only=True):
    """Holds the servers' figures from `since` on, in points that each cover `step` seconds."""

    version: int = VERSION
    since: float
    step: int
    servers: list[ServerHistory]


class Tools(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    servers: list[ServerTools]


class PastEvent(Struct, frozen=True):
    time: float
    server: str | None
    generation: int | None
    kind: str
    message: str
    detail: EventDetail | None = None
    """This is None in a row that a release up to 0.2.0 stored."""
