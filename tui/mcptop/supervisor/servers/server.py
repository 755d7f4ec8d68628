"""One server: drives its lifecycle, performs the effects, and saves what outlives a restart.

`handle` is the only way in. It records an event at once, and performs what follows when the loop
next turns, since most callers are in the middle of something, such as a session that is relaying.
An effect that fails is reported and costs no other effect.
"""

import asyncio
import math
import random
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable

from mcptop.catalog.store import CatalogStore
from mcptop.config.model import ServerSpec
from mcptop.control import status
from mcptop.gateway.session.calls import CallLog
from mcptop.history.logbook import Logbook
from mcptop.lifecycle.definition import changed_fields
from mcptop.lifecycle.effects import Drain, Effect, Refuse, Report, Spawn, Stop
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.records import NOTABLE_WAIT, STARTING
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import BreakerState, Cause, EventKind
from mcptop.redaction import Mask
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.generations.stderr import StderrRing
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.failures import Failures
from mcptop.supervisor.pacing import paced
from mcptop.supervisor.servers.clients.kept_start import KeptStart
from mcptop.supervisor.servers.clients.pools import Group
from mcptop.supervisor.servers.clients.shared import Sharing
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Configured, ForClient, Inheritance
from mcptop.supervisor.servers.sleep import Sleep
from mcptop.supervisor.servers.slots import HOLD, StartSlots
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.state.rows import SavedHistory, SavedServer
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks

KEPT_GENERATIONS = 20
SAVED_LINES = 250
MAX_SECRETS = MAX_COMMANDS = 256


