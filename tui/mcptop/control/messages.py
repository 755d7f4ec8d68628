"""Defines the control socket's protocol: versioned JSON, one message a line.

A connection opens with `Hello`, which `Welcome` answers. The caller then sends requests, and each
gets one reply or `Refused`, in order. A request that streams uses the connection until it closes.
Unknown fields are ignored, so either side may be the newer release.

A class defined here needs no registering: the decoders at the end of the file find it.
"""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import TypeVar

import msgspec
from msgspec import Struct

from mcptop.control.crashes import CrashRecord
from mcptop.control.details import Origin, ProcessDetails, ProcessFds
from mcptop.control.history_messages import Mark, Point, ServerTools, Trend
from mcptop.control.machine import Machine
from mcptop.control.status import VERSION, Call, Event, LogLine, OpenEnum, Server, Status

SIGNALS = ("TERM", "KILL", "INT", "HUP", "QUIT", "ABRT", "USR1", "USR2", "STOP", "CONT")


M = TypeVar("M", bound=Struct)


class Request(Struct, frozen=True, kw_only=True, tag_field="op"):
    """Represents a message to the supervisor. The tag of each subclass is its `op` in the JSON."""

    version: int = VERSION

    @property
    def op(self) -> str:
        return str(self.__struct_config__.tag)


class Hello(Request, frozen=True, kw_only=True, tag="hello"):
    """Opens a connection. The reply is `Welcome`."""

    read_only: bool = False
    """If true, the supervisor refuses every later `Command` on this connection."""


class GetStatus(Request, frozen=True, kw_only=True, tag="status"):
    """Asks for the present status. The reply is one `Update`."""


class Watch(Request, frozen=True, kw_only=True, tag="watch"):
    """Streams an `Update` each interval, and sooner after a change.

    The supervisor counts the caller as an open app.
    """

    interval: float = 1.5


class Hold(Request, frozen=True, kw_only=True, tag="hold"):
    """Keeps an on-demand supervisor running until this connection closes. The reply is `Done`."""


class GetEvents(Request, frozen=True, kw_only=True, tag="events"):
    """Asks for the journal. The reply is `Events`, and with `follow` more are streamed."""

    server: str | None = None
    follow: bool = False


class GetLogs(Request, frozen=True, kw_only=True, tag="logs"):
    """Asks for a server's log lines whose `seq` is above `after`.

    The reply is `Logs`, and with `follow` more are streamed.
    """

    server: str
    after: int = 0
    follow: bool = False


class GetCalls(Request, frozen=True, kw_only=True, tag="calls"):
    """Asks for a server's latest calls, including those in flight. The reply is `Calls`."""

    server: str


class SaveHistory(Request, frozen=True, kw_only=True, tag="save-history"):
    """Asks the supervisor to bring history.db up to date.

    The reply is `Done`, whose message is empty or says why the file is incomplete.
    """


class GetHistory(Request, frozen=True, kw_only=True, tag="history"):
    """Asks for a server's figures over the last `span` seconds. The reply is `Past`."""

    server: str
    span: float
    generation: int | None = None
    until: float | None = None
    """If given, the span ends at this time and not now."""


class GetTrends(Request, frozen=True, kw_only=True, tag="trends"):
    """Asks for `width` figures over the last `span` seconds, for each server that ran then.

    The reply is `Trends`.
    """

    span: float
    width: int
    until: float | None = None
    """If given, the span ends at this time and not now."""


class GetCrashes(Request, frozen=True, kw_only=True, tag="crashes"):
    """Asks for the latest crashes from `since` to `until`, in Unix seconds.

    The reply is `Crashes`. Only a request that names a `generation` gets a detailed record.
    """

    server: str | None = None
    generation: int | None = None
    since: float = 0.0
    until: float | None = None


class GetStoredServers(Request, frozen=True, kw_only=True, tag="stored-servers"):
    """Asks for the servers that ran in the last `span` seconds, and that the status does not list.

    The reply is `StoredServers`.
    """

    span: float


class GetMoment(Request, frozen=True, kw_only=True, tag="moment"):
    """Asks for the servers as they were at `time`, in Unix seconds. The reply is `Moment`."""

    time: float
    span: float = 12 * 3600.0
    """A server is listed if it ran in so many seconds before `time`."""


class GetTools(Request, frozen=True, kw_only=True, tag="tools"):
    """Asks for the usage of each of a server's tools. The reply is `ToolList`."""

    server: str


class GetDefinition(Request, frozen=True, kw_only=True, tag="definition"):
    """Asks for one tool as its server last listed it. The reply is `Definition`."""

    server: str
    tool: str


class GetReport(Request, frozen=True, kw_only=True, tag="report"):
    """Asks for the text of `mcptop report`. The reply is `Report`."""

    server: str | None = None
    span: float = 12 * 3600.0
    unsupervised: int | None = None
    """This is the footprint of the servers that hosts run themselves, from the caller's census."""


