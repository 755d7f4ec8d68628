"""The Machine tab's first rows, with the memory of servers, leftovers and agent sessions."""

from mcptop.control import costs
from mcptop.control.machine import Machine
from mcptop.ui.draw.columns import Columns
from mcptop.ui.draw.line import Line, Span, Style
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.outline import Node


class TotalsNode(CopiesNode):
    key = "bill"
    name = "all servers"
    foldable = False

    def __init__(self, machine: Machine, headline: str) -> None:
        self.machine = machine
        self.copies = list(costs.copies_of(machine.hosts))
        self._headline = headline

    def search_text(self) -> str:
        """Returns nothing, so that the filter finds a server only under its hosts."""
        return ""

    def line(self, indent: Span, columns: Columns) -> Line:
        return [indent, Span(self._headline, Style.STRONG)]


class SessionTotalsNode(Node):
    key = "session totals"
    selectable = False

    def __init__(self, headline: str) -> None:
        self._headline = headline

    def line(self, indent: Span, columns: Columns) -> Line:
        return [indent, Span(self._headline, Style.STRONG)]
