"""The Machine tab's rows for the parts of an agent session, and for what closed sessions left."""

from collections.abc import Sequence

from mcptop.control.machine import Leftover, Part
from mcptop.ui.draw.badges import age
from mcptop.ui.draw.columns import Columns, Usage
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.tree.outline import ALWAYS, Node
from mcptop.ui.tree.processes import process_nodes
from mcptop.units import count


class PartNode(Node):
    """The host's own processes, a job, or a server that the host does not run itself."""

    def __init__(self, part: Part, index: int) -> None:
        self.key = (part.kind, part.pids[:1] or index)
        self.part = part
        self.foldable = bool(part.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.part.processes)

    def search_text(self) -> str:
        return f"{self.part.label} {_ports(self.part.ports)}"

    def line(self, indent: Span, columns: Columns) -> Line:
        part = self.part
        text = joined([[Span(part.label)], _port_spans(part.ports)])
        return columns.text_row([indent, *text], Usage.of(part.processes))


class LeftoversNode(Node):
    """The row above all leftovers. No key ends them together."""

    key = "leftovers"
    foldable = True
    unfolds = ALWAYS

    def __init__(self, leftovers: Sequence[Leftover]) -> None:
        self._leftovers = leftovers

    def children(self) -> Sequence[Node]:
        return [LeftoverNode(leftover) for leftover in self._leftovers]

    def line(self, indent: Span, columns: Columns) -> Line:
        title = [Span(count(len(self._leftovers), "leftover"), Style.KEY)]
        text = joined([title, [Span("x ends the selected one", Style.MUTED)]])
        usage = Usage.of(process for each in self._leftovers for process in each.processes)
        return columns.text_row([indent, *text], usage)


class LeftoverNode(Node):
    """A process that a closed session or a tool has left, with its descendants."""

    foldable = True

    def __init__(self, leftover: Leftover) -> None:
        self.key = leftover.identity
        self.leftover = leftover

    def children(self) -> Sequence[Node]:
        return process_nodes(self.leftover.processes)

    def search_text(self) -> str:
        each = self.leftover
        return f"leftover {each.pid} {each.name} {each.host} {each.cwd or ''} {_ports(each.ports)}"

    def line(self, indent: Span, columns: Columns) -> Line:
        each = self.leftover
        parts = [
            [Span(f"{each.pid} ", Style.ACCENT), Span(each.name, Style.STRONG)],
            _port_spans(each.ports),
            [Span(each.host, Style.INFO), Span(f" {age(columns.now - each.started)}", Style.MUTED)],
            [Span(each.cwd)] if each.cwd else [],
        ]
        return columns.text_row([indent, *joined(parts)], Usage.of(each.processes))


def _ports(ports: Sequence[int]) -> str:
    return " ".join(f":{port}" for port in ports)


def _port_spans(ports: Sequence[int]) -> Line:
    return [Span(_ports(ports), Style.ACCENT)] if ports else []
