"""The fd and memory sparklines in the rows of the Servers tab."""

from collections.abc import Sequence
from math import floor
from operator import attrgetter

from mcptop.control.history_messages import Point, columns
from mcptop.control.status import Status
from mcptop.ui.draw.chart import round_top, sparkline
from mcptop.ui.draw.line import Span, Style
from mcptop.ui.recent_samples import SPAN, Key, RecentSamples

SPANS = (60, 120, SPAN)
LEAST_TOPS = {"fds": 200, "footprint": 200_000_000}
"""Each figure's scale reaches at least this high, so that a small server does not look full."""
RISE = 1.25


class Sparklines:
    """Draws one frame's sparklines, which all share a span of time and a scale for each figure."""

    def __init__(self, samples: RecentSamples, status: Status) -> None:
        self._samples, self._now = samples, status.time
        starts = [each.started for server in status.servers for each in server.generations[:1]]
        oldest = status.time - min(starts, default=status.time)
        self._span = next((span for span in SPANS if span >= oldest), SPAN)
        self._known: dict[Key, tuple[Point, ...]] = {}
        points = [point for server in status.servers for point in self._points(server.name)]
        self._tops = {
            figure: round_top(max([least, *map(attrgetter(figure), points)]))
            for figure, least in LEAST_TOPS.items()
        }

    def draw(self, key: Key, figure: str, width: int) -> Span:
        """Returns the sparkline of a server's or process's `figure`, "fds" or "footprint"."""
        # The cells' boundaries are fixed in time, so that an idle row is not repainted.
        step = self._span / width
        until = (floor(self._now / step) + 1) * step
        values = columns(self._points(key), figure, until - self._span, until, width)
        return sparkline(values, self._tops[figure], Style.WARN if _rises(values) else Style.MUTED)

    def _points(self, key: Key) -> tuple[Point, ...]:
        if key not in self._known:
            samples = self._samples
            self._known[key] = (*samples.earlier.get(key, ()), *samples.seen(key, self._now))
        return self._known[key]


def _rises(values: Sequence[float]) -> bool:
    """True if the values rose in both of the last two steps, and by over a quarter in all.

    A single step up is usually only a start, or a cache that has filled.
    """
    first, second, third = values[-3:]
    return 0 < first < second < third and third > RISE * next(filter(None, values))
