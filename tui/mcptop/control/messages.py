"""The control socket's protocol: versioned JSON, one message a line.

A connection opens with `Hello`, which `Welcome` answers, and then sends requests, each answered
in turn by one reply or by `Refused`. A request that streams keeps the connection to its end.
Unknown fields are ignored, so either side may be the newer one.
"""

import msgspec
from msgspec import Struct

from mcptop.control.details import Origin, ProcessDetails, ProcessFds
from mcptop.control.history_messages import Mark, Point, ServerTools, Trend
from mcptop.control.machine import Machine
from mcptop.control.status import VERSION, Call, Event, LogLine, OpenEnum, Status

SIGNALS = ("TERM", "KILL", "INT", "HUP", "QUIT", "ABRT", "USR1", "USR2", "STOP", "CONT")


class Request(Struct, frozen=True, kw_only=True, tag_field="op"):
    version: int = VERSION


class Hello(Request, frozen=True, kw_only=True, tag="hello"):
    read_only: bool = False
    """Binds the whole connection: the supervisor refuses every `Command` on it."""


class GetStatus(Request, frozen=True, kw_only=True, tag="status"):
    """Answered by one `Update`."""


class Watch(Request, frozen=True, kw_only=True, tag="watch"):
    """Streams an `Update` each interval, and sooner on a change. It marks an attached app."""

    interval: float = 1.5


class Hold(Request, frozen=True, kw_only=True, tag="hold"):
    """Answered by `Done`. An on-demand supervisor then stays until this connection closes."""


class GetEvents(Request, frozen=True, kw_only=True, tag="events"):
    """Answered by `Events`; with `follow`, streams more."""

    server: str | None = None
    follow: bool = False


class GetLogs(Request, frozen=True, kw_only=True, tag="logs"):
    """Answered by `Logs` with the lines past seq `after`; with `follow`, streams more."""

    server: str
    after: int = 0
    follow: bool = False


class GetCalls(Request, frozen=True, kw_only=True, tag="calls"):
    """Answered by `Calls`: the latest ones, oldest first, those in flight included."""

    server: str


class SaveHistory(Request, frozen=True, kw_only=True, tag="save-history"):
    """Answered by `Done` once the history's file is up to date, or with why it is not."""


class GetHistory(Request, frozen=True, kw_only=True, tag="history"):
    """Answered by `Past`, for the last `span` seconds."""

    server: str
    span: float
    generation: int | None = None


class GetTrends(Request, frozen=True, kw_only=True, tag="trends"):
    """Answered by `Trends`, with `width` figures for each server that has run in the `span`."""

    span: float
    width: int


class GetTools(Request, frozen=True, kw_only=True, tag="tools"):
    """Answered by `ToolList`."""

    server: str


class GetReport(Request, frozen=True, kw_only=True, tag="report"):
    """Answered by `Report`."""

    server: str | None = None
    span: float = 12 * 3600.0


class GetAllLogs(Request, frozen=True, kw_only=True, tag="all-logs"):
    """Answered by `AllLogs`, with each server's lines past its seq in `after`."""

    after: dict[str, int] = {}


class GetFds(Request, frozen=True, kw_only=True, tag="fds"):
    """Answered by `NamedFds`. With a `server`, only the processes of its trees are looked at."""

    pids: tuple[int, ...]
    server: str | None = None


class GetProcess(Request, frozen=True, kw_only=True, tag="process"):
    """Answered by `Details`. With a `server`, the process must be in one of its trees."""

    pid: int
    server: str | None = None


class GetInfo(Request, frozen=True, kw_only=True, tag="info"):
    """Answered by `Info`: of a server, of a process, or of both."""

    server: str | None = None
    pid: int | None = None


class WatchMachine(Request, frozen=True, kw_only=True, tag="watch-machine"):
    """Streams a `Scan` each interval."""

    under: int | None = None
    interval: float = 3.0


class Command(Request, frozen=True, kw_only=True):
    """A request that changes something. `Done` answers it once it has taken effect."""


class Kill(Command, frozen=True, kw_only=True, tag="kill"):
    server: str
    generation: int | None = None
    force: bool = False


class EndLeftRunning(Command, frozen=True, kw_only=True, tag="end-left-running"):
    """Ends one process that `server` lists as left running, with its descendants."""

    server: str
    pid: int


class Restart(Command, frozen=True, kw_only=True, tag="restart"):
    server: str
    trial: bool = False
    """An open circuit gives it one trial instead of refusing."""
    drain: bool = True
    """Calls in flight may finish first, for up to `drain_timeout`."""


class Signal(Command, frozen=True, kw_only=True, tag="signal"):
    """For the process with this identity alone, and only while it is in a tree of `server`."""

    server: str
    identity: str
    signal: str
    """One of `SIGNALS`. Their numbers differ between systems."""


