"""Plans the requests that a command key sends, and the question that the user must answer first.

A plan holds the ids of its targets, fixed when the key is pressed. So the user confirms exactly
what the question named, even if the rows change while the dialog is open.
"""

from collections.abc import Sequence

from msgspec import Struct

from mcptop.control import messages
from mcptop.control.details import ProcessDetails
from mcptop.control.machine import REAPABLE, Copy, Leftover, Machine, Verdict, reclaimable
from mcptop.control.status import (
    BreakerState,
    Call,
    GenerationState,
    LeftRunning,
    ServerState,
    Status,
)
from mcptop.control.verbs import VERBS
from mcptop.ui.draw.badges import age, badge, client_name, client_place, describe
from mcptop.ui.draw.columns import Usage
from mcptop.ui.draw.gauge import NO_VALUE
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit, joined
from mcptop.ui.panes.calls import pending_calls
from mcptop.ui.tree.processes import short_command
from mcptop.ui.tree.servers import ServerNode
from mcptop.ui.tree.survivors import InUseNode
from mcptop.units import count, format_bytes

SIGNAL_EFFECTS = {
    "TERM": "ask it to end",
    "KILL": "end it at once",
    "INT": "as ctrl+c does",
    "HUP": "hang up; some programs reload",
    "QUIT": "end it; Go and Java print their stacks",
    "ABRT": "abort it; Python's faulthandler prints its stacks",
    "USR1": "Node opens its inspector; most others end",
    "USR2": "as the program defines it; most end",
    "STOP": "suspend it",
    "CONT": "resume it",
}


class NothingToDo(Exception):
    """The key does not apply to the selection. The message tells the user why."""


class Question(Struct, frozen=True, kw_only=True):
    """The content of a confirmation dialog. `verb` labels the `y` key."""

    title: str
    verb: str
    notes: tuple[str, ...]
    items: Sequence[Line]
    choice: int | None = None
    """If set, the user picks one item and only its request is sent. The cursor starts here."""


class Plan(Struct, frozen=True):
    """The requests to send. `doing` describes them in the key bar while they are under way."""

    doing: str
    requests: tuple[messages.Command, ...]
    question: Question | None = None


def restart(nodes: Sequence[ServerNode]) -> Plan:
    """Plans restarts that let calls finish, except where a server is unresponsive or draining.

    A server that is draining has been told to restart already, so a second press means "now".
    """
    stuck = [
        node
        for node in nodes
        if any(g.unresponsive or g.state == GenerationState.DRAINING for g in node.live)
    ]
    requests = tuple(
        messages.Restart(server=node.server.name, trial=True, drain=node not in stuck)
        for node in nodes
    )
    question = _about_calls(stuck, f"Restart {_named(nodes)} now?", "restart")
    return Plan(f"restarting {_named(nodes)}", requests, question)


def verb(name: str, nodes: Sequence[ServerNode]) -> Plan:
    """Returns the plan for a row of `VERBS` that has a key."""
    key = VERBS[name].key
    assert key is not None
    return Plan(f"{key.doing} {_named(nodes)}", _for_each(name, nodes))


def reset_all(status: Status) -> Plan:
    """Plans to reset the breaker of every server that is tripped now."""
    tripped = [ServerNode(s) for s in status.servers if s.breaker.state == BreakerState.OPEN]
    if not tripped:
        raise NothingToDo("No server is tripped.")
    return verb("reset", tripped)


def toggle_pin(nodes: Sequence[ServerNode]) -> Plan:
    """Plans to pin the servers that are not pinned yet, or to unpin all if there is none."""
    unpinned = [node for node in nodes if node.server.state != ServerState.PINNED]
    if not unpinned:
        return Plan(f"unpinning {_named(nodes)}", _for_each("unpin", nodes))
    question = _about_calls(unpinned, f"Pin {_named(unpinned)} off?", "pin")
    return Plan(f"pinning {_named(unpinned)}", _for_each("pin", unpinned), question)


def _for_each(name: str, nodes: Sequence[ServerNode]) -> tuple[messages.Command, ...]:
    return tuple(messages.server_command(name, node.server.name) for node in nodes)


def _named(nodes: Sequence[ServerNode]) -> str:
    """Returns the name of the only server, or else the number of servers."""
    return nodes[0].server.name if len(nodes) == 1 else count(len(nodes), "server")


