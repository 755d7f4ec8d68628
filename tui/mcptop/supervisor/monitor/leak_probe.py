"""Reads a generation after its calls, and has the readings judged for blame.

A call costs the relay one count. The reading is a timer's work: soon after the generation falls
quiet, a few times a second at most, and once a second if it never does.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from typing import Protocol

from mcptop.control.status import Process
from mcptop.gateway.session.session import Session
from mcptop.measure.blame import GrowthLog, Verdicts
from mcptop.measure.levels import Levels
from mcptop.process.system.identity import pid_of

MIN_GAP, MAX_WAIT = 0.2, 1.0
SETTLE = 0.02
"""For what a server closes just after it has answered."""
JITTER = 0.08
"""Read at even times, evenly paced calls could not be told from the passing of time."""
MAX_SHARE = 0.02
"""Of the supervisor's time, for a generation with so many processes that a reading is slow."""
JUDGE_EVERY = 2.0
MAX_NAMES = 256


class Subject(Protocol):
    """An instance."""

    session: Session

    @property
    def now(self) -> Callable[[], float]: ...

    def members(self) -> list[str]: ...


class Residue:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._evidence, self._levels = GrowthLog(), Levels()
        self._calls: dict[str, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = self._has_news = False
        self._read_at = self._next_at = self._judged_at = self._waits_since = 0.0

    def count(self, tool: str) -> None:
        calls = self._calls
        if tool in calls:
            calls[tool] += 1
            return
        name = tool if len(calls) < MAX_NAMES else ""
        calls[name] = calls.get(name, 0) + 1
        if self._timer is None and not self._is_closed:
            now = self._subject.now()
            self._waits_since = max(now, self._next_at)
            self._look_in(self._waits_since - now)

    def note_stirred(self) -> None:
        """It has run. What changes between calls is nobody's doing."""
        if self._read_at and self._timer is None and not self._is_closed:
            now = self._subject.now()
            if now >= self._next_at and self._is_quiet(now):
                self._read(now)

    def new_verdicts(self, now: float, *, at_once: bool = False) -> Verdicts | None:
        if not self._has_news or (now - self._judged_at < JUDGE_EVERY and not at_once):
            return None
        self._has_news, self._judged_at = False, now
        return self._evidence.verdicts()

    def close(self) -> None:
        self._is_closed = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _look_in(self, delay: float) -> None:
        delay += SETTLE + random.random() * JITTER
        self._timer = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        self._timer, now = None, self._subject.now()
        if self._is_quiet(now) or now - self._waits_since >= MAX_WAIT:
            self._read(now)
        else:
            self._look_in(0)

    def _is_quiet(self, now: float) -> bool:
        """A call that hangs, like a subscription, changes nothing from one reading to the next."""
        session = self._subject.session
        newest = next(reversed(session.requests.sent.values()), None)
        is_working = newest is not None and now - newest.began < MAX_WAIT
        return now - session.last_active >= SETTLE and not is_working

    def _read(self, now: float) -> None:
        calls, self._calls = self._calls, {}
        try:
            reading = self._levels.read(map(pid_of, self._subject.members()))
        except OSError:
            # The supervisor is out of fds.
            self._evidence.skip()
            return
        if reading.processes:
            self._evidence.add(now, calls, reading)
            self._read_at, self._has_news = now, True
            self._next_at = now + max(MIN_GAP, (self._subject.now() - now) / MAX_SHARE)


def fd_types(processes: tuple[Process, ...]) -> Counter[str]:
    return sum((Counter(process.fds.by_type) for process in processes), Counter())


def fd_word(gained: Counter[str]) -> str:
    """`socket`, if nearly all that was gained are sockets."""
    for kind, number in gained.most_common(1):
        if number >= 0.9 * gained.total() and kind in ("socket", "pipe", "file"):
            return kind
    return "fd"
