"""Defines what is handed to the history's writer. Times are Unix seconds, and text is masked."""

from msgspec import Struct

from mcptop.control.crashes import CrashRecord
from mcptop.control.status import Event, Generation
from mcptop.lifecycle.problems import EventDetail

WHOLE_SERVER = 0
"""This stands in place of a generation's number for the sum of all generations."""

SESSIONS = "(sessions)"
"""This stands in place of a server's name in a `Holding` that sums a whole agent session."""


class Slot(Struct):
    """Holds a few seconds of a server or a generation. Each triple is footprint, fds, processes."""

    highest: tuple[int, int, int]
    last: tuple[int, int, int]
    cpu_seconds: float = 0.0
    calls: int = 0
    errors: int = 0


class GenerationRow(Struct, frozen=True):
    """Holds a generation's record so far, with the host that held it and its totals of calls."""

    generation: Generation
    host: str | None
    folder: str | None
    calls: int
    errors: int


class ToolUse(Struct):
    """Counts the calls of one tool since the previous batch."""

    calls: int = 0
    errors: int = 0
    last_call: float = 0.0
    durations: list[float] = []


class Definition(Struct, frozen=True, array_like=True):
    """Holds the size in bytes and a hash of one tool's definition, from which changes are told."""

    size: int
    digest: str


class ServerChanges(Struct):
    """Holds everything about one server that has changed since the previous batch."""

    name: str
    slots: dict[tuple[int, int], Slot] = {}
    """The key is a generation's number and the slot's start time."""
    generations: dict[int, GenerationRow] = {}
    uses: dict[str, ToolUse] = {}
    """The key is a tool's name. Other calls, such as reading a resource, have the empty name."""
    leaks: dict[str, dict[str, float]] = {}
    """For each tool, this gives the `fds`, `memory` and `processes` that one call leaks."""
    fd_types: dict[str, str | None] = {}
    """For each tool that leaks, this gives the type of the leaked fds, such as `socket`."""
    lists: dict[str, dict[str, Definition]] = {}
    """The key is the client that asked, since a server may offer each client different tools."""
    crashes: list[CrashRecord] = []


class Holding(Struct, frozen=True, array_like=True, gc=False):
    """Sums all copies of one server that one kind of host runs in one folder, without mcptop."""

    server: str
    host: str
    folder: str
    """This is empty if the folder is not known."""
    copies: int = 0
    leaked: int = 0
    """This many of the copies have lost their host, or have been superseded by a newer copy."""
    processes: int = 0
    footprint: int = 0
    fds: int = 0
    cpu: float = 0.0

    @property
    def key(self) -> tuple[str, str, str]:
        return self.server, self.host, self.folder


class CensusRows(Struct, frozen=True):
    """Holds the holdings that one census found changed. Their CPU is the mean over `seconds`."""

    time: float
    seconds: float
    holdings: list[Holding]


class Batch(Struct, frozen=True):
    """Holds everything that has changed since the previous batch."""

    time: float
    servers: list[ServerChanges]
    events: list[Event]
    censuses: list[CensusRows] = []
    details: dict[int, EventDetail] = {}
    """This holds each event's detail, by its `seq`."""
