"""Tells a watched file that the server itself writes from one that an editor saves often.

Both change soon after every restart, which is called an echo, so timing alone cannot tell them
apart. After many echoes in a row, the server is kept stopped for a moment during its restart. A
file that changes in that pause is somebody else's. A file that is still in several such pauses,
and echoes after each one, is the server's own output.
"""

from collections import Counter
from collections.abc import Collection

MAX_ECHOES = 10
STILL_PAUSES = 3


class Echoes:
    def __init__(self) -> None:
        self.own: set[str] = set()
        """The server has been shown to write these files."""
        self._foreign: set[str] = set()
        self._echoes = Counter[str]()
        self._still_pauses = Counter[str]()

    def record_change(self, files: Collection[str], *, is_echo: bool) -> list[str]:
        """Returns the files that this change shows to be the server's own."""
        echoed = [file for file in files if is_echo and file not in self._foreign]
        self._echoes = Counter({file: self._echoes[file] + 1 for file in echoed})
        self._still_pauses = Counter({file: self._still_pauses[file] for file in echoed})
        own = [file for file in echoed if self._still_pauses[file] >= STILL_PAUSES]
        self.own.update(own)
        return own

    @property
    def suspects(self) -> set[str]:
        """These files echo so often that the next restart should pause."""
        frequent = {file for file, echoes in self._echoes.items() if echoes >= MAX_ECHOES}
        return frequent - self.own - self._foreign

    def record_pause(self, changed: Collection[str]) -> None:
        """Records which files changed while the server was stopped."""
        self._foreign.update(changed)
        self._still_pauses.update(self.suspects)
