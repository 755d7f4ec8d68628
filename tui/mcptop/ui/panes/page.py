"""The content of a pane, before it is scrolled and framed."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from msgspec import Struct

from mcptop.ui.draw.line import Line, Span, Style, flow, wrap


class Page(Struct, frozen=True):
    body: Sequence[Line] = ()
    head: Sequence[Line] = ()
    """These lines stay at the top while the body scrolls."""
    from_end: bool = False
    """True if the pane opens scrolled to the end, where the newest lines are."""
    keys: Sequence[Hashable] = ()
    """For a page with a cursor: a key for each line of the body, or None if not selectable."""


class Article(Struct, frozen=True):
    """The description of one crash, call or tool, which Enter opens over the whole screen."""

    title: Line
    lines: Callable[[int], list[Line]]
    """This returns the body for a given width."""
    remark: Line = []


def labelled(facts: Mapping[str, Line], width: int) -> list[Line]:
    """Returns each fact that is not empty beside its label, wrapped to `width`."""
    indent = max(map(len, facts)) + 2
    rows = (
        [Span(label.ljust(indent), Style.MUTED), *fact] for label, fact in facts.items() if fact
    )
    return [line for row in rows for line in flow(row, width, indent)]


def note(text: str, width: int) -> Page:
    """Returns a page that has only one muted paragraph."""
    return Page(wrap(text, width, Style.MUTED))
