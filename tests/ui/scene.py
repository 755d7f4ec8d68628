"""A supervisor's answers about five servers at one fixed moment, for the snapshots."""

import asyncio
from math import sin

from msgspec.structs import replace

import mcptop
from mcptop.control import details, machine, messages, status
from mcptop.control.client import ControlClient
from mcptop.control.crashes import CrashRecord, OpenFds
from mcptop.control.history_messages import Leaves, Mark, Point, ServerTools, Tool, Trend
from mcptop.control.status import (
    BreakerState,
    Cause,
    EventKind,
    GenerationState,
    Outcome,
    ServerState,
)

NOW = 1_800_000_000.0
MB = 10**6
REASON = "exit 1: RuntimeError: Client not created!"
CLAUDE = status.Client(
    host="claude", pid=812, connected=NOW - 900, terminal="pts/3", cwd="/srv/shop"
)


def process(pid, command, megabytes, fds, ppid=1, **more):
    by_type = {"socket": fds - 3, "pipe": 3} if fds > 3 else {"pipe": fds}
    held = status.Fds(open=fds, limit=20_000, by_type=by_type)
    return status.Process(
        pid=pid, ppid=ppid, command=command, memory=megabytes * MB, cpu=1.0, fds=held, **more
    )


def alive(number, age, *processes):
    times = {"started": NOW - age, "ready": NOW - age + 1}
    return status.Generation(
        number=number, instance=1, state=GenerationState.READY, processes=processes, **times
    )


def over(number, ago, lived, cause=Cause.CRASHED, reason=REASON):
    times = {"started": NOW - ago - lived, "ready": NOW - ago - lived, "ended": NOW - ago}
    return status.Generation(
        number=number, instance=1, state=GenerationState.ENDED, cause=cause, reason=reason, **times
    )


def server(name, state, *generations, crashes=0, instance=None, **more):
    is_open = state == ServerState.TRIPPED
    breaker = status.Breaker(
        state=BreakerState.OPEN if is_open else BreakerState.CLOSED,
        crashes=crashes,
        max_crashes=5,
        reason=REASON if is_open else None,
        span=11 if is_open else None,
    )
    instance = {"id": 1, "shared": False, "state": state, "clients": (CLAUDE,)} | (instance or {})
    instances = (status.Instance(**instance),)
    return status.Server(
        name=name,
        state=state,
        breaker=breaker,
        generations=generations,
        instances=instances,
        **more,
    )


