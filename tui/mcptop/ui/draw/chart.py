"""Bar charts in eighths of a cell: a sparkline is one that is one line high."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from math import floor, log10, sqrt

from mcptop.ui.draw.line import Line, Span, Style
from mcptop.units import BARS, bar_height

EIGHTHS = 8
ROUND_TOPS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


def round_top(peak: float) -> float:
    """A round figure at or above it, so that a scale is easy to read and seldom changes."""
    unit = 10.0 ** floor(log10(peak))
    return next((step * unit for step in ROUND_TOPS if step * unit >= peak), peak)


def bars(values: Sequence[float], top: float, height: int, styles: Sequence[Style]) -> list[Line]:
    """From zero, so that a level line looks level, and only zero is blank. A style a value."""
    full = height * EIGHTHS
    levels = [bar_height(value / top, full) if value else 0 for value in values]
    cells = zip(levels, styles, strict=True)
    return _stack(tuple((*cell, len(list(run))) for cell, run in groupby(cells)), full)


@lru_cache(maxsize=32)
def _stack(runs: tuple[tuple[int, Style, int], ...], full: int) -> list[Line]:
    return [
        merged(
            (BARS[max(min(level - base, EIGHTHS), 0)] * cells, style)
            for level, style, cells in runs
        )
        for base in range(full - EIGHTHS, -1, -EIGHTHS)
    ]


def sparkline(values: Sequence[float], top: float, style: Style) -> Span:
    """Rows share a `top`. By its square root, a small row still shows a slope beside a large one.

    It stops short of a full cell, so that rows do not run into one another.
    """
    bar = {value: BARS[bar_height(sqrt(min(max(value / top, 0), 1)), 7)] for value in set(values)}
    return Span("".join(map(bar.__getitem__, values)), style)


def merged(pieces: Iterable[tuple[str, Style]]) -> Line:
    by_style = groupby(pieces, key=lambda piece: piece[1])
    return [Span("".join([text for text, _ in run]), style) for style, run in by_style]
