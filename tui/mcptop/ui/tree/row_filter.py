"""Decides which rows match the text that the user has typed after `/`.

The text matches as it stands, so that `claude[812]` finds that client. It also matches as a
regular expression, if it is a valid one. Case is ignored.
"""

import re
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

T = TypeVar("T")

MOST_CPU = 0.5
"""A pattern is given up once it has spent this many seconds on one set of rows."""


class _TooSlow(Exception):
    """The pattern has used up `MOST_CPU`."""


class RowFilter:
    def __init__(self, text: str) -> None:
        self.text = text
        self._folded = text.casefold()
        self._pattern: re.Pattern[str] | None = None
        self.is_only_text = False
        """True if the text looks like a pattern, but is invalid or was too slow."""
        if set(text) & set(".^$*+?{[(|\\"):
            # An empty alternative, as halfway through typing `a|b`, would match every row.
            self._pattern = _compiled(text.strip("|"))
            self.is_only_text = self._pattern is None

    def matches(self, text: str) -> bool:
        """True if `text` matches. Each word is tried alone too, so `^db$` finds the server `db`."""
        if self._folded in text.casefold():
            return True
        return bool(self._pattern and any(map(self._pattern.search, (text, *text.split()))))

    def within_time(self, search: Callable[[], T]) -> T:
        """Returns what `search` finds with `matches`, without the pattern if that is too slow.

        A pattern such as `(\\w+ ?)+!` can backtrack for years, and only a signal interrupts `re`.
        """
        if self._pattern is None:
            return search()
        handler = signal.signal(signal.SIGVTALRM, _give_up)
        try:
            with suppress(_TooSlow):
                try:
                    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU)
                    return search()
                finally:
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        finally:
            signal.signal(signal.SIGVTALRM, handler)
        self._pattern, self.is_only_text = None, True
        return search()


def _compiled(pattern: str) -> re.Pattern[str] | None:
    # Python warns about patterns such as `[[a]`, and the warning would land on the screen.
    with warnings.catch_warnings(action="ignore"):
        try:
            return re.compile(pattern, re.IGNORECASE)
        except (re.error, ValueError, OverflowError, RecursionError):
            return None


def _give_up(*_: object) -> NoReturn:
    raise _TooSlow
