"""Draws the lifetimes of processes along an axis of time, one line for each timeline.

A crash is never hidden: its mark wins over everything else in a cell.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import ceil, floor

from msgspec import Struct

from mcptop.ui.draw.chart import merged
from mcptop.ui.draw.line import Line, Style
from mcptop.units import format_duration

WINDOWS = (15, 20, 30, 45, 60, 90, 120, 180, 300, 900, 3600, 4 * 3600, 24 * 3600)
DEFAULT_WINDOW = 300
"""A timeline normally covers this many seconds, and a crash within them counts as recent."""
MARGIN = 1.1
"""A window is this much longer than its oldest crash's age, so that the mark is off the edge."""

Cell = tuple[str, Style]
NOTHING: Cell = (" ", Style.FAINT)
STARTING: Cell = ("─", Style.INFO)
ALIVE: Cell = ("━", Style.GOOD)
ENDED: Cell = ("○", Style.MUTED)
BLOCKED: Cell = ("┄", Style.BAD)
CRASH = "✕"
LEVELS = "▁▂▃▄▅▆▇"


class Life(Struct, frozen=True, gc=False):
    """The times at which one run of a server started, became ready and ended."""

    started: float
    ready: float | None
    ended: float | None = None
    crashed: bool = False


class Axis(Struct, frozen=True):
    """Maps times to `width` cells, the first of which begins at `start`."""

    start: float
    step: float
    """The number of seconds that one cell covers."""
    width: int

    @classmethod
    def up_to(cls, now: float, window: float, width: int) -> "Axis":
        """Returns an axis for the `window` seconds up to `now`.

        The cells' boundaries are fixed in time, so marks move left together instead of jittering.
        """
        step = window / max(width, 1)
        return cls((floor(now / step) + 1 - width) * step, step, width)

    @classmethod
    def covering(cls, lives: Sequence[Life], now: float, width: int) -> "Axis":
        """Returns an axis that runs from the first start to the last end, or to `now` if one lives.

        With several lives, a long first one would squeeze the rest into a few cells. So the time
        before the first end gets at most a third of the axis, or 5 seconds if that is more.
        """
        ends = [life.ended for life in lives if life.ended is not None]
        last = max(ends) if ends and len(ends) == len(lives) else now
        start = min((life.started for life in lives), default=now)
        if len(lives) > 1 and ends:
            start = max(start, min(ends) - max((last - min(ends)) / 2, 5))
        # The last moment falls in the middle of the last cell. Neither term may be zero.
        return cls(start, max(last - start, 0.5) / max(width - 0.5, 0.5), width)

    def cell(self, time: float) -> int:
        """Returns a time's cell: negative before the start, and the last cell after the end."""
        return min(floor((time - self.start) / self.step), self.width - 1)


def choose_window(now: float, crashes: Iterable[float], oldest: float, quiet_limit: float) -> int:
    """Returns the shortest of `WINDOWS` that covers the crashes of the last five minutes.

    With no such crash the window covers the older crashes. With no crash at all it reaches back to
    `oldest`, but by at most `quiet_limit` seconds.
    """
    ages = [now - crash for crash in crashes]
    recent = [age for age in ages if age <= DEFAULT_WINDOW]
    if recent:
        # Two more seconds give a margin to a crash that has only just happened.
        needed = min(max(recent) * MARGIN + 2, DEFAULT_WINDOW)
    else:
        needed = max(ages) * MARGIN if ages else min(now - oldest, quiet_limit)
    return next((window for window in WINDOWS if window >= needed), WINDOWS[-1])


def window_label(window: int, width: int) -> str:
    """Returns a heading such as `LAST 5 MIN`, without `LAST` if `width` is too small."""
    # `format_duration` uses seconds below two minutes, which suits 90 s but not a whole minute.
    span = "1 MIN" if window == 60 else format_duration(window).upper()
    return f"LAST {span}" if len(span) + 5 <= width else span.rjust(width)


def lane(lives: Iterable[Life], axis: Axis, blocked_since: float | None = None) -> Line:
    """Returns one timeline with all of `lives` on it.

    `blocked_since` is the time from which a tripped breaker has kept the server down.
    """
    cells = [NOTHING] * axis.width

    def paint(first: int, last: int, cell: Cell) -> None:
        first = max(first, 0)
        if last >= first:
            cells[first : last + 1] = [cell] * (last + 1 - first)

    if blocked_since is not None:
        paint(axis.cell(blocked_since), axis.width - 1, BLOCKED)
    # Each cell in which a life ends has an entry, which is 0 if none of those lives crashed.
    crash_counts: dict[int, int] = {}
    for life in lives:
        last = axis.width - 1 if life.ended is None else axis.cell(life.ended)
        if last < 0:
            continue
        paint(axis.cell(life.started), last, STARTING)
        if life.ready is not None:
            paint(axis.cell(life.ready), last, ALIVE)
        if life.ended is not None:
            crash_counts[last] = crash_counts.get(last, 0) + life.crashed
    for index, crashes in crash_counts.items():
        cells[index] = (CRASH, Style.ALARM) if crashes else ENDED
    return merged(cells)


def count_chart(lives: Iterable[Life], axis: Axis) -> Line:
    """Returns a bar chart of how many lives overlap in each cell, so a leak looks like stairs."""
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
