"""Collects every server's logbook and the notable events, and has them written to the history.

Writing happens in a thread, and only when there is something new. While the file cannot be written,
the latest batches wait in memory.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from mcptop.config.model import Settings
from mcptop.control.status import Event, EventKind
from mcptop.history.logbook import Logbook
from mcptop.history.rows import Batch, CensusRows, ServerChanges
from mcptop.history.writer import Writer
from mcptop.lifecycle.problems import EventDetail, ProblemKind
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.server_monitor import ServerMonitor
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks

SAVE_EVERY = 15.0
MAX_WAITING = 20
MAX_EVENTS = 1000
NOTABLE = (
    EventKind.CRASHED,
    EventKind.TRIPPED,
    EventKind.RESET,
    EventKind.PINNED,
    EventKind.UNPINNED,
    EventKind.WARNING,
    EventKind.CHANGED,
    EventKind.FINDING,
    EventKind.REAPED,
)
"""These events are stored for longer than the journal, which one busy night can fill."""


class Recorder:
    def __init__(
        self,
        folder: str,
        clock: Clock,
        journal: Journal,
        problems: Problems,
        tasks: Tasks,
        servers: Callable[[], Iterable[ServerMonitor]],
        flush: Callable[[], None],
    ) -> None:
        """`flush` has every instance give its server's logbook all that it knows."""
        self._problems = problems
        self._clock = clock
        self._journal = journal
        self._tasks = tasks
        self._servers = servers
        self._flush = flush
        self._retention = Settings().history
        self._writer = Writer(folder)
        self._thread = ThreadPoolExecutor(1)
        self._with_news: dict[int, Logbook] = {}
        """These logbooks are held here, since a server may be forgotten before the next batch."""
        self._events: deque[tuple[Event, EventDetail]] = deque(maxlen=MAX_EVENTS)
        self._censuses: list[CensusRows] = []
        self._waiting: deque[Batch] = deque(maxlen=MAX_WAITING)
        self._due_at = math.inf
        self._has_written = False
        self._lock = asyncio.Lock()
        journal.recorders.append(self._on_event)

    @property
    def notice(self) -> str:
        """This tells whoever reads the history why it is not up to date, or is empty."""
        if self._retention is None:
            return 'nothing new is recorded, since the config has history = "off"'
        return self._problems.text_of(ProblemKind.HISTORY) or ""

    def set_retention(self, seconds: float | None) -> None:
        """Sets for how long the history is stored. With None, nothing is recorded."""
        self._retention = seconds

    def add_census(self, census: CensusRows) -> None:
        self._censuses.append(census)
        self._due_at = min(self._due_at, self._clock.now() + SAVE_EVERY)

    def tick(self, now: float) -> None:
        self.collect()
        if now >= self._due_at and not self._lock.locked():
            self._due_at = math.inf
            self._tasks.start(self.save())

    def collect(self) -> None:
        """Takes each server's ended calls, and schedules a save if any logbook has news."""
        now = self._clock.now()
        for server in self._servers():
            with isolated():
                server.collect_calls(now)
            if (news := server.logbook.news) is not None:
                self._with_news[id(server.logbook)] = server.logbook
                # A list is compared as it is written, and a change should be told soon.
                # A crash record is written at once too, unless writes are failing.
                is_urgent = news.lists or (news.crashes and not self._waiting)
                self._due_at = min(self._due_at, now + (0 if is_urgent else SAVE_EVERY))

    async def save(self, *, is_last: bool = False) -> None:
        """Writes all that is known. `is_last` says that the supervisor is ending."""
        async with self._lock:
            self._flush()
            self.collect()
            news = [logbook.take() for logbook in self._with_news.values()]
            self._with_news, self._due_at = {}, math.inf
            await self._write(list(filter(None, news)), is_last)
            if is_last and self._events:
                await self._write([], is_last)

    async def _write(self, news: list[ServerChanges], is_last: bool) -> None:
        """Adds what is new to the waiting batches, and writes them all in the history's thread.

        Batches that cannot be saved wait for the next try. With the history off, they are dropped.
        """
        censuses, self._censuses = self._censuses, []
        if news or censuses or self._events or (is_last and self._has_written):
            events = [event for event, _ in self._events]
            details = {event.seq: detail for event, detail in self._events}
            self._waiting.append(Batch(time.time(), news, events, censuses, details))
            self._events.clear()
        if (keep := self._retention) is None:
            self._waiting.clear()
            self._problems.clear(ProblemKind.HISTORY)
        if keep is None or not self._waiting:
            return
        batches = list(self._waiting)
        self._waiting.clear()
        write = partial(self._writer.write, batches, keep, is_last=is_last)
        written = await asyncio.get_running_loop().run_in_executor(self._thread, write)
        if written.is_saved:
            self._has_written = True
        else:
            self._waiting.extend(batches)
            self._due_at = self._clock.now() + SAVE_EVERY
        self._problems.set(ProblemKind.HISTORY, written.problem, written.problem)
        for name, change in written.changes:
            self._journal.record(EventKind.CHANGED, f"its tools changed: {change}", name)

    def _on_event(self, event: Event, detail: EventDetail) -> None:
        if event.kind in NOTABLE:
            self._events.append((event, detail))
            self._due_at = min(self._due_at, self._clock.now() + SAVE_EVERY)
