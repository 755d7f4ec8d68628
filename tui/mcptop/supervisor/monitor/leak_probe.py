"""Finds the tools that leave fds, memory or processes behind in one generation.

A generation is one spawn of a server with its descendants.

The probe reads the generation's totals between calls, and `measure/blame.py` works out which tools
cause the growth. A call itself costs only a count. A task takes the reading: soon after the
generation falls quiet, a few times a second at most, and once a second if it never falls quiet.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator

from mcptop.control.status import Process
from mcptop.gateway.session.session import Session
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.measure.blame import GrowthLog, Verdicts
from mcptop.measure.levels import Levels
from mcptop.process.system.identity import pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask
from mcptop.supervisor.generations.budgets import fd_rates
from mcptop.supervisor.generations.keeper import KeeperConnection
from mcptop.supervisor.monitor.server_monitor import ServerMonitor
from mcptop.supervisor.monitor.vitals import WIDE_TREE, Vitals, read_ahead
from mcptop.units import format_leaves

MIN_GAP, MAX_WAIT = 0.2, 1.0
SETTLE = 0.02
"""A reading waits so many seconds for what a server closes just after it has answered."""
JITTER = 0.08
"""If readings came at even times, evenly paced calls could not be told from the passing of time."""
MAX_SHARE = 0.02
"""Readings take at most this share of the time, however many processes a generation has."""
JUDGE_EVERY = 2.0
MAX_NAMES, MAX_SHOWN_NAME = 256, 60


class LeakProbe:
    def __init__(
        self, keeper: KeeperConnection, session: Session, server: ServerMonitor, mask: Mask
    ) -> None:
        self._keeper = keeper
        self._session = session
        self._now = server.clock.now
        self._server = server
        self._mask = mask
        self._evidence, self._levels = GrowthLog(), Levels()
        self._calls: dict[str, int] = {}
        """This counts each tool's calls since the last reading."""
        self._verdicts: Verdicts = {}
        self._processes: tuple[Process, ...] = ()
        self._first_fd_types: Counter[str] | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_unjudged = False
        self._next_at = self._judged_at = 0.0

    def count_call(self, tool: str) -> None:
        name = tool if tool in self._calls or len(self._calls) < MAX_NAMES else ""
        self._calls[name] = self._calls.get(name, 0) + 1
        self._task = self._task or self._server.tasks.start(self._probe())

    def take_sample(self, vitals: Vitals, *, was_ready: bool) -> None:
        """Takes a reading if the server has run between calls, so that no tool gets that blame."""
        self._processes, now = vitals.processes, self._now()
        if self._first_fd_types is None and was_ready:
            self._first_fd_types = _fd_types(vitals.processes)
        if vitals.has_run and self._next_at and now >= self._next_at and self._is_quiet():
            self._task = self._task or self._server.tasks.start(self._probe())

    def judge(self, *, at_once: bool) -> None:
        """Brings the blame up to date with the readings, and gives the logbook what has changed."""
        if not self._is_unjudged or (self._now() - self._judged_at < JUDGE_EVERY and not at_once):
            return
        self._is_unjudged, self._judged_at = False, self._now()
        for tool, leaves in self._evidence.verdicts().items():
            if self._verdicts.get(tool) != leaves:
                self._verdicts[tool] = leaves
                self._server.logbook.set_leaks({self._mask(tool): leaves}, self._leaked_fd_type())

    def problems(self, generation: int) -> Iterator[Problem]:
        """Yields a problem for each tool and each resource that the tool leaks."""
        for tool, leaves in self._verdicts.items():
            if not leaves:
                continue
            name, fd_type = self._mask(tool)[:MAX_SHOWN_NAME], self._leaked_fd_type()
            text = f"{name} leaves {format_leaves(leaves, fd_type or 'fd')} a call"
            forecasts = [each.fds.forecast for each in self._processes if each.fds.forecast]
            if "fds" in leaves and not fd_type and self._has_one_fd_leak() and len(forecasts) == 1:
                text += f": {fd_rates(forecasts[0])}"
            for resource in leaves:
                yield Problem(ProblemKind.LEAKING, text, generation, name, resource)

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _probe(self) -> None:
        """Takes one reading, and more for as long as calls end during a reading."""
        try:
            while True:
                if self._calls:
                    await self._wait_for_quiet()
                await self._read()
                if not self._calls:
                    return
        finally:
            self._task = None

    async def _wait_for_quiet(self) -> None:
        due = max(self._now(), self._next_at)
        await asyncio.sleep(due - self._now() + SETTLE + random.random() * JITTER)
        while not self._is_quiet() and self._now() - due < MAX_WAIT:
            await asyncio.sleep(SETTLE + random.random() * JITTER)

    def _is_quiet(self) -> bool:
        """True if no call is at work. A call that hangs, like a subscription, changes nothing."""
        session, now = self._session, self._now()
        newest = next(reversed(session.requests.sent.values()), None)
        is_working = newest is not None and now - newest.began < MAX_WAIT
        return now - session.last_active >= SETTLE and not is_working

    async def _read(self) -> None:
        snapshot = Snapshot()
        await read_ahead(snapshot, len(self._processes))
        calls, self._calls, began = self._calls, {}, self._now()
        try:
            pids = list(map(pid_of, self._keeper.members(snapshot)))
            # A small tree is read in place, so that no call can begin during the reading.
            if len(pids) > WIDE_TREE:
                reading = await asyncio.to_thread(self._levels.read, pids)
            else:
                reading = self._levels.read(pids)
        except OSError:
            # The supervisor is out of fds.
            self._evidence.skip()
            return
        if reading.processes:
            self._evidence.add(began, calls, reading)
            self._is_unjudged = True
            self._next_at = began + max(MIN_GAP, (self._now() - began) / MAX_SHARE)

    def _has_one_fd_leak(self) -> bool:
        return sum("fds" in leaves for leaves in self._verdicts.values()) == 1

    def _leaked_fd_type(self) -> str | None:
        """Returns a word such as "socket" if one tool leaks fds, and nearly all are of one type."""
        if self._first_fd_types is None or not self._has_one_fd_leak():
            return None
        gained = _fd_types(self._processes) - self._first_fd_types
        kinds = (
            kind for kind in ("socket", "pipe", "file") if gained[kind] >= 0.9 * gained.total()
        )
        return next(kinds, None) if gained else None


def _fd_types(processes: tuple[Process, ...]) -> Counter[str]:
    return sum((Counter(process.fds.by_type) for process in processes), Counter())
