"""Draws a line of a log as wrapped rows, with its time and with search matches highlighted."""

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
    """The server's name, which is set only in a log that merges several servers."""
    begins: bool = False
    """True if a divider precedes this line, because a new generation's output begins here."""

    @property
    def text(self) -> str:
        """Returns the line as it is searched, copied and sent to the pager."""
        return f"{self.server}: {self.line.text}" if self.server else self.line.text


def entries_of(lines: Sequence[LogLine], generation: int | None) -> list[Entry]:
    """Returns the entries of one generation, or with None all entries, with dividers."""
    if generation is not None:
        return [Entry(line) for line in lines if line.generation == generation]
    before = (None, *(line.generation for line in lines))
    return [Entry(line, "", line.generation != n) for line, n in zip(lines, before, strict=False)]


def pattern_for(text: str) -> Pattern | None:
    """Returns a pattern for the literal text, which ignores case unless the text has a capital."""
    return re.compile(re.escape(text), re.I if text == text.lower() else 0) if text else None


# Scrolling counts each entry's rows several times a frame, which is ten times slower uncached.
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
    text_width, at, style = max(width - CLOCK_WIDTH - name_width, 2), 0, _style_of(line)
    for piece in _pieces(line.text, text_width):
        rows.append([*margin, *_marked(piece, [(a - at, b - at) for a, b in found], style)])
        margin, at = [Span(" " * (CLOCK_WIDTH + name_width))], at + len(piece)
    return rows


def _pieces(text: str, text_width: int) -> list[str]:
    if text.isascii():
        return [text[at : at + text_width] for at in range(0, len(text) or 1, text_width)]
    return chop_cells(text, text_width) or [""]


def _style_of(line: LogLine) -> Style:
    """Returns a style by the line's log level, or else by words that suggest an error."""
    if line.level is not None:
        return LEVEL_STYLES.get(line.level, Style.BAD)
    is_alarming = not line.text.startswith(" ") and any(word in line.text for word in ALARMING)
    return Style.BAD if is_alarming else Style.PLAIN


def _marked(piece: str, found: list[tuple[int, int]], style: Style) -> Line:
    """Returns `piece` with the ranges in `found` highlighted. A range may overhang the piece."""
    line, at = [], 0
    for start, stop in found:
        if stop > 0 and start < len(piece):
            line += [Span(piece[at : max(start, 0)], style)]
            line += [Span(piece[max(start, 0) : stop], Style.WARN_CHIP)]
            at = stop
    return [*line, Span(piece[at:], style)]
