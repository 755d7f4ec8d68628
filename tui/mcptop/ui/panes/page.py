"""The content of a pane, before it is scrolled and framed."""

from collections.abc import Hashable, Sequence

from msgspec import Struct

from mcptop.ui.draw.line import Line, Style, wrap


class Page(Struct, frozen=True):
    body: Sequence[Line] = ()
    head: Sequence[Line] = ()
    """These lines stay at the top while the body scrolls."""
    from_end: bool = False
    """True if the pane opens scrolled to the end, where the newest lines are."""
    keys: Sequence[Hashable] = ()
    """For a page with a cursor: a key for each line of the body, or None if not selectable."""


def note(text: str, width: int) -> Page:
    """Returns a page that has only one muted paragraph."""
    return Page(wrap(text, width, Style.MUTED))
