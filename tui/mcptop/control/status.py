"""What the supervisor reports: the shapes of `status --json` and `events --json`.

Sizes are bytes, `cpu` is percent of one core, times are Unix seconds, and unknown is None.
"""

from msgspec import Struct

from mcptop.lifecycle.problems import ProblemKind as ProblemKind
from mcptop.lifecycle.states import BreakerState as BreakerState
from mcptop.lifecycle.states import Cause as Cause
from mcptop.lifecycle.states import EventKind as EventKind
from mcptop.lifecycle.states import GenerationState as GenerationState
from mcptop.lifecycle.states import OpenEnum as OpenEnum
from mcptop.lifecycle.states import ServerState as ServerState

VERSION = 1
TROUBLES = FAILING, SILENT, LEAKING = "failing", "silent", "leaking"


class Problem(Struct, frozen=True, kw_only=True):
    """Describes one thing that is wrong now. Programs go by `kind`, and people read `text`."""

    kind: ProblemKind
    text: str
    generation: int | None = None
    tool: str | None = None


class Forecast(Struct, frozen=True, kw_only=True):
    """A steady rise in open fds, led by `fd_type`."""

    fd_type: str
    per_minute: float
    """Of that type alone."""
    seconds_to_limit: float | None
    rates: dict[str, float] = {}
    """The rise a minute of each type that rises, the fastest first."""


class Fds(Struct, frozen=True, kw_only=True):
    open: int | None = None
    limit: int | None = None
    limit_assumed: bool = False
    by_type: dict[str, int] = {}
    forecast: Forecast | None = None


class Process(Struct, frozen=True, kw_only=True):
    pid: int
    ppid: int
    command: str
    memory: int | None = None
    cpu: float | None = None
    fds: Fds = Fds()
    footprint: int | None = None
    """Its memory with shared pages counted once, where `memory` is all that is resident."""
    state: str | None = None
    """`running`, `sleeping`, `stopped` or `zombie`."""

    @property
    def size(self) -> int | None:
        """The memory to show and to sum: its footprint, where that was measured."""
        return self.memory if self.footprint is None else self.footprint


class Usage(Struct, frozen=True, kw_only=True):
    """Summed over a generation's processes."""

    footprint: int = 0
    fds: int = 0
    processes: int = 0
    cpu: float = 0.0


class Generation(Struct, frozen=True, kw_only=True):
    number: int
    instance: int
    state: GenerationState
    pid: int | None = None
    started: float
    ready: float | None = None
    ended: float | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    """Why it ended, or is ending."""
    stragglers: int = 0
    """Processes that outlived the server and had to be ended."""
    protocol: str | None = None
    unresponsive: bool = False
    silent_since: float | None = None
    """While it is unresponsive: when it was last heard."""
    drains_until: float | None = None
    """While it is draining: when it is ended, whatever is still in flight."""
    processes: tuple[Process, ...] = ()
    """Parents come before their children. The keeper is not listed."""
    peak: Usage | None = None
    """The highest that each figure has been."""
    last: Usage | None = None
    """Once it has ended: as it was last measured."""


class InUse(Struct, frozen=True, kw_only=True):
    """A process that has outlived its generation, since another one is connected to it."""

    pid: int
    generation: int
    processes: tuple[Process, ...] = ()
    """It, and those that stay with it."""


class LeftRunning(Struct, frozen=True, kw_only=True):
    """A process that a tool launched for the user, and that has outlived its generation."""

    pid: int
    tool: str | None
    """None if no call started it, or the call is not known."""
    command: str
    generation: int | None = None
    """None if its server ran without a supervisor."""

    def sentence(self, server: str) -> str:
        by = f" by {self.tool}" if self.tool else ""
        return f"{server}: pid {self.pid} was left running{by}: {self.command[:120]}"


class Client(Struct, frozen=True, kw_only=True):
    host: str
    pid: int | None
    connected: float | None = None
    superseded: bool = False
    cwd: str | None = None
    """The folder that it works in."""
    terminal: str | None = None
    """Its host's, such as `pts/3`."""