class GetAllLogs(Request, frozen=True, kw_only=True, tag="all-logs"):
    """Asks for each server's log lines whose `seq` is above that server's entry in `after`.

    The reply is `AllLogs`.
    """

    after: dict[str, int] = {}


class GetFds(Request, frozen=True, kw_only=True, tag="fds"):
    """Asks what the fds of some processes lead to.

    The reply is `NamedFds`. With a `server`, pids outside that server's process trees are ignored.
    """

    pids: tuple[int, ...]
    server: str | None = None


class GetProcess(Request, frozen=True, kw_only=True, tag="process"):
    """Asks for one process's details.

    The reply is `Details`. With a `server`, the process must be in one of that server's trees.
    """

    pid: int
    server: str | None = None


class GetInfo(Request, frozen=True, kw_only=True, tag="info"):
    """Asks where a server is defined, for a process's details, or both. The reply is `Info`."""

    server: str | None = None
    pid: int | None = None


class WatchMachine(Request, frozen=True, kw_only=True, tag="watch-machine"):
    """Streams a `Scan` of the servers that other programs run, once each interval.

    Another such request on the same connection sets the interval and brings a scan at once, and
    the census keeps what it has seen.
    """

    under: int | None = None
    interval: float = 3.0


class Command(Request, frozen=True, kw_only=True):
    """Represents a request that changes something.

    The reply is `Done`, once the change has taken effect.
    """


class Kill(Command, frozen=True, kw_only=True, tag="kill"):
    """Ends one generation of a server, or every live generation if none is named."""

    server: str
    generation: int | None = None
    force: bool = False


class EndLeftRunning(Command, frozen=True, kw_only=True, tag="end-left-running"):
    """Ends one process that `server` lists as left running, with its descendants."""

    server: str
    pid: int


class Restart(Command, frozen=True, kw_only=True, tag="restart"):
    """Replaces each live generation of a server with a new one."""

    server: str
    trial: bool = False
    """If true, a server whose circuit is open gets one trial start instead of a refusal."""
    drain: bool = True
    """If true, calls in flight may finish first, for up to `drain_timeout`."""


class Sleep(Command, frozen=True, kw_only=True, tag="sleep"):
    """Ends the generation of each instance with no call in flight, of one server or of all."""

    server: str | None = None
    generations: dict[str, list[int]] | None = None
    """If given, only these generations of each server are ended."""


class Signal(Command, frozen=True, kw_only=True, tag="signal"):
    """Signals the process with this identity, provided that it is still in a tree of `server`."""

    server: str
    identity: str
    signal: str
    """This is one of `SIGNALS`. A name is sent because the numbers differ between systems."""


class Cancel(Command, frozen=True, kw_only=True, tag="cancel"):
    """Cancels one call in flight. The call's client gets an error."""

    server: str
    call: str
    """This is the `id` of a pending `Call`."""


class SetWatch(Command, frozen=True, kw_only=True, tag="set-watch"):
    """Writes the server's `watch` key into the config, and applies the config."""

    server: str
    globs: tuple[str, ...]


class SetStateless(Command, frozen=True, kw_only=True, tag="set-stateless"):
    """Writes `stateless = true` for the server into the config, and applies the config."""

    server: str


class ServerCommand(Command, frozen=True, kw_only=True):
    """Represents a command that takes only a server's name.

    Each subclass has a row in `verbs.VERBS`.
    """

    server: str


class Reset(ServerCommand, frozen=True, tag="reset"):
    """Closes the server's circuit, and forgets its crashes."""


class Pin(ServerCommand, frozen=True, tag="pin"):
    """Stops the server, and keeps it off until `Unpin`."""


class Unpin(ServerCommand, frozen=True, tag="unpin"):
    """Lets a pinned server run again."""


class Reload(Command, frozen=True, kw_only=True, tag="reload"):
    """Reads the config again and applies it."""


class Shutdown(Command, frozen=True, kw_only=True, tag="shutdown"):
    """Stops the supervisor and every server."""

    handover: bool = False
    """If true, another supervisor takes over, so shims reconnect instead of exiting."""
    if_unused: bool = False
    """If true, only an on-demand supervisor with no app or client left stops."""


class Reap(Command, frozen=True, kw_only=True, tag="reap"):
    """Ends the copies with these identities, if they are still orphans or superseded.

    A copy is a server process tree that a host runs without mcptop.
    """

    identities: tuple[str, ...]
    under: int | None = None
    sure: bool = False
    """True if the sender's scans, which may have seen the copies' host, left no doubt."""
    doubtful: bool = False
    """True if the user picked one doubtful copy knowingly. Otherwise such copies are spared."""
    leftover: bool = False
    """True if the one identity is no copy, but a closed agent session's leftover."""


class Reply(Struct, frozen=True, kw_only=True, tag_field="type"):
    """Represents a message from the supervisor.

    The tag of each subclass is its `type` in the JSON.
    """

    version: int = VERSION


