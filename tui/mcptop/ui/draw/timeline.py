"""Timelines: lives and their ends drawn along a window of time.

Crashes are never hidden: they win over everything else in a cell, and a cell that holds several
shows how many.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import ceil, floor

from msgspec import Struct

from mcptop.ui.draw.chart import merged
from mcptop.ui.draw.line import Line, Style
from mcptop.units import format_duration

WINDOWS = (15, 20, 30, 45, 60, 90, 120, 180, 300, 900, 3600, 4 * 3600, 24 * 3600)
USUAL_WINDOW = 300

Cell = tuple[str, Style]
NOTHING: Cell = (" ", Style.FAINT)
STARTING: Cell = ("─", Style.INFO)
ALIVE: Cell = ("━", Style.GOOD)
ENDED: Cell = ("○", Style.MUTED)
BLOCKED: Cell = ("┄", Style.BAD)
CRASH = "✕"
LEVELS = "▁▂▃▄▅▆▇"


class Life(Struct, frozen=True, gc=False):
    started: float
    ready: float | None
    ended: float | None = None
    crashed: bool = False


class Axis(Struct, frozen=True):
    start: float
    step: float
    """Seconds a cell."""
    width: int

    @classmethod
    def ending(cls, now: float, window: float, width: int) -> "Axis":
        """Its cells are fixed in time, so marks move left together instead of jittering."""
        step = window / max(width, 1)
        return cls((floor(now / step) + 1 - width) * step, step, width)

    @classmethod
    def around(cls, lives: Sequence[Life], now: float, width: int) -> "Axis":
        """Spends its cells on the ends: a long quiet first life is cut short."""
        ends = [life.ended for life in lives if life.ended is not None]
        last = max(ends) if ends and len(ends) == len(lives) else now
        start = min((life.started for life in lives), default=now)
        if len(lives) > 1 and ends:
            start = max(start, min(ends) - max((last - min(ends)) / 2, 5))
        return cls(start, max(last - start, 0.5) / max(width - 0.5, 0.5), width)

    def cell(self, time: float) -> int:
        """Negative before the start. What lies past the end counts as the last cell."""
        return min(floor((time - self.start) / self.step), self.width - 1)


def choose_window(now: float, crashes: Iterable[float], oldest: float, usual: float) -> int:
    """The shortest window that holds the recent crashes, or else the older ones or all lives."""
    ages = [now - crash for crash in crashes]
    recent = [age for age in ages if age <= USUAL_WINDOW]
    if recent:
        needed = min(max(recent) * 1.1 + 2, USUAL_WINDOW)
    else:
        needed = max(ages) * 1.1 if ages else min(now - oldest, usual)
    return next((window for window in WINDOWS if window >= needed), WINDOWS[-1])


def window_label(window: int, width: int) -> str:
    span = format_duration(window).upper().replace("60 S", "1 MIN")
    return f"LAST {span}" if len(span) + 5 <= width else span.rjust(width)


def lane(lives: Iterable[Life], axis: Axis, blocked_since: float | None = None) -> Line:
    """`blocked_since` is when an open breaker began to keep the server down."""
    cells = [NOTHING] * axis.width

    def paint(first: int, last: int, cell: Cell) -> None:
        first = max(first, 0)
        if last >= first:
            cells[first : last + 1] = [cell] * (last + 1 - first)

    if blocked_since is not None:
        paint(axis.cell(blocked_since), axis.width - 1, BLOCKED)
    ends: dict[int, int] = {}
    for life in lives:
        last = axis.width - 1 if life.ended is None else axis.cell(life.ended)
        paint(axis.cell(life.started), last, STARTING)
        if life.ready is not None:
            paint(axis.cell(life.ready), last, ALIVE)
        if life.ended is not None and last >= 0:
            ends[last] = ends.get(last, 0) + life.crashed
    for index, crashes in ends.items():
        cells[index] = crash_mark(crashes) if crashes else ENDED
    return merged(cells)


def crash_mark(crashes: int) -> Cell:
    return CRASH if crashes == 1 else str(crashes) if crashes < 10 else "+", Style.ALARM


def pile(lives: Iterable[Life], axis: Axis) -> Line:
    """How many were alive at each moment, as a bar chart: a pile-up is a staircase."""
    steps = [0] * (axis.width + 1)
    for life in lives:
        first = max(axis.cell(life.started), 0)
        last = axis.width - 1 if life.ended is None else axis.cell(life.ended)
        if last >= first:
            steps[first] += 1
            steps[last + 1] -= 1
    counts = list(accumulate(steps[:-1]))
    top = max([*counts, len(LEVELS)])
    return merged(
        (LEVELS[ceil(alive * len(LEVELS) / top) - 1], Style.WARN if alive > 1 else Style.GOOD)
        if alive
        else NOTHING
        for alive in counts
    )
