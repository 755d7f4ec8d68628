"""A box over the screen: the question before anything is ended, and the help."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from mcptop.ui.draw.frame import MARGINS, boxed, key_hint, rule, thumb_lines
from mcptop.ui.draw.line import GAP, Ink, Line, Span, wrap
from mcptop.ui.orders import Question
from mcptop.ui.widgets.line_view import LineView

WIDTH = 76
SCROLL_KEYS = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -10, "pagedown": 10}


class Sheet(LineView):
    """A title, a list that scrolls, and notes that always stay in view."""

    def __init__(self, title: Span, items: Sequence[Line], notes: list[Line], keys: Line) -> None:
        super().__init__()
        self._heading, self._items, self._notes, self._keys = title, items, notes, keys
        self._top = 0
        self.styles.width = WIDTH
        self.styles.height = len(items) + len(notes) + 2

    def move(self, lines: int) -> None:
        self._top += lines
        self.repaint()

    def draw(self, width: int, height: int) -> list[Line]:
        room, total = max(height - 2 - len(self._notes), 1), len(self._items)
        self._top = top = max(0, min(self._top, total - room))
        thumb = thumb_lines(top, room, total)
        place = [Span(f"↑↓ {top + 1}–{top + room} of {total:,}", Ink.MUTED)] if thumb else []
        items = self._items[top : top + room]
        lines = [
            rule("╭╮", [GAP, self._heading, GAP], place, width),
            *(boxed(line, width, thumb=y in thumb) for y, line in enumerate(items)),
            *(boxed(line, width) for line in self._notes),
            rule("╰╯", [GAP, *self._keys, GAP], [], width),
        ]
        # An edge in the title's ink stands out from the boxes behind it.
        edge = self._heading.ink
        return [[Span(s.text, edge) if s.ink == Ink.FAINT else s for s in line] for line in lines]

    def on_mouse_scroll_down(self) -> None:
        self.move(3)

    def on_mouse_scroll_up(self) -> None:
        self.move(-3)


class Dialog(ModalScreen[bool]):
    """True only for `y`. Any other key that does not scroll closes it, and so does a click."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "close(True)")]

    def __init__(self, sheet: Sheet) -> None:
        super().__init__()
        self._sheet = sheet

    @classmethod
    def asking(cls, question: Question) -> "Dialog":
        notes = [line for note in question.notes for line in wrap(note, WIDTH - MARGINS, Ink.MUTED)]
        keys = [*key_hint("y", question.verb), Span("  "), *key_hint("any other key", "cancel")]
        return cls(Sheet(Span(question.title, Ink.ALARM), question.items, [[], *notes], keys))

    def compose(self) -> ComposeResult:
        yield self._sheet

    def on_key(self, event: events.Key) -> None:
        if event.key == "y":
            return
        event.stop()
        if event.key in SCROLL_KEYS:
            self._sheet.move(SCROLL_KEYS[event.key])
        else:
            self.action_close(False)

    def on_click(self) -> None:
        self.action_close(False)

    def action_close(self, accepted: bool) -> None:
        if self.is_active:
            self.dismiss(accepted)
