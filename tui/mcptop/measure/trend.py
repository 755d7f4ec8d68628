"""Tells a leak of fds from a burst, and says when a leak will reach the limit.

The caller supplies the time.
"""

from collections import Counter

from msgspec import Struct

from mcptop.control.status import Forecast

MIN_POINTS = 5
MAX_POINTS = 24
MIN_RISE = 6
"""A leak has to have added this many fds, over at least `MIN_POINTS` highs."""
MIN_GAP = 0.5
"""Highs are recorded at least this many seconds apart, so that a burst counts as one."""


class _High(Struct, frozen=True, gc=False):
    time: float
    count: int
    by_type: dict[str, int]


class Trend:
    """Remembers the moments at which one process's count of fds reached a new high."""

    def __init__(self) -> None:
        self._highs: list[_High] = []

    def add(self, now: float, by_type: dict[str, int]) -> None:
        highs, count = self._highs, sum(by_type.values())
        # A high that the count has fallen below was not leaked.
        while highs and highs[-1].count > count:
            highs.pop()
        if not highs or (count > highs[-1].count and now - highs[-1].time >= MIN_GAP):
            highs.append(_High(now, count, by_type))
            del highs[:-MAX_POINTS]

    def forecast(self, now: float, limit: int | None) -> Forecast | None:
        """Returns the rate of a leak, or None if the count is not rising steadily."""
        if len(self._highs) < MIN_POINTS:
            return None
        # The longest steady run gives the best rate; the start-up burst may lie just before it.
        for start in range(len(self._highs) - MIN_POINTS + 1):
            if _is_steady(run := self._highs[start:], now):
                first, last = run[0], run[-1]
                rate = _rate(first, last)
                gained = Counter(last.by_type) - Counter(first.by_type)
                minutes = (last.time - first.time) / 60
                rates = {kind: round(rise / minutes, 2) for kind, rise in gained.most_common()}
                leader = next(iter(rates))
                return Forecast(
                    fd_type=leader,
                    per_minute=rates[leader],
                    rates=rates,
                    seconds_to_limit=None if limit is None else max(limit - last.count, 0) / rate,
                )
        return None


def _is_steady(run: list[_High], now: float) -> bool:
    """True if the highs rise far enough, are still coming, and keep about the same pace.

    The next high may be late by a factor of 2.5. The run's second half may be half as fast as its
    first, but no slower, since a pool that fills up slows down. It may be 2.5 times as fast.
    """
    first, middle, last = run[0], run[len(run) // 2], run[-1]
    usual_gap = (last.time - first.time) / (len(run) - 1)
    return (
        last.count - first.count >= MIN_RISE
        and now - last.time <= 2.5 * usual_gap
        and 0.5 <= _rate(middle, last) / _rate(first, middle) <= 2.5
    )


def _rate(earlier: _High, later: _High) -> float:
    return (later.count - earlier.count) / (later.time - earlier.time)
