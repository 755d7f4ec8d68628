"""What the rows of the Machine tab have in common."""

from collections.abc import Sequence
from functools import cached_property

from mcptop.control.machine import REAPABLE, Copy, surely_reclaimable
from mcptop.ui.draw.columns import Usage
from mcptop.ui.draw.line import Span, Style
from mcptop.ui.tree.outline import Node
from mcptop.units import format_bytes


class CopiesNode(Node):
    """Any row that stands for some copies, which is what `x` reaps and the panes describe."""

    name = ""
    copies: Sequence[Copy] = ()
    foldable = True

    @cached_property
    def usage(self) -> Usage:
        return Usage.of(process for copy in self.copies for process in copy.processes)

    @property
    def trouble(self) -> int:
        return sum(copy.verdict in REAPABLE for copy in self.copies)

    def words(self) -> str:
        return self.name

    def _reclaim(self) -> Span:
        size = surely_reclaimable(self.copies)
        return Span(format_bytes(size) if size else "", Style.WARN)
