"""Defines what the supervisor reports, which is the JSON of `status --json` and `events --json`.

Sizes are bytes, `cpu` is percent of one core, times are Unix seconds, and unknown is None. A server
has instances, each of which serves one client or is shared. A generation is one spawn for an
instance, with every process that descends from it.
"""

from collections.abc import Iterable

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
    """Describes a steady rise in a process's open fds. `fd_type` is the type that rises fastest."""

    fd_type: str
    per_minute: float
    """This is the rise of `fd_type` alone."""
    seconds_to_limit: float | None
    rates: dict[str, float] = {}
    """This is the rise per minute of each type that rises, the fastest first."""


class Fds(Struct, frozen=True, kw_only=True):
    open: int | None = None
    limit: int | None = None
    limit_assumed: bool = False
    by_type: dict[str, int] = {}
    forecast: Forecast | None = None

    @property
    def load(self) -> tuple[float, int]:
        """Returns the used share of the limit and the count, which rank processes by fullness."""
        return self.open / self.limit if self.open and self.limit else 0.0, self.open or 0


class Process(Struct, frozen=True, kw_only=True):
    pid: int
    ppid: int
    command: str
    memory: int | None = None
    cpu: float | None = None
    fds: Fds = Fds()
    footprint: int | None = None
    """This counts shared pages once, whereas `memory` is all that is resident."""
    state: str | None = None
    """This is `running`, `sleeping`, `stopped` or `zombie`."""

    @property
    def size(self) -> int | None:
        """Returns the memory to show and to sum, which is the footprint if that was measured."""
        return self.memory if self.footprint is None else self.footprint


class Usage(Struct, frozen=True, kw_only=True):
    """Holds the sums over a generation's processes."""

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
    """This says why the generation ended, or is ending."""
    stragglers: int = 0
    """This many processes outlived the server's first process, and had to be ended."""
    protocol: str | None = None
    unresponsive: bool = False
    silent_since: float | None = None
    """While the generation is unresponsive, this is when it was last heard."""
    only_call_is_hung: bool = False
    """True if the generation is `unresponsive` only in a call, and has missed no ping."""
    drains_until: float | None = None
    """While the generation is draining, this is when it ends even with calls in flight."""
    processes: tuple[Process, ...] = ()
    """Parents come before their children. The keeper is not listed."""
    peak: Usage | None = None
    """This has the highest value that each figure has had."""
    last: Usage | None = None
    """Once the generation has ended, this is its last measurement."""
    private: int | None = None
    """Once mcptop has ended the generation, this is what it held without the pages of files."""
    npm: int | None = None
    """Without mcptop, npm would hold at least this much as the server's parent."""


class InUse(Struct, frozen=True, kw_only=True):
    """Describes a process that has outlived its generation because another is connected to it."""

    pid: int
    generation: int
    processes: tuple[Process, ...] = ()
    """These are the process itself and the processes that are spared with it."""


class LeftRunning(Struct, frozen=True, kw_only=True):
    """Describes a process that a tool launched for the user, and that outlived its generation."""

    pid: int
    tool: str | None
    """This is None if no call started the process, or the call is not known."""
    command: str
    generation: int | None = None
    """This is None if the server ran without a supervisor."""

    def sentence(self, server: str) -> str:
        by = f" by the tool `{self.tool}`" if self.tool else ""
        return f"{server}: pid {self.pid} was left running{by}: {self.command[:120]}"


def how_to_end(jobs: Iterable[LeftRunning]) -> str:
    """Returns the sentence that says how to end these processes, with or without a supervisor."""
    pids = [str(job.pid) for job in jobs]
    return f"`mcptop reap {' '.join(pids)} --yes` ends {'it' if len(pids) == 1 else 'them'}."


class Client(Struct, frozen=True, kw_only=True):
    host: str
    pid: int | None
    connected: float | None = None
    superseded: bool = False
    cwd: str | None = None
    """This is the folder that the client's host works in."""
    terminal: str | None = None
    """This is the host's terminal, such as `pts/3`."""


class Instance(Struct, frozen=True, kw_only=True):
    id: int
    shared: bool
    state: ServerState
    clients: tuple[Client, ...] = ()
    calls_in_flight: int = 0
    cwd: str | None = None
    awake_because: str | None = None
    """This says why the instance is not asleep, such as "in a call" or "listens on a port"."""
    sleeps_in: int | None = None
    """The instance sleeps in so many seconds, unless it is called or is seen to work."""
    stays_for_work: bool = False
    """True if `awake_because` is a sign of work, and not a routine reason."""
    stays_for_state: bool = False
    """True if the instance would sleep under `stateless = true`."""
    pooled: bool = False
    saved: int | None = None
    """At least this much memory is saved now by sleep, by a pool and by doing without npm."""
    freed_by_sleep: int | None = None
    """`mcptop sleep` would free up to this much. None means that it would leave the instance."""
    freed_by_stateless: int | None = None
    """This is the same for setting `stateless = true`."""


