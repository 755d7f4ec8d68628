"""Charts drawn in braille dots, and sparklines drawn in block characters."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from math import floor, log10, sqrt
from operator import itemgetter

from mcptop.ui.draw.line import Line, Span, Style
from mcptop.units import BARS, bar_height

DOT_ROWS = 4
BRAILLE = (" ⢀⢠⢰⢸", "⡀⣀⣠⣰⣸", "⡄⣄⣤⣴⣼", "⡆⣆⣦⣶⣾", "⡇⣇⣧⣷⣿")
"""The cells of a chart, indexed by the height of the left column of dots and then of the right."""
ROUND_TOPS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


def round_top(peak: float) -> float:
    """Returns a round number at or above `peak`, so that a scale is legible and seldom changes."""
    unit = 10.0 ** floor(log10(peak))
    return next((step * unit for step in ROUND_TOPS if step * unit >= peak), peak)


def bars(values: Sequence[float], top: float, height: int, styles: Sequence[Style]) -> list[Line]:
    """Returns a chart of `height` lines. Each column of cells shows two values in one style.

    The scale starts at zero, so that a steady value looks steady. Only zero is blank. No bar
    reaches the very top, so that stacked charts do not touch. A chart of one line is drawn in
    blocks, which have seven heights where dots would have three.
    """
    pairs = zip(values[::2], values[1::2], strict=True)
    if height == 1:
        blocks = (BARS[min(bar_height(max(pair) / top, 8), 7)] for pair in pairs)
        return [merged(zip(blocks, styles, strict=True))]
    full = height * DOT_ROWS
    level_of = {value: min(bar_height(value / top, full), full - 1) for value in set(values)}
    cells = [_column(level_of[left], level_of[right], height) for left, right in pairs]
    return [merged(zip(row, styles, strict=True)) for row in zip(*cells, strict=True)]


@lru_cache(maxsize=1024)
def _column(left: int, right: int, height: int) -> str:
    """Returns the cells, from the top down, of two bars whose heights are given in dots."""
    return "".join(
        BRAILLE[min(max(left - base, 0), DOT_ROWS)][min(max(right - base, 0), DOT_ROWS)]
        for base in range((height - 1) * DOT_ROWS, -1, -DOT_ROWS)
    )


def sparkline(values: Sequence[float], top: float, style: Style) -> Span:
    """Returns a chart that is one line high, on a square-root scale from zero to `top`.

    Rows share one `top`, and the square root keeps a small row's slope visible beside a large row.
    No bar fills its cell, so that adjacent rows do not touch.
    """
    bar_of = {each: BARS[bar_height(sqrt(min(max(each / top, 0), 1)), 7)] for each in set(values)}
    return Span("".join([bar_of[value] for value in values]), style)


def merged(pieces: Iterable[tuple[str, Style]]) -> Line:
    """Returns a line in which neighbouring pieces of the same style are one span."""
    by_style = groupby(pieces, key=itemgetter(1))
    return [Span("".join(map(itemgetter(0), run)), style) for style, run in by_style]
