"""Compares a generation's figures with its budgets: which is broken, and which will be.

A generation is one spawn of a server with its descendants, and a budget is a limit in the server's
policy, such as `max_memory`.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from mcptop.control.status import Forecast, Process
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.measure import process_limit
from mcptop.measure.climb import Climb
from mcptop.measure.trend import Trend
from mcptop.units import count, format_bytes, format_duration

FD_HORIZON = 6 * 3600.0
HORIZON = 3600.0
"""A rise is worth a warning if it reaches its limit within this time."""
NEAR_LIMIT = 0.8
# A heap grows by a few megabytes now and then without leaking.
MEMORY_STEP = 4 * 10**6
LEAST_MEMORY_CLIMB, LEAST_FD_CLIMB = 15 * 10**6, 20
IMMINENT = 90.0
"""With so few seconds left until `max_memory`, the warning does not wait for a long climb."""
SETTLING = 30.0
"""A new process is expected to grow for so many seconds."""
LASTING, WELL_ON_THE_WAY = 20.0, 0.3
"""A quick rise is a warning after so many seconds, or at this share of its limit."""
MANY_PROCESSES, RUNAWAY_PROCESSES = 256, 2048
"""Under `max_processes = "auto"`, a generation gets a warning above one and ends at the other."""
NEAR_USER_LIMIT, CULPRITS_SHARE = 0.9, 0.25
"""These are shares of the user's limit on processes: when it is near, and who is to blame."""


class Totals(Struct, frozen=True):
    processes: int = 0
    memory: int = 0
    """This is the footprint, in bytes."""
    fds: int = 0
    user_limit: int | None = None
    """This is the kernel's limit on all of the user's processes, as set for this generation."""

    @staticmethod
    def of(processes: Sequence[Process]) -> "Totals":
        memory = sum(process.size or 0 for process in processes)
        fds = sum(process.fds.open or 0 for process in processes)
        user_limit = process_limit.limit_of(processes[0].pid) if processes else None
        return Totals(len(processes), memory, fds, user_limit)

    def is_level_with(self, before: "Totals") -> bool:
        """True if the processes and fds are as many as before, and memory has hardly grown."""
        has_grown = self.memory >= before.memory + MEMORY_STEP / 4
        return self.processes == before.processes and self.fds == before.fds and not has_grown


def broken_budget(totals: Totals, policy: Policy) -> Crash | None:
    """Returns why the generation has to end, or None if it is within all of its budgets."""
    processes, memory, fds = totals.processes, totals.memory, totals.fds
    if policy.max_processes == "auto":
        if reason := _runaway(totals):
            return Crash(reason, resource="processes")
    elif policy.max_processes is not None and processes > policy.max_processes:
        reason = f"{count(processes, 'process')}, over max_processes ({policy.max_processes})"
        return Crash(reason, resource="processes")
    if policy.max_memory is not None and memory > policy.max_memory:
        reason = f"{format_bytes(memory)}, over max_memory ({format_bytes(policy.max_memory)})"
        return Crash(reason, resource="memory")
    if policy.max_fds is not None and fds > policy.max_fds:
        return Crash(f"{count(fds, 'fd')}, over max_fds ({policy.max_fds})", resource="fds")
    return None


def _runaway(totals: Totals) -> str | None:
    """Returns why `max_processes = "auto"` ends this generation, or None if it may go on."""
    processes, limit = count(totals.processes, "process"), totals.user_limit
    if totals.processes >= RUNAWAY_PROCESSES:
        return f'{processes}, over max_processes ("auto": under {RUNAWAY_PROCESSES:,})'
    # Ending a small generation would free little, and something else has used up the limit.
    if limit is None or totals.processes <= min(MANY_PROCESSES, CULPRITS_SHARE * limit):
        return None
    if (taken := process_limit.taken()) < NEAR_USER_LIMIT * limit:
        return None
    return f'{processes}, over max_processes ("auto": {taken:,} of your {limit:,} are taken)'


