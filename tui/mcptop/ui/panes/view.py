"""The base of every pane: what it draws, which keys it takes, and what it asks the supervisor.

A pane is not a Textual widget, since each of those costs time at every layout. The detail pane
frames it, alone, as a tile or zoomed, and paints the lines that came out different. Most panes
give only a `page`, and get scrolling and a cursor from here; one may instead `draw` by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from textual.app import App

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.ui.draw.frame import thumb_lines
from mcptop.ui.draw.line import Line, Style
from mcptop.ui.feed import Feed, Readings
from mcptop.ui.panes.page import Page
from mcptop.ui.panes.subject import origin
from mcptop.ui.tree.outline import Row

R = TypeVar("R", bound=messages.Reply)
Draw = Callable[[Row, Readings, int], Page]
Follow = Callable[[Feed, str], Awaitable[None]]

SETTLE = 0.05
"""Seconds that the cursor has to rest on a server before anything is asked about it."""


class Host(Protocol):
    """What the screen does for a pane."""

    feed: Feed
    frozen: bool

    @property
    def app(self) -> App[Any]: ...

    def redraw(self) -> None: ...

    def say(self, text: str, style: Style = Style.GOOD) -> None:
        """A notice above the keys: GOOD, WARN or BAD."""

    def ask(
        self,
        label: str,
        typed: Callable[[str], None],
        done: Callable[[bool], None],
        question: str = "",
    ) -> None:
        """Asks for a line. `typed` gets each edit, and `done` True for enter or False for esc.

        A `question` stands above the line until it is answered.
        """


class PaneKey(Struct, frozen=True):
    key: str
    """The character, or Textual's name for the key."""
    label: str
    """For the key bar and the help."""
    run: Callable[[], Awaitable[None] | None]
    in_bar: bool = True


class Drawn(Struct, frozen=True):
    lines: Sequence[Line]
    thumb: range = range(0)
    """The lines that carry the scroll bar."""
    cursor: int | None = None
    """The line that is shown as selected."""


class PaneView:
    host: Host
    readings: Readings

    def __init__(self) -> None:
        self.row: Row | None = None
        self.server: str | None = None
        self.generation: int | None = None
        self.focused = False
        """It fills the screen: the move keys are its own, and so is any key that it lists."""
        self.selected: Hashable = None
        """Of a page that has `keys`: the one under the cursor."""
        self.problem: str | None = None
        """Why the supervisor refused the latest `poll`."""
        self.version = 0
        self._page = Page()
        self._top: int | None = None
        """Where the user scrolled to. Until then, reading starts where the page says."""
        self._shown_top = self._last_top = 0
        self._has_moved = False

    def page(self, row: Row, width: int) -> Page:
        return Page()

    def own_keys(self) -> Sequence[PaneKey]:
        return ()

    def remark(self) -> Line:
        """For the right end of its title."""
        return []

    def wants(self) -> Hashable:
        """What `follow` is about. It starts anew when this changes, and not at all for None."""
        return self.server

    async def follow(self) -> None:
        """Keeps its data current, and is cancelled when the pane goes out of view."""

    def changed(self) -> None:
        """Its own state is new. A pane is otherwise drawn only for new readings, row or size."""
        self.version += 1

    async def poll(
        self,
        request: Callable[[], messages.Request],
        reply: type[R],
        take: Callable[[R], None],
        stamp: Callable[[], object] | None = None,
        pause: float = 0.0,
    ) -> None:
        """Asks now, and after each status for which `stamp` is new. `take` gets what differs.

        At least `pause` seconds lie between two questions.
        """
        feed = self.host.feed
        last: R | None = None
        answer: R | None
        await asyncio.sleep(SETTLE)
        while True:
            asked_at, problem = stamp() if stamp else None, None
            try:
                answer = await feed.client.ask(request(), reply)
            except NoSupervisor:
                answer, asked_at = last, object()
            except RefusedError as error:
                answer, problem = last, str(error)
            if (answer, problem) != (last, self.problem):
                if answer is not None and answer != last:
                    take(answer)
                last, self.problem = answer, problem
                self.changed()
                self.host.redraw()
            await asyncio.sleep(pause)
            await feed.next_status()
            while self.host.frozen or (stamp and stamp() == asked_at):
                await feed.next_status()

    def show(self, readings: Readings, row: Row | None) -> None:
        if (row and row.id) != (self.row and self.row.id):
            self.rewind()
        self.readings, self.row = readings, row
        self.server, self.generation = origin(row)

    def rewind(self) -> None:
        """Another row has been selected."""
        self._top, self.selected, self._has_moved = None, None, False

    def leave(self) -> None:
        """The user has left its zoom."""

    def move(self, lines: int) -> None:
        choices = [key for key in dict.fromkeys(self._page.keys) if key is not None]
        if self.selected in choices:
            at = choices.index(self.selected)
            to = max(0, min(at + lines, len(choices) - 1))
            self.selected, self._has_moved = choices[to], True
            # What is left over scrolls, to reach the text beyond the first and last choice.
            lines -= to - at
        self._top = self._shown_top = max(0, min(self._shown_top + lines, self._last_top))

    def click(self, y: int) -> None:
        index = self._shown_top + y - len(self._page.head)
        if self._shown_top <= index < len(self._page.keys) and self._page.keys[index] is not None:
            self.selected, self._has_moved = self._page.keys[index], True

    def draw(self, width: int, height: int) -> Drawn:
        self._page = page = self.page(self.row, width) if self.row else Page()
        room = max(height - len(page.head), 0)
        self._last_top = max(len(page.body) - room, 0)
        if page.from_end and self._top is not None and self._top >= self._last_top:
            self._top = None
        start = self._last_top if page.from_end else 0
        top = start if self._top is None else self._top
        if (cursor := self._find_cursor(page)) is not None:
            top = min(max(top, cursor - room + 1), cursor)
        self._shown_top = top = min(top, self._last_top)
        thumb, head = thumb_lines(top, room, len(page.body)), len(page.head)
        return Drawn(
            [*page.head, *page.body[top : top + room]],
            range(thumb.start + head, thumb.stop + head),
            None if cursor is None else cursor - top + head,
        )

    def _find_cursor(self, page: Page) -> int | None:
        """It stays on what the user chose, and otherwise where reading starts."""
        if not self._has_moved or self.selected not in page.keys:
            keys = reversed(page.keys) if page.from_end else page.keys
            self.selected = next((key for key in keys if key is not None), None)
        return None if self.selected is None else page.keys.index(self.selected)


class _Plain(PaneView):
    def __init__(self, draw: Draw, follow: Follow | None) -> None:
        super().__init__()
        self._draw, self._follow = draw, follow

    def page(self, row: Row, width: int) -> Page:
        return self._draw(row, self.readings, width)

    def wants(self) -> Hashable:
        return self.server if self._follow else None

    async def follow(self) -> None:
        if self._follow and self.server:
            await self._follow(self.host.feed, self.server)


def plain(draw: Draw, follow: Follow | None = None) -> Callable[[], PaneView]:
    """A pane that is a function of the selected row and the readings."""
    return partial(_Plain, draw, follow)
