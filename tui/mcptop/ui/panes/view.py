"""The base class of the panes, each of which describes one aspect of the selected row.

A pane is not a Textual widget, because every widget costs time at every layout. The `DetailPane`
widget frames a pane and paints its lines. Most panes override only `page`, and get scrolling and a
cursor from this class. A pane that needs more control overrides `draw`. A pane that needs data
beyond the status overrides `follow`, which runs while the pane is in view and usually calls `poll`.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from textual.app import App

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.ui.draw.frame import thumb_lines
from mcptop.ui.draw.line import Line, Style
from mcptop.ui.feed import Feed, Readings
from mcptop.ui.panes.crash import crash_of
from mcptop.ui.panes.page import Article, Page
from mcptop.ui.panes.subject import origin
from mcptop.ui.tree.outline import Row

R = TypeVar("R", bound=messages.Reply)
Draw = Callable[[Row, Readings, int], Page]

SETTLE = 0.05
"""A pane waits this many seconds before it asks, so rows that the cursor passes cost nothing."""


class TextRequest(Struct, frozen=True):
    """Asks the user to type a line of text after `label`."""

    label: str
    typed: Callable[[str], None]
    """This gets the text after each edit."""
    done: Callable[[bool], None]
    """This gets True for Enter, or False for Esc."""
    question: str = ""
    """This is shown above the prompt."""

    @classmethod
    def search(cls, typed: Callable[[str], None]) -> "TextRequest":
        """Returns a request for a search, which Esc clears."""
        return cls("/", typed, lambda accepted: None if accepted else typed(""))


class PaneScreen(Protocol):
    """The services that the screen offers a pane."""

    feed: Feed
    frozen: bool

    @property
    def app(self) -> App[Any]: ...

    def redraw(self) -> None: ...

    def say(self, text: str, style: Style = Style.GOOD) -> None:
        """Shows a notice above the key bar. `style` is GOOD, WARN or BAD."""

    def ask(self, request: TextRequest) -> None:
        """Prompts for a line of text on the bottom edge."""

    def open_page(self, article: Article) -> None:
        """Shows the article over the whole screen, until the user goes back."""


class PaneKey(Struct, frozen=True):
    """A key that belongs to one pane."""

    key: str
    """The character typed, or Textual's name for the key."""
    label: str
    """The key's description in the key bar and the help."""
    run: Callable[[], None]
    in_bar: bool = True


class Drawn(Struct, frozen=True):
    """The lines of a pane that are in view."""

    lines: Sequence[Line]
    thumb: range = range(0)
    """The indexes of the lines that carry the scroll bar's thumb."""
    cursor: int | None = None
    """The index of the line that is shown as selected."""


