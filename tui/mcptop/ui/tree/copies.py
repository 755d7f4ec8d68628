"""The base classes of the Machine tab's rows, and their order."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from mcptop.control.machine import REAPABLE, Copy, Finding
from mcptop.control.sessions import ports_in_brief
from mcptop.ui.draw.columns import Columns, Sort, Usage
from mcptop.ui.draw.gauge import WARN_FROM, fullness
from mcptop.ui.draw.line import GAP, Line, Span, Style, width_of
from mcptop.ui.tree.outline import Node

SHORTEST_FOLDER = 10
WIDTH_FOR_A_PORT = 48

C = TypeVar("C", bound="CopiesNode")


class CopiesNode(Node):
    """A row of the Machine tab. `x` reaps the row's copies, and the panes describe them.

    A copy is one process tree of an MCP server that a host runs without mcptop.
    """

    name = ""
    copies: Sequence[Copy] = ()
    findings: Sequence[Finding] = ()
    """These concern the row itself, and not the rows below. The worst comes first."""
    members: Sequence["MemberNode"] = ()
    foldable = True

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(process for copy in self.copies for process in copy.processes)

    @property
    def trouble(self) -> int:
        """Returns the number of problems in this row, by which rows are sorted."""
        return sum(copy.verdict in REAPABLE for copy in self.copies)

    @property
    def is_urgent(self) -> bool:
        """True if the row comes before healthy ones, and stays unfolded on a small screen."""
        return bool(self.trouble)

    def children(self) -> Sequence[Node]:
        return self.members

    def search_text(self) -> str:
        return self.name


class MemberNode(CopiesNode):
    """A server, a job or a leftover, which is a row with every column, below its session's row."""

    state = Span("")
    ports: Sequence[int] = ()

    def ports_cell(self, width: int) -> Span:
        """Returns as many of the listening ports as suit a table of that width."""
        return Span(
            ports_in_brief(self.ports, max(width // WIDTH_FOR_A_PORT, 1), ":"), Style.ACCENT
        )

    def timeline(self, columns: Columns) -> Line:
        return []

    def search_text(self) -> str:
        kinds = (finding.kind for finding in self.findings)
        return " ".join([self.name, self.state.text, *kinds, *(f":{p}" for p in self.ports)])

    def line(self, indent: Span, columns: Columns) -> Line:
        name = [indent, Span(columns.short_names.get(self.name, self.name), Style.STRONG)]
        ports = self.ports_cell(columns.width)
        cells = (name, self.state, ports, self.timeline(columns), self.usage)
        return columns.table_row(*cells, gauge=fullness(self.usage.fds) >= WARN_FROM)


def in_order(nodes: Sequence[C], sort: Sort) -> list[C]:
    by_name = sorted(nodes, key=lambda node: node.name.casefold())
    if sort == Sort.NAME:
        return by_name
    if sort == Sort.TROUBLE:
        return sorted(
            by_name,
            key=lambda node: (-node.trouble, not node.is_urgent, node.usage.weight(Sort.MEMORY)),
        )
    return sorted(by_name, key=lambda node: node.usage.weight(sort))


def whereabouts(terminal: str | None, folder: str | None, width: int) -> Line:
    """Returns what follows a session's name. The folder loses its start to fit into `width`."""
    line = [GAP, Span(terminal, Style.MUTED)] if terminal else []
    if folder:
        room = max(width - width_of(line) - 1, SHORTEST_FOLDER)
        line += [GAP, Span(folder if len(folder) <= room else f"…{folder[1 - room :]}")]
    return line
