"""Bar charts and sparklines, drawn with block characters that divide a cell into eighths."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import floor, log10, sqrt

from mcptop.ui.draw.line import Line, Span, Style
from mcptop.units import BARS, bar_height

EIGHTHS = 8
ROUND_TOPS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


def round_top(peak: float) -> float:
    """Returns a round number at or above `peak`, so that a scale is legible and seldom changes."""
    unit = 10.0 ** floor(log10(peak))
    return next((step * unit for step in ROUND_TOPS if step * unit >= peak), peak)


def bars(values: Sequence[float], top: float, height: int, styles: Sequence[Style]) -> list[Line]:
    """Returns a chart of `height` lines with one column, in its own style, for each value.

    The scale starts at zero, so that a steady value looks steady. Only zero is blank. No bar
    reaches the very top, so that stacked charts do not touch.
    """
    full = height * EIGHTHS
    levels = [min(bar_height(value / top, full), full - 1) if value else 0 for value in values]
    cells = list(zip(levels, styles, strict=True))
    return [
        merged((BARS[max(min(level - base, EIGHTHS), 0)], style) for level, style in cells)
        for base in range(full - EIGHTHS, -1, -EIGHTHS)
    ]


def sparkline(values: Sequence[float], top: float, style: Style) -> Span:
    """Returns a chart that is one line high, on a square-root scale from zero to `top`.

    Rows share one `top`, and the square root keeps a small row's slope visible beside a large row.
    No bar fills its cell, so that adjacent rows do not touch.
    """
    shares = (min(max(value / top, 0), 1) for value in values)
    return Span("".join(BARS[bar_height(sqrt(share), 7)] for share in shares), style)


def merged(pieces: Iterable[tuple[str, Style]]) -> Line:
    """Returns a line in which neighbouring pieces of the same style are one span."""
    by_style = groupby(pieces, key=lambda piece: piece[1])
    return [Span("".join([text for text, _ in run]), style) for style, run in by_style]
