"""Remembers when the app was last open, and tells what has gone wrong since.

The time is stored beside the control socket, so that a look at the demo or at another supervisor
hides nothing that happened to this one.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mcptop.control.crashes import CrashRecord
from mcptop.control.status import Event, EventKind
from mcptop.ui.widgets.alerts import Alert
from mcptop.units import count, first_few, format_ago

FILE_NAME = "last-look"
FIRST_LOOK = 24 * 3600
"""With no earlier look on record, the news covers this many seconds."""


class News:
    """The time between the app's last look and this one."""

    def __init__(self, socket: str, now: float) -> None:
        self._path = Path(socket).with_name(FILE_NAME)
        self._opened = now
        self.last_look = _read_time(self._path, now)
        self._since = self.last_look or now - FIRST_LOOK

    def save_look(self, now: float) -> None:
        """Stores `now` as the time of the last look. If that fails, the news is told again."""
        with suppress(OSError):
            self._path.touch(0o600)
            self._path.write_text(f"{now}\n", "ascii")

    def missed(self, crashes: Sequence[CrashRecord]) -> list[CrashRecord]:
        """Returns the crashes that happened while the app was closed."""
        return [crash for crash in crashes if self._is_missed(crash.time)]

    def alert(self, tally: Counter[str], events: Sequence[Event]) -> Alert:
        """Returns the banner's line about the missed crashes, which `tally` counts by server."""
        total = tally.total()
        names = [name for name, _ in tally.most_common()]
        what = f"{names[0]} crashed {'once' if total == 1 else f'{total:,} times'}"
        if len(names) > 1:
            what = f"{count(total, 'crash')} of {first_few(names, 2)}"
        trips = sum(
            event.kind == EventKind.TRIPPED and event.server in tally
            for event in events
            if self._is_missed(event.time)
        )
        what += f", {count(trips, 'trip')}" if trips else ""
        subject = "in the last 24 h"
        if self.last_look:
            subject = f"since you looked, {format_ago(self.last_look, self._opened)}"
        return Alert(subject=subject, what=what, brief=True, keys=(("{", "go to it"),))

    def _is_missed(self, time: float) -> bool:
        return self._since < time <= self._opened


def _read_time(path: Path, now: float) -> float | None:
    """Returns the time in the file, or None if the file is missing or holds no past time."""
    try:
        time = float(path.read_bytes())
    except (OSError, ValueError):
        return None
    return time if math.isfinite(time) and 0 < time <= now else None
