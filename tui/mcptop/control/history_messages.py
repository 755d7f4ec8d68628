"""What the history tells the app: a server's figures over time, and its tools."""

from collections.abc import Sequence

from msgspec import Struct

from mcptop.control.status import Cause

COUNTS = ("calls", "errors")


class Point(Struct, frozen=True, gc=False):
    """The highest figures of one step, its mean CPU and its calls. It holds until the next."""

    time: int
    footprint: int
    fds: int
    cpu: float
    processes: int
    calls: int
    errors: int
    copies: int | None = None
    """Only of a server that a host runs itself."""


class Mark(Struct, frozen=True):
    """The end of a generation that crashed or slept."""

    time: float
    cause: Cause
    generation: int


class Trend(Struct, frozen=True):
    """The highest figure in each equal part of a span, oldest first. 0: nothing ran."""

    footprint: tuple[float, ...]
    fds: tuple[float, ...]
    cpu: tuple[float, ...]


class Leaves(Struct, frozen=True):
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
    """What nearly all the fds that it leaves are, such as `socket`."""


class ServerTools(Struct, frozen=True, kw_only=True):
    name: str
    definition_bytes: int | None
    tools: list[Tool]
    incomplete: str | None = None
    """Why `tools` may lack some that the server lists."""


def columns(
    points: Sequence[Point], figure: str, since: float, now: float, width: int
) -> list[float]:
    """The sum of a count in each equal part of the period, or the highest of any other figure."""
    values, scale = [0.0] * width, width / (now - since)
    ends = [*(point.time for point in points[1:]), now]
    for point, end in zip(points, ends, strict=False):
        first = min(max(int((point.time - since) * scale), 0), width - 1)
        value = getattr(point, figure)
        if figure in COUNTS:
            values[first] += value
            continue
        # Just before its end. A whole second would leave holes between shorter parts.
        last = min(max(int((end - min(1, 0.5 / scale) - since) * scale), first), width - 1)
        for index in range(first, last + 1):
            values[index] = max(values[index], value)
    return values
