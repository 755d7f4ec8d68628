"""Collects every server's news, warns of failing calls, and has the history written off the loop.

With nothing new it writes nothing. While the file cannot be written, the latest batches wait.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from mcptop.config.model import Config
from mcptop.control.status import Event, EventKind
from mcptop.gateway.session.calls import CallLog
from mcptop.history.logbook import Logbook
from mcptop.history.rows import Batch, CensusRows, ServerChanges, ToolUse
from mcptop.history.writer import Writer
from mcptop.lifecycle.problems import EventDetail, ProblemKind
from mcptop.redaction import Mask
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.failures import Failures
from mcptop.supervisor.monitor.generation_monitor import Observer
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks

SAVE_EVERY = 15.0
MAX_WAITING = 20
MAX_EVENTS = 1000
NOTABLE = (
    EventKind.CRASHED,
    EventKind.TRIPPED,
    EventKind.WARNING,
    EventKind.CHANGED,
    EventKind.FINDING,
    EventKind.REAPED,
)
"""What outlasts the journal, which a busy night's starts and ends would fill."""


class _Instance(Protocol):
    observer: Observer


class _Server(Protocol):
    name: str
    calls: CallLog
    logbook: Logbook
    failures: Failures
    problems: Problems
    mask: Mask

    @property
    def instances(self) -> Mapping[int, _Instance]: ...


class _Registry(Protocol):
    config: Config

    @property
    def servers(self) -> Mapping[str, _Server]: ...


class Recorder:
    def __init__(
        self,
        folder: str,
        clock: Clock,
        journal: Journal,
        tasks: Tasks,
        registry: _Registry,
        problems: Problems,
    ) -> None:
        self._problems = problems
        self._clock = clock
        self._journal = journal
        self._tasks = tasks
        self._registry = registry
        self._writer = Writer(folder)
        self._thread = ThreadPoolExecutor(1)
        self._with_news: dict[int, _Server] = {}
        """Held, since the registry may forget one before the next batch."""
        self._events: deque[tuple[Event, EventDetail]] = deque(maxlen=MAX_EVENTS)
        self._censuses: list[CensusRows] = []
        self._waiting: deque[Batch] = deque(maxlen=MAX_WAITING)
        self._due_at = math.inf
        self._has_written = False
        self._lock = asyncio.Lock()
        journal.recorders.append(self._on_event)

    @property
    def notice(self) -> str:
        """For whoever reads the history now."""
        if self._registry.config.settings.history is None:
            return 'nothing new is recorded, since the config has history = "off"'
        return self._problems.text_of(ProblemKind.HISTORY) or ""

    def note_look(self, census: CensusRows) -> None:
        self._censuses.append(census)
        self._due_at = min(self._due_at, self._clock.now() + SAVE_EVERY)

    def tick(self, now: float) -> None:
        self.collect()
        if now >= self._due_at and not self._lock.locked():
            self._due_at = math.inf
            self._tasks.start(self.save())

    def collect(self) -> None:
        now = self._clock.now()
        for server in self._registry.servers.values():
            if server.calls.tallies or now >= server.failures.expires_at:
                with isolated():
                    self._collect_calls(server, now)
            if (news := server.logbook.news) is not None:
                self._with_news[id(server)] = server
                # A list is compared as it is written, and a change should be told soon.
                self._due_at = min(self._due_at, now + (0 if news.lists else SAVE_EVERY))

    async def save(self, *, is_last: bool = False) -> None:
        async with self._lock:
            for server in self._registry.servers.values():
                for instance in server.instances.values():
                    with isolated():
                        instance.observer.report(self._clock.now())
            self.collect()
            news = [server.logbook.take() for server in self._with_news.values()]
            self._with_news, self._due_at = {}, math.inf
            await self._write(list(filter(None, news)), is_last)
            if is_last and self._events:
                await self._write([], is_last)

    async def _write(self, news: list[ServerChanges], is_last: bool) -> None:
        censuses, self._censuses = self._censuses, []
        if news or censuses or self._events or (is_last and self._has_written):
            events = [event for event, _ in self._events]
            details = {event.seq: detail for event, detail in self._events}
            self._waiting.append(Batch(time.time(), news, events, censuses, details))
            self._events.clear()
        if (keep := self._registry.config.settings.history) is None:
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

    def _collect_calls(self, server: _Server, now: float) -> None:
        tallies, server.calls.tallies = server.calls.tallies, {}
        mask, offset = server.mask, self._clock.wall_offset()
        for tool, tally in tallies.items():
            use = ToolUse(tally.calls, tally.errors, tally.last_ended + offset, [*tally.durations])
            server.logbook.add_tool_use(mask(tool or ""), use)
        warning = server.failures.update(now, server.calls.recent, mask)
        server.problems.set(ProblemKind.FAILING, warning)

    def _on_event(self, event: Event, detail: EventDetail) -> None:
        if event.kind in NOTABLE:
            self._events.append((event, detail))
            self._due_at = min(self._due_at, self._clock.now() + SAVE_EVERY)