class Cancel(Command, frozen=True, kw_only=True, tag="cancel"):
    server: str
    call: str
    """The `id` of a pending `Call`."""


class SetWatch(Command, frozen=True, kw_only=True, tag="set-watch"):
    """Writes the server's `watch` into the config, and applies it."""

    server: str
    globs: tuple[str, ...]


class Reset(Command, frozen=True, kw_only=True, tag="reset"):
    server: str


class Pin(Command, frozen=True, kw_only=True, tag="pin"):
    server: str


class Unpin(Command, frozen=True, kw_only=True, tag="unpin"):
    server: str


class Reload(Command, frozen=True, kw_only=True, tag="reload"):
    pass


class Shutdown(Command, frozen=True, kw_only=True, tag="shutdown"):
    handover: bool = False
    """Another supervisor takes over: shims reconnect instead of exiting."""
    if_unused: bool = False
    """Only if it was started on demand and no app or client is left."""


class Reap(Command, frozen=True, kw_only=True, tag="reap"):
    """Ends the copies with these identities, if they are still orphans or superseded."""

    identities: tuple[str, ...]
    under: int | None = None
    sure: bool = False
    """The sender's watch, which may have seen them under a host, had no doubt about any."""
    doubtful: bool = False
    """The user has picked this one copy knowing its doubt. Else a doubtful one is left."""


AnyRequest = (
    Hello
    | GetStatus
    | Watch
    | Hold
    | GetEvents
    | GetLogs
    | GetCalls
    | SaveHistory
    | GetHistory
    | GetTrends
    | GetTools
    | GetReport
    | GetAllLogs
    | GetFds
    | GetProcess
    | GetInfo
    | WatchMachine
    | Kill
    | EndLeftRunning
    | Restart
    | Signal
    | Cancel
    | SetWatch
    | Reset
    | Pin
    | Unpin
    | Reload
    | Shutdown
    | Reap
)


class Reply(Struct, frozen=True, kw_only=True, tag_field="type"):
    version: int = VERSION


class Welcome(Reply, frozen=True, kw_only=True, tag="welcome"):
    pid: int
    config: str
    """The absolute path of its config file, which need not exist."""
    on_demand: bool
    release: str | None = None


class Update(Reply, frozen=True, kw_only=True, tag="update"):
    status: Status
    events: tuple[Event, ...] = ()
    """For a watcher: the latest events at first, then those since its last update."""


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
    """The seconds that a point covers."""
    points: tuple[Point, ...] = ()
    marks: tuple[Mark, ...] = ()
    notice: str | None = None
    """Why some of it may be missing."""


class Trends(Reply, frozen=True, kw_only=True, tag="trends"):
    trends: dict[str, Trend]


class ToolList(Reply, frozen=True, kw_only=True, tag="tool-list"):
    tools: ServerTools
    notice: str | None = None
    in_flight: tuple[str, ...] = ()
    """The tool of each call that has not ended, and so is not in the history yet."""


class Report(Reply, frozen=True, kw_only=True, tag="report"):
    text: str
    """What `mcptop report` prints."""


class AllLogs(Reply, frozen=True, kw_only=True, tag="all-logs"):
    lines: dict[str, tuple[LogLine, ...]]


class NamedFds(Reply, frozen=True, kw_only=True, tag="named-fds"):
    processes: tuple[ProcessFds, ...]
    """Without those that have gone, or whose fds cannot be read."""


class Details(Reply, frozen=True, kw_only=True, tag="details"):
    process: ProcessDetails


class Info(Reply, frozen=True, kw_only=True, tag="info"):
    origin: Origin | None = None
    process: ProcessDetails | None = None
    """None if it has ended."""


class Scan(Reply, frozen=True, kw_only=True, tag="scan"):
    machine: Machine


class Done(Reply, frozen=True, kw_only=True, tag="done"):
    message: str


class Refusal(OpenEnum):
    MALFORMED = "malformed"
    UNKNOWN = "unknown"
    """No such server, generation, process or call."""
    READ_ONLY = "read-only"
    CONFIG = "config"
    FAILED = "failed"


class Refused(Reply, frozen=True, kw_only=True, tag="refused"):
    code: Refusal
    message: str


AnyReply = (
    Welcome
    | Update
    | Events
    | Logs
    | Calls
    | Past
    | Trends
    | ToolList
    | Report
    | AllLogs
    | NamedFds
    | Details
    | Info
    | Scan
    | Done
    | Refused
)

_encoder = msgspec.json.Encoder()
request_decoder: msgspec.json.Decoder[AnyRequest] = msgspec.json.Decoder(AnyRequest)
reply_decoder: msgspec.json.Decoder[AnyReply] = msgspec.json.Decoder(AnyReply)


def encode(message: Request | Reply) -> bytes:
    return _encoder.encode(message) + b"\n"
