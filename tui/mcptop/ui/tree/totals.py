"""The Machine tab's first row, with the memory of all MCP servers, and a row for each server.

A copy is one process tree of a server that a host, such as an editor, runs without mcptop.

`control.costs` computes the figures. A server's row sums its copies under every host.
"""

from collections.abc import Sequence

from mcptop.control import costs
from mcptop.control.machine import Machine
from mcptop.ui.draw.columns import Columns
from mcptop.ui.draw.gauge import NO_VALUE, bar
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit, joined, width_of, wrap
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.outline import ALWAYS, Node, Prose
from mcptop.units import count, format_bytes

INDENT = 4
BAR_WIDTH, LONGEST_NAME = 10, 24


class TotalsNode(CopiesNode):
    """The headline of the totals, which unfolds to one row for each server and some advice."""

    key = "bill"
    name = "all servers"

    def __init__(self, machine: Machine, headline: str, width: int, max_lines: int) -> None:
        """Fits into `max_lines`. If a row for each server is too much, servers share lines."""
        self.copies = list(costs.copies_of(machine.hosts))
        self._headline = headline
        self._items = costs.items(machine)
        sentences = (wrap(each, width - INDENT, Style.MUTED) for each in costs.advice(machine))
        self._advice = [line for lines in sentences for line in lines]
        if 1 + len(self._items) + len(self._advice) <= max_lines:
            self.unfolds = ALWAYS
        elif (item_lines := max_lines - 1 - len(self._advice)) > 0:
            self.more_lines, self._advice = [*self._largest(width, item_lines), *self._advice], []
        elif max_lines > 1:
            self.more_lines = self._largest(width, 1)

    @property
    def height(self) -> int:
        unfolded = len(self._items) + len(self._advice) if self.unfolds == ALWAYS else 0
        return 1 + len(self.more_lines) + unfolded

    def children(self) -> Sequence[Node]:
        longest = max((width_of([Span(item.name)]) for item in self._items), default=0)
        top = max((item.footprint for item in self._items), default=0)
        rows = [ServerTotalNode(item, min(longest, LONGEST_NAME), top) for item in self._items]
        return [*rows, Prose("advice", self._advice)] if self._advice else rows

    def search_text(self) -> str:
        """Returns nothing, so that the filter finds a server only under its hosts."""
        return ""

    def line(self, indent: Span, columns: Columns) -> Line:
        return [indent, Span(self._headline, Style.STRONG)]

    def _largest(self, width: int, most: int) -> list[Line]:
        """Packs the largest servers' names and sizes into `most` lines, and counts the rest."""
        lines: list[list[Line]] = [[]]
        for index, item in enumerate(self._items):
            part = [Span(item.name), Span(f" {_size(item)}", Style.MUTED)]
            rest = [Span(f"{len(self._items) - index} more", Style.MUTED)]
            is_last_line = len(lines) == most
            must_fit = [part, rest] if is_last_line and self._items[index + 1 :] else [part]
            if not lines[-1] or width_of(joined([*lines[-1], *must_fit])) <= width - INDENT:
                lines[-1].append(part)
            elif is_last_line:
                lines[-1].append(rest)
                break
            else:
                lines.append([part])
        return list(map(joined, lines))


class ServerTotalNode(CopiesNode):
    """One server's memory across all hosts, with a bar relative to the largest server."""

    foldable = False

    def __init__(self, item: costs.Item, name_width: int, top: int) -> None:
        self.key = ("server", item.name)
        self.name = item.name
        self.copies = item.copies
        self._item, self._name_width, self._top = item, name_width, top

    def search_text(self) -> str:
        return ""

    def line(self, indent: Span, columns: Columns) -> Line:
        item = self._item
        launchers = f"{costs.percent(item.launchers_share)} in launchers"
        facts = [
            [Span(count(len(item.copies), "copy", "copies"), Style.MUTED)],
            [Span(f"{item.leaked:,} leaked", Style.WARN)] if item.leaked else [],
            [Span(f"{item.doubtful:,} doubtful", Style.MUTED)] if item.doubtful else [],
            [Span(launchers, Style.MUTED)] if item.launchers_share else [],
        ]
        return [
            indent,
            *fit([Span(item.name)], self._name_width),
            Span(f"{_size(item):>8} "),
            *bar(item.footprint / (self._top or 1), BAR_WIDTH, Style.ACCENT),
            GAP,
            *joined(facts),
        ]


def _size(item: costs.Item) -> str:
    return format_bytes(item.footprint) if item.footprint else NO_VALUE