class Server:
    def __init__(
        self,
        name: str,
        policy: Policy,
        clock: Clock,
        store: Store,
        journal: Journal,
        keepers: Keepers,
        slots: StartSlots,
        catalog: CatalogStore,
        tasks: Tasks,
    ) -> None:
        self.name = name
        self.clock = clock
        self.journal = journal
        self.keepers = keepers
        self.catalog = catalog
        self.lifecycle = ServerLifecycle(name, policy, clock.now, random.random, self._advance_soon)
        self.configured: Configured | None = None
        self.sharing: Sharing | None = None
        self.pools: dict[Hashable, Group] = {}
        self.kept: KeptStart | None = None
        """A start that its host gave up on."""
        self.command: str | None = None
        self.instances: dict[int, Instance] = {}
        self.sleep = Sleep(self, self.instances)
        self.ended = deque[status.Generation](maxlen=KEPT_GENERATIONS)
        self.stderr = StderrRing(())
        self.calls = CallLog()
        self.logbook = Logbook(name)
        self.failures = Failures()
        self.problems = Problems(journal, clock.now, name)
        self.mask = Mask()
        """For the names of its calls, which are read when their instance may have gone."""
        self.event_counts: Counter[EventKind] = Counter()
        self.predecessors: dict[object, str | None] = {}
        """What has to be gone before it may start, each with a warning if that is stuck."""
        self.fastest_starts: dict[str, float] = {}
        """Seconds, by command. One quick start shows that a slow one was the machine's doing."""
        self._look_at_files: Callable[[], None] | None = None
        self._store = store
        self._slots = slots
        self.tasks = tasks
        self._slots_held_until: list[float] = []
        self._farewell = "was closed"
        self._is_resumable = False
        self._fingerprint: str | None = None
        self._last_announced = self._last_instance_id = 0
        self._timer: asyncio.TimerHandle | None = None
        self._is_advancing = self._advances_soon = False
        self._saved: object = None
        self._saves = 0
        """Counts the saves of its history, so that a slow one does not undo a later one."""
        self.restore()

    def restore(self) -> None:
        """Adds what the store holds to what has happened since it was made."""
        saved = self._store.get(Table.SERVERS, self.name, SavedServer) or SavedServer()
        history = self._store.get(Table.HISTORY, self.name, SavedHistory) or SavedHistory()
        self._fingerprint = self._fingerprint or saved.fingerprint
        self._last_announced = max(self._last_announced, saved.last_number)
        generations = [*(g for g in history.generations if g not in self.ended), *self.ended]
        self.ended = deque(generations, maxlen=KEPT_GENERATIONS)
        self._last_instance_id = max([self._last_instance_id, *(g.instance for g in generations)])
        if not self.stderr.last_seq and not self.instances:
            self.stderr = StderrRing(history.stderr)
        offset, self._saved = self.clock.wall_offset(), None
        breakers = {scope: breaker.shifted(-offset) for scope, breaker in saved.breakers.items()}
        if self._fingerprint != saved.fingerprint:
            # Those crashes were of a definition that has been edited since.
            breakers.pop("", None)
        self.lifecycle.restore(saved.pinned, saved.last_number, breakers)

    def describe(self, predicate: str) -> str:
        return f'mcptop: server "{self.name}" {predicate}'

    def next_instance_id(self) -> int:
        self._last_instance_id += 1
        return self._last_instance_id

    def add(self, instance: Instance) -> None:
        self.instances[instance.record.id] = instance
        self.lifecycle.add(instance.record)
        if instance.client is not None:
            self.sleep.note_connection(instance)
        self.command = instance.launcher.command
        self.learn_secrets(instance.mask)
        if self.was_removed and instance.launcher.scope:
            # It has moved from the config into a client's own.
            self._fingerprint = None
            self.lifecycle.forget_configured()

    def learn_secrets(self, mask: Mask) -> None:
        self.mask = Mask([*Mask([*mask, *self.mask])][:MAX_SECRETS])

    def note_start(self, command: str, seconds: float) -> None:
        if len(self.fastest_starts) >= MAX_COMMANDS:
            self.fastest_starts.clear()
        self.fastest_starts[command] = min(seconds, self.fastest_starts.get(command, seconds))

    def active_instances(self) -> list[Instance]:
        """Those that have or want a generation."""
        return [self.instances[id] for id in self.lifecycle.active]

    def keep(self, kept: KeptStart | None) -> None:
        """One at a time."""
        if self.kept is not None:
            self.kept.give_up()
        self.kept = kept

    def close(self, reason: str, *, resumable: bool, drain: bool, force: bool) -> None:
        """The supervisor ends. If `resumable`, another one takes its clients."""
        self._farewell, self._is_resumable = f"ended: {reason}", resumable
        for instance in self.instances.values():
            self.lifecycle.close(instance.record, Cause.SHUTDOWN, reason, drain=drain, force=force)
        self.advance()

    def retire(self) -> None:
        self.save_history()
        if self._timer is not None:
            self._timer.cancel()

    @property
    def was_removed(self) -> bool:
        """From the config, or it belongs to another config."""
        return self.configured is None and self._fingerprint is not None

    @property
    def is_notable(self) -> bool:
        """Worth showing even if nothing uses it."""
        breakers = self.lifecycle.breakers.values()
        return self.lifecycle.pinned or any(b.state is BreakerState.OPEN for b in breakers)

    def current_problems(self) -> list[Problem]:
        """Returns all problems, with a long wait for a start slot, which needs no event."""
        now, records = self.clock.now(), self.lifecycle.active.values()
        waits = any(r.queued_at is not None and now - r.queued_at >= NOTABLE_WAIT for r in records)
        if waits and self._slots.free <= 0:
            return [*self.problems, Problem(ProblemKind.START_SLOT, self._slots.describe_wait())]
        return list(self.problems)

    # The config.

    def configure(
        self, spec: ServerSpec, inheritance: Inheritance, *, resident: bool
    ) -> str | None:
        """Returns what made a replacement necessary."""
        before, launcher = self.configured, Configured(spec, inheritance)
        self.configured, self.command = launcher, launcher.command
        self.learn_secrets(launcher.mask)
        self.set_policy(spec.policy)
        for instance in self.instances.values():
            if instance.launcher is before:
                instance.launcher = launcher
            elif isinstance(instance.launcher, ForClient):
                instance.launcher.follow(launcher)
        change = None
        if before and (fields := changed_fields(before.spec.definition, spec.definition)):
            change = f"{', '.join(fields)} changed"
        elif before and before.spec.problem != spec.problem:
            change = "a variable changed"
        elif self._fingerprint not in (None, launcher.fingerprint):
            change = "its definition changed"
        self._fingerprint = launcher.fingerprint
        if change is not None:
            self.lifecycle.redefine(launcher.fingerprint, change)
        if spec.policy.share and self.sharing is None:
            self.sharing = Sharing(self, launcher)
        if self.sharing is not None and (not spec.policy.share or spec.policy.lazy):
            self.lifecycle.set_resident(self.sharing.primary.record, resident=False)
        elif resident:
            self.make_resident()
        return change

    def make_resident(self) -> None:
        """From now on its shared instance runs even if no client is asking, unless it is lazy."""
        policy = self.lifecycle.policy
        if self.sharing is not None and policy.share and not policy.lazy:
            self.lifecycle.set_resident(self.sharing.primary.record, resident=True)

    def unconfigure(self, policy: Policy) -> None:
        """Wrapped instances of the same name go on."""
        self._farewell = "was removed from the config"
        for instance in self.instances.values():
            if not instance.launcher.scope:
                reason = "removed from the config"
                self.lifecycle.close(instance.record, Cause.RELEASED, reason, drain=True)
        self.configured = self.sharing = None
        self.set_policy(policy)

    def set_policy(self, policy: Policy) -> None:
        if policy != self.lifecycle.policy:
            if policy.watch != self.lifecycle.policy.watch:
                self._look_at_files = None
            was_off = self.lifecycle.policy.lazy is False
            self.lifecycle.set_policy(policy)
            for instance in list(self.instances.values()):
                if instance.generation is not None:
                    instance.generation.keeper.set_policy(policy)
                elif policy.lazy is False and not was_off and instance.is_awaited:
                    instance.wake("lazy is off")

    # Driving the lifecycle.

    def advance(self) -> None:
        """Performs at once what follows from all events so far."""
        with isolated():
            self._advance()

    def _advance_soon(self) -> None:
        if not self._advances_soon:
            self._advances_soon = True
            asyncio.get_running_loop().call_soon(self.advance)

    def _advance(self) -> None:
        if self._is_advancing:
            return
        self._is_advancing, self._advances_soon = True, False
        try:
            self._report_life()
            while effects := self._decide():
                for effect in effects:
                    with isolated():
                        self._perform(effect)
        finally:
            self._is_advancing = False
        if len(self.instances) > len(self.lifecycle.instances):
            self._dispose_dropped()
        if self._timer is not None:
            self._timer.cancel()
        deadlines = (self.lifecycle.next_deadline(), *self._slots_held_until)
        if (deadline := min(filter(None, deadlines), default=None)) is not None:
            delay = max(deadline - self.clock.now(), 0.001)
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(delay, self.advance)
        self.journal.note_change()

    def _report_life(self) -> None:
        """Before a start is timed out."""
        now, limit = self.clock.now(), self.lifecycle.policy.start_limit or math.inf
        for id, record in list(self.lifecycle.active.items()):
            if record.generation is not None and now >= record.generation.timed_from + limit:
                self.instances[id].report_life()

    def _dispose_dropped(self) -> None:
        for id in self.instances.keys() - self.lifecycle.instances.keys():
            farewell = self.describe(self._farewell)
            with isolated():
                self.instances.pop(id).dispose(farewell, resumable=self._is_resumable)

    def _decide(self) -> list[Effect]:
        now, records = self.clock.now(), self.lifecycle.active.values()
        effects = self.lifecycle.advance(0 if self.predecessors else self._slots.free)
        starts = [g.since for r in records if (g := r.generation) and g.state is STARTING]
        self._slots_held_until = [since + HOLD for since in starts if since + HOLD > now]
        queued = any(record.generation is None and record.wanted for record in records)
        wake = self._advance_soon if queued else None
        self._slots.note(self.name, len(self._slots_held_until), len(starts), wake)
        self._save()
        return effects

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Spawn():
                # One at a time, so that a number is saved with its event and its ledger entry.
                self._last_announced = effect.number
                self._save()
                self.instances[effect.instance].spawn()
                if len(self.instances) > (self.lifecycle.policy.max_instances or math.inf):
                    asyncio.get_running_loop().call_soon(self.sleep.check)
            case Drain():
                self.instances[effect.instance].session.hold()
            case Stop():
                self.instances[effect.instance].stop(effect)
            case Refuse():
                self.instances[effect.instance].refuse(effect)
            case Report():
                self.event_counts[effect.kind] += 1
                self.journal.record(
                    effect.kind,
                    effect.message,
                    self.name,
                    effect.generation,
                    alert=effect.alert,
                    detail=effect.detail,
                )

    def _save(self) -> None:
        lifecycle = self.lifecycle
        state = (
            lifecycle.pinned,
            self._last_announced,
            dict(lifecycle.breakers),
            self._fingerprint,
        )
        if state != self._saved:
            self._saved, offset = state, self.clock.wall_offset()
            saved = SavedServer(
                pinned=lifecycle.pinned,
                last_number=self._last_announced,
                breakers={scope: b.shifted(offset) for scope, b in lifecycle.breakers.items()},
                fingerprint=self._fingerprint,
                saved=time.time(),
            )
            self._store.put(Table.SERVERS, self.name, saved)

    def archive(self, generation: status.Generation) -> None:
        self.ended.append(generation)
        if generation.cause is Cause.CRASHED:
            self.tasks.start(self._save_history_paced())

    def save_history(self) -> None:
        self._saves += 1
        self._put_history(tuple(self.stderr.since(self.stderr.last_seq - SAVED_LINES)))

    async def _save_history_paced(self) -> None:
        """Masking a long log at once would hold up other servers' calls."""
        self._saves += 1
        number = self._saves
        lines = await paced(self.stderr.since(self.stderr.last_seq - SAVED_LINES))
        if number == self._saves:
            self._put_history(lines)

    def _put_history(self, lines: tuple[status.LogLine, ...]) -> None:
        history = SavedHistory(generations=tuple(self.ended), stderr=lines)
        if history.time:
            self._store.put(Table.HISTORY, self.name, history)

    # At every tick.

    def tick(self, now: float) -> None:
        for instance in self.active_instances():
            with isolated():
                instance.tick(now)
        self.sleep.check()
        self.keepers.in_use.enforce(self.name, self.lifecycle.policy, pinned=self.lifecycle.pinned)
        if self.kept is not None and self.kept.has_lapsed:
            self.keep(None)
        if self.lifecycle.policy.watch:
            self._watch_files()

    def _watch_files(self) -> None:
        if self._look_at_files is None:
            # Few servers are watched, and the others should not pay for loading this.
            from mcptop.supervisor.servers.watch.file_watch import FileWatch

            self._look_at_files = FileWatch(weakref.proxy(self), self.tasks).tick
        self._look_at_files()
