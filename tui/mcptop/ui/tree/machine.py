"""The rows of the Machine tab, which shows the census of MCP servers that mcptop does not run.

The tab lists the totals, then the findings (the problems that the census found), and then each host
with its servers and their copies. A host is a program such as an editor that starts MCP servers,
and a copy is one process tree of a server. A copy's verdict says whether it is live, superseded by
a newer copy, or orphaned. An agent host's row stands for its whole session, and also holds the
host's own processes and its jobs. What closed sessions have left stands above the hosts.
"""

from collections import Counter
from collections.abc import Container, Sequence
from functools import cached_property
from typing import TypeVar

from mcptop.control import costs
from mcptop.control.machine import (
    REAPABLE,
    Copy,
    Finding,
    FindingKind,
    Host,
    HostServer,
    Machine,
    PartKind,
    Session,
    Verdict,
)
from mcptop.ui.draw.badges import age, badge
from mcptop.ui.draw.columns import Columns, Sort, Usage
from mcptop.ui.draw.gauge import BAD_FROM, fullness
from mcptop.ui.draw.line import GAP, Line, Span, Style, joined, width_of, wrap
from mcptop.ui.draw.timeline import WINDOWS, Life, choose_window, count_chart, lane
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.outline import (
    ALWAYS,
    FOLDED,
    ON_REQUEST,
    WITH_MUCH_ROOM,
    WITH_ROOM,
    Heading,
    Node,
    Prose,
)
from mcptop.ui.tree.processes import folded_summary, process_nodes
from mcptop.ui.tree.sessions import LeftoversNode, PartNode
from mcptop.ui.tree.totals import TotalsNode
from mcptop.units import count

GRAVE = (FindingKind.ORPHAN, FindingKind.CRASH_LOOP, FindingKind.FD_PRESSURE)
MANY_COPIES = 3
KIND_WIDTH = 14
TALL = 16
SHORTEST_FOLDER = 10
TITLE = "HOST, SERVER"
VIA_MCPTOP, NO_COPIES = Span("via mcptop", Style.GOOD), Span("no copies", Style.MUTED)

C = TypeVar("C", bound=CopiesNode)


def machine_tree(
    machine: Machine, width: int, height: int, sort: Sort, clients: Container[int] = ()
) -> tuple[list[Node], Columns]:
    """Returns the tab's nodes and columns. `clients` has the pids of hosts that use mcptop."""
    looping = {(f.host, f.server) for f in machine.findings if f.kind == FindingKind.CRASH_LOOP}
    hosts = [
        HostNode(host, looping, sort, host.pid in clients, session)
        for host, session in _with_sessions(machine)
    ]
    servers = [server for host in hosts for server in host.servers]
    crashes = [span.ended for node in servers if node.looping for span in node.server.ended]
    starts = [copy.started for node in servers for copy in node.copies if copy.started]
    window = choose_window(machine.time, crashes, min(starts, default=machine.time), WINDOWS[-1])
    idle = [host for host in hosts if not host.copies]
    longest = max(len(name) + 4 for name in [TITLE, *(node.name for node in [*idle, *servers])])
    columns = Columns(width, longest, machine.time, window, traffic=False)

    hosts = _sorted(hosts, sort)
    nodes, taken = _findings(machine, hosts, width, height)
    # Lines go first to every host and to the servers of hosts in trouble. The totals get the rest.
    taken += 1 + len(hosts) + sum(len(host.servers) for host in hosts if host.trouble)
    taken += len(machine.leftovers) + bool(machine.leftovers)
    if headline := costs.headline(machine):
        gap = [Prose("gap after the bill", [[]])] if height >= TALL else []
        first = TotalsNode(machine, headline, width, height - taken - len(gap))
        nodes[:0] = [first, *gap]
        taken += first.height + len(gap)
    for host in hosts:
        if len(hosts) > 1 and not host.trouble:
            taken += len(host.servers) + len(host.parts)
            host.unfolds = ALWAYS if taken <= height else WITH_ROOM
    # The hosts come last, since only the last nodes can be listed backwards.
    leftovers = [LeftoversNode(machine.leftovers)] if machine.leftovers else []
    if hosts or leftovers:
        nodes += [Heading(columns.heading(TITLE, "RECLAIM", sort)), *leftovers, *hosts]
    return nodes, columns