class Breaker(Struct, frozen=True, kw_only=True):
    state: BreakerState
    crashes: int
    max_crashes: int | None = None
    reason: str | None = None
    """This describes the latest crash."""
    span: float | None = None
    """These are the seconds from the first counted crash to the latest."""
    retry_at: float | None = None
    """While the circuit is open, a client's request after this time gets one trial start."""
    folders: tuple[str, ...] = ()
    """A wrapped server has a circuit for each folder. These folders' circuits are not closed."""
    advice: str | None = None
    """This names another copy of the server that may hold a lock, and says how to share it."""


class Traffic(Struct, frozen=True, kw_only=True):
    calls: int = 0
    errors: int = 0
    in_flight: int = 0
    per_minute: float = 0.0
    latency_p50: float | None = None
    latency_p99: float | None = None
    start_wait_p50: float | None = None
    """Calls that found no process ready waited so long for one. No latency includes that wait."""

    @property
    def times(self) -> list[tuple[str, float]]:
        """Returns each of the three times that is known, with its label."""
        times = {"p50": self.latency_p50, "p99": self.latency_p99}
        times["wait for a start"] = self.start_wait_p50
        return [(label, seconds) for label, seconds in times.items() if seconds is not None]


class Server(Struct, frozen=True, kw_only=True):
    name: str
    state: ServerState
    breaker: Breaker
    instances: tuple[Instance, ...] = ()
    generations: tuple[Generation, ...] = ()
    """These are all live generations and the latest ended ones, oldest first."""
    wrapped: bool = False
    command: str | None = None
    traffic: Traffic = Traffic()
    warnings: tuple[str, ...] = ()
    """These say what is wrong now short of a crash, such as a hang or a leak."""
    in_use: tuple[InUse, ...] = ()
    left_running: tuple[LeftRunning, ...] = ()
    troubles: tuple[str, ...] = ()
    """These are the kinds in `TROUBLES` that are among the server's problems."""
    problems: tuple[Problem, ...] = ()
    """These are all of the warnings, with their kinds. A supervisor of 0.2.0 sends none."""
    last_log: int | None = None
    """This is the `seq` of the server's latest log line."""

    @property
    def live(self) -> list[Generation]:
        """Returns the generations that have not ended, the oldest first."""
        return [each for each in self.generations if each.state != GenerationState.ENDED]

    @property
    def processes(self) -> list[Process]:
        return [process for generation in self.generations for process in generation.processes]


class Supervisor(Struct, frozen=True, kw_only=True):
    pid: int
    fds: Fds
    started: float | None = None
    memory: int | None = None
    footprint: int | None = None
    """This is what all of mcptop's processes hold, such as shims and keepers, but not the app."""
    cpu: float | None = None
    config: str | None = None
    on_demand: bool = False
    backend: str | None = None
    http: int | None = None
    warnings: tuple[str, ...] = ()
    """These say what is wrong with the supervisor now, such as a config that does not load."""
    problems: tuple[Problem, ...] = ()
    """These are the same warnings, with their kinds. A supervisor of 0.2.0 sends none."""
    release: str | None = None
    """This is the supervisor's version of mcptop."""
    memory_budget: int | None = None
    has_past: bool = False
    """True if servers have been adopted or supervised here, even if none is listed now."""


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
    """Holds one line of a server's stderr or log messages, as plain text without secrets."""

    seq: int
    time: float
    generation: int
    text: str
    level: str | None = None
    """This is the level of an MCP log message, and None for a line of stderr."""


class Outcome(OpenEnum):
    PENDING = "pending"
    OK = "ok"
    ERROR = "error"
    """The server answered with an error, or its tool reported one."""
    CANCELLED = "cancelled"
    FAILED = "failed"
    """mcptop answered with an error, as when the server crashed or its circuit was open."""


class Call(Struct, frozen=True, kw_only=True):
    """Describes one request. Its arguments and its result are never recorded."""

    time: float
    method: str
    tool: str | None = None
    host: str | None = None
    generation: int | None = None
    duration: float
    outcome: Outcome
    id: str | None = None
    """While the call is pending, this names it in a `Cancel`."""
    client: Client | None = None
    """This is given only while the call is pending."""
    silent: float | None = None
    """While the call is pending, the server has said nothing of it for this many seconds."""
    is_hung: bool = False
    """True if the server has been silent about the call for longer than `slow_call`."""
    progress: float | None = None
    total: float | None = None
    error_code: int | None = None
    """This is the code of the JSON-RPC error that answered the call, if one did."""