class Instance(Struct, frozen=True, kw_only=True):
    id: int
    shared: bool
    state: ServerState
    clients: tuple[Client, ...] = ()
    calls_in_flight: int = 0
    cwd: str | None = None
    awake_because: str | None = None
    """A few words, such as "in a call" or "listens on a port"."""
    pooled: bool = False
    saved: int | None = None
    """The memory that it spares now, by sleeping or by serving several clients as a pool."""


class Breaker(Struct, frozen=True, kw_only=True):
    state: BreakerState
    crashes: int
    max_crashes: int | None = None
    reason: str | None = None
    """The latest crash."""
    span: float | None = None
    """Seconds from the first counted crash to the latest."""
    retry_at: float | None = None
    """While open: from when a client's request gets one trial."""


class Traffic(Struct, frozen=True, kw_only=True):
    calls: int = 0
    errors: int = 0
    in_flight: int = 0
    per_minute: float = 0.0
    latency_p50: float | None = None
    latency_p99: float | None = None


class Server(Struct, frozen=True, kw_only=True):
    name: str
    state: ServerState
    breaker: Breaker
    instances: tuple[Instance, ...] = ()
    generations: tuple[Generation, ...] = ()
    """All live ones and the latest ended ones, oldest first."""
    wrapped: bool = False
    command: str | None = None
    traffic: Traffic = Traffic()
    warnings: tuple[str, ...] = ()
    """What is wrong now, short of a crash: stuck, unresponsive, leaking, over its cap."""
    in_use: tuple[InUse, ...] = ()
    left_running: tuple[LeftRunning, ...] = ()
    troubles: tuple[str, ...] = ()
    """Which of `TROUBLES` are among its warnings."""
    problems: tuple[Problem, ...] = ()
    """These are all of the warnings, with their kinds. A supervisor of 0.2.0 sends none."""
    last_log: int | None = None
    """The `seq` of its latest log line."""


class Supervisor(Struct, frozen=True, kw_only=True):
    pid: int
    fds: Fds
    started: float | None = None
    memory: int | None = None
    cpu: float | None = None
    config: str | None = None
    on_demand: bool = False
    backend: str | None = None
    http: int | None = None
    warnings: tuple[str, ...] = ()
    """What is wrong now: a config that does not load, state that cannot be saved."""
    problems: tuple[Problem, ...] = ()
    """These are the same warnings, with their kinds. A supervisor of 0.2.0 sends none."""
    release: str | None = None
    """The supervisor's version of mcptop."""
    memory_budget: int | None = None
    has_past: bool = False
    """Servers have been adopted or supervised here, even if none is listed now."""


class Status(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    time: float
    supervisor: Supervisor
    servers: tuple[Server, ...] = ()


class Event(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    seq: int
    time: float
    kind: EventKind
    server: str | None = None
    generation: int | None = None
    message: str


class LogLine(Struct, frozen=True, kw_only=True):
    """One line of a server's stderr or of its log messages, as plain text without secrets."""

    seq: int
    time: float
    generation: int
    text: str
    level: str | None = None
    """Of an MCP log message."""


class Outcome(OpenEnum):
    PENDING = "pending"
    OK = "ok"
    ERROR = "error"
    """The server answered with an error, or its tool reported one."""
    CANCELLED = "cancelled"
    FAILED = "failed"
    """mcptop answered: the server crashed, was pinned, or its circuit was open."""


class Call(Struct, frozen=True, kw_only=True):
    """One request. Its arguments and its result are never kept."""

    time: float
    method: str
    tool: str | None = None
    host: str | None = None
    generation: int | None = None
    duration: float
    outcome: Outcome
    id: str | None = None
    """While it is pending: what names it in a `Cancel`."""
    client: Client | None = None
    """While it is pending."""
    silent: float | None = None
    """While it is pending: for how long the server has said nothing of it."""
    is_hung: bool = False
    """It has been silent past `slow_call`."""
    progress: float | None = None
    total: float | None = None
