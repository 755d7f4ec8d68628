"""The panes that there are, and the shape of what one shows."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from mcptop.ui.draw.line import Ink, Line, wrap


class Pane(StrEnum):
    TIMELINE = "Timeline"
    STDERR = "Stderr"
    FDS = "Fds"
    CALLS = "Calls"
    EVIDENCE = "Evidence"
    EVENT = "Event"

    @property
    def hotkey(self) -> str:
        """The letter of its name that opens it: `c` is taken, by reset."""
        return "a" if self is Pane.CALLS else self[0].lower()


class Page(Struct, frozen=True):
    body: Sequence[Line] = ()
    head: Sequence[Line] = ()
    """Stays in place while the body scrolls."""
    from_end: bool = False
    """The newest is last, so that is where reading starts."""


def note(text: str, width: int) -> Page:
    return Page(wrap(text, width, Ink.MUTED))