def _with_sessions(machine: Machine) -> list[tuple[Host, Session | None]]:
    """Pairs each host with its session, if it has one. A session with no server gets a host."""
    hosts = {host.pid: host for host in machine.hosts}
    pairs: list[tuple[Host, Session | None]] = []
    for session in machine.sessions:
        own = session.parts[0].processes
        if serving := next((process.pid for process in own if process.pid in hosts), None):
            host = hosts.pop(serving)
        else:
            host = Host(
                pid=session.pid,
                name=session.host,
                fds=own[0].fds,
                cwd=session.cwd,
                terminal=session.terminal,
            )
        pairs.append((host, session))
    return [*pairs, *((host, None) for host in hosts.values())]


def _findings(
    machine: Machine, hosts: list["HostNode"], width: int, height: int
) -> tuple[list[Node], int]:
    """Returns the findings' nodes and their number of lines. Findings past a third are folded."""
    max_findings = max(height // 3, 2)
    findings = [FindingNode(finding, hosts, width) for finding in machine.findings]
    alike = Counter(node.key for node in findings)
    for index, node in enumerate(findings):
        if alike[node.key] > 1:
            node.key = (node.key, node.finding.pids[:1], index)
    nodes: list[Node] = [*findings]
    if len(findings) > max_findings + 1:
        nodes[max_findings:] = [MoreFindingsNode(findings[max_findings:])]
    if not findings or height < TALL:
        return nodes, len(nodes)
    findings[0].unfolds = ALWAYS
    nodes.append(Prose("gap", [[]]))
    return nodes, len(nodes) + sum(1 + len(each.more_lines) for each in findings[0].children())


class HostNode(CopiesNode):
    """One host. `looping` holds the host's pid and the server's name for each crash loop."""

    unfolds = ALWAYS

    def __init__(
        self,
        host: Host,
        looping: set[tuple[int | None, str | None]],
        sort: Sort,
        is_client: bool,
        session: Session | None = None,
    ) -> None:
        self.is_client = is_client
        self.key = ("host", host.pid, host.name)
        self.host = host
        self.name = host.name if host.pid is None else f"{host.name}[{host.pid}]"
        self.servers = [HostServerNode(s, (host.pid, s.name) in looping) for s in host.servers]
        self.copies = [copy for server in host.servers for copy in server.generations]
        parts = session.parts if session else ()
        self.parts = [part for part in parts if part.kind is not PartKind.SERVER]
        self.foldable = bool(self.servers or self.parts)
        self._sort = sort

    @cached_property
    def usage(self) -> Usage:
        trees = [*(copy.processes for copy in self.copies), *(p.processes for p in self.parts)]
        total = Usage.of(process for tree in trees for process in tree)
        fds = total.fds if self.host.pid is None else self.host.fds
        return Usage(fds, total.memory, total.cpu, total.processes)

    @property
    def trouble(self) -> int:
        return sum(node.trouble for node in self.servers) + (fullness(self.host.fds) >= BAD_FROM)

    def children(self) -> Sequence[Node]:
        parts = [PartNode(part, index) for index, part in enumerate(self.parts)]
        return [*parts, *_sorted(self.servers, self._sort)]

    def line(self, indent: Span, columns: Columns) -> Line:
        """Returns the host's row. The folder and terminal identify a host, so they are cut last."""
        host, reclaim = self.host, self._reclaim()
        name = [indent, Span(self.name, Style.KEY)]
        if not self.copies and not self.parts:
            state = VIA_MCPTOP if self.is_client else NO_COPIES
            return columns.table_row(name, state, reclaim, [], self.usage)
        facts = [
            [Span(host.terminal, Style.MUTED)] if host.terminal else [],
            [Span(count(len(self.servers), "server"), Style.MUTED)] if self.servers else [],
            [reclaim, Span(" to reclaim", Style.WARN)] if reclaim.text else [],
        ]
        if folder := host.cwd:
            taken = width_of([*name, GAP, *joined([[GAP], *facts[:2]])])
            if len(folder) > (folder_width := max(columns.text_width - taken, SHORTEST_FOLDER)):
                folder = f"…{folder[1 - folder_width :]}"
            name += [GAP, Span(folder)]
        while len(facts) > 1 and width_of(joined([name, *facts])) > columns.text_width:
            facts.pop()
        return columns.text_row(joined([name, *facts]), self.usage, gauge=True)

    def search_text(self) -> str:
        return f"{self.name} {self.host.cwd or ''} {self.host.terminal or ''}"


class HostServerNode(CopiesNode):
    """One server of one host. `looping` is true if the server is in a crash loop."""

    unfolds = WITH_ROOM

    def __init__(self, server: HostServer, looping: bool) -> None:
        self.key = self.name = server.name
        self.server = server
        self.looping = looping
        self.copies = server.generations
        self.foldable = bool(self.copies)

    @property
    def trouble(self) -> int:
        return super().trouble + self.looping

    def lives(self, now: float) -> list[Life]:
        return [
            *(Life(s.started, s.started, s.ended, self.looping) for s in self.server.ended),
            *(Life(copy.started or now, copy.started or now) for copy in self.copies),
        ]

    def children(self) -> Sequence[Node]:
        by_verdict: dict[Verdict, list[Copy]] = {}
        for copy in reversed(self.copies):
            by_verdict.setdefault(copy.verdict, []).append(copy)
        nodes: list[Node] = []
        for verdict, copies in by_verdict.items():
            if len(copies) >= MANY_COPIES:
                nodes.append(CopyGroupNode(self.name, verdict, copies))
            else:
                nodes += [CopyNode(self.name, copy, WITH_MUCH_ROOM) for copy in copies]
        return nodes

    def line(self, indent: Span, columns: Columns) -> Line:
        draw = count_chart if len(self.copies) > 1 and not self.looping else lane
        timeline = draw(self.lives(columns.now), columns.axis)
        name = [indent, Span(self.name, Style.STRONG)]
        return columns.table_row(name, self._state(), self._reclaim(), timeline, self.usage)

    def _state(self) -> Span:
        if self.looping:
            return Span("✕ crashing", Style.ALARM)
        if not self.copies:
            return Span("○ ended", Style.MUTED)
        verdicts = {copy.verdict for copy in self.copies}
        worst = next((v for v in REAPABLE if v in verdicts), self.copies[0].verdict)
        number = len(self.copies)
        if number == 1:
            return _badge(self.copies[0])
        return badge(worst, f"{number} copies" if number < 100 else f"×{number:,}")


class CopyGroupNode(CopiesNode):
    """Many copies of a server with the same verdict, folded into one row."""

    def __init__(self, server: str, verdict: Verdict, copies: list[Copy]) -> None:
        self.key = self.verdict = verdict
        self.name = f"{server} {verdict}"
        self.copies, self._server = copies, server

    def children(self) -> Sequence[Node]:
        return [CopyNode(self._server, copy, ON_REQUEST) for copy in self.copies]

    def line(self, indent: Span, columns: Columns) -> Line:
        parts = [[badge(self.verdict, f"{len(self.copies):,} {self.verdict} copies")]]
        if doubtful := sum(copy.doubt is not None for copy in self.copies):
            parts.append([Span(f"{doubtful:,} doubtful", Style.WARN)])
        if starts := [copy.started for copy in self.copies if copy.started is not None]:
            parts.append([Span(f"oldest {age(columns.now - min(starts))}", Style.MUTED)])
        return columns.text_row([indent, *joined(parts)], self.usage)


class CopyNode(CopiesNode):
    def __init__(self, server: str, copy: Copy, unfolds: int) -> None:
        self.key = copy.identity
        self.name = f"{server} {copy.pid}"
        self.copy = copy
        self.copies = (copy,)
        self.unfolds = unfolds
        self.foldable = bool(copy.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.copy.processes)

    def search_text(self) -> str:
        return f"{self.name} {self.copy.verdict}"

    def line(self, indent: Span, columns: Columns) -> Line:
        copy = self.copy
        text = [indent, Span(f"{copy.pid} ", Style.ACCENT), _badge(copy)]
        if copy.started is not None:
            text.append(Span(f" {age(columns.now - copy.started)}", Style.MUTED))
        if indent.text.endswith(FOLDED):
            text = joined([text, folded_summary(copy.processes)])
        return columns.text_row(text, self.usage)


class FindingNode(CopiesNode):
    """One finding, which unfolds to its advice."""

    unfolds = WITH_ROOM

    def __init__(self, finding: Finding, hosts: list[HostNode], width: int) -> None:
        self.key = (finding.kind, finding.host, finding.server, finding.doubtful)
        self.name = f"{finding.kind} {finding.server or ''}".strip()
        self.finding = finding
        self.host = next((node for node in hosts if node.host.pid == finding.host), None)
        concerned = set(finding.pids)
        self.copies = [copy for node in hosts for copy in node.copies if copy.pid in concerned]
        if finding.kind == FindingKind.FD_PRESSURE and self.host and not self.copies:
            # The finding is about the host itself, whose copies hold its pipes open.
            self.copies = self.host.copies
        self._width = width - KIND_WIDTH - 2
        self.is_clipped = width_of([Span(finding.summary)]) > self._width

    def children(self) -> Sequence[Node]:
        advice = wrap(self.finding.advice, self._width, Style.MUTED)
        return [Prose("advice", [[Span(" " * (KIND_WIDTH - 2)), *line] for line in advice])]

    def search_text(self) -> str:
        return f"{self.name} {self.finding.summary}"

    def line(self, indent: Span, columns: Columns) -> Line:
        kind, doubtful = self.finding.kind, self.finding.doubtful
        glyph, style = ("✖", Style.ALARM) if kind in GRAVE and not doubtful else ("▲", Style.WARN)
        label = Span(f"{glyph} {kind}{'?' if doubtful else ''} ".ljust(KIND_WIDTH), style)
        return [indent, label, Span(self.finding.summary, Style.STRONG)]


class MoreFindingsNode(Node):
    """The findings that do not fit, folded into one row."""

    key = "more findings"
    foldable = True

    def __init__(self, findings: list[FindingNode]) -> None:
        self._findings = findings

    def children(self) -> Sequence[Node]:
        return self._findings

    def line(self, indent: Span, columns: Columns) -> Line:
        kinds = ", ".join(dict.fromkeys(node.finding.kind for node in self._findings))
        more = Span(f"▲ {len(self._findings)} more".ljust(KIND_WIDTH), Style.WARN)
        return [indent, more, Span(kinds, Style.MUTED)]


def _badge(copy: Copy) -> Span:
    return Span("▲ doubtful", Style.WARN) if copy.doubt else badge(copy.verdict)


def _sorted(nodes: Sequence[C], sort: Sort) -> list[C]:
    by_name = sorted(nodes, key=lambda node: node.name.casefold())
    if sort == Sort.NAME:
        return by_name
    if sort == Sort.TROUBLE:
        return sorted(by_name, key=lambda node: (-node.trouble, node.usage.weight(Sort.MEMORY)))
    return sorted(by_name, key=lambda node: node.usage.weight(sort))
