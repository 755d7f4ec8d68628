"""The rows of the Servers tab: each supervised server, its generations and its connections.

A server has one instance for each client, or one that several clients share. A generation is one
spawn of an instance. An instance that has clients but no live generation is shown as a connection.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from rich.cells import cell_len

from mcptop.control.status import (
    LEAKING,
    BreakerState,
    Cause,
    Client,
    Fds,
    Generation,
    Instance,
    Server,
    ServerState,
    Status,
)
from mcptop.control.summary import Sleep, is_asleep, state_word
from mcptop.ui.draw.badges import (
    age,
    badge,
    breaker_badge,
    client_name,
    client_place,
    describe,
    is_live,
    life_of,
    why_awake_if_ready,
)
from mcptop.ui.draw.columns import Columns, Sort, Usage
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.draw.names import natural
from mcptop.ui.draw.sparklines import Sparklines
from mcptop.ui.draw.timeline import DEFAULT_WINDOW, choose_window, lane
from mcptop.ui.recent_samples import RecentSamples
from mcptop.ui.tree.outline import (
    ALWAYS,
    FOLDED,
    ON_REQUEST,
    WITH_MUCH_ROOM,
    WITH_ROOM,
    Heading,
    Node,
)
from mcptop.ui.tree.processes import folded_summary, odd_states, process_nodes
from mcptop.ui.tree.survivors import InUseNode, LeftRunningNode
from mcptop.units import count, format_bytes

BROKEN, AILING, WELL, OFF = range(4)
"""The grades of a server's health, in the order in which the rows are sorted."""
MANY_CONNECTIONS = 3


def health(server: Server) -> int:
    """Returns a server's grade, which is steady through a crash loop so that its row stays put."""
    if server.state in (ServerState.PINNED, ServerState.DISABLED):
        return AILING if server.warnings else OFF
    if server.state == ServerState.TRIPPED or server.breaker.state == BreakerState.OPEN:
        return BROKEN
    ailing = server.warnings or server.breaker.crashes or server.state == ServerState.BACKOFF
    is_leaking = any(process.fds.forecast for process in server.processes)
    return AILING if ailing or is_leaking else WELL


def is_mildly_ailing(server: Server) -> bool:
    """True if the server is ailing only mildly: it has at most one crash, and no warning."""
    return health(server) == AILING and server.breaker.crashes < 2 and not server.warnings


def server_tree(
    status: Status,
    width: int,
    sort: Sort,
    samples: RecentSamples | None = None,
    stored: Sequence[Server] = (),
) -> tuple[list[Node], Columns]:
    """Returns the tab's nodes in the order of `sort`, and the columns to draw them in.

    The `stored` servers, which are not running now, follow those of the status.
    """
    nodes = sorted(map(ServerNode, status.servers), key=lambda node: natural(node.server.name))
    if sort == Sort.TROUBLE:
        nodes.sort(key=lambda node: (node.health, is_mildly_ailing(node.server), node.idleness))
    elif sort != Sort.NAME:
        nodes.sort(key=lambda node: node.usage.weight(sort))
    listed = {server.name for server in status.servers}
    stored = sorted((s for s in stored if s.name not in listed), key=lambda s: natural(s.name))
    nodes += map(StoredServerNode, stored)
    longest = max((cell_len(node.server.name) + 2 for node in nodes), default=0)
    sparks = Sparklines(samples, status) if samples else None
    names = tuple(node.server.name for node in nodes)
    window = _window(status, stored)
    has_calls = any(server.traffic.calls or server.traffic.in_flight for server in status.servers)
    columns = Columns(width, longest, status.time, window, has_calls, sparks=sparks, names=names)
    if not nodes:
        return [], columns
    return [Heading(columns.heading("SERVER", "BREAKER", sort)), *nodes], columns