def _about_calls(nodes: Sequence[ServerNode], title: str, verb: str) -> Question | None:
    """Returns a question that lists the calls that would fail, or None if none is in flight."""
    busy = [(n.server.name, i) for n in nodes for i in n.server.instances if i.calls_in_flight]
    if not busy:
        return None
    items = [
        [
            Span(f"{count(instance.calls_in_flight, 'call')} of "),
            Span(", ".join(map(client_name, instance.clients)) or "a client", Style.INFO),
            Span(f" to {name}"),
        ]
        for name, instance in busy
    ]
    calls = sum(instance.calls_in_flight for _, instance in busy)
    notes = (f"{count(calls, 'call')} in flight will fail.",)
    return Question(title=title, verb=verb, notes=notes, items=items)


def signal(server: str, process: ProcessDetails) -> Plan:
    """Plans to send one process the signal that the user picks from a list."""
    question = Question(
        title=f"Signal pid {process.pid} of {server}?",
        verb="send",
        notes=(short_command(process.command)[:140], "No other process of its tree gets it."),
        items=[
            [Span(f"{name:<6}", Style.STRONG), Span(SIGNAL_EFFECTS.get(name, ""))]
            for name in messages.SIGNALS
        ],
        choice=messages.SIGNALS.index("CONT" if process.state == "stopped" else "TERM"),
    )
    requests = tuple(
        messages.Signal(server=server, identity=process.identity, signal=name)
        for name in messages.SIGNALS
    )
    return Plan(f"signalling pid {process.pid}", requests, question)


def cancel(server: str, calls: Sequence[Call], preferred: object) -> Plan:
    """Plans to cancel the call in flight that the user picks from a list.

    The cursor starts on the call whose id is `preferred`, or else on the oldest hung call.
    """
    pending = [call for call in pending_calls(calls) if call.id]
    if not pending:
        raise NothingToDo(f"{server} has no call in flight.")
    ids = [call.id or "" for call in pending]
    question = Question(
        title=f"Cancel a call to {server}?",
        verb="cancel the call",
        notes=("Its client gets an error. The server and its other calls go on.",),
        items=list(map(_call_line, pending)),
        choice=ids.index(preferred) if preferred in ids else 0,
    )
    requests = tuple(messages.Cancel(server=server, call=id) for id in ids)
    return Plan("cancelling a call", requests, question)


def _call_line(call: Call) -> Line:
    who = f"{client_name(call.client)} {client_place(call.client)}" if call.client else call.host
    return [
        *fit([Span(call.tool or call.method, Style.STRONG)], 22),
        Span(f"{age(call.duration):>10}  ", Style.WARN if call.is_hung else Style.PLAIN),
        Span(who or "", Style.INFO),
    ]


def end_in_use(server: ServerNode, node: InUseNode, force: bool) -> Plan:
    """Plans to kill what an ended generation left alive because other processes still use it."""
    name, number = server.server.name, node.in_use.generation
    if not force:
        raise NothingToDo(f"pid {node.in_use.pid} is in use. Only a forced kill or a pin ends it.")
    pids = [each.pid for each in server.server.in_use if each.generation == number]
    pids += [job.pid for job in server.server.left_running if job.generation == number]
    question = Question(
        title=f"Kill what {name} #{number} has left in use?",
        verb="force-kill",
        notes=("The processes that are connected to it lose it.",),
        items=[[Span(f"pid {pid}")] for pid in pids],
    )
    request = messages.Kill(server=name, generation=number, force=True)
    return Plan(f"killing {name} #{number}", (request,), question)


def end_left_running(server: ServerNode, job: LeftRunning) -> Plan:
    """Plans to end a process that a tool launched and that outlived its server."""
    name = server.server.name
    question = Question(
        title=f"End pid {job.pid}, which {job.tool or name} left running?",
        verb="end it",
        notes=("It and its descendants get TERM, and then KILL. Unsaved work in them is lost.",),
        items=[[Span(short_command(job.command)[:140])]],
    )
    request = messages.EndLeftRunning(server=name, pid=job.pid)
    return Plan(f"ending pid {job.pid}", (request,), question)


