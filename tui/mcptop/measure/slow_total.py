"""Sums the footprints of many small processes that hardly change, such as shims and keepers."""

import time
from collections.abc import Iterable

from msgspec import Struct

from mcptop.measure.backend import current_system

MAX_AGE = 30.0


class _Reading(Struct, frozen=True):
    size: int
    first_seen: float
    stale_at: float


class SlowTotal:
    """Reads a young process often, since it is still starting, and an old one rarely."""

    def __init__(self) -> None:
        self._readings: dict[int, _Reading] = {}

    def of(self, pids: Iterable[int]) -> int:
        """Returns the bytes that these processes hold, and forgets all others."""
        now = time.monotonic()
        self._readings = {pid: self._reading(pid, now) for pid in pids}
        return sum(reading.size for reading in self._readings.values())

    def _reading(self, pid: int, now: float) -> _Reading:
        last = self._readings.get(pid)
        if last is not None and now < last.stale_at:
            return last
        first_seen = last.first_seen if last else now
        size = current_system().unshared_memory(pid) or 0
        return _Reading(size, first_seen, now + min(now - first_seen, MAX_AGE))
