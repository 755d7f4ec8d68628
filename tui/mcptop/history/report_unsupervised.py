"""Writes the report's lines on unsupervised servers, which hosts ran without mcptop.

A host is a program that launches MCP servers itself, such as an editor.

Their figures come from the guard, the census of the machine that the supervisor repeats unattended.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from mcptop.control.history_messages import Point
from mcptop.control.machine import NO_HOST
from mcptop.control.status import EventKind
from mcptop.history.figures import PastEvent, ServerHistory
from mcptop.history.markdown import holder, quoted, table
from mcptop.history.phrases import NOTHING, clock, grouped, no_figure, when
from mcptop.units import count, format_bytes

MAX_ITEMS, MAX_ROWS = 16, 40
NOTABLE_GROWTH, LEAST_BYTES = 2, 100_000_000
"""A server is reported as grown if its memory per copy rose by this factor and this many bytes.

The bar is high because mcptop did not see the calls, and opening a browser is no leak.
"""


class Unsupervised:
    """Yields the unsupervised servers' lines for each section of the report."""

    def __init__(self, servers: Iterable[ServerHistory], events: Sequence[PastEvent]) -> None:
        self.servers = sorted(servers, key=lambda server: -(server.peak_footprint or 0))
        self._findings = [event for event in events if event.kind == EventKind.FINDING]
        self._reaped = [event for event in events if event.kind == EventKind.REAPED]

    def growth(self) -> Iterator[str]:
        lines = list(filter(None, map(_growth, self.servers)))
        yield from lines[:MAX_ITEMS]
        if more := len(lines[MAX_ITEMS:]):
            yield f"- And {count(more, 'smaller one')} outside mcptop."

    def findings(self) -> Iterator[str]:
        for word, groups in (
            ("Found", grouped(self._findings)),
            # Each reaping names its own pids, so no two have the same message.
            ("Reaped", grouped(self._reaped, by_message=False)),
        ):
            for group in groups[-MAX_ITEMS:]:
                subject = f" {quoted(group[-1].server)}" if group[-1].server else ""
                last = ", the last" if len({event.message for event in group}) > 1 else ""
                yield f"- {word}{subject} {when(group)}{last}: {quoted(group[-1].message)}"
            if more := len(groups[:-MAX_ITEMS]):
                yield f"- {word} {more:,} more before those."

    def costs(self) -> Iterator[str]:
        rows = [
            (
                quoted(server.name),
                format_bytes(server.peak_footprint) if server.peak_footprint else no_figure(server),
                f"{server.peak_copies:,}",
                f"{server.peak_leaked:,}" if server.peak_leaked else NOTHING,
                _holder(server),
            )
            for server in self.servers[:MAX_ROWS]
        ]
        if rows:
            yield from table(("server", "peak memory", "copies", "leaked", "held by"), rows)
        if more := len(self.servers[MAX_ROWS:]):
            yield from ("", f"And {count(more, 'smaller one')}, which `mcptop history` lists.")

    def advice(self) -> Iterator[str]:
        if self._findings or any(server.peak_leaked for server in self.servers):
            yield "- `mcptop doctor` shows what is still wrong outside mcptop, and what to end."
        if self.servers:
            from mcptop.config.adopt.save import adoption_times

            if adoption_times():
                yield "- Restart any client that was open before the servers were adopted."
            else:
                yield "- After `mcptop adopt`, the copies that nobody calls sleep."


def session_costs(sessions: Iterable[ServerHistory]) -> Iterator[str]:
    """Yields a table of the largest agent sessions, each with all that its host had started."""
    largest = sorted(sessions, key=lambda session: -(session.peak_footprint or 0))[:MAX_ROWS]
    rows = [(_holder(each), format_bytes(each.peak_footprint or 0)) for each in largest]
    if rows:
        yield from table(("session", "peak memory"), rows)


def _growth(server: ServerHistory) -> str | None:
    """Returns a line on how a server grew from first seen to its largest, or None if it did not."""
    points = [point for point in server.points if point.copies]
    first = replace(points[0], copies=server.first_copies, footprint=server.first_footprint or 0)
    top = max(points, key=lambda point: (point.copies or 0, point.footprint))
    held = "with no host" if server.host == NO_HOST else f"held by {_holder(server)}"
    subject = f"- {quoted(server.name)}, {held},"
    if server.peak_leaked:
        leaked = f" Up to {server.peak_leaked:,} at once looked leaked."
    else:
        leaked, top = "", max(points, key=_bytes_per_copy)
        before = _bytes_per_copy(first)
        notable = max(NOTABLE_GROWTH * before, before + LEAST_BYTES)
        if not first.footprint or _bytes_per_copy(top) < notable:
            return None
    verb = "had" if leaked and top.copies == first.copies else f"went from {_size(first)} to"
    return f"{subject} {verb} {_size(top)} by {clock(top.time)}.{leaked}"


def _holder(server: ServerHistory) -> str:
    return NO_HOST if server.host == NO_HOST else holder(server.host, server.cwd)


def _bytes_per_copy(point: Point) -> float:
    return point.footprint / (point.copies or 1)


def _size(point: Point) -> str:
    copies = count(point.copies or 0, "copy", "copies")
    return f"{copies} ({format_bytes(point.footprint)})" if point.footprint else copies