def kill(nodes: Sequence[ServerNode], number: int | None, force: bool, now: float) -> Plan:
    """Plans to kill generation `number`, or with None every generation that is alive now.

    A generation is one spawn of the server. The requests name generations by number, so a
    generation that starts later is safe.
    """
    running = [node for node in nodes if node.live_within(number)]
    targets = [(node.server, each) for node in running for each in node.live_within(number)]
    if not targets:
        name = nodes[0].server.name
        if len(nodes) > 1:
            raise NothingToDo("No marked server has a live generation to kill.")
        raise NothingToDo(
            f"{name} has no live generation to kill."
            if number is None
            else f"{name} #{number} has already ended."
        )
    target = f"{_named(running)} #{targets[0][1].number}"
    if len(targets) > 1:
        target = f"{len(targets)} generations of {_named(running)}"
    items, calls = [], 0
    for server, generation in targets:
        usage = Usage.of(generation.processes)
        memory = [Span(format_bytes(usage.memory))] if usage.memory else []
        parts = [describe(generation, now), [Span(count(usage.processes, "process"))], memory]
        owner = [Span(server.name, Style.STRONG), GAP] if len(running) > 1 else []
        items.append([*owner, Span(f"#{generation.number} ", Style.ACCENT), *joined(parts)])
    for node in running:
        instances = {generation.instance for generation in node.live_within(number)}
        calls += sum(i.calls_in_flight for i in node.server.instances if i.id in instances)
    notes = [
        "Every process gets KILL at once, even one that a tool launched for you."
        if force
        else "Its stdin is closed; what stays gets TERM, and then KILL.",
        "If the server is still wanted, a new generation starts; p keeps it off.",
    ]
    if calls:
        notes.insert(0, f"{count(calls, 'call')} in flight will fail.")
    verb = "force-kill" if force else "kill"
    title = f"{verb.capitalize()} {target}?"
    question = Question(title=title, verb=verb, notes=tuple(notes), items=items)
    requests = tuple(
        messages.Kill(server=s.name, generation=g.number, force=force) for s, g in targets
    )
    return Plan(f"killing {target}", requests, question)


def end_leftover(leftover: Leftover, under: int | None) -> Plan:
    """Plans to end one process that a closed agent session has left, with its descendants."""
    question = Question(
        title=f"End {leftover.name}, which {leftover.host} left running?",
        verb="end it",
        notes=(
            f"It is listed because {leftover.evidence}. Somebody may still want it.",
            "These processes get TERM, and then KILL. Unsaved work in them is lost.",
        ),
        items=[
            [Span(f"{process.pid:>7} ", Style.ACCENT), Span(short_command(process.command)[:140])]
            for process in leftover.processes
        ],
    )
    request = messages.Reap(identities=(leftover.identity,), under=under, leftover=True)
    return Plan(f"ending pid {leftover.pid}", (request,), question)


def reap(machine: Machine, among: Sequence[Copy] | None, under: int | None) -> Plan:
    """Plans to end the orphaned and superseded copies in `among`, or with None on the machine.

    A copy is one process tree of a server that a host runs without mcptop.
    """
    chosen = None if among is None else {copy.identity for copy in among}
    targets = [
        (host, server, copy)
        for host in machine.hosts
        for server in host.servers
        for copy in server.generations
        if copy.verdict in REAPABLE and (chosen is None or copy.identity in chosen)
    ]
    doubts = [copy.doubt for _, _, copy in targets if copy.doubt]
    # A doubtful copy may still be in use, so it is ended only when selected by itself.
    is_picked = bool(doubts) and among is not None and len(among) == 1
    if not is_picked:
        targets = [(host, server, copy) for host, server, copy in targets if not copy.doubt]
    if doubts and not targets:
        raise NothingToDo("Only doubtful copies are here. Select one by itself to reap it.")
    if not targets:
        raise NothingToDo("Nothing to reap here: x ends orphans, superseded copies and leftovers.")
    copies = [copy for _, _, copy in targets]
    name_width = min(max(len(server.name) for _, server, _ in targets), 20) + 1
    items = [
        [
            Span(f"{copy.pid:>7} ", Style.ACCENT),
            *fit([Span(server.name, Style.STRONG)], name_width),
            *fit([badge(copy.verdict)], 13),
            Span(f"{format_bytes(copy.reclaimable) if copy.reclaimable else NO_VALUE:>6}"),
            Span(f"{age(machine.time - copy.started) if copy.started else '':>7} ", Style.MUTED),
            GAP,
            Span(host.name, Style.INFO),
        ]
        for host, server, copy in targets
    ]
    size = reclaimable(copies)
    processes = count(sum(len(copy.processes) for copy in copies), "process")
    notes = [f"Ends {processes}{f' and frees about {format_bytes(size)}' if size else ''}."]
    if any(copy.verdict == Verdict.SUPERSEDED for copy in copies):
        notes.append("A superseded copy may still serve another conversation or account.")
    if is_picked:
        notes.append(f"It is doubtful: {doubts[0]}.")
    elif doubts:
        notes.append(f"Leaves {count(len(doubts), 'doubtful copy', 'doubtful copies')} alone.")
    target = count(len(copies), "copy", "copies")
    identities = tuple(copy.identity for copy in copies)
    reap = messages.Reap(identities=identities, under=under, sure=not is_picked, doubtful=is_picked)
    question = Question(title=f"Reap {target}?", verb="reap", notes=tuple(notes), items=items)
    return Plan(f"reaping {target}", (reap,), question)
