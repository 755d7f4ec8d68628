"""Works out whether one generation is doing nothing, and could be started again cheaply.

A generation is one spawn of a server with its descendants.

A *look* is one measurement by `measure/evidence.py`. This module compares the looks of the latest
window. The window begins anew with every request, since work on a request is work that was asked
for.
"""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from mcptop.lifecycle.sleep import Evidence
from mcptop.measure.evidence import Activity, has_written_data
from mcptop.redaction import plain_text
from mcptop.units import format_duration

BUSY_SHARE = 0.02
"""Using this share of a core counts as work. Timers and garbage collectors stay below it."""
SLOW_START, LONG_WARM_UP = 10.0, 0.5
"""A start is costly at so many seconds until the tools are listed, or CPU seconds after that."""
FIRST_PAUSE, PAUSE, HELD_PAUSE = 0.9, 5.0, 30.0
"""These seconds pass after the first look, after later looks, and while the server holds state."""
WRITE_WINDOWS = 2.5
"""A write counts for so many windows, or one that comes every 30 s could fall between two."""
FRESH = 2.5
"""Only a look that is at most so many seconds old can put a generation to sleep."""
MAX_NAME = 60


class _Look(NamedTuple):
    time: float
    activity: Activity


class _Write(NamedTuple):
    seen_at: float
    phrase: str


class ActivityLog:
    def __init__(self, launch_paths: Sequence[str]) -> None:
        """Make the log before the spawn, since a server may delete a file that it has read."""
        self._looked_at: float | None = None
        self._paths = [path for path in launch_paths if os.path.exists(path)]
        self._single_use = next(filter(_can_be_read_once, launch_paths), None)
        self._missing: str | None = None
        self._looks: list[_Look] = []
        self._write: _Write | None = None
        self._cpu_at_listing: float | None = None
        self._warm_up: float | None = None

    def set_start_cpu(self, cpu: float) -> None:
        """Takes the CPU seconds that the start has used. Any more before rest is the warm-up."""
        self._cpu_at_listing, self._warm_up = cpu, None

    def is_due(self, now: float, last_active: float, window: float) -> bool:
        """True if it is time for the next look."""
        if self._looked_at is None or self._looked_at < last_active:
            return True
        if not self._looks or self._looks[-1].time != self._looked_at:
            # The last look is slow, or has failed.
            return now - self._looked_at >= HELD_PAUSE
        pause = HELD_PAUSE if self._looks[-1].activity.holds else PAUSE
        return now - self._looked_at >= (min(pause, window / 2) if self._looks[1:] else FIRST_PAUSE)

    def begin_look(self, now: float) -> None:
        self._looked_at = now

    def add_look(
        self,
        now: float,
        activity: Activity,
        last_active: float,
        last_output: float,
        window: float,
        mask: Callable[[str], str],
    ) -> None:
        """Adds the look that began at `now`, and drops the looks that have left the window.

        `last_output` is when stdout or stderr was last read. `mask` hides secrets in file names.
        """
        self._track_writes(now, activity, last_active, last_output, window)
        holds, listens = (text and mask(text) for text in (activity.holds, activity.listens))
        looks = self._looks
        looks.append(_Look(now, replace(activity, holds=holds, listens=listens)))
        while len(looks) > 1 and (looks[0].time < last_active or now - looks[1].time >= window):
            del looks[0]
        missing = next((path for path in self._paths if not os.path.exists(path)), None)
        self._missing = missing and plain_text(os.path.basename(mask(missing)))[:MAX_NAME]
        is_at_rest = now - looks[0].time >= window and self._work() is None
        if is_at_rest and self._warm_up is None and self._cpu_at_listing is not None:
            self._warm_up = looks[0].activity.cpu - self._cpu_at_listing

    def _track_writes(
        self, now: float, activity: Activity, last_active: float, last_output: float, window: float
    ) -> None:
        before = self._looks[-1] if self._looks else None
        if before is None or before.time < last_active:
            self._write = None
        elif activity.written != before.activity.written:
            self._write = _Write(now, "writes to disk")
        elif last_output < before.time and has_written_data(before.activity, activity):
            self._write = _Write(now, "writes to a file, pipe or socket")
        elif self._write and now - self._write.seen_at >= WRITE_WINDOWS * window:
            self._write = None

    def evidence(
        self, now: float, last_active: float, last_spoke: float | None, start: float, *, used: bool
    ) -> Evidence:
        """Returns what the looks show.

        `last_spoke` is the time of the server's last unsolicited message. Its start took `start`
        seconds.
        """
        if not self._looks or self._looks[0].time < last_active:
            return Evidence()
        first, last = self._looks[0], self._looks[-1]
        has_spoken = last_spoke is not None and last_spoke >= first.time
        return Evidence(
            watched_for=last.time - first.time if now - last.time <= FRESH else None,
            work=self._work() or ("sends messages unasked" if has_spoken else None),
            listens=last.activity.listens,
            holds=last.activity.holds,
            restart_cost=self._restart_cost(start, used=used),
        )

    def _work(self) -> str | None:
        """Returns words for the work that was done within the window, or None."""
        first, last = self._looks[0], self._looks[-1]
        if self._write is not None:
            return self._write.phrase
        if last.activity.cpu - first.activity.cpu > BUSY_SHARE * (last.time - first.time):
            return "keeps using CPU"
        if any(look.activity.pids != first.activity.pids for look in self._looks):
            return "starts and ends processes"
        return None

    def _restart_cost(self, start: float, *, used: bool) -> str | None:
        if self._missing is not None:
            return f"could not start again: {self._missing or 'a folder'} has gone"
        if self._single_use is not None:
            return "could not start again: it was given a pipe to read"
        if start >= SLOW_START:
            return f"took {format_duration(round(start))} to start"
        # The CPU time of a generation that has been called is mostly that of its calls.
        if not used and (self._warm_up or 0) >= LONG_WARM_UP:
            return f"used {self._warm_up:.1f} s of CPU to warm up"
        return None


def _can_be_read_once(path: str) -> bool:
    """True if the path is a named pipe, or what a shell's `<(command)` stands for."""
    with suppress(OSError):
        if stat.S_ISFIFO(os.stat(path).st_mode) and not path.startswith("/dev/std"):
            return True
    return path.startswith(("/dev/fd/", "/proc/self/fd/"))
