"""Holds one generation's processes as last measured, and says when to measure them again.

A generation is one spawn of a server with its descendants.

A generation is measured often while it changes, and ever more rarely while it rests. If none of its
processes has run since the last measurement, that measurement is renewed at almost no cost.
"""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress

from mcptop.control.status import Process, Usage
from mcptop.lifecycle.policy import Policy
from mcptop.measure.meter import Meter
from mcptop.process.system import backend
from mcptop.process.system.backend import system
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.generations.budgets import Forecasts, Totals

FASTEST, WATCHFUL, SLOWEST = 0.9, 1.9, 20.0
"""These seconds pass between measurements: during change, in use or under a budget, and at rest."""
MAX_STILL = 60.0
"""A measurement is renewed for at most so many seconds, since a process can be swapped out."""
WIDE_TREE = 64
"""Looking up more processes than this, one by one, would hold up calls."""


class Vitals:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.meter = Meter(secrets)
        self.measured_at: float | None = None
        self.processes: tuple[Process, ...] = ()
        self.zombies: tuple[Process, ...] = ()
        """These are only shown. They hold nothing, and count towards no budget."""
        self.warnings: dict[str, str] = {}
        """This says, for each resource that is growing too fast, how fast."""
        self.totals = Totals()
        self.usage = Usage()
        self.interval = 0.0
        """The share of CPU in `usage` was taken over so many seconds."""
        self.has_run = True
        """True if a process has run between the last two measurements."""
        self._pause = FASTEST
        self._forecasts = Forecasts()
        self._run_times: dict[int, int | None] = {}
        """This is each process's CPU time just before the measurement that is under way."""
        self._measured_run_times: dict[int, int | None] = {}
        self._still: tuple[Policy, dict[int, int | None]] | None = None
        """The last measurement can be renewed for as long as these stay the same."""
        self._stands_until = 0.0

    def due_at(self, policy: Policy, last_active: float) -> float:
        """Returns the time of the next measurement. A client was last active at `last_active`."""
        if self.measured_at is None:
            return -math.inf
        watchful = policy.max_memory or policy.max_fds or last_active > self.measured_at
        return self.measured_at + min(self._pause, WATCHFUL if watchful else SLOWEST)

    def expire(self) -> None:
        """Makes the next measurement due at once."""
        self.measured_at = None

    def renew_if_still(self, now: float, policy: Policy) -> bool:
        """True if the last measurement still holds. Otherwise the caller has to `update`.

        A process that has not run cannot have forked, exited or opened anything. Asking whether it
        has run takes one system call, where measuring takes dozens.
        """
        self._run_times = {process.pid: system.run_time(process.pid) for process in self.processes}
        if now >= self._stands_until or self._still != (policy, self._run_times):
            return False
        self._schedule(now, steady=True)
        self.meter.restart_cpu_interval()
        return True

    def update(
        self,
        now: float,
        processes: tuple[Process, ...],
        policy: Policy,
        ready: bool,
        zombies: tuple[Process, ...] = (),
    ) -> None:
        """Takes a new measurement. Until the generation is `ready`, growth earns no warning."""
        self.processes, self.zombies = processes, zombies
        totals = Totals.of(processes)
        steady, self.totals = ready and totals.is_level_with(self.totals), totals
        cpu = round(sum(process.cpu or 0 for process in processes), 1)
        self.usage = Usage(
            footprint=totals.memory, fds=totals.fds, processes=totals.processes, cpu=cpu
        )
        self.interval = now - (self.measured_at or now)
        self._schedule(now, steady=steady)
        self.warnings = self._forecasts.update(now, processes, policy) if ready else {}
        # CPU shares, forecasts and warnings change with time alone, until they have faded.
        has_faded = not self.warnings and all(p.cpu == 0 and not p.fds.forecast for p in processes)
        is_known = processes and all(self._run_times.get(process.pid) for process in processes)
        self.has_run = not is_known or self._run_times != self._measured_run_times
        self._measured_run_times = self._run_times
        self._still = (policy, self._run_times) if steady and has_faded and is_known else None
        self._stands_until = now + MAX_STILL

    def _schedule(self, now: float, *, steady: bool) -> None:
        self.measured_at = now
        self._pause = min(self._pause * 2, SLOWEST) if steady else FASTEST


async def read_ahead(snapshot: Snapshot, processes: int) -> None:
    """Reads the process table in a thread, ahead of a walk through so many processes."""
    # The portable back end reads the whole table to find orphans.
    if backend.is_portable() or processes > WIDE_TREE:
        # The walk meets the same error, and its caller handles that.
        with suppress(OSError):
            await asyncio.to_thread(snapshot.everyone)
