"""The row of a process that outlived its generation because other processes are still using it."""

from collections.abc import Sequence

from mcptop.control.status import InUse
from mcptop.ui.draw.columns import Columns, Usage
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.tree.outline import FOLDED, WITH_MUCH_ROOM, Node
from mcptop.ui.tree.processes import gist, process_nodes


class InUseNode(Node):
    unfolds = WITH_MUCH_ROOM

    def __init__(self, in_use: InUse) -> None:
        self.key = ("in use", in_use.pid)
        self.in_use = in_use
        self.foldable = bool(in_use.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.in_use.processes)

    def words(self) -> str:
        return f"in use {self.in_use.pid} #{self.in_use.generation}"

    def line(self, indent: Span, columns: Columns) -> Line:
        in_use = self.in_use
        parts = [
            [Span("in use", Style.INFO)],
            [Span(f"pid {in_use.pid} of #{in_use.generation} stays for its peers", Style.MUTED)],
        ]
        if indent.text.endswith(FOLDED) and in_use.processes:
            parts.append(gist(in_use.processes))
        return columns.text_row([indent, *joined(parts)], Usage.of(in_use.processes))
