"""The rows of the Machine tab, which shows the census of what runs outside mcptop.

The tab is one table. A host is a program such as an editor that starts MCP servers, and its row
holds those servers and their copies. A copy is one process tree of a server. An agent host's row
stands for its whole session, and also holds the host's own processes and its jobs. What closed
sessions have left stands among the hosts. A finding is the state of the row that it concerns.
"""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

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
from mcptop.control.sessions import hosts_with_sessions
from mcptop.ui.draw.badges import age, badge
from mcptop.ui.draw.columns import STATE_WIDTH, Columns, Sort, Usage
from mcptop.ui.draw.line import GAP, WIDE_GAP, Line, Span, Style, fit, joined, width_of
from mcptop.ui.draw.names import shortened
from mcptop.ui.draw.timeline import WINDOWS, Life, choose_window, count_chart, lane
from mcptop.ui.tree.copies import CopiesNode, MemberNode, in_order, whereabouts
from mcptop.ui.tree.outline import (
    ALWAYS,
    FOLDED,
    ON_REQUEST,
    WITH_MUCH_ROOM,
    WITH_ROOM,
    Heading,
    Node,
)
from mcptop.ui.tree.processes import folded_summary, process_nodes
from mcptop.ui.tree.sessions import PartNode, closed_sessions
from mcptop.ui.tree.totals import SessionTotalsNode, TotalsNode
from mcptop.units import count

FINDING_LOOKS = {
    FindingKind.CRASH_LOOP: ("✕", Style.ALARM),
    FindingKind.FD_PRESSURE: ("✖", Style.ALARM),
}
LEAKS = (FindingKind.ORPHAN, FindingKind.SUPERSEDED)
MANY_COPIES = 3
MEMBER_INDENT = 4
TITLE, PORTS = "HOST, SERVER", "PORTS"
VIA_MCPTOP, NO_COPIES = Span("via mcptop", Style.GOOD), Span("no copies", Style.MUTED)

Findings = Mapping[tuple[int | None, str | None], Sequence[Finding]]
"""This maps a host's pid and a server's name, or None for the host itself, to their findings."""


def machine_tree(
    machine: Machine, width: int, height: int, sort: Sort, clients: Container[int] = ()
) -> tuple[list[Node], Columns]:
    """Returns the tab's nodes and columns. `clients` has the pids of hosts that use mcptop."""
    findings: dict[tuple[int | None, str | None], list[Finding]] = {}
    for finding in machine.findings:
        findings.setdefault((finding.host, finding.server), []).append(finding)
    hosts = [
        HostNode(host, findings, sort, host.pid in clients, session)
        for host, session in hosts_with_sessions(machine)
    ]
    trees = in_order([*hosts, *closed_sessions(machine.leftovers, machine.time, sort)], sort)
    columns = _columns(trees, machine.time, width)
    nodes: list[Node] = []
    if headline := costs.headline(machine):
        nodes.append(TotalsNode(machine, headline))
    if headline := costs.sessions_headline(machine):
        nodes.append(SessionTotalsNode(headline))
    if trees:
        nodes.append(Heading(columns.heading(TITLE, PORTS if columns.tally else "", sort)))

    # Lines go first to every tree's own row, then to the urgent trees' members, then in order.
    taken = len(nodes) + len(trees) + sum(len(tree.members) for tree in trees if tree.is_urgent)
    for tree in trees:
        if len(trees) > 1 and not tree.is_urgent:
            taken += len(tree.members)
            tree.unfolds = ALWAYS if taken <= height else WITH_ROOM
    return [*nodes, *trees], columns


def _columns(trees: Sequence[CopiesNode], now: float, width: int) -> Columns:
    """Returns columns that suit these rows. The column of ports is left out if it is empty."""
    members = [member for tree in trees for member in tree.members]
    servers = [member for member in members if isinstance(member, HostServerNode)]
    crashes = [span.ended for node in servers if node.looping for span in node.server.ended]
    starts = [copy.started for node in servers for copy in node.copies if copy.started]
    window = choose_window(now, crashes, min(starts, default=now), WINDOWS[-1])
    names = tuple(sorted({member.name for member in members}))
    idle = [tree.name for tree in trees if not tree.members]
    longest = max(width_of([Span(name)]) for name in [TITLE, *names, *idle]) + MEMBER_INDENT
    state = max([STATE_WIDTH, *(len(member.state.text) + 1 for member in members)])
    ports = max((len(member.ports_cell(width).text) for member in members), default=0)
    tally = max(ports, len(PORTS)) + 1 if ports else 0
    columns = Columns(width, longest, now, window, traffic=False, state=state, tally=tally)
    columns.short_names = shortened(names, columns.name - MEMBER_INDENT)
    return columns


