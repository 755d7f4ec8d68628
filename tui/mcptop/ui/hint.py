"""The demo's line above the rows, and where the cursor has to be for it to make sense."""

from collections.abc import Callable

from msgspec import Struct

from mcptop.control.status import Status


class Hint(Struct, frozen=True):
    """Until the user presses a key, the screen moves to what each new tip is about."""

    text: str
    server: str | None = None
    tab: str | None = None
    pane: str | None = None
    """Its hotkey."""


HintSource = Callable[[Status], str | Hint]
