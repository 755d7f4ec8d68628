"""A text field on the bottom edge of the screen, used for the filter and by the panes."""

from collections.abc import Callable

from textual import events
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Input

from mcptop.ui.panes.view import TextRequest
from mcptop.ui.widgets.key_bar import FIELD_WIDTH

MAX_LENGTH = 500
EDITS = {each.key: each.action for each in Binding.make_bindings(Input.BINDINGS)}


class Prompt:
    """Wraps a Textual `Input` that never takes the focus. The screen passes keys in, in order."""

    def __init__(self, screen: Screen[None], redraw: Callable[[], None]) -> None:
        self.is_open = False
        self.request: TextRequest
        self._redraw = redraw
        self._field = field = Input(select_on_focus=False)
        field.can_focus = field.cursor_blink = False
        field.styles.width = FIELD_WIDTH
        self._mounted = screen.mount(field)

    def open(self, request: TextRequest) -> None:
        """Shows an empty field."""
        self.request = request
        self._field.value = ""
        self._field.styles.offset = (len(request.label) + 3, 0)
        self._show(True)

    async def take(self, event: events.Key | events.Paste) -> None:
        """Applies a key press or a paste to the field."""
        await self._mounted
        field, before = self._field, self._field.value
        if isinstance(event, events.Paste):
            self._insert(" ".join(event.text.split()))
        elif event.key in ("enter", "escape"):
            self.request.done(event.key == "enter")
            self._show(False)
        elif event.is_printable and event.character:
            self._insert(event.character)
        elif event.key in EDITS:
            await field.run_action(EDITS[event.key])
        if field.value != before:
            self.request.typed(field.value)
            self._redraw()

    def _insert(self, text: str) -> None:
        room = MAX_LENGTH - len(self._field.value)
        self._field.replace("".join(filter(str.isprintable, text[:room])), *self._field.selection)

    def _show(self, is_open: bool) -> None:
        self.is_open = self._field.display = self._field.has_focus = is_open
        self._redraw()
