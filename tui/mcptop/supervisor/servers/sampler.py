"""Measures the generations that are due, and has each instance act on its new figures.

A generation is one spawn of a server with its descendants. Its instance is the use of the server
that it was spawned for.
"""

import asyncio
import os
from collections.abc import Callable, Iterable

from mcptop.control import status
from mcptop.measure.meter import Meter
from mcptop.measure.slow_total import SlowTotal
from mcptop.process.system.identity import pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.generation_monitor import GenerationMonitor
from mcptop.supervisor.monitor.vitals import Vitals, read_ahead
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.tasks import Tasks

MAX_ZOMBIES = 256


class Sampler:
    def __init__(
        self,
        clock: Clock,
        tasks: Tasks,
        instances: Callable[[], Iterable[Instance]],
        helpers: Callable[[], set[int]],
    ) -> None:
        self.own: status.Process | None = None
        """This is the supervisor's own process, as of the last `refresh`."""
        self.footprint: int | None = None
        """This is what the supervisor and mcptop's other processes held then."""
        self._helpers = helpers
        self._helpers_total = SlowTotal()
        self._clock = clock
        self._tasks = tasks
        self._instances = instances
        self._meter = Meter()
        self._lock = asyncio.Lock()

    def tick(self, now: float) -> None:
        def is_due(instance: Instance, vitals: Vitals) -> bool:
            return vitals.due_at(instance.policy, instance.session.last_active) <= now

        if not self._lock.locked() and self._chosen(is_due):
            self._tasks.start(self._sample(is_due))

    async def refresh(self, max_age: float) -> None:
        """Measures whatever is older than `max_age`, for somebody who has asked for a status."""
        oldest = self._clock.now() - max_age
        await self._sample(lambda _, each: not each.processes or (each.measured_at or 0) < oldest)
        async with self._lock:
            with isolated():
                await asyncio.to_thread(self._measure_own, self._helpers())

    def _measure_own(self, helpers: set[int]) -> None:
        own = self.own = self._meter.measure([os.getpid()]).get(os.getpid())
        self.footprint = own.size + self._helpers_total.of(helpers) if own and own.size else None

    def _chosen(
        self, is_wanted: Callable[[Instance, Vitals], bool]
    ) -> list[tuple[Instance, GenerationMonitor]]:
        running = ((each, each.monitor) for each in self._instances() if each.monitor)
        return [(each, monitor) for each, monitor in running if is_wanted(each, monitor.vitals)]

    async def _sample(self, is_wanted: Callable[[Instance, Vitals], bool]) -> None:
        async with self._lock:
            snapshot, now = Snapshot(), self._clock.now()
            # Every run time is read before the snapshot, so that what runs later is seen next time.
            changed = [
                (instance, monitor)
                for instance, monitor in self._chosen(is_wanted)
                if not monitor.vitals.renew_if_still(now, instance.policy)
            ]
            if changed:
                await read_ahead(snapshot, max(len(each.vitals.processes) for _, each in changed))
            for instance, monitor in changed:
                if instance.monitor is monitor:
                    with isolated():
                        await self._sample_one(instance, monitor, snapshot)

    async def _sample_one(
        self, instance: Instance, monitor: GenerationMonitor, snapshot: Snapshot
    ) -> None:
        keeper, vitals = monitor.generation.keeper, monitor.vitals
        try:
            pids = [pid_of(member) for member in keeper.members(snapshot)]
            zombie_pids = keeper.zombies[:MAX_ZOMBIES]
            # Many processes, many fds, a large footprint and lsof all take too long for the loop.
            measured = await asyncio.to_thread(vitals.meter.measure, pids + zombie_pids)
        except OSError:
            # The supervisor is out of fds. The next tick tries again.
            return
        if instance.monitor is monitor:
            processes = tuple(measured[pid] for pid in pids if pid in measured)
            zombies = tuple(measured[pid] for pid in zombie_pids if pid in measured)
            was_ready = monitor.generation.record.was_ready
            vitals.update(self._clock.now(), processes, instance.policy, was_ready, zombies)
            instance.take_sample()