class ServerNode(Node):
    is_stored = False

    def __init__(self, server: Server) -> None:
        self.key = ("server", server.name)
        self.server = server
        self.health = health(server)
        self.live = server.live
        has_survivors = bool(server.in_use or server.left_running)
        has_clients = any(instance.clients for instance in server.instances)
        self.foldable = bool(server.generations) or has_survivors or has_clients
        self.is_asleep = is_asleep(server)
        self.unfolds = {BROKEN: ALWAYS, OFF: ON_REQUEST}.get(self.health, WITH_ROOM)
        if self.is_asleep and self.health == WELL and not has_survivors:
            # A sleeping server's own row says enough, so the room goes to servers that are awake.
            self.unfolds = ON_REQUEST

    @property
    def idleness(self) -> int:
        """Returns a sort key: 0 for a running server, 1 if asleep, and 2 if it has no client."""
        return 1 if self.is_asleep else 2 if self.server.state == ServerState.IDLE else 0

    def live_within(self, number: int | None) -> list[Generation]:
        """Returns generation `number` if it is alive, or with None every live generation."""
        return [generation for generation in self.live if number in (None, generation.number)]

    @cached_property
    def usage(self) -> Usage:
        return _usage_of(self.live)

    def children(self) -> Sequence[Node]:
        instances = {instance.id: instance for instance in self.server.instances}
        # In the past, the generation that has just crashed comes with its processes.
        generations = self.server.generations
        shown = [g for g in generations if is_live(g) or g.processes] or generations[-1:]
        nodes: list[Node] = [
            GenerationNode(generation, instances.get(generation.instance), len(shown) == 1)
            for generation in reversed(shown)
        ]
        nodes += map(InUseNode, self.server.in_use)
        nodes += map(LeftRunningNode, self.server.left_running)
        served = {generation.instance for generation in self.live}
        waiting = [i for i in instances.values() if i.id not in served and i.clients]
        if len(waiting) >= MANY_CONNECTIONS:
            return [*nodes, ConnectionsNode(waiting)]
        return [*nodes, *map(ConnectionNode, reversed(waiting))]

    def search_text(self) -> str:
        return f"{self.server.name} {self.server.state} {state_word(self.server)}"

    def line(self, indent: Span, columns: Columns) -> Line:
        server = self.server
        lives = [life_of(generation) for generation in server.generations]
        blocked = None
        if server.breaker.state == BreakerState.OPEN:
            crashes = (life.ended or 0 for life in lives if life.crashed)
            blocked = max(crashes, default=columns.axis.start)
        state = badge(ServerState.SLEEPING if self.is_asleep else server.state, state_word(server))
        if server.warnings and self.health != BROKEN:
            state = Span(f"▲ {state_word(server)}", Style.WARN)
        text = columns.short_names.get(server.name, server.name)
        name = [indent, Span(text, Style.MUTED if self.health == OFF else Style.STRONG)]
        tally = breaker_badge(server)
        timeline = lane(lives, columns.axis, blocked)
        if self.is_asleep and not self.live:
            clients = sum(len(instance.clients) for instance in server.instances)
            connections = [Span(count(clients, "connection"), Style.MUTED)] if clients else []
            note = joined([connections, _saved(Sleep.of([server]).saved)])
            return columns.noted_row(name, state, tally, timeline, note)
        usage, traffic = self.usage, server.traffic
        leaks = LEAKING in server.troubles
        return columns.table_row(name, state, tally, timeline, usage, traffic, server.name, leaks)


class StoredServerNode(ServerNode):
    """A server that ran lately, and that the supervisor no longer lists. Its row is dimmed."""

    is_stored = True

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        has_crashed = any(each.cause == Cause.CRASHED for each in server.generations[-1:])
        self.unfolds = WITH_ROOM if has_crashed else ON_REQUEST

    def search_text(self) -> str:
        return f"{super().search_text()} not running"

    def line(self, indent: Span, columns: Columns) -> Line:
        server = self.server
        name = [indent, Span(columns.short_names.get(server.name, server.name))]
        state, tally = badge(server.state, state_word(server)), breaker_badge(server)
        timeline = lane(map(life_of, server.generations), columns.axis)
        line = columns.noted_row(name, state, tally, timeline, [Span("not running")])
        return [s if s.style == Style.ALARM else Span(s.text, Style.MUTED, s.action) for s in line]


class GenerationNode(Node):
    unfolds = WITH_MUCH_ROOM

    def __init__(self, generation: Generation, instance: Instance | None, alone: bool) -> None:
        self.key = generation.number
        self._alone = alone
        self.generation = generation
        self.instance = instance if is_live(generation) else None
        self.foldable = bool(generation.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.generation.processes)

    def search_text(self) -> str:
        clients = _whereabouts(self.instance) if self.instance else ""
        return f"#{self.generation.number} {clients} {self.generation.reason or ''}"

    def line(self, indent: Span, columns: Columns) -> Line:
        parts = [describe(self.generation, columns.now)]
        if indent.text.endswith(FOLDED):
            parts.append(odd_states(self.generation.processes))
        if self.instance:
            parts += _connection(self.instance)
            if not self.instance.calls_in_flight:
                parts.append(why_awake_if_ready(self.generation, self.instance))
        if indent.text.endswith(FOLDED):
            parts.append(folded_summary(self.generation.processes))
        text = [indent, Span(f"#{self.generation.number} ", Style.ACCENT), *joined(parts)]
        # The usage of a server's only generation is on the server's row already.
        return text if self._alone else columns.wordy_row(text, _usage_of([self.generation]))


