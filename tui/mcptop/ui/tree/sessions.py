"""The Machine tab's rows for the parts of an agent session, and for what closed sessions left."""

from collections.abc import Sequence
from functools import cached_property

from mcptop.control.machine import Leftover, Part, PartKind
from mcptop.ui.draw.badges import age
from mcptop.ui.draw.columns import Columns, Sort, Usage
from mcptop.ui.draw.line import Line, Span, Style, width_of
from mcptop.ui.tree.copies import CopiesNode, MemberNode, in_order, whereabouts
from mcptop.ui.tree.outline import ALWAYS, Node
from mcptop.ui.tree.processes import process_nodes

PART_STATES = {
    PartKind.HOST: Span("host", Style.MUTED),
    PartKind.WRAPPED: Span("via mcptop", Style.GOOD),
}


class PartNode(MemberNode):
    """The host's own processes, a job, or a server that the host does not run itself."""

    def __init__(self, part: Part, index: int) -> None:
        self.key = (part.kind, part.pids[:1] or index)
        self.part = part
        self.name = part.label if part.kind is PartKind.HOST else part.name
        self.state = PART_STATES.get(part.kind) or Span(part.kind, Style.MUTED)
        self.ports = part.ports
        self.foldable = bool(part.processes)

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(self.part.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.part.processes)

    def line(self, indent: Span, columns: Columns) -> Line:
        if self.part.processes:
            return super().line(indent, columns)
        name = [indent, Span(columns.short_names.get(self.name, self.name))]
        words = "no process" if self.part.kind is PartKind.REMOTE else "via mcptop"
        return columns.noted_row(name, self.state, Span(""), [], [Span(words, Style.MUTED)])


class LeftoverNode(MemberNode):
    """A process that a closed session or a tool has left, with its descendants."""

    def __init__(self, leftover: Leftover, now: float) -> None:
        self.key = leftover.identity
        self.leftover = leftover
        self.name = leftover.name
        self.state = Span(f"up {age(now - leftover.started)}", Style.INFO)
        self.ports = leftover.ports

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(self.leftover.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.leftover.processes)

    def search_text(self) -> str:
        each = self.leftover
        return f"{super().search_text()} leftover {each.pid} {each.host} {each.cwd or ''}"


class ClosedSessionNode(CopiesNode):
    """The leftovers of one kind of host in one folder. No key ends them together."""

    unfolds = ALWAYS

    def __init__(self, host: str, folder: str | None, members: Sequence[LeftoverNode]) -> None:
        self.key = ("closed", host, folder)
        self.name = f"{'leftover' if len(members) == 1 else 'leftovers'} of {host}"
        self.members = members
        self.processes = [process for node in members for process in node.leftover.processes]
        self._folder = folder

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(self.processes)

    @property
    def is_urgent(self) -> bool:
        return True

    def search_text(self) -> str:
        """Returns nothing, so that the filter finds the leftovers themselves."""
        return ""

    def line(self, indent: Span, columns: Columns) -> Line:
        name = [indent, Span(self.name, Style.KEY)]
        name += whereabouts(None, self._folder, columns.text_width - width_of(name))
        return columns.text_row(name, self.usage, gauge=True)


def closed_sessions(
    leftovers: Sequence[Leftover], now: float, sort: Sort
) -> list[ClosedSessionNode]:
    groups: dict[tuple[str, str | None], list[LeftoverNode]] = {}
    for each in leftovers:
        groups.setdefault((each.host, each.cwd), []).append(LeftoverNode(each, now))
    return [ClosedSessionNode(*place, in_order(nodes, sort)) for place, nodes in groups.items()]
