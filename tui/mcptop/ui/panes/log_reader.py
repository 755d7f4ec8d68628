"""Tracks the scroll position and the search in a log that keeps growing.

An entry is one line of the log, and wraps into one or more rows of the screen. Only entries near
the view are wrapped. At the end of the log the reader follows new entries. Anywhere else it keeps
showing its own copy, `entries`, while `latest` moves on, so not even a flood moves what the user is
reading.
"""

from bisect import bisect_left
from collections.abc import Sequence

from mcptop.ui.draw.line import Line
from mcptop.ui.panes.log_text import Entry, Pattern, pattern_for, rows_of
from mcptop.ui.panes.tracebacks import tracebacks

Place = tuple[int, int]
"""A place is the index of an entry, and the index of a row within that entry."""


class LogReader:
    def __init__(self) -> None:
        self.entries: Sequence[Entry] = ()
        self.latest: Sequence[Entry] = ()
        self.width, self.height, self.name_width = 80, 1, 0
        self.query = ""
        self.matches: list[int] = []
        self.match: int | None = None
        """The index of the entry that is the current match."""
        self._pattern: Pattern | None = None
        self._top: Place | None = None
        """The place at the top of the view, or None while the reader follows the end."""
        self._search_from: Place | None = None

    @property
    def follows(self) -> bool:
        return self._top is None

    @property
    def has_news(self) -> bool:
        """True if entries have arrived that the reader has not taken yet."""
        return self.entries[-1:] != self.latest[-1:]

    def resize(self, width: int, height: int, name_width: int) -> None:
        """Sets the size of the view, and the width of the column of servers' names."""
        self.width, self.height, self.name_width = width, max(height, 1), name_width

    def update(self, entries: Sequence[Entry]) -> None:
        self.latest = entries
        if self.follows and entries is not self.entries:
            self._catch_up()

    def move(self, rows: int) -> None:
        if rows > 0:
            self._catch_up()
        place, end = self._step(self._shown_top(), rows), self._last_top()
        if place >= end and rows > 0:
            self.follow()
        elif end > (0, 0):
            self._top = place

    def follow(self) -> None:
        self._top = None
        self._catch_up()

    def begin_search(self) -> None:
        """Remembers the place from which each edit of the query searches."""
        self._search_from = self._top

    def search(self, query: str) -> None:
        """Goes to the first match from the top of the view on, or else to the nearest above."""
        self.query, self._pattern = query, pattern_for(query)
        self._top, self.match = self._search_from, None
        self._find_matches()
        if self.matches:
            at = bisect_left(self.matches, self._shown_top()[0])
            self._go_to(self.matches[min(at, len(self.matches) - 1)])

    def clear_search(self) -> None:
        self.query, self._pattern, self.matches, self.match = "", None, [], None
        if self._top is not None and self._top >= self._last_top() and not self.has_news:
            self._top = None

    def next_match(self, step: int) -> None:
        """Goes to the next match, or with a `step` of -1 to the previous, wrapping around."""
        self._catch_up()
        if self.matches:
            in_view = self.in_view()
            if self.match is not None and self.match in in_view:
                at = self.matches.index(self.match) + step
            else:
                at = bisect_left(self.matches, in_view.start) - (step < 0)
            self._go_to(self.matches[at % len(self.matches)])

    def rows(self) -> tuple[list[Line], int | None]:
        """Returns the rows in view, and the index of the current match's row among them."""
        index, skipped = self._shown_top()
        cursor = None
        rows: list[Line] = []
        while index < len(self.entries) and len(rows) < self.height:
            if index == self.match and not skipped:
                cursor = len(rows) + self.entries[index].begins
            rows += self._rows(index)[skipped:]
            index, skipped = index + 1, 0
        return rows[: self.height], cursor

    def in_view(self) -> range:
        """Returns the indexes of the entries that are at least partly in view."""
        top = self._shown_top()
        return range(top[0], min(self._step(top, self.height - 1)[0] + 1, len(self.entries)))

    def traceback(self) -> list[Entry]:
        """Returns the traceback around the current match, or else the last in or above the view."""
        in_view = self.in_view()
        at = self.match if self.match is not None and self.match in in_view else in_view.stop - 1
        sources: dict[tuple[str, int], list[int]] = {}
        for index, entry in enumerate(self.entries):
            sources.setdefault((entry.server, entry.line.generation), []).append(index)
        found = [
            indexes[block.start : block.stop]
            for indexes in sources.values()
            for block in tracebacks([self.entries[index].line.text for index in indexes])
        ]
        around = [block for block in found if at in block]
        above = [block for block in found if block[0] < in_view.stop]
        return [self.entries[index] for index in max(around or above, default=[])]

    def _catch_up(self) -> None:
        """Takes the latest entries, unless the entry at the top has been dropped from them."""
        if self.entries is self.latest:
            return
        if self._top is not None:
            if (index := self._among_latest(self._top[0])) is None:
                return
            self._top = index, self._top[1]
        self.match = None if self.match is None else self._among_latest(self.match)
        self.entries = self.latest
        self._find_matches()

    def _among_latest(self, index: int) -> int | None:
        """Returns the index that an entry has in `latest`, or None if it has been dropped."""
        wanted = self.entries[index][:2]
        return next((at for at, entry in enumerate(self.latest) if entry[:2] == wanted), None)

    def _find_matches(self) -> None:
        search = self._pattern.search if self._pattern else None
        self.matches = [at for at, e in enumerate(self.entries) if search(e.text)] if search else []

    def _go_to(self, match: int) -> None:
        self.match, in_view = match, self.in_view()
        stays = in_view.start < match < in_view.stop - 1
        top = self._shown_top() if stays else self._step((match, 0), -(self.height // 3))
        self._top = min(top, self._last_top())

    def _rows(self, index: int) -> list[Line]:
        return rows_of(self.entries[index], self.width, self.name_width, self._pattern)

    def _shown_top(self) -> Place:
        if self._top is None:
            return self._last_top()
        index, row = self._top
        # After a resize the entry may have fewer rows than before.
        return min((index, min(row, len(self._rows(index)) - 1)), self._last_top())

    def _last_top(self) -> Place:
        """Returns the place that is at the top when the view shows the end of the log."""
        return self._step((len(self.entries), 0), -self.height)

    def _step(self, place: Place, rows: int) -> Place:
        """Returns the place that is `rows` rows further on, but not outside the log."""
        index, row = place[0], place[1] + rows
        # A jump to either end must not wrap every entry on the way.
        if abs(rows) > 100 * (len(self.entries) + self.height):
            return (0, 0) if rows < 0 else (len(self.entries), 0)
        while row < 0 and index > 0:
            index -= 1
            row += len(self._rows(index))
        while index < len(self.entries) and row >= len(self._rows(index)):
            row -= len(self._rows(index))
            index += 1
        return index, max(row, 0)