class Welcome(Reply, frozen=True, kw_only=True, tag="welcome"):
    pid: int
    config: str
    """This is the absolute path of the supervisor's config file, which need not exist."""
    on_demand: bool
    release: str | None = None


class Update(Reply, frozen=True, kw_only=True, tag="update"):
    status: Status
    events: tuple[Event, ...] = ()
    """For `Watch`, the first update has the latest events, and later ones have what is new."""


class Events(Reply, frozen=True, kw_only=True, tag="events"):
    events: tuple[Event, ...]


class Logs(Reply, frozen=True, kw_only=True, tag="logs"):
    lines: tuple[LogLine, ...]


class Calls(Reply, frozen=True, kw_only=True, tag="calls"):
    calls: tuple[Call, ...]


class Past(Reply, frozen=True, kw_only=True, tag="past"):
    since: float
    until: float
    step: int
    """These are the seconds that a point covers."""
    points: tuple[Point, ...] = ()
    marks: tuple[Mark, ...] = ()
    notice: str | None = None
    """This is the reason why some of the history may be missing."""


class Trends(Reply, frozen=True, kw_only=True, tag="trends"):
    trends: dict[str, Trend]


class Crashes(Reply, frozen=True, kw_only=True, tag="crashes"):
    crashes: tuple[CrashRecord, ...]
    """The oldest crash comes first."""
    total: int = 0
    """This counts every crash that matches, including older ones that `crashes` leaves out."""
    notice: str | None = None


class StoredServers(Reply, frozen=True, kw_only=True, tag="stored-servers"):
    servers: tuple[Server, ...]
    notice: str | None = None


class Moment(Reply, frozen=True, kw_only=True, tag="moment"):
    status: Status
    """A generation that was alive has its figures in `last`, and lists no processes."""
    step: int
    """The figures are the highest in a period of so many seconds around the moment."""
    earliest: float | None = None
    """From this time on the history has every generation, so a moment lacks no server."""
    notice: str | None = None


class ToolList(Reply, frozen=True, kw_only=True, tag="tool-list"):
    tools: ServerTools
    notice: str | None = None
    in_flight: tuple[str, ...] = ()
    """This lists the tool of each call that has not ended, and so is not in the history yet."""


class Definition(Reply, frozen=True, kw_only=True, tag="definition"):
    description: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    """These lines of JSON hold all but the description. They are empty for an unlisted tool."""


class Report(Reply, frozen=True, kw_only=True, tag="report"):
    text: str
    """This is the text that `mcptop report` prints."""


class AllLogs(Reply, frozen=True, kw_only=True, tag="all-logs"):
    lines: dict[str, tuple[LogLine, ...]]


class NamedFds(Reply, frozen=True, kw_only=True, tag="named-fds"):
    processes: tuple[ProcessFds, ...]
    """Processes that have ended, or whose fds cannot be read, are left out."""


class Details(Reply, frozen=True, kw_only=True, tag="details"):
    process: ProcessDetails


class Info(Reply, frozen=True, kw_only=True, tag="info"):
    origin: Origin | None = None
    process: ProcessDetails | None = None
    """This is None if no process was asked for, or the process has ended."""


class Scan(Reply, frozen=True, kw_only=True, tag="scan"):
    machine: Machine


class Done(Reply, frozen=True, kw_only=True, tag="done"):
    message: str
    start_failed: bool = False
    """True if the command took effect, but the generation that then started has failed."""


class Refusal(OpenEnum):
    MALFORMED = "malformed"
    UNKNOWN = "unknown"
    """There is no such server, generation, process or call."""
    READ_ONLY = "read-only"
    CONFIG = "config"
    FAILED = "failed"


class Refused(Reply, frozen=True, kw_only=True, tag="refused"):
    code: Refusal
    message: str


UNDECODABLE = "malformed control message"
"""This begins the refusal of a request that the supervisor cannot decode, such as a newer one."""


def _leaves(base: type[M]) -> Iterator[type[M]]:
    """Yields the subclasses of `base` that have none of their own, which are the real messages."""
    for kind in base.__subclasses__():
        yield from _leaves(kind) if kind.__subclasses__() else [kind]


REQUESTS = {kind.__struct_config__.tag: kind for kind in _leaves(Request)}
"""This maps each `op` to the class of its request."""

_encoder = msgspec.json.Encoder()
request_decoder: msgspec.json.Decoder[Request] = msgspec.json.Decoder(
    reduce(or_, REQUESTS.values())
)
reply_decoder: msgspec.json.Decoder[Reply] = msgspec.json.Decoder(reduce(or_, _leaves(Reply)))


def encode(message: Request | Reply) -> bytes:
    return _encoder.encode(message) + b"\n"


def server_command(op: str, server: str) -> ServerCommand:
    """Returns the message for a row of `verbs.VERBS`."""
    kind = REQUESTS[op]
    assert issubclass(kind, ServerCommand)
    return kind(server=server)
