"""The last minutes of each server and process, as the app itself has seen them.

The history's finest step is 10 s, and asking for it costs the supervisor a write. The statuses come
anyway, so sparklines and the newest part of a graph are drawn from those.
"""

from collections import deque
from collections.abc import Sequence

from mcptop.control.history_messages import Point, Trend
from mcptop.control.status import Process, Server, Status

SPAN = 300
MEMORY_STEP, CPU_STEP = 0.01, 1.0
LONGEST_GAP = 15.0
"""After a longer silence, what was seen before says nothing of the time between."""

Key = str | int
"""A server's name, or a pid."""


class RecentSamples:
    def __init__(self) -> None:
        self.since = 0.0
        """From when nothing has been missed."""
        self.earlier: dict[Key, list[Point]] = {}
        """What the history says of each server's time before that."""
        self._points: dict[Key, deque[Point]] = {}
        self._totals: dict[str, tuple[int, int]] = {}
        self._latest = (0.0, 0)

    def seen(self, key: Key, until: float) -> list[Point]:
        """A point holds until the next."""
        return [point for point in self._points.get(key, ()) if point.time <= until]

    def add(self, status: Status) -> None:
        time, supervisor = self._latest
        if abs(status.time - time) > LONGEST_GAP or supervisor != status.supervisor.pid:
            self.since, self.earlier, self._points, self._totals = status.time, {}, {}, {}
        self._latest = (status.time, status.supervisor.pid)
        before, self._points = self._points, {}
        totals, self._totals = self._totals, {}
        second = int(status.time)

        def note(key: Key, point: Point) -> None:
            points = self._points[key] = before.get(key) or deque([point])
            if _is_news(point, points[-1]):
                points.append(point)
                while points[1].time < point.time - SPAN:
                    points.popleft()

        for server in status.servers:
            processes = server_processes(server)
            now = self._totals[server.name] = server.traffic.calls, server.traffic.errors
            calls, errors = totals.get(server.name, now)
            news = max(now[0] - calls, 0), max(now[1] - errors, 0)
            note(server.name, point_of(status.time, processes, *news))
            for process in processes:
                size, fds = process.size or 0, process.fds.open or 0
                note(process.pid, Point(second, size, fds, 0, 1, 0, 0))

    def begin_with(self, trends: dict[str, Trend], until: float) -> None:
        """Each trend covers `SPAN`."""
        for name, trend in trends.items():
            step = SPAN / len(trend.fds)
            points = self.earlier[name] = []
            for index, (size, fds) in enumerate(zip(trend.footprint, trend.fds, strict=True)):
                point = Point(int(until - SPAN + index * step), int(size), int(fds), 0, 0, 0, 0)
                if point.time < self.since and (not points or _is_news(point, points[-1])):
                    points.append(point)


def server_processes(server: Server) -> list[Process]:
    return [process for generation in server.generations for process in generation.processes]


def point_of(time: float, processes: Sequence[Process], calls: int = 0, errors: int = 0) -> Point:
    size = fds = 0
    cpu = 0.0
    for process in processes:
        size += process.size or 0
        fds += process.fds.open or 0
        cpu += process.cpu or 0
    return Point(int(time), size, fds, cpu, len(processes), calls, errors)


def _is_news(point: Point, last: Point) -> bool:
    """What is too small to be drawn is left out, so that a server at rest is one point."""
    return bool(
        point.calls
        or point.fds != last.fds
        or abs(point.footprint - last.footprint) > MEMORY_STEP * last.footprint
        or abs(point.cpu - last.cpu) >= CPU_STEP
        or (last.cpu and not point.cpu)
    )
