"""The rows of the Events tab, which lists the supervisor's events with the newest first."""

from collections.abc import Sequence

from mcptop.control.status import Event
from mcptop.ui.draw.badges import badge, dated
from mcptop.ui.draw.columns import Columns
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit
from mcptop.ui.draw.timeline import DEFAULT_WINDOW
from mcptop.ui.tree.outline import Heading, Node

KIND_WIDTH = 11


def event_list(events: Sequence[Event], width: int) -> tuple[list[Node], Columns]:
    columns = Columns(width, 0, 0, DEFAULT_WINDOW, traffic=False)
    if not events:
        return [], columns
    longest = max(len(event.server or "") for event in events)
    name_width = min(max(longest + 4, 8), max(width // 5, 16))
    titles = f"{'TIME':<17}{'EVENT':<{KIND_WIDTH}}{'SERVER':<{name_width}} MESSAGE"
    nodes = [EventNode(event, name_width) for event in reversed(events)]
    return [Heading([Span(titles, Style.MUTED)]), *nodes], columns


class EventNode(Node):
    def __init__(self, event: Event, name_width: int) -> None:
        self.key = event.seq
        self.event = event
        self._name_width = name_width

    def search_text(self) -> str:
        return f"{self.event.kind} {self.event.server or ''} {self.event.message}"

    def line(self, indent: Span, columns: Columns) -> Line:
        event = self.event
        number = "" if event.generation is None else f" #{event.generation}"
        name = [Span(event.server or "", Style.STRONG), Span(number, Style.ACCENT)]
        return [
            Span(f"{dated(event.time)}  ", Style.MUTED),
            *fit([badge(event.kind)], KIND_WIDTH),
            *fit(name, self._name_width),
            GAP,
            Span(event.message),
        ]