MINE = (
    process(857, "python3 server.py", 87, 208),
    process(901, "sleep 600", 1, 3, ppid=857, state="stopped"),
)
STATUS = status.Status(
    time=NOW,
    supervisor=status.Supervisor(
        pid=700,
        fds=status.Fds(open=40, limit=20_000),
        started=NOW - 9000,
        release=mcptop.__version__,
    ),
    servers=(
        server(
            "trace", ServerState.TRIPPED, *(over(n, 60 - 3 * n, 1) for n in range(1, 6)), crashes=5
        ),
        server(
            "mine",
            ServerState.RUNNING,
            over(6, 170, 600, reason="it went over max_fds"),
            alive(7, 169, *MINE),
            instance={"calls_in_flight": 1},
            warnings=("query leaves 2 sockets a call",),
            troubles=(status.LEAKING,),
            traffic=status.Traffic(
                calls=480, errors=9, in_flight=1, per_minute=96, latency_p50=5e-4
            ),
        ),
        server("srv10", ServerState.RUNNING, alive(1, 9000, process(720, "node files.js", 45, 22))),
        server("srv2", ServerState.RUNNING, alive(1, 9000, process(730, "weather-mcp", 12, 3))),
        server(
            "memory",
            ServerState.IDLE,
            over(1, 200, 60, Cause.SLEPT, "unused for 60 s"),
            instance={"state": ServerState.SLEEPING, "saved": 70 * MB},
        ),
    ),
)
EVENTS = tuple(
    status.Event(seq=seq, time=NOW - ago, kind=kind, server=name, generation=number, message=text)
    for seq, (ago, kind, name, number, text) in enumerate(
        (
            (90_000, EventKind.STARTED, "srv2", 1, "configured"),
            (170, EventKind.CRASHED, "mine", 6, "it went over max_fds"),
            (45, EventKind.TRIPPED, "trace", 5, f"5 crashes in 11 s: {REASON}"),
        )
    )
)
LOG = tuple(
    status.LogLine(seq=seq, time=NOW - 50 + seq, generation=7, text=text)
    for seq, text in enumerate(
        (
            "listening on stdio",
            "Traceback (most recent call last):",
            '  File "server.py", line 41, in query',
            "TimeoutError: the database did not answer",
        ),
        1,
    )
)
CALLS = tuple(
    status.Call(time=NOW - ago, method="tools/call", tool=tool, host="claude", generation=7, **more)
    for ago, tool, more in (
        (120, "export", {"duration": 120, "outcome": Outcome.PENDING, "id": "1", "client": CLAUDE}),
        (9, "query", {"duration": 0.0005, "outcome": Outcome.OK}),
        (4, "fetch_page", {"duration": 2.5, "outcome": Outcome.ERROR, "error_code": -32603}),
    )
)
TOOLS = [
    Tool(
        name=name,
        calls=calls,
        errors=errors,
        last_call=NOW - 9 if calls else None,
        latency_p50=latency,
        definition_bytes=1200,
        leaves=leaves,
        fd_type="socket",
    )
    for name, calls, errors, latency, leaves in (
        ("search", 276, 0, 0.0006, Leaves()),
        ("query", 96, 0, 0.0005, Leaves(fds=2.0)),
        ("embed", 96, 0, 0.004, Leaves(memory=MB)),
        ("fetch_page", 12, 9, 2.5, Leaves()),
        ("drop_table", 0, 0, None, Leaves()),
    )
]
DETAILS = details.ProcessDetails(
    pid=857,
    identity="857",
    ppid=856,
    command="python3 server.py --db postgres://localhost/shop",
    state="sleeping",
    started=NOW - 169,
    cwd="/srv/shop",
    threads=4,
    variables=("HOME", "PATH", "PGPASSWORD"),
)
FD_GROUPS = (
    details.FdGroup("socket", "tcp to 127.0.0.1:5432", tuple(range(3, 208))),
    details.FdGroup("pipe", "pipe[4021]", (0, 1, 2)),
)
CRASH = CrashRecord(
    server="mine",
    generation=6,
    time=NOW - 170,
    reason="it went over max_fds",
    started=NOW - 770,
    host="claude",
    cwd="/srv/shop",
    detailed=True,
    measured=NOW - 172,
    processes=MINE,
    fds_measured=NOW - 175,
    fds=(
        OpenFds(name="/tmp/export-*.csv", count=186, kind="file"),
        OpenFds(name="TCP to 127.0.0.1:5432", count=12, kind="socket"),
    ),
    calls=tuple(replace(call, time=call.time - 170, client=None) for call in CALLS),
    stderr=("OSError: [Errno 24] Too many open files",),
)
STORED = replace(
    server("notes", ServerState.IDLE, over(4, 100, 120, Cause.RELEASED, "its client left")),
    instances=(),
)
DEFINITION = messages.Definition(
    description=("Runs a query.",), fields=("{", '  "name": "query"', "}")
)
COPIES = tuple(
    machine.Copy(
        pid=pid,
        identity=str(pid),
        verdict=verdict,
        started=NOW - age,
        evidence=(why,),
        reclaimable=60 * MB,
        processes=(process(pid, "node docs-mcp.js", 60, 19),),
        ports=(8931,) if verdict is machine.Verdict.LIVE else (),
    )
    for pid, age, verdict, why in (
        (410, 3000, machine.Verdict.SUPERSEDED, "its host has started a newer copy"),
        (420, 600, machine.Verdict.LIVE, "its stdin and stdout lead to its host"),
    )
)
PARTS = (
    machine.Part.of(machine.PartKind.HOST, "codex", (process(400, "codex", 140, 60),)),
    *(machine.Part.of(machine.PartKind.SERVER, "docs", c.processes, c.ports) for c in COPIES),
    machine.Part.of(machine.PartKind.JOB, "vite", (process(430, "node vite", 90, 24),), (5173,)),
    machine.Part(kind=machine.PartKind.REMOTE, name="linear"),
)
LEFTOVER = machine.Leftover(
    pid=350,
    identity="350",
    name="storybook",
    command="node storybook",
    host="claude",
    cwd="~/src/blog",
    ports=(6006,),
    footprint=210 * MB,
    started=NOW - 9 * 3600,
    processes=(process(350, "node storybook", 210, 31),),
)
MACHINE = machine.Machine(
    time=NOW,
    hosts=(
        machine.Host(
            pid=400,
            name="codex",
            fds=status.Fds(open=60, limit=256),
            cwd="~/src/shop",
            terminal="pts/3",
            servers=(machine.HostServer(name="docs", generations=COPIES),),
        ),
    ),
    findings=(
        machine.Finding(
            kind=machine.FindingKind.SUPERSEDED,
            pids=(410,),
            summary="codex holds 1 superseded copy of docs",
            advice="Reap it.",
            host=400,
            server="docs",
            reclaimable=60 * MB,
        ),
    ),
    reclaimable=60 * MB,
    scanned=120,
    sessions=(machine.Session(pid=400, host="codex").with_parts(PARTS),),
    leftovers=(LEFTOVER,),
)


