"""Drives one server's lifecycle, and has the server's instances perform the effects.

An instance is one use of the server that outlives restarts. An effect is what the lifecycle asks
for, such as a spawn or a stop.

An event is recorded at once, but what follows from it is performed when the loop next turns, since
most callers are in the middle of something, such as relaying a message. `advance` performs it at
once. An effect that fails is reported, and costs no other effect.
"""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Callable

from mcptop.lifecycle.effects import Drain, Effect, Refuse, Report, Spawn, Stop
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.records import STARTING
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import EventKind
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.server_monitor import ServerMonitor
from mcptop.supervisor.servers.context import ServerContext, Services
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.saved import SavedState
from mcptop.supervisor.servers.slots import HOLD


class Driver:
    def __init__(
        self, name: str, policy: Policy, services: Services, on_crowded: Callable[[], None]
    ) -> None:
        """`on_crowded` is called after a spawn if there are more than `max_instances` instances."""
        clock = services.clock
        self.lifecycle = ServerLifecycle(name, policy, clock.now, random.random, self._advance_soon)
        saved = SavedState(name, self.lifecycle, clock, services.store, services.tasks)
        monitor = ServerMonitor(name, clock, services.journal, services.tasks)
        self.context = ServerContext(name, services, self.lifecycle, monitor, saved, self.advance)
        self.instances: dict[int, Instance] = {}
        self.blockers: dict[object, bool] = {}
        """No generation starts until all of these have gone. True marks a blocker that is stuck."""
        self.event_counts: Counter[EventKind] = Counter()
        self._services = services
        self._on_crowded = on_crowded
        self._farewell, self._is_resumable = "was closed", False
        self._slots_held_until: list[float] = []
        self._timer: asyncio.TimerHandle | None = None
        self._is_advancing = self._advances_soon = False
        saved.restore()

    def add(self, instance: Instance) -> None:
        self.instances[instance.record.id] = instance
        self.lifecycle.add(instance.record)
        if instance.record.asleep:
            instance.resume(instance.session.client_state)

    def active_instances(self) -> list[Instance]:
        """Returns the instances that have or want a generation."""
        return [self.instances[id] for id in self.lifecycle.active]

    def block(self, blocker: object, *, is_stuck: bool = False) -> None:
        """Holds back every start until `unblock`, as while an earlier process may hold a port."""
        self.blockers[blocker] = is_stuck

    def unblock(self, blocker: object) -> None:
        del self.blockers[blocker]
        self.advance()

    def set_farewell(self, predicate: str, *, resumable: bool = False) -> None:
        """Sets what the clients of closed instances are told, and whether they will come back."""
        self._farewell, self._is_resumable = predicate, resumable

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def advance(self) -> None:
        """Performs at once what follows from all events so far."""
        if not self._is_advancing:
            with isolated():
                self._advance()

    def _advance_soon(self) -> None:
        if not self._advances_soon:
            self._advances_soon = True
            asyncio.get_running_loop().call_soon(self.advance)

    def _advance(self) -> None:
        self._is_advancing, self._advances_soon = True, False
        try:
            self._check_overdue_starts()
            while effects := self._decide():
                for effect in effects:
                    with isolated():
                        self._perform(effect)
        finally:
            self._is_advancing = False
        if len(self.instances) > len(self.lifecycle.instances):
            self._dispose_dropped()
        self.stop_timer()
        deadlines = (self.lifecycle.next_deadline(), *self._slots_held_until)
        if (deadline := min(filter(None, deadlines), default=None)) is not None:
            delay = max(deadline - self._services.clock.now(), 0.001)
            self._timer = asyncio.get_running_loop().call_later(delay, self.advance)
        self._services.journal.note_change()

    def _check_overdue_starts(self) -> None:
        """Lets each start that is about to time out show that it is alive."""
        now, limit = self._services.clock.now(), self.lifecycle.policy.start_limit or math.inf
        for instance in self.active_instances():
            generation = instance.record.generation
            if generation and generation.state is STARTING and now >= generation.timed_from + limit:
                instance.check_start()

    def _dispose_dropped(self) -> None:
        farewell = self.context.describe(self._farewell)
        for id in self.instances.keys() - self.lifecycle.instances.keys():
            with isolated():
                self.instances.pop(id).dispose(farewell, resumable=self._is_resumable)

    def _decide(self) -> list[Effect]:
        """Returns the next effects, having updated the start slots and the store to match."""
        slots, records = self._services.slots, self.lifecycle.active.values()
        effects = self.lifecycle.advance(0 if self.blockers else slots.free)
        now, generations = self._services.clock.now(), (record.generation for record in records)
        starts = [each.since for each in generations if each and each.state is STARTING]
        self._slots_held_until = [since + HOLD for since in starts if since + HOLD > now]
        is_queued = any(record.generation is None and record.wanted for record in records)
        wake = self._advance_soon if is_queued else None
        slots.update(self.context.name, len(self._slots_held_until), len(starts), wake)
        self.context.saved.save()
        return effects

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Spawn():
                # Numbers are saved one at a time, each with its event and its ledger entry.
                self.context.saved.save(effect.number)
                self.instances[effect.instance].spawn()
                if len(self.instances) > (self.lifecycle.policy.max_instances or math.inf):
                    asyncio.get_running_loop().call_soon(self._on_crowded)
            case Drain():
                self.instances[effect.instance].session.hold()
            case Stop():
                self.instances[effect.instance].stop(effect)
            case Refuse():
                self.instances[effect.instance].refuse(effect)
            case Report(kind, generation, message, alert, detail):
                self.event_counts[kind] += 1
                journal, name = self._services.journal, self.context.name
                journal.record(kind, message, name, generation, alert=alert, detail=detail)
