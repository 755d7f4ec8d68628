"""Defines what the app is told from history.db: a server's figures over time, and its tools."""

from collections.abc import Sequence

from msgspec import Struct

from mcptop.control.status import Cause

COUNTS = ("calls", "errors")
"""These figures of a `Point` are summed over time. Every other figure is a level."""


class Point(Struct, frozen=True, gc=False):
    """Holds one step of time, with its highest levels, its mean CPU and its counts of calls and
    errors. The levels hold until the next point.
    """

    time: int
    footprint: int
    fds: int
    cpu: float
    processes: int
    calls: int
    errors: int
    copies: int | None = None
    """This is the number of running copies, given only for a server that a host runs itself."""


class Mark(Struct, frozen=True):
    """Describes the end of a generation that crashed or slept."""

    time: float
    cause: Cause
    generation: int


class Trend(Struct, frozen=True):
    """Holds the highest figures in each equal part of a period, oldest first.

    Zero means nothing ran.
    """

    footprint: tuple[float, ...]
    fds: tuple[float, ...]
    cpu: tuple[float, ...]


class Leaves(Struct, frozen=True):
    """Holds the resources that one call of a tool leaks. None means that no such leak was found."""

    fds: float | None = None
    memory: int | None = None
    processes: float | None = None

    @property
    def amounts(self) -> dict[str, float]:
        pairs = (("fds", self.fds), ("memory", self.memory), ("processes", self.processes))
        return {resource: amount for resource, amount in pairs if amount is not None}


class Tool(Struct, frozen=True, kw_only=True):
    name: str
    calls: int
    errors: int
    last_call: float | None
    latency_p50: float | None
    definition_bytes: int | None
    leaves: Leaves
    fd_type: str | None = None
    """This is the type, such as `socket`, of nearly all the fds that the tool leaks."""


class ServerTools(Struct, frozen=True, kw_only=True):
    name: str
    definition_bytes: int | None
    tools: list[Tool]
    incomplete: str | None = None
    """This is the reason why `tools` may lack some that the server lists."""


def columns(
    points: Sequence[Point], figure: str, since: float, now: float, width: int
) -> list[float]:
    """Divides the period from `since` to `now` into `width` parts, and returns a value for each.

    `figure` names a field of `Point`. A count is summed within each part, and a level gives its
    highest value.
    """
    values, scale = [0.0] * width, width / (now - since)
    ends = [*(point.time for point in points[1:]), now]
    for point, end in zip(points, ends, strict=False):
        first = min(max(int((point.time - since) * scale), 0), width - 1)
        value = getattr(point, figure)
        if figure in COUNTS:
            values[first] += value
            continue
        # A level fills every part up to just before its end. Stepping back a whole second would
        # leave holes when the parts are shorter than that.
        last = min(max(int((end - min(1, 0.5 / scale) - since) * scale), first), width - 1)
        values[first : last + 1] = [
            value if value > earlier else earlier for earlier in values[first : last + 1]
        ]
    return values
