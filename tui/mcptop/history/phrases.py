"""Words the times and figures that both the report and the history's commands print."""

import time
from collections.abc import Iterable, Sequence

from mcptop.history.figures import PastEvent, ServerHistory

NOTHING = "-"
NOTHING_YET = "Nothing is recorded yet. History begins when a client uses a supervised server."


def no_figure(server: ServerHistory) -> str:
    """Says why a server has no peak. A generation can end before it is first measured."""
    return "not measured" if server.generations or server.host else "did not run"


def clock(moment: float) -> str:
    """Returns a Unix time as a local date and time, such as `Mar 04 14:05`."""
    return time.strftime("%b %d %H:%M", time.localtime(max(moment, 0)))


def grouped(events: Iterable[PastEvent], *, by_message: bool = True) -> list[list[PastEvent]]:
    """Groups the events by server and message, and orders the groups by their latest event."""
    groups: dict[tuple[str | None, str], list[PastEvent]] = {}
    for event in events:
        groups.setdefault((event.server, event.message if by_message else ""), []).append(event)
    return sorted(groups.values(), key=lambda same: same[-1].time)


def when(same: Sequence[PastEvent]) -> str:
    """Says how often and when a group of events happened, such as `3 times from ... to ...`."""
    first, last = clock(same[0].time), clock(same[-1].time)
    if len(same) == 1:
        return f"at {last}"
    return f"{len(same):,} times " + (f"at {last}" if first == last else f"from {first} to {last}")
