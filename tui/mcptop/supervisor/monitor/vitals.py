"""One generation's processes as last measured, and whether that measurement still stands."""

from collections.abc import Iterable

from mcptop.control.status import Process, Usage
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.measure.meter import Meter
from mcptop.process.system.backend import system
from mcptop.supervisor.monitor.budgets import Forecasts, Totals, budget_crash
from mcptop.supervisor.monitor.cadence import Cadence

MAX_STILL = 60.0
"""Seconds that a measurement may stand: a process that never runs can still be swapped out."""


class Vitals:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.meter = Meter(secrets)
        self.processes: tuple[Process, ...] = ()
        self.zombies: tuple[Process, ...] = ()
        """Only to be shown: they hold nothing, and count towards no budget."""
        self.warnings: dict[str, str] = {}
        """What is wrong now, by kind."""
        self.usage = Usage()
        self.interval = 0.0
        """The seconds that its share of CPU was taken over."""
        self.has_run = True
        """Between the last two measurements."""
        self._measured_run_times: dict[int, int | None] = {}
        self._cadence = Cadence()
        self._totals = Totals()
        self._forecasts = Forecasts()
        self._run_times: dict[int, int | None] = {}
        """As they were just before the measurement that is under way."""
        self._still: tuple[Policy, dict[int, int | None]] | None = None
        """What has to stay the same for the last measurement to stand."""
        self._stands_until = 0.0

    @property
    def measured_at(self) -> float | None:
        return self._cadence.measured_at

    @measured_at.setter
    def measured_at(self, time: float | None) -> None:
        self._cadence.measured_at = time

    def due_at(self, policy: Policy, last_active: float) -> float:
        return self._cadence.due_at(policy, last_active)

    def renew_if_still(self, now: float, policy: Policy) -> bool:
        """A process that has not run cannot have forked, exited or opened anything.

        Asking that takes one system call where measuring takes dozens. If it is False, `update`.
        """
        self._run_times = {process.pid: system.run_time(process.pid) for process in self.processes}
        if now >= self._stands_until or self._still != (policy, self._run_times):
            return False
        self._cadence.note(now, steady=True)
        self.meter.restart_cpu_interval()
        return True

    def update(
        self, now: float, processes: tuple[Process, ...], policy: Policy, ready: bool
    ) -> None:
        self.processes = processes
        before, self._totals = self._totals, Totals.of(processes)
        steady = ready and self._totals.is_level_with(before)
        totals, cpu = self._totals, round(sum(process.cpu or 0 for process in processes), 1)
        self.usage = Usage(
            footprint=totals.memory, fds=totals.fds, processes=totals.processes, cpu=cpu
        )
        self.interval = now - (self.measured_at or now)
        self._cadence.note(now, steady=steady)
        # Starting is all growth.
        self.warnings = self._forecasts.update(now, processes, policy) if ready else {}
        # CPU shares, forecasts and warnings change with time alone, until they have faded.
        has_faded = not self.warnings and all(p.cpu == 0 and not p.fds.forecast for p in processes)
        is_known = processes and all(self._run_times.get(process.pid) for process in processes)
        self.has_run = not is_known or self._run_times != self._measured_run_times
        self._measured_run_times = self._run_times
        self._still = (policy, self._run_times) if steady and has_faded and is_known else None
        self._stands_until = now + MAX_STILL

    def broken_budget(self, policy: Policy) -> Crash | None:
        return budget_crash(self._totals, policy)