class ConnectionNode(Node):
    """An instance that has clients but no generation, because it sleeps or waits to start."""

    def __init__(self, instance: Instance) -> None:
        self.key = ("instance", instance.id)
        self.instance = instance

    def search_text(self) -> str:
        return f"{self.instance.state} {_whereabouts(self.instance)}"

    def line(self, indent: Span, columns: Columns) -> Line:
        parts = [[badge(self.instance.state)], *_connection(self.instance)]
        if (connected := self.instance.clients[0].connected) is not None:
            parts.append([Span(f"connected {age(columns.now - connected)} ago", Style.MUTED)])
        return [indent, *joined(parts)]


class ConnectionsNode(Node):
    """Many connections of one server, folded into one row."""

    key = "connections"
    foldable = True

    def __init__(self, instances: list[Instance]) -> None:
        self.instances = instances

    def children(self) -> Sequence[Node]:
        return [ConnectionNode(instance) for instance in reversed(self.instances)]

    def line(self, indent: Span, columns: Columns) -> Line:
        states = Counter(instance.state for instance in self.instances)
        parts = [[badge(state), Span(f": {count(n, 'connection')}")] for state, n in states.items()]
        hosts = dict.fromkeys(client_name(c) for i in self.instances for c in i.clients)
        parts.append(_saved(sum(instance.saved or 0 for instance in self.instances)))
        return [indent, *joined([*parts, [Span(", ".join(hosts), Style.INFO)]])]


def _usage_of(generations: Sequence[Generation]) -> Usage:
    """Returns the usage of these generations, which at a past moment have only their totals."""
    totals = [
        each.last for each in generations if each.last and is_live(each) and not each.processes
    ]
    if not totals:
        return Usage.of(process for each in generations for process in each.processes)
    return Usage(
        Fds(open=sum(total.fds for total in totals)),
        sum(total.footprint for total in totals),
        sum(total.cpu for total in totals),
        sum(total.processes for total in totals),
    )


def _connection(instance: Instance) -> list[Line]:
    """Returns the phrases that say who uses an instance, and how many calls are in flight."""
    parts = [[Span(f"pool of {len(instance.clients)}")]] if instance.pooled else []
    whose = [Span(_names(instance.clients), Style.INFO)] if instance.clients else []
    calls = instance.calls_in_flight
    busy = [Span(f"{count(calls, 'call')} in flight", Style.STRONG)] if calls else []
    # A narrow row loses its end. A single client identifies the row, so it comes first. A list of
    # clients can be long, so it comes after the calls.
    parts += [whose, busy] if len(instance.clients) == 1 else [busy, whose]
    parts.append(_saved(instance.saved))
    if instance.clients and all(client.superseded for client in instance.clients):
        parts.append([Span("superseded", Style.MUTED)])
    return parts


def _saved(size: int | None) -> Line:
    return [Span(f"{format_bytes(size)} saved", Style.GOOD)] if size else []


def _names(clients: Iterable[Client]) -> str:
    names = Counter(f"{client_name(each)} {client_place(each)}".rstrip() for each in clients)
    return ", ".join(name if times == 1 else f"{name} ×{times}" for name, times in names.items())


def _whereabouts(instance: Instance) -> str:
    """Returns the instance's clients and full folders, for the filter to search."""
    folders = [instance.cwd, *(client.cwd for client in instance.clients)]
    return " ".join([_names(instance.clients), *filter(None, folders)])


def _window(status: Status, stored: Sequence[Server]) -> int:
    """Returns how many seconds the timelines cover: enough for the crashes that breakers count.

    Without such crashes, the timelines reach back to the crashes of the `stored` servers, and to
    their last runs too if no other server is listed.
    """
    crashes = [
        generation.ended
        for server in status.servers
        if server.breaker.crashes and health(server) != OFF
        for generation in server.generations[-server.breaker.crashes - 1 :]
        if generation.cause == Cause.CRASHED and generation.ended is not None
    ]
    crashes = crashes or [
        generation.ended
        for server in stored
        for generation in server.generations
        if generation.ended and (generation.cause == Cause.CRASHED or not status.servers)
    ]
    starts = (generation.started for server in status.servers for generation in server.generations)
    return choose_window(status.time, crashes, min(starts, default=status.time), DEFAULT_WINDOW)