def history(span):
    """It leaks, is restarted 170 s ago, and leaks again."""
    step, points = max(int(span) // 60, 10), []
    for ago in range(int(span), 0, -step):
        share = 1 - ago / 170 if ago <= 170 else 1.1 - 0.9 * ago / span
        size, fds, calls = int((12 + 75 * share) * MB), int(208 * share), 12 + 8 * sin(ago / step)
        cpu, errors = calls / 3, int(ago == 4 * step)
        points.append(Point(int(NOW - ago), size, fds, cpu, 2, int(calls * step / 10), errors))
    marks = (Mark(NOW - 170, Cause.CRASHED, 6), Mark(NOW - 0.9 * span, Cause.SLEPT, 5))
    return messages.Past(since=NOW - span, until=NOW, step=step, points=tuple(points), marks=marks)


def trends():
    points = history(300).points
    rising = Trend(*(tuple(getattr(p, f) for p in points) for f in ("footprint", "fds", "cpu")))
    level = {"srv10": (45 * MB, 22, 0), "srv2": (12 * MB, 3, 0)}
    others = {name: Trend(*((each,) * 30 for each in level[name])) for name in level}
    return {"mine": rising} | others


def moment(time):
    generation = over(6, 170, 600, reason=CRASH.reason)
    if time < CRASH.time:
        generation = replace(
            alive(6, 770), last=status.Usage(footprint=88 * MB, fds=211, processes=2, cpu=3.0)
        )
    mine = server("mine", ServerState.RUNNING, generation, crashes=int(time >= CRASH.time))
    return messages.Moment(status=replace(STATUS, time=time, servers=(mine,)), step=10)


def answer(request):
    match request:
        case messages.Watch():
            return messages.Update(status=STATUS, events=EVENTS)
        case messages.WatchMachine():
            return messages.Scan(machine=MACHINE)
        case messages.GetLogs():
            return messages.Logs(lines=LOG[request.after :])
        case messages.GetAllLogs():
            return messages.AllLogs(lines={} if request.after else {"mine": LOG})
        case messages.GetCalls():
            return messages.Calls(calls=CALLS)
        case messages.GetHistory():
            return history(request.span)
        case messages.GetCrashes():
            return messages.Crashes(crashes=(CRASH,), total=1)
        case messages.GetStoredServers():
            return messages.StoredServers(servers=(STORED,))
        case messages.GetMoment():
            return moment(request.time)
        case messages.GetDefinition():
            return DEFINITION
        case messages.GetTrends():
            return messages.Trends(trends=trends())
        case messages.GetTools():
            tools = ServerTools(name=request.server, definition_bytes=6000, tools=TOOLS)
            return messages.ToolList(tools=tools)
        case messages.GetFds():
            named = details.ProcessFds(pid=857, identity="857", groups=FD_GROUPS)
            return messages.NamedFds(processes=(named,))
        case messages.GetProcess():
            return messages.Details(process=DETAILS)
        case messages.GetInfo(server=None):
            return messages.Info()
        case messages.GetInfo():
            origin = details.Origin(defined_in="/srv/shop/mcptop.toml:12", cwd="/srv/shop")
            return messages.Info(origin=origin, process=DETAILS)
    raise AssertionError(f"the scene has no answer to {request}")


class SceneClient(ControlClient):
    async def stream(self, request, reply, later=None):
        yield answer(request)
        await asyncio.Event().wait()
