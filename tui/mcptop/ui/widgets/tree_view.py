"""The upper box: the strip of tabs, and the rows of the open tab.

Each tab has an `Outline`, which holds its rows, cursor, folds, filter and sort. This widget builds
the outline's nodes from the readings, and draws the rows that are in view.
"""

from msgspec.structs import replace
from textual import events
from textual.geometry import Size
from textual.message import Message

from mcptop.control.sessions import with_wrapped, wrapped_of
from mcptop.ui.draw.columns import Columns, Sort
from mcptop.ui.draw.frame import DASH, MARGINS, boxed, rule, thumb_lines
from mcptop.ui.draw.line import GAP, Line, Span, Style, joined, width_of
from mcptop.ui.feed import Readings
from mcptop.ui.preferences import PreferenceFile
from mcptop.ui.tab import Tab
from mcptop.ui.tree import empty
from mcptop.ui.tree.copies import CopiesNode, MemberNode
from mcptop.ui.tree.events import event_list
from mcptop.ui.tree.machine import HostNode, machine_tree
from mcptop.ui.tree.outline import Heading, Node, Outline, Row
from mcptop.ui.tree.servers import ServerNode, server_tree
from mcptop.ui.tree.sessions import ClosedSessionNode, LeftoverNode
from mcptop.ui.widgets.line_view import LineView
from mcptop.units import count

SORTED = (ServerNode, HostNode, ClosedSessionNode, MemberNode)
"""Only these kinds of node follow the sort, so only these are reversed."""
LEAST_HEIGHT, SPARE_LINES = 5, 3
MARK = Span("◆", Style.WARN)