class HostNode(CopiesNode):
    """One host, with its whole session if it is an agent."""

    unfolds = ALWAYS

    def __init__(
        self, host: Host, findings: Findings, sort: Sort, is_client: bool, session: Session | None
    ) -> None:
        self.is_client = is_client
        self.key = ("host", host.pid, host.name)
        self.host = host
        self.name = host.name if host.pid is None else f"{host.name}[{host.pid}]"
        self.findings = findings.get((host.pid, None), ())
        parts = session.parts if session else ()
        self.servers = [
            HostServerNode(server, findings.get((host.pid, server.name), ()))
            for server in host.servers
        ]
        self.copies = [copy for server in host.servers for copy in server.generations]
        self.parts = [part for part in parts if part.kind is not PartKind.SERVER]
        part_nodes = [PartNode(part, index) for index, part in enumerate(self.parts)]
        self.members = in_order([*part_nodes, *self.servers], sort)
        self.foldable = bool(self.members)

    @cached_property
    def usage(self) -> Usage:
        trees = [*(copy.processes for copy in self.copies), *(p.processes for p in self.parts)]
        total = Usage.of(process for tree in trees for process in tree)
        fds = total.fds if self.host.pid is None else self.host.fds
        return Usage(fds, total.memory, total.cpu, total.processes)

    @property
    def trouble(self) -> int:
        return sum(node.trouble for node in self.servers) + len(self.findings)

    def line(self, indent: Span, columns: Columns) -> Line:
        """Returns the host's row. Its state gives way to its terminal and folder, if need be."""
        host = self.host
        name = [indent, Span(self.name, Style.KEY)]
        state = joined([[_finding_badge(finding)] for finding in self.findings], WIDE_GAP)
        if not state and not self.members:
            idle = VIA_MCPTOP if self.is_client else NO_COPIES
            return columns.table_row(name, idle, Span(""), [], self.usage)
        room = columns.text_width - width_of([*name, GAP, *state])
        name += whereabouts(host.terminal, host.cwd, room)
        if not state and self.servers and indent.text.endswith(FOLDED):
            tally = [Span(f"· {count(len(self.servers), 'server')}", Style.MUTED)]
            name += [GAP, *tally] if width_of([*name, GAP, *tally]) < columns.text_width else []
        text = [*fit(name, max(width_of(name), columns.name)), GAP, *state]
        return columns.text_row(text, self.usage, gauge=True)

    def search_text(self) -> str:
        kinds = " ".join(finding.kind for finding in self.findings)
        return f"{self.name} {self.host.cwd or ''} {self.host.terminal or ''} {kinds}"


class HostServerNode(MemberNode):
    """One server of one host."""

    def __init__(self, server: HostServer, findings: Sequence[Finding]) -> None:
        self.key = self.name = server.name
        self.server = server
        self.findings = findings
        self.looping = any(finding.kind == FindingKind.CRASH_LOOP for finding in findings)
        self.copies = server.generations
        self.ports = sorted({port for copy in self.copies for port in copy.ports})
        self.foldable = bool(self.copies)
        self.unfolds = WITH_MUCH_ROOM if len(self.copies) > 1 else ON_REQUEST
        self.state = self._state()

    @property
    def trouble(self) -> int:
        return super().trouble + sum(finding.kind not in LEAKS for finding in self.findings)

    def children(self) -> Sequence[Node]:
        by_verdict: dict[Verdict, list[Copy]] = {}
        for copy in reversed(self.copies):
            by_verdict.setdefault(copy.verdict, []).append(copy)
        nodes: list[Node] = []
        unfolds = ALWAYS if len(self.copies) == 1 else ON_REQUEST
        for verdict, copies in by_verdict.items():
            if len(copies) >= MANY_COPIES:
                nodes.append(CopyGroupNode(self.name, verdict, copies))
            else:
                nodes += [CopyNode(self.name, copy, unfolds) for copy in copies]
        return nodes

    def timeline(self, columns: Columns) -> Line:
        now = columns.now
        lives = [
            *(Life(s.started, s.started, s.ended, self.looping) for s in self.server.ended),
            *(Life(copy.started or now, copy.started or now) for copy in self.copies),
        ]
        draw = count_chart if len(self.copies) > 1 and not self.looping else lane
        return draw(lives, columns.axis)

    def _state(self) -> Span:
        """Returns the server's worst state, with the number of copies that are in that state."""
        for finding in self.findings:
            if finding.kind not in LEAKS and not finding.doubtful:
                return _finding_badge(finding)
        if not self.copies:
            return Span("○ ended", Style.MUTED)
        if len(self.copies) == 1:
            return _badge(self.copies[0])
        for verdict in REAPABLE:
            if number := sum(copy.verdict is verdict and not copy.doubt for copy in self.copies):
                plural = "orphans" if verdict is Verdict.ORPHAN else verdict
                return badge(verdict, count(number, verdict, plural))
        if number := sum(bool(copy.doubt) for copy in self.copies):
            return Span(f"▲ {number:,} doubtful", Style.WARN)
        return badge(self.copies[0].verdict, f"{len(self.copies):,} {self.copies[0].verdict}")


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


def _badge(copy: Copy) -> Span:
    return Span("▲ doubtful", Style.WARN) if copy.doubt else badge(copy.verdict)


def _finding_badge(finding: Finding) -> Span:
    if finding.doubtful:
        return Span(f"▲ doubtful {finding.kind}", Style.WARN)
    glyph, style = FINDING_LOOKS.get(finding.kind, ("▲", Style.WARN))
    return Span(f"{glyph} {finding.kind}", style)
