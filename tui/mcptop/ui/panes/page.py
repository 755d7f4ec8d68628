"""The shape of what a pane shows."""

from collections.abc import Hashable, Sequence

from msgspec import Struct

from mcptop.ui.draw.line import Line, Style, wrap


class Page(Struct, frozen=True):
    body: Sequence[Line] = ()
    head: Sequence[Line] = ()
    """Stays in place while the body scrolls."""
    from_end: bool = False
    """The newest is last, so that is where reading starts."""
    keys: Sequence[Hashable] = ()
    """Makes rows selectable: what each line of the body stands for, or None for mere text."""


def note(text: str, width: int) -> Page:
    return Page(wrap(text, width, Style.MUTED))
