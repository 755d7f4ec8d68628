"""The last five minutes of memory, fds, CPU and calls, sampled from the statuses that arrive.

The supervisor's history database has steps of 10 s at best, and each query costs the supervisor a
write. The app receives statuses anyway, so sparklines and the newest part of a graph use these
samples.
"""

from collections import deque
from collections.abc import Sequence

from mcptop.control.history_messages import Point, Trend
from mcptop.control.status import Process, Status

SPAN = 300
"""Samples are dropped after this many seconds."""
MEMORY_STEP, CPU_STEP = 0.01, 1.0
LONGEST_GAP = 15.0
"""After more seconds than this without a status, sampling starts afresh."""

Key = str | int
"""A series of samples is keyed by a server's name or by a process's pid."""


class Sample(Point, frozen=True, gc=False):
    """A point that also has the median latency in seconds, which the history does not store."""

    latency: float = 0.0


class RecentSamples:
    def __init__(self) -> None:
        self.since = 0.0
        """The time since which no status has been missed."""
        self.earlier: dict[Key, list[Point]] = {}
        """Each server's points from before `since`, which come from the history database."""
        self._points: dict[Key, deque[Point]] = {}
        self._totals: dict[str, tuple[int, int]] = {}
        self._latest = (0.0, 0)

    def seen(self, key: Key, until: float) -> list[Point]:
        """Returns a series up to the time `until`. Each point is valid until the next point."""
        return [point for point in self._points.get(key, ()) if point.time <= until]

    def add(self, status: Status) -> None:
        """Samples every server and process of `status`, and forgets any that have gone."""
        time, supervisor = self._latest
        if abs(status.time - time) > LONGEST_GAP or supervisor != status.supervisor.pid:
            self.since, self.earlier, self._points, self._totals = status.time, {}, {}, {}
        self._latest = (status.time, status.supervisor.pid)
        before, self._points = self._points, {}
        totals, self._totals = self._totals, {}
        second = int(status.time)

        def record(key: Key, point: Point) -> None:
            points = self._points[key] = before.get(key) or deque([point])
            if _differs_visibly(point, points[-1]):
                points.append(point)
                while points[1].time < point.time - SPAN:
                    points.popleft()

        for server in status.servers:
            processes = server.processes
            now = self._totals[server.name] = server.traffic.calls, server.traffic.errors
            calls, errors = totals.get(server.name, now)
            increase = max(now[0] - calls, 0), max(now[1] - errors, 0)
            latency = (server.traffic.latency_p50 or 0) if server.traffic.per_minute else 0
            record(server.name, point_of(status.time, processes, *increase, latency))
            for process in processes:
                size, fds = process.size or 0, process.fds.open or 0
                record(process.pid, Point(second, size, fds, 0, 1, 0, 0))

    def begin_with(self, trends: dict[str, Trend], until: float) -> None:
        """Fills `earlier` from the history's trends, which cover `SPAN` seconds up to `until`."""
        for name, trend in trends.items():
            step = SPAN / len(trend.fds)
            points = self.earlier[name] = []
            for index, (size, fds) in enumerate(zip(trend.footprint, trend.fds, strict=True)):
                point = Point(int(until - SPAN + index * step), int(size), int(fds), 0, 0, 0, 0)
                if point.time < self.since and (not points or _differs_visibly(point, points[-1])):
                    points.append(point)


def point_of(
    time: float, processes: Sequence[Process], calls: int = 0, errors: int = 0, latency: float = 0
) -> Sample:
    """Returns one point with the summed memory, fds and CPU of `processes`."""
    size = fds = 0
    cpu = 0.0
    for process in processes:
        size += process.size or 0
        fds += process.fds.open or 0
        cpu += process.cpu or 0
    return Sample(int(time), size, fds, cpu, len(processes), calls, errors, latency=latency)


def _differs_visibly(point: Point, last: Point) -> bool:
    """True if `point` would be drawn differently from `last`. An idle server stays one point."""
    return bool(
        point.calls
        or point.fds != last.fds
        or (
            isinstance(point, Sample) and isinstance(last, Sample) and point.latency != last.latency
        )
        or abs(point.footprint - last.footprint) > MEMORY_STEP * last.footprint
        or abs(point.cpu - last.cpu) >= CPU_STEP
        or (last.cpu and not point.cpu)
    )
