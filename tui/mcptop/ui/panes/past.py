"""The Fds and Info panes for a past moment.

The live panes ask the system about pids, which may belong to other processes by now. These panes
show only what was stored: a crash's record, or else each generation's totals.
"""

from collections.abc import Callable

from mcptop.control.crashes import CrashRecord
from mcptop.ui.draw.line import Line, Span, Style, joined, wrap
from mcptop.ui.feed import Readings
from mcptop.ui.panes.crash import fd_lines, process_lines
from mcptop.ui.panes.page import Page, note
from mcptop.ui.panes.subject import origin
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.servers import ServerNode
from mcptop.units import count, format_bytes

ONLY_TOTALS = "Processes and the names of fds are stored only at a crash: { and } go to one."


def fds(row: Row, readings: Readings, width: int) -> Page:
    return _page(fd_lines, row, readings, width)


def info(row: Row, readings: Readings, width: int) -> Page:
    return _page(process_lines, row, readings, width)


def _page(
    of_crash: Callable[[CrashRecord, int], list[Line]], row: Row, readings: Readings, width: int
) -> Page:
    """Returns a part of the crash's record if the row is about that crash, and else the totals."""
    (server, number), crash = origin(row), readings.crash
    if crash and crash.detailed and crash.server == server and number in (None, crash.generation):
        return Page(of_crash(crash, width))
    node = row.within(ServerNode)
    lines = []
    for generation in node.live_within(number) if node else ():
        if usage := generation.last:
            texts = count(usage.processes, "process"), count(usage.fds, "open fd")
            figures = joined([[Span(text)] for text in (*texts, format_bytes(usage.footprint))])
            lines.append([Span(f"#{generation.number} ", Style.ACCENT), *figures])
    if not lines:
        return note("Nothing was measured here at this moment.", width)
    return Page([*lines, *wrap(ONLY_TOTALS, width, Style.MUTED)])
