"""The line of guidance that `mcptop demo` shows above the rows."""

from collections.abc import Callable

from msgspec import Struct

from mcptop.control.status import Status


class Hint(Struct, frozen=True):
    """A hint's text, and the server, tab and pane that the text is about.

    Until the user presses a key or clicks, the screen moves to the subject of each new hint.
    """

    text: str
    server: str | None = None
    tab: str | None = None
    pane: str | None = None
    """The hotkey of the pane to open."""


HintSource = Callable[[Status], Hint]