class TreeView(LineView):
    class Changed(Message):
        """Tells the screen that the mouse or a resize has moved the cursor or the rows."""

    def __init__(self, readings: Readings, tab: Tab, preferences: PreferenceFile) -> None:
        super().__init__()
        self.tab = tab
        self.outlines = {tab: Outline(follows_top=tab == Tab.EVENTS) for tab in Tab}
        self._preferences = preferences
        for each, outline in self.outlines.items():
            sort, is_reversed = preferences.current.sorts.get(each.value, (Sort.TROUBLE, False))
            outline.set_order(sort, SORTED if is_reversed else ())
        self.readings = readings
        self._room = Size(0, 0)
        self._share: int | None = None
        self._fitted = 0
        self._built_from: tuple[object, ...] = ()
        self._columns: Columns | None = None
        self._in_view: list[Row] = []

    @property
    def outline(self) -> Outline:
        return self.outlines[self.tab]

    @property
    def marked(self) -> list[ServerNode]:
        """Returns the marked servers, which only the Servers tab has."""
        return self.outline.marked(ServerNode)

    def open_tab(self, tab: Tab) -> None:
        self.tab = tab

    def set_readings(self, readings: Readings) -> None:
        self.readings = readings

    def search(self, text: str) -> None:
        """Filters the rows. On the Machine tab the first match is selected, and not its host."""
        outline = self.outline
        outline.search(text)
        if text and self.tab == Tab.MACHINE:
            outline.select_first(lambda node: outline.row_filter.matches(node.search_text()))

    def reverse(self) -> None:
        self._set_order(self.outline.sort, not self.outline.reversed)

    def sort_by(self, sort: Sort) -> None:
        """Sorts by a column. Choosing the current column again reverses the order."""
        self._set_order(sort, sort == self.outline.sort and not self.outline.reversed)

    def _set_order(self, sort: Sort, is_reversed: bool) -> None:
        self.outline.set_order(sort, SORTED if is_reversed else ())
        sorts = self._preferences.current.sorts | {self.tab.value: (sort, is_reversed)}
        self._preferences.update(sorts=sorts)

    def fit_within(self, share: int | None, most: int) -> bool:
        """True if the box is now sized to its rows, with at most `most` lines.

        Rows unfold by themselves into `share` lines. With None, or with no rows, the stylesheet
        decides the height. The box shrinks late, so that the panes below do not jump.
        """
        self._share = share
        self.build()
        outline = self.outline
        if share is None or not (outline.rows or outline.filter):
            self._fitted = 0
        else:
            needed = max(len(outline.rows) + 1, LEAST_HEIGHT)
            keeps = outline.filter or needed + SPARE_LINES >= self._fitted
            self._fitted = min(max(needed, self._fitted) if keeps else needed, most)
        height = self.styles.inline.height
        if (height.value if height else 0) != self._fitted:
            self.styles.height = self._fitted or None
        return bool(self._fitted)

    def build(self) -> None:
        """Rebuilds the open tab's nodes if the data, the sort or the size has changed."""
        readings, outline, sort = self.readings, self.outline, self.outline.sort
        # The widget has no size before the first layout or behind a zoomed pane, but the cursor is
        # still needed then.
        self._room = self.size or self._room or self.app.size
        width, height = self._room.width - MARGINS, (self._share or self._room.height) - 1
        if not self.tab.has_rows:
            return
        source = {
            Tab.SERVERS: (readings.status, readings.stored),
            Tab.MACHINE: readings.machine,
            Tab.EVENTS: readings.events,
        }[self.tab]
        inputs = (source, sort, outline.reversed, width, height)
        if width <= 0 or inputs == self._built_from:
            return
        self._built_from = inputs
        if self.tab == Tab.SERVERS:
            nodes, self._columns = server_tree(
                readings.status, width, sort, readings.samples, readings.stored
            )
        elif self.tab == Tab.EVENTS:
            nodes, self._columns = event_list(readings.events, width)
        elif readings.machine:
            instances = (each for server in readings.status.servers for each in server.instances)
            clients = {client.pid for each in instances for client in each.clients if client.pid}
            wrapped = wrapped_of(readings.status.servers)
            sessions = with_wrapped(readings.machine.sessions, wrapped)
            machine = replace(readings.machine, sessions=sessions)
            nodes, self._columns = machine_tree(machine, width, height, sort, clients)
        else:
            nodes = []
        was_empty = not outline.rows
        outline.show(nodes, height)
        if was_empty:
            outline.select_first(_needs_a_look)

    def draw(self, width: int, height: int) -> list[Line]:
        """Builds the rows, returns the lines in view, and records which rows those lines show."""
        self.build()
        outline, body_height = self.outline, height - 1
        lines = [rule("╭╮", self._tabs(), self._remarks(), width)]
        self._in_view = []
        if outline.selected and self._columns:
            self._in_view = outline.in_view(body_height)
            thumb = thumb_lines(outline.top, body_height, len(outline.rows))
            chosen = outline.selected.node
            for y, row in enumerate(self._in_view):
                line = self._line(row, self._columns)
                framed = boxed(line, width, selected=row.node is chosen, thumb=y in thumb)
                if row.parent is None and row.node.key in outline.marks:
                    framed[0] = MARK
                lines.append(framed)
        elif self.tab.has_rows:
            words = self._empty(min(width - 2 * MARGINS, 66))
            margin = Span(" " * max((width - MARGINS - max(map(width_of, words))) // 2, 0))
            lines += [boxed([], width)] * ((body_height - len(words)) * 2 // 5)
            lines += [boxed([margin, *line], width) for line in words]
        return lines + [boxed([], width)] * (height - len(lines))

    async def clicked(self, event: events.Click, action: str) -> None:
        if 0 < event.y <= len(self._in_view) and self._in_view[event.y - 1].node.selectable:
            self.outline.select(self.outline.top + event.y - 1)
            action = action or ("toggle_fold" if event.chain == 2 else "")
            self.post_message(self.Changed())
        await super().clicked(event, action)

    def on_resize(self) -> None:
        self.post_message(self.Changed())

    def scrolled(self, event: events.MouseEvent, lines: int) -> None:
        self.outline.move(lines)
        self.post_message(self.Changed())

    def _line(self, row: Row, columns: Columns) -> Line:
        line = row.line(columns)
        if self.outline.reversed and isinstance(row.node, Heading):
            return [Span(span.text.replace("▾", "▴"), span.style, span.action) for span in line]
        return line

    def _tabs(self) -> Line:
        counts = []
        if machine := self.readings.machine:
            counts += [str(len(machine.findings))] if machine.findings else []
            # The filter and the marks need this room on the edge.
            if machine.leftovers and not (self.outline.filter or self.marked):
                counts.append(count(len(machine.leftovers), "leftover"))
        tabs = []
        for number, tab in enumerate(Tab, 1):
            action = f"open_tab('{tab}')"
            tally = f"({' + '.join(counts)}) " if tab == Tab.MACHINE and counts else ""
            if tab == self.tab:
                tabs.append([Span(f" {number} {tab} {tally}", Style.CHIP, action)])
            else:
                parts = (f" {number} ", Style.KEY), (f"{tab} ", Style.PLAIN), (tally, Style.WARN)
                tabs.append([Span(text, style, action) for text, style in parts])
        return joined(tabs, DASH)

    def _remarks(self) -> Line:
        """Returns the marks, the filter and the sort order, for the right end of the top edge."""
        outline = self.outline
        search = [Span("/", Style.KEY), Span(outline.filter, Style.WARN)] if outline.filter else []
        if outline.row_filter.is_only_text:
            search.append(Span(" as text", Style.MUTED))
        marks = [MARK, Span(f" {len(self.marked)} marked", Style.WARN)] if self.marked else []
        order = [Span("by", Style.MUTED), GAP, Span(outline.sort, Style.PLAIN, "cycle_sort(1)")]
        if outline.reversed:
            order.append(Span(", reversed", Style.PLAIN, "reverse_sort"))
        has_order = outline.rows and self.tab != Tab.EVENTS and not marks
        return joined([marks, search, order if has_order else []])

    def _empty(self, width: int) -> list[Line]:
        """Returns the explanation that stands in a tab with no rows."""
        readings = self.readings
        if self.outline.filter:
            return empty.no_match(self.outline.filter)
        if self.tab == Tab.SERVERS:
            if readings.is_past:
                return [[Span("No server had run in the hours before this moment.", Style.MUTED)]]
            if readings.status.supervisor.has_past:
                return empty.none_in_use()
            return empty.no_servers(readings.status.supervisor.config, width)
        if self.tab == Tab.MACHINE:
            return empty.no_hosts(readings.machine, readings.scan_problem, width)
        return empty.no_events()


def _needs_a_look(node: Node) -> bool:
    return isinstance(node, LeftoverNode) or (isinstance(node, CopiesNode) and bool(node.findings))