class Forecasts:
    """Follows one generation's totals over time, and warns of those that keep rising.

    A leak is a climb over minutes. A quicker rise may be one step, such as a browser opening, so it
    earns a warning only once it has lasted, or is well on the way to its limit.
    """

    def __init__(self) -> None:
        self._forks, self._memory = Trend(), Trend()
        self._memory_climb, self._fd_climb = Climb(LEAST_MEMORY_CLIMB), Climb(LEAST_FD_CLIMB)
        self._processes = 0
        self._settled_at = -math.inf
        self._rising_since: dict[object, float] = {}

    def update(self, now: float, processes: Sequence[Process], policy: Policy) -> dict[str, str]:
        """Adds a measurement, and returns the warnings that hold now, by resource."""
        totals, warnings = Totals.of(processes), {}
        earlier, self._rising_since = self._rising_since, {}

        def is_serious(what: object, share_of_limit: float) -> bool:
            since = self._rising_since[what] = earlier.get(what, now)
            return now - since >= LASTING or share_of_limit >= WELL_ON_THE_WAY

        self._forks.add(now, {"": totals.processes})
        most = RUNAWAY_PROCESSES if policy.max_processes == "auto" else policy.max_processes
        if policy.max_processes == "auto" and totals.processes > MANY_PROCESSES:
            warnings["processes"] = (
                f"forking: {totals.processes:,} processes, still under max_processes ({most:,})"
            )
        rise = _pressing(self._forks.forecast(now, most))
        if rise and is_serious("processes", totals.processes / (most or 1)):
            per_minute, time_left = rise
            warnings["processes"] = f"forking: +{per_minute:.0f}/min, max_processes in {time_left}"
        if warning := self._memory_warning(now, totals, policy.max_memory):
            warnings["memory"] = warning
        if per_minute_of_fds := self._fd_climb.add(now, totals.fds):
            warnings["fds"] = f"leaking fds: +{per_minute_of_fds:.3g}/min, {totals.fds:,} open"
        for process in processes:
            fds, budget = process.fds, policy.max_fds
            share = max(
                (fds.open or 0) / (fds.limit or math.inf), totals.fds / (budget or math.inf)
            )
            is_rising = fds.forecast is not None and is_serious(process.pid, share)
            leak = _fd_leak(process, totals.fds, budget) if is_rising else None
            if leak:
                warnings["fds"] = leak
            elif shortage := _fd_shortage(process):
                warnings.pop("fds", None)
                warnings["fd limit"] = shortage
        return warnings

    def _memory_warning(self, now: float, totals: Totals, budget: int | None) -> str | None:
        """Records the memory, and returns a warning if it climbs steadily or nears the budget.

        A new process restarts the forecast after a pause, since its start is growth but no leak.
        """
        if self._processes and totals.processes > self._processes:
            self._memory, self._settled_at = Trend(), now + SETTLING
        self._processes = totals.processes
        if now >= self._settled_at:
            self._memory.add(now, {"": totals.memory // MEMORY_STEP})
        per_minute = self._memory_climb.add(now, totals.memory)
        if budget and totals.memory >= budget / 2:
            forecast = self._memory.forecast(now, budget // MEMORY_STEP)
            if forecast and (forecast.seconds_to_limit or 0) <= IMMINENT:
                per_minute = forecast.per_minute * MEMORY_STEP
        if per_minute is None:
            return None
        leak = f"leaking memory: +{format_bytes(per_minute)}/min"
        if budget is None:
            return f"{leak}, {format_bytes(totals.memory)} now"
        seconds = (budget - totals.memory) * 60 / per_minute
        return f"{leak}, max_memory in {format_duration(max(seconds, 1))}"


def _pressing(forecast: Forecast | None) -> tuple[float, str] | None:
    """Returns the rise a minute and the time left, if the limit is within the horizon."""
    if forecast is None or forecast.seconds_to_limit is None or forecast.seconds_to_limit > HORIZON:
        return None
    return forecast.per_minute, format_duration(max(forecast.seconds_to_limit, 1))


def _fd_leak(process: Process, total: int, budget: int | None) -> str | None:
    """Returns a warning if the fds will soon reach the process's limit or `max_fds`."""
    forecast = process.fds.forecast
    if forecast is None or (per_minute := sum(forecast.rates.values())) <= 0:
        return None
    to_budget = None if budget is None else max(budget - total, 0) * 60 / per_minute
    ends = ((forecast.seconds_to_limit, _limit_word(process)), (to_budget, "max_fds"))
    seconds, end = min(((s, end) for s, end in ends if s is not None), default=(math.inf, ""))
    if seconds > FD_HORIZON:
        return None
    return f"leaking fds: {fd_rates(forecast)}, {end} in {format_duration(max(seconds, 1))}"


def fd_rates(forecast: Forecast) -> str:
    """Returns words such as "sockets +120/min, files +60/min", without the minor types."""
    least = sum(forecast.rates.values()) / 10
    rates = [(kind, rate) for kind, rate in forecast.rates.items() if rate >= least]
    return ", ".join(f"{kind}s +{rate:.0f}/min" for kind, rate in rates)


def _fd_shortage(process: Process) -> str | None:
    fds, limit = process.fds, _limit_word(process)
    if fds.open and fds.limit and fds.open >= NEAR_LIMIT * fds.limit:
        return f"process {process.pid} holds {fds.open} fds, and its {limit} is {fds.limit}"
    return None


def _limit_word(process: Process) -> str:
    return "assumed limit" if process.fds.limit_assumed else "limit"
