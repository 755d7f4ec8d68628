"""The rows of processes that have outlived their generation, which is one spawn of a server."""

from collections.abc import Sequence

from mcptop.control.status import InUse, LeftRunning
from mcptop.ui.draw.columns import Columns, Usage
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.tree.outline import FOLDED, WITH_MUCH_ROOM, Node
from mcptop.ui.tree.processes import folded_summary, process_nodes, short_command


class InUseNode(Node):
    """A process that stays alive because other processes are still using it."""

    unfolds = WITH_MUCH_ROOM

    def __init__(self, in_use: InUse) -> None:
        self.key = ("in use", in_use.pid)
        self.in_use = in_use
        self.foldable = bool(in_use.processes)

    def children(self) -> Sequence[Node]:
        return process_nodes(self.in_use.processes)

    def search_text(self) -> str:
        return f"in use {self.in_use.pid} #{self.in_use.generation}"

    def line(self, indent: Span, columns: Columns) -> Line:
        in_use = self.in_use
        parts = [
            [Span("in use", Style.INFO)],
            [Span(f"pid {in_use.pid} of #{in_use.generation} stays for its peers", Style.MUTED)],
        ]
        if indent.text.endswith(FOLDED) and in_use.processes:
            parts.append(folded_summary(in_use.processes))
        return columns.text_row([indent, *joined(parts)], Usage.of(in_use.processes))


class LeftRunningNode(Node):
    """A process that stays alive because a tool launched it for the user."""

    def __init__(self, job: LeftRunning) -> None:
        self.key = ("left running", job.pid)
        self.job = job

    def search_text(self) -> str:
        return f"left running {self.job.pid} {self.job.tool or ''} {self.job.command}"

    def line(self, indent: Span, columns: Columns) -> Line:
        job = self.job
        parts = [
            [
                Span("left running", Style.INFO),
                Span(f" by the tool {job.tool}" if job.tool else ""),
            ],
            [Span(f"{job.pid} ", Style.MUTED), Span(short_command(job.command))],
        ]
        return columns.text_row([indent, *joined(parts)], Usage.of(()))
