"""The base class of the Machine tab's rows."""

from collections.abc import Sequence
from functools import cached_property

from mcptop.control.machine import REAPABLE, Copy, surely_reclaimable
from mcptop.ui.draw.columns import Usage
from mcptop.ui.draw.line import Span, Style
from mcptop.ui.tree.outline import Node
from mcptop.units import format_bytes


class CopiesNode(Node):
    """A row that stands for some copies, which `x` reaps and the panes describe.

    A copy is one process tree of an MCP server that a host runs without mcptop.
    """

    name = ""
    copies: Sequence[Copy] = ()
    foldable = True

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(process for copy in self.copies for process in copy.processes)

    @property
    def trouble(self) -> int:
        """Returns the number of problems in this row, by which rows are sorted."""
        return sum(copy.verdict in REAPABLE for copy in self.copies)

    def search_text(self) -> str:
        return self.name

    def _reclaim(self) -> Span:
        """Returns the memory that reaping would certainly free, or an empty span."""
        size = surely_reclaimable(self.copies)
        return Span(format_bytes(size) if size else "", Style.WARN)
