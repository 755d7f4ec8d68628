"""A modal box over the screen, which shows the help or asks before a command is sent."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from mcptop.ui.commands import Question
from mcptop.ui.draw.frame import MARGINS, boxed, key_hint, rule, thumb_lines
from mcptop.ui.draw.line import GAP, WIDE_GAP, Line, Span, Style, joined, wrap
from mcptop.ui.widgets.line_view import LineView

WIDTH = 76
SCROLL_KEYS = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -10, "pagedown": 10}


class DialogBox(LineView):
    """A frame around a title, a list that scrolls, and notes that always stay in view."""

    def __init__(
        self,
        title: Span,
        items: Sequence[Line],
        notes: list[Line],
        keys: Line,
        chosen: int | None = None,
    ) -> None:
        super().__init__()
        self._heading, self._items, self._notes, self._keys = title, items, notes, keys
        self._top = 0
        self.chosen = chosen
        """The index of the item under the cursor, or None if the list offers no choice."""
        self.styles.width = WIDTH
        self.styles.height = len(items) + len(notes) + 2

    def move(self, lines: int) -> None:
        if self.chosen is None:
            self._top += lines
        else:
            self.chosen = max(0, min(self.chosen + lines, len(self._items) - 1))
        self.repaint()

    def draw(self, width: int, height: int) -> list[Line]:
        """Returns the dialog's lines, after scrolling so that the chosen item is among them."""
        page_size, total = max(height - 2 - len(self._notes), 1), len(self._items)
        if self.chosen is not None:
            self._top = min(max(self._top, self.chosen - page_size + 1), self.chosen)
        self._top = top = max(0, min(self._top, total - page_size))
        thumb = thumb_lines(top, page_size, total)
        place = [Span(f"↑↓ {top + 1}–{top + page_size} of {total:,}", Style.MUTED)] if thumb else []
        items = self._items[top : top + page_size]
        lines = [
            rule("╭╮", [GAP, self._heading, GAP], place, width),
            *(
                boxed(line, width, thumb=y in thumb, selected=top + y == self.chosen)
                for y, line in enumerate(items)
            ),
            *(boxed(line, width) for line in self._notes),
            rule("╰╯", [GAP, *self._keys, GAP], [], width),
        ]
        # The frame takes the title's style, to stand out from the boxes behind the dialog.
        edge = self._heading.style
        return [
            [Span(s.text, edge) if s.style == Style.FAINT else s for s in line] for line in lines
        ]

    async def clicked(self, event: events.Click, action: str) -> None:
        index = self._top + event.y - 1
        in_list = 0 < event.y < len(self.lines) - 1 - len(self._notes)
        if self.chosen is not None and in_list:
            event.stop()
            self.move(index - self.chosen)
        elif action:
            event.stop()
            await super().clicked(event, action)

    def scrolled(self, event: events.MouseEvent, lines: int) -> None:
        self.move(lines)


class Dialog(ModalScreen[bool]):
    """Shows a box, and answers True for `y`. A click or any key that does not scroll is False."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "close(True)")]

    def __init__(self, box: DialogBox) -> None:
        super().__init__()
        self._box = box
        self.closed_by: str | None = None
        """The key that declined the dialog, if a key did."""

    @classmethod
    def asking(cls, question: Question) -> "Dialog":
        paragraphs = (wrap(note, WIDTH - MARGINS, Style.MUTED) for note in question.notes)
        notes = [line for lines in paragraphs for line in lines]
        refusal = "go back" if "cancel" in question.verb else "cancel"
        keys = [key_hint("y", question.verb, "close(True)"), key_hint("any other key", refusal)]
        if question.choice is not None:
            keys.insert(0, key_hint("↑↓", "choose"))
        title = Span(question.title, Style.ALARM)
        hints = joined(keys, WIDE_GAP)
        return cls(DialogBox(title, question.items, [[], *notes], hints, question.choice))

    @property
    def chosen(self) -> int | None:
        return self._box.chosen

    def compose(self) -> ComposeResult:
        yield self._box

    def on_key(self, event: events.Key) -> None:
        if event.key == "y":
            return
        event.stop()
        if event.key in SCROLL_KEYS:
            self._box.move(SCROLL_KEYS[event.key])
        else:
            self.closed_by = event.key
            self.action_close(False)

    def on_click(self) -> None:
        self.action_close(False)

    def action_close(self, accepted: bool) -> None:
        if self.is_active:
            self.dismiss(accepted)
