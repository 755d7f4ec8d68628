"""Draws the lines of a log: whole, wrapped, with the time, and with what a search has found."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.cells import chop_cells

from mcptop.control.status import LogLine
from mcptop.ui.draw.badges import clock
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit

ALARMING = ("Error", "ERROR", "error:", "Exception", "Traceback", "panic", "FATAL", "fatal")
CLOCK_WIDTH = 9
LEVEL_STYLES = {
    "debug": Style.MUTED,
    "info": Style.PLAIN,
    "notice": Style.PLAIN,
    "warning": Style.WARN,
}
Pattern = re.Pattern[str]


class Entry(NamedTuple):
    line: LogLine
    server: str = ""
    """Only in a log of several."""
    begins: bool = False
    """It is the first of its generation, after another's."""

    @property
    def text(self) -> str:
        """As it is searched, copied and paged."""
        return f"{self.server}: {self.line.text}" if self.server else self.line.text


def entries_of(lines: Sequence[LogLine], generation: int | None) -> list[Entry]:
    """With a generation, only its own."""
    if generation is not None:
        return [Entry(line) for line in lines if line.generation == generation]
    before = (None, *(line.generation for line in lines))
    return [Entry(line, "", line.generation != n) for line, n in zip(lines, before, strict=False)]


def pattern_for(text: str) -> Pattern | None:
    """The very text, in any case unless it has a capital."""
    return re.compile(re.escape(text), re.I if text == text.lower() else 0) if text else None


@lru_cache(maxsize=1024)
def rows_of(entry: Entry, width: int, name_width: int, pattern: Pattern | None) -> list[Line]:
    line, rows = entry.line, []
    if entry.begins:
        title = f"#{line.generation} ".rjust(CLOCK_WIDTH)
        rows.append([Span(title, Style.ACCENT), Span("╌" * (width - len(title)), Style.FAINT)])
    margin = [Span(clock(line.time).ljust(CLOCK_WIDTH), Style.MUTED)]
    if name_width:
        margin += [*fit([Span(entry.server, Style.INFO)], name_width - 1), GAP]
    found = [match.span() for match in pattern.finditer(line.text)] if pattern else []
    room, at, style = max(width - CLOCK_WIDTH - name_width, 2), 0, _style_of(line)
    for piece in _pieces(line.text, room):
        rows.append([*margin, *_marked(piece, [(a - at, b - at) for a, b in found], style)])
        margin, at = [Span(" " * (CLOCK_WIDTH + name_width))], at + len(piece)
    return rows


def _pieces(text: str, room: int) -> list[str]:
    if text.isascii():
        return [text[at : at + room] for at in range(0, len(text) or 1, room)]
    return chop_cells(text, room) or [""]


def _style_of(line: LogLine) -> Style:
    if line.level is not None:
        return LEVEL_STYLES.get(line.level, Style.BAD)
    is_alarming = not line.text.startswith(" ") and any(word in line.text for word in ALARMING)
    return Style.BAD if is_alarming else Style.PLAIN


def _marked(piece: str, found: list[tuple[int, int]], style: Style) -> Line:
    line, at = [], 0
    for start, stop in found:
        if stop > 0 and start < len(piece):
            line += [Span(piece[at : max(start, 0)], style)]
            line += [Span(piece[max(start, 0) : stop], Style.WARN_CHIP)]
            at = stop
    return [*line, Span(piece[at:], style)]