class PaneView:
    readings: Readings

    def __init__(self, screen: PaneScreen) -> None:
        self.screen = screen
        self.row: Row | None = None
        self.server: str | None = None
        self.generation: int | None = None
        self.focused = False
        """True if the pane fills the screen. Its own keys then override the screen's keys."""
        self.selected: Hashable = None
        """The entry of `Page.keys` that is under the cursor, if the page has any."""
        self.problem: str | None = None
        """The reason why the supervisor refused the latest request of `poll`, if it did."""
        self.version = 0
        self._page = Page()
        self._top: int | None = None
        """The line that the user scrolled to, or None for the page's own starting place."""
        self._shown_top = self._last_top = 0
        self._has_moved = False

    @property
    def takes_enter(self) -> bool:
        """True unless Enter opens the selected crash, as it does until the pane's cursor moves."""
        return self.focused or self._has_moved or crash_of(self.row, self.readings) is None

    def page(self, row: Row, width: int) -> Page:
        """Returns the pane's whole content for the selected row."""
        return Page()

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        """Returns the keys that the pane takes, which may be more when the pane is `focused`."""
        return ()

    def remark(self) -> Line:
        """Returns a short note for the right end of the pane's top edge."""
        return []

    def follow_target(self) -> Hashable:
        """Returns the subject of `follow`. A new value restarts `follow`, and None stops it."""
        return self.server

    async def follow(self) -> None:
        """Keeps the pane's data current. The task is cancelled when the pane goes out of view."""

    def changed(self) -> None:
        """Marks the pane for drawing. Otherwise only new readings, a new row or a resize does."""
        self.version += 1

    async def poll(
        self,
        request: Callable[[], messages.Request],
        reply: type[R],
        take: Callable[[R], None],
        stamp: Callable[[], object],
        pause: float = 0.0,
    ) -> None:
        """Sends `request()` now, and again after each status at which `stamp()` has changed.

        `take` gets each reply that differs from the last. At least `pause` seconds pass between two
        requests, and none is repeated while the screen is frozen.
        """
        feed = self.screen.feed
        last: R | None = None
        answer: R | None
        await asyncio.sleep(SETTLE)
        while True:
            asked_at, problem = stamp(), None
            try:
                answer = await feed.client.ask(request(), reply)
            except NoSupervisor:
                # No stamp equals a new object, so the next status brings another try.
                answer, asked_at = last, object()
            except RefusedError as error:
                answer, problem = last, str(error)
            if (answer, problem) != (last, self.problem):
                if answer is not None and answer != last:
                    take(answer)
                last, self.problem = answer, problem
                self.changed()
                self.screen.redraw()
            await asyncio.sleep(pause)
            await feed.next_status()
            while self.screen.frozen or stamp() == asked_at:
                await feed.next_status()

    def show(self, readings: Readings, row: Row | None, focused: bool = False) -> None:
        if (row and row.id) != (self.row and self.row.id):
            self.rewind()
        self.readings, self.row, self.focused = readings, row, focused
        self.server, self.generation = origin(row)

    def rewind(self) -> None:
        """Resets the scrolling and the cursor, because another row has been selected."""
        self._top, self.selected, self._has_moved = None, None, False

    def leave(self) -> None:
        """Lets a subclass react when the user leaves the pane's zoom."""

    def move(self, lines: int) -> None:
        choices = [key for key in dict.fromkeys(self._page.keys) if key is not None]
        if self.selected in choices:
            at = choices.index(self.selected)
            to = max(0, min(at + lines, len(choices) - 1))
            self.selected, self._has_moved = choices[to], True
            # The rest of the move scrolls, to reach text beyond the first and last choice.
            lines -= to - at
        self._top = self._shown_top = max(0, min(self._shown_top + lines, self._last_top))

    def click(self, y: int) -> None:
        index = self._shown_top + y - len(self._page.head)
        if self._shown_top <= index < len(self._page.keys) and self._page.keys[index] is not None:
            self.selected, self._has_moved = self._page.keys[index], True

    def draw(self, width: int, height: int) -> Drawn:
        """Returns the lines in view, after scrolling so that the cursor is among them."""
        self._page = page = self.page(self.row, width) if self.row else Page()
        body_height = max(height - len(page.head), 0)
        self._last_top = max(len(page.body) - body_height, 0)
        if page.from_end and self._top is not None and self._top >= self._last_top:
            self._top = None
        start = self._last_top if page.from_end else 0
        top = start if self._top is None else self._top
        if (cursor := self._find_cursor(page)) is not None:
            top = min(max(top, cursor - body_height + 1), cursor)
        self._shown_top = top = min(top, self._last_top)
        thumb, head = thumb_lines(top, body_height, len(page.body)), len(page.head)
        return Drawn(
            [*page.head, *page.body[top : top + body_height]],
            range(thumb.start + head, thumb.stop + head),
            cursor - top + head if cursor is not None and self.takes_enter else None,
        )

    def _find_cursor(self, page: Page) -> int | None:
        """Returns the line of the user's choice, or else the first selectable line."""
        if not self._has_moved or self.selected not in page.keys:
            self.selected = next((key for key in page.keys if key is not None), None)
        return None if self.selected is None else page.keys.index(self.selected)


class _Plain(PaneView):
    def __init__(self, draw: Draw, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._draw = draw

    def page(self, row: Row, width: int) -> Page:
        return self._draw(row, self.readings, width)

    def follow_target(self) -> Hashable:
        return None


def plain(draw: Draw) -> Callable[[PaneScreen], PaneView]:
    """Returns the factory of a pane that depends only on the selected row and the readings."""
    return partial(_Plain, draw)
