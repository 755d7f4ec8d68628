"""The row of a process that a tool launched for the user, and that outlived its generation."""

from mcptop.control.status import LeftRunning
from mcptop.ui.draw.columns import Columns, Usage
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.tree.outline import Node
from mcptop.ui.tree.processes import short_command


class LeftRunningNode(Node):
    def __init__(self, job: LeftRunning) -> None:
        self.key = ("left running", job.pid)
        self.job = job

    def words(self) -> str:
        return f"left running {self.job.pid} {self.job.tool or ''} {self.job.command}"

    def line(self, indent: Span, columns: Columns) -> Line:
        job = self.job
        parts = [
            [Span("left running", Style.INFO), Span(f" by {job.tool}" if job.tool else "")],
            [Span(f"{job.pid} ", Style.MUTED), Span(short_command(job.command))],
        ]
        return columns.text_row([indent, *joined(parts)], Usage.of(()))
