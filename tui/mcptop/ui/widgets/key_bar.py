"""The bottom edge: the keys that apply now or the prompt, and any notice above them."""

from textual.timer import Timer

from mcptop.control.status import ServerState
from mcptop.ui.draw.frame import MARGINS, SIDE, key_hint, rule
from mcptop.ui.draw.glyphs import enter_key
from mcptop.ui.draw.line import (
    GAP,
    WIDE_GAP,
    Backdrop,
    Line,
    Span,
    Style,
    fit,
    joined,
    tinted,
    width_of,
    wrap,
)
from mcptop.ui.tab import Tab
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.processes import ProcessNode
from mcptop.ui.tree.servers import ServerNode
from mcptop.ui.widgets.line_view import LineView
from mcptop.ui.widgets.tree_view import TreeView

ALWAYS = joined([key_hint("?", "help", "help"), key_hint("q", "quit", "app.quit")], WIDE_GAP)
PAST_HINTS = [
    key_hint(", .", "earlier, later", "step(-1)"),
    key_hint("{ }", "crashes", "jump(-1)"),
    key_hint("N", "now", "now"),
]
FIELD_WIDTH = 40
DONE_SHOWN, FAILURE_SHOWN = 5.0, 10.0
"""A notice stays for this many seconds, after a success and after anything else."""
NOTICE_LINES = 4
STEADY_COMMANDS = 3
"""The first commands, `x`, `c` and `p`, keep their place whichever pane is open."""
NOTICES = {
    Style.GOOD: ("✓", Backdrop.GOOD),
    Style.WARN: ("▲", Backdrop.WARN),
    Style.BAD: ("✖", Backdrop.BAD),
}


class KeyBar(LineView):
    def __init__(self, read_only: bool) -> None:
        super().__init__()
        self._hints: list[Line] = []
        self._typing = False
        self.read_only = read_only
        self._notice: Span | None = None
        self._question: Span | None = None
        self._timer: Timer | None = None

    def say(self, text: str, style: Style) -> None:
        """Shows a notice for a few seconds, on lines of its own so that nothing is covered."""
        self._notice = Span(text, style)
        if self._timer:
            self._timer.stop()
        seconds = DONE_SHOWN if style == Style.GOOD else FAILURE_SHOWN
        self._timer = self.set_timer(seconds, self.clear_notice)
        self.repaint()

    def clear_notice(self) -> None:
        self._notice = None
        self.repaint()

    def show_keys(
        self, tree: TreeView, zoomed: bool, busy: list[str], pane_hints: list[Line]
    ) -> None:
        """Shows the commands under way and the useful keys. The last hints go first if narrow."""
        tab, row, readings = tree.tab, tree.outline.selected, tree.readings
        hints = [[Span(f"◐ {doing}…", Style.INFO)] for doing in busy]
        commands = [] if self.read_only else _commands(tab, row, tree.marked)
        if readings.is_past:
            commands = PAST_HINTS
        elif tab != Tab.MACHINE and not zoomed:
            commands += [key_hint("{", "crashes", "jump(-1)")] if readings.crashes else []
        hints += [*commands[:STEADY_COMMANDS], *pane_hints]
        if zoomed:
            hints.append(key_hint("↑↓", "scroll"))
            if tab.has_rows:
                hints.append(key_hint("[ ]", "pane", "cycle_pane(1)"))
            hints += commands[STEADY_COMMANDS:]
        else:
            hints += commands[STEADY_COMMANDS:]
            if row and tab != Tab.MACHINE:
                hints += [key_hint("l", "log", "stderr"), key_hint("E", "report", "export")]
            hints.append(key_hint("/", "filter", "start_filter"))
            if row and tab == Tab.SERVERS and not (self.read_only or readings.is_past):
                hints.append(key_hint("M", "mark", "mark"))
            if row and tab != Tab.EVENTS:
                hints += [
                    key_hint("space", "fold", "toggle_fold"),
                    key_hint("<>", "sort", "cycle_sort(1)"),
                ]
            if not readings.is_past:
                hints.append(key_hint(",", "past", "step(-1)"))
            hints.append(key_hint("Z", "freeze", "freeze"))
        hints.append(key_hint("tab", "next tab", "cycle_tab(1)"))
        self._hints, self._typing, self._question = hints, False, None
        self.repaint()

    def show_filter(self, text: str, question: str = "") -> None:
        """Shows the prompt's label, and leaves a gap over which the prompt's field is laid."""
        typed = [Span(text, Style.KEY), Span(" " * FIELD_WIDTH)]
        yes, no = ("save", "cancel") if question else ("keep", "clear")
        self._hints = [typed, key_hint(enter_key(), yes), key_hint("esc", no)]
        self._question = Span(question, Style.WARN) if question else None
        self._typing = True
        self.repaint()

    def draw(self, width: int, height: int) -> list[Line]:
        """Returns the lines, and resizes the widget to fit them, which changes the layout."""
        always = [] if self._typing else ALWAYS
        hints = list(self._hints)
        hints_width = width - MARGINS - width_of(always) - 5
        while len(hints) > 1 and width_of(joined(hints, WIDE_GAP)) > hints_width:
            hints.pop()
        lines = self._notice_lines(width)
        lines.append(rule("╰╯", [GAP, *joined(hints, WIDE_GAP), GAP], always, width))
        if len(lines) != height:
            self.styles.height = len(lines)
        return lines

    def _notice_lines(self, width: int) -> list[Line]:
        if (notice := self._question or self._notice) is None:
            return []
        glyph, backdrop = NOTICES.get(notice.style, NOTICES[Style.WARN])
        words = wrap(notice.text, width - MARGINS - 2)[:NOTICE_LINES]
        marks = [Span(f" {glyph} ", notice.style), *[Span("   ")] * len(words)]
        return [
            [SIDE, *tinted(fit([mark, *line], width - 2), backdrop), SIDE]
            for mark, line in zip(marks, words, strict=False)
        ]


def _commands(tab: Tab, row: Row | None, marked: list[ServerNode]) -> list[Line]:
    """Returns the hints for `x`, `c` and `p`, and for each other command that suits this row."""
    if row and tab == Tab.MACHINE:
        return [key_hint("x", "reap", "kill(False)"), key_hint("X", "reap all", "kill(True)")]
    node = row.within(ServerNode) if row else None
    if not (targets := marked or ([node] if node else [])):
        return []
    is_pinned = all(each.server.state == ServerState.PINNED for each in targets)
    offers = (
        (key_hint("x", "kill", "kill(False)"), True),
        (key_hint("c", "reset", "verb('reset')"), True),
        (key_hint("p", "unpin" if is_pinned else "pin", "pin"), True),
        (key_hint("esc", "unmark", "back"), marked),
        (key_hint("S", "signal", "signal"), row and row.within(ProcessNode)),
        (key_hint("C", "cancel call", "cancel"), node and node.server.traffic.in_flight),
        (key_hint("r", "restart", "restart"), not is_pinned),
    )
    return [hint for hint, applies in offers if applies]
