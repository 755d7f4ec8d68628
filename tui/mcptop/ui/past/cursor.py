"""The time cursor, which makes the screen show a past moment in place of the present.

The supervisor rebuilds a status of that moment from its history, so the rows and panes draw the
past with the code that draws the present. The history has totals for every moment, but has
processes, fds and calls only in the record of a crash. This module does no I/O.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.crashes import CrashRecord
from mcptop.control.status import Event, LogLine, Outcome, Server
from mcptop.ui.feed import Readings

FIRST_STEP = 10
"""The first step back from the present covers this many seconds, the history's finest step."""


class Cursor(Struct, frozen=True):
    """A past moment, with the record of the crash that happened at that moment, if one did."""

    moment: messages.Moment
    crash: CrashRecord | None = None

    @property
    def time(self) -> float:
        return self.moment.status.time

    def readings(self, latest: Readings) -> Readings:
        """Returns the readings as of the cursor, with everything later than the cursor left out."""
        status, crash = self.moment.status, self.crash
        stderr = {
            name: tuple(line for line in lines if line.time <= self.time)
            for name, lines in latest.stderr.items()
        }
        calls = {
            name: tuple(
                call
                for call in known
                if call.outcome != Outcome.PENDING and call.time + call.duration <= self.time
            )
            for name, known in latest.calls.items()
        }
        if crash and crash.detailed:
            status = replace(status, servers=tuple(_with_tree(s, crash) for s in status.servers))
            calls[crash.server] = crash.calls
            stderr[crash.server] = _with_last_words(stderr.get(crash.server, ()), crash)
        return Readings(
            status=status,
            events=tuple(filter(self._has_happened, latest.events)),
            machine=latest.machine,
            stderr=stderr,
            calls=calls,
            crashes=latest.crashes,
            is_past=True,
            crash=crash,
        )

    def _has_happened(self, event: Event) -> bool:
        """True if the event is not after the cursor, or only tells of the crash at the cursor."""
        crash = self.crash
        is_own = crash and (event.server, event.generation) == (crash.server, crash.generation)
        return event.time <= self.time + (1 if is_own else 0)


def count_around(crashes: Sequence[CrashRecord], time: float) -> tuple[int, int]:
    """Returns how many of `crashes`, which are in order, are before `time` and how many after."""
    key = attrgetter("time")
    return bisect_left(crashes, time, key=key), len(crashes) - bisect_right(crashes, time, key=key)


def next_crash(crashes: Sequence[CrashRecord], time: float, direction: int) -> CrashRecord | None:
    """Returns the first crash after `time`, or with a negative `direction` the last one before."""
    before, after = count_around(crashes, time)
    if direction < 0:
        return crashes[before - 1] if before else None
    return crashes[-after] if after else None


def crash_within(crashes: Sequence[CrashRecord], time: float, seconds: float) -> CrashRecord | None:
    """Returns the first crash that a step of `seconds`, which may be negative, would pass."""
    crash = next_crash(crashes, time, 1 if seconds > 0 else -1)
    return crash if crash and abs(crash.time - time) <= abs(seconds) else None


def _with_tree(server: Server, crash: CrashRecord) -> Server:
    """Returns the server with the record's processes in the generation that crashed."""
    if server.name != crash.server:
        return server
    generations = (
        replace(each, processes=crash.processes) if each.number == crash.generation else each
        for each in server.generations
    )
    return replace(server, generations=tuple(generations))


def _with_last_words(lines: tuple[LogLine, ...], crash: CrashRecord) -> tuple[LogLine, ...]:
    """Returns the log, or the record's stderr if the log no longer has the crashed generation."""
    if any(line.generation == crash.generation for line in lines):
        return lines
    return tuple(
        LogLine(seq=seq, time=crash.time, generation=crash.generation, text=text)
        for seq, text in enumerate(crash.stderr, 1)
    )
