"""Tells a steady climb from steps and sawteeth, over minutes and hours.

Time is cut into slices. Of each slice only the lowest value is stored, which is what a garbage
collector could not free. The value climbs if each of the latest slices lies above the slice before.
The caller supplies the time.
"""

from collections import deque
from itertools import pairwise

SLICES = 6
SCALES = ((20.0, 0.02), (300.0, 0.1), (3600.0, 0.25))
"""Each pair is a slice's seconds, and the share by which the value must grow over all slices."""


class _Floors:
    """Stores the lowest value of each of the latest slices of one length."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.finished: deque[float] = deque(maxlen=SLICES)
        self._ends_at: float | None = None
        self._lowest = self._latest = 0.0

    def add(self, now: float, value: float) -> None:
        if self._ends_at is None or now - self._ends_at > SLICES * self.seconds:
            self.finished.clear()
            self._ends_at, self._lowest = now + self.seconds, value
        while now >= self._ends_at:
            self.finished.append(self._lowest)
            self._ends_at += self.seconds
            self._lowest = self._latest if now >= self._ends_at else value
        self._lowest, self._latest = min(self._lowest, value), value


class Climb:
    """Follows one value at every scale. A total rise below `least_rise` is no climb."""

    def __init__(self, least_rise: float) -> None:
        self._least_rise = least_rise
        self._scales = [(_Floors(seconds), share) for seconds, share in SCALES]

    def add(self, now: float, value: float) -> float | None:
        """Adds a reading.

        Returns the rise per minute if the value is climbing, and otherwise None.
        """
        rates = []
        for floors, share in self._scales:
            floors.add(now, value)
            lows = floors.finished
            if len(lows) < SLICES or value < lows[-1]:
                continue
            rises = sorted(later - earlier for earlier, later in pairwise(lows))
            # The largest rise counts for at most twice the median, so that one jump is no climb.
            rises[-1] = min(rises[-1], 2 * rises[len(rises) // 2])
            mean = sum(rises) / len(rises)
            # Even the smallest rise has to be a quarter of the mean, which rules out a plateau.
            if rises[0] >= mean / 4 and sum(rises) >= max(self._least_rise, share * lows[0]):
                rates.append(mean * 60 / floors.seconds)
        return rates[0] if rates else None
