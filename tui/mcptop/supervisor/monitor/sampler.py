"""Measures the generations that are due, and hands each new sample to its subscribers."""

import asyncio
import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from mcptop.control.status import Process
from mcptop.lifecycle.policy import Policy
from mcptop.measure.meter import Meter
from mcptop.process.system import backend
from mcptop.process.system.identity import pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.vitals import Vitals
from mcptop.supervisor.tasks import Tasks

MAX_ZOMBIES = 256
WIDE_TREE = 64
"""Looking up more processes than this, one by one, would hold up calls."""


class Subject(Protocol):
    """An instance."""

    vitals: Vitals | None
    """Of its generation, while it has one."""

    @property
    def policy(self) -> Policy: ...

    @property
    def last_active(self) -> float: ...

    @property
    def was_ready(self) -> bool: ...

    @property
    def zombies(self) -> list[int]: ...

    def members(self, snapshot: Snapshot) -> list[str]: ...


S = TypeVar("S", bound=Subject)


class Sampler(Generic[S]):
    def __init__(self, clock: Clock, tasks: Tasks, subjects: Callable[[], Iterable[S]]) -> None:
        self.subscribers: list[Callable[[S], None]] = []
        """Each is given a subject whose vitals have just been measured anew."""
        self.own: Process | None = None
        """The supervisor itself."""
        self.next_due = -math.inf
        """As of the last tick."""
        self._clock = clock
        self._tasks = tasks
        self._subjects = subjects
        self._meter = Meter()
        self._lock = asyncio.Lock()

    def tick(self, now: float) -> None:
        self.next_due = min(map(_due_at, self._subjects()), default=math.inf)
        if self.next_due <= now and not self._lock.locked():
            self._tasks.start(self._sample(lambda subject: _due_at(subject) <= now))

    async def refresh(self, max_age: float) -> None:
        """For somebody who is looking."""
        oldest = self._clock.now() - max_age

        def is_stale(subject: S) -> bool:
            vitals = subject.vitals
            return bool(vitals and (not vitals.processes or (vitals.measured_at or 0) < oldest))

        await self._sample(is_stale)
        async with self._lock:
            with isolated():
                self.own = (await _measure(self._meter, [os.getpid()])).get(os.getpid())

    async def _sample(self, is_wanted: Callable[[S], bool]) -> None:
        async with self._lock:
            snapshot, now = Snapshot(), self._clock.now()
            # All before the snapshot is read, so that whatever runs after it is seen next time.
            stirred = [
                (subject, vitals)
                for subject in filter(is_wanted, self._subjects())
                if (vitals := subject.vitals) and not vitals.renew_if_still(now, subject.policy)
            ]
            if stirred:
                await read_ahead(snapshot, max(len(vitals.processes) for _, vitals in stirred))
            for subject, vitals in stirred:
                with isolated():
                    await self._sample_one(subject, vitals, snapshot)

    async def _sample_one(self, subject: S, vitals: Vitals, snapshot: Snapshot) -> None:
        if subject.vitals is not vitals:
            return
        try:
            pids = [pid_of(member) for member in subject.members(snapshot)]
            zombies = subject.zombies[:MAX_ZOMBIES]
            measured = await _measure(vitals.meter, pids + zombies)
        except OSError:
            # The supervisor is out of fds. The next tick tries again.
            return
        if subject.vitals is not vitals:
            return
        processes = tuple(measured[pid] for pid in pids if pid in measured)
        vitals.zombies = tuple(measured[pid] for pid in zombies if pid in measured)
        vitals.update(self._clock.now(), processes, subject.policy, subject.was_ready)
        for subscriber in self.subscribers:
            with isolated():
                subscriber(subject)


def _due_at(subject: Subject) -> float:
    vitals = subject.vitals
    return math.inf if vitals is None else vitals.due_at(subject.policy, subject.last_active)


async def read_ahead(snapshot: Snapshot, processes: int) -> None:
    """Reads the process table in a thread, ahead of a walk through so many processes."""
    # The portable back end reads the whole table to find orphans.
    if backend.is_portable() or processes > WIDE_TREE:
        # The walk meets the same error, and its caller handles that.
        with suppress(OSError):
            await asyncio.to_thread(snapshot.everyone)


async def _measure(meter: Meter, pids: list[int]) -> dict[int, Process]:
    """Measures in a thread: many processes, many fds, a large footprint and lsof all take long."""
    return await asyncio.to_thread(meter.measure, pids)
