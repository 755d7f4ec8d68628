"""Decides when one server's generations start and end. It does no I/O, and is given its clock.

A generation is one spawn of the server with its descendants. Each belongs to an instance, which is
one use of the server that outlives restarts.

Each event, be it something that happened or something that the user wants, is one method, which
only records it. `advance` then compares what is alive with what is wanted, and returns the effects
to perform. No generation begins anywhere else, which is what makes these rules hold:

- An instance has one generation at a time, and gets the next only when that is proven empty.
- A server's first generation ever starts alone, for a few seconds at most.
- Once a breaker has counted a crash, the generations under that breaker start one at a time.
- Only a reset, a new definition, a stable generation and a clean start of edited files take
  crashes off a breaker.
- Every start and every end is reported, with its reason.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from mcptop.lifecycle.admission import Barrier, alone_until, barrier, must_queue
from mcptop.lifecycle.backoff import RETRY_PAUSES, RETRY_WITHIN, backoff
from mcptop.lifecycle.breaker import Breaker
from mcptop.lifecycle.effects import Drain, Effect, Obstacle, Refuse, Report, Spawn, Stop
from mcptop.lifecycle.holder import find_holder
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import EventDetail
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import (
    DRAINING,
    ENDED,
    NOTABLE_WAIT,
    READY,
    STARTING,
    STOPPING,
    STUCK,
    GenerationRecord,
    InstanceRecord,
)
from mcptop.lifecycle.states import BreakerState, Cause, EventKind, ServerState
from mcptop.units import count, first_few, format_duration

_CLEAN = Breaker()
MAX_BREAKERS = 256
"""This bounds the breakers of folders that no client is in. Each worktree has its own."""


class ServerLifecycle:
    def __init__(
        self,
        name: str,
        policy: Policy,
        clock: Callable[[], float],
        chance: Callable[[], float],
        on_event: Callable[[], None],
    ) -> None:
        """`chance` gives jitter from 0 to 1. `on_event` must have `advance` called afterwards."""
        self.name = name
        self.policy = policy
        self.pinned = False
        self.last_number = 0
        self.breakers: dict[str, Breaker] = {}
        self.instances: dict[int, InstanceRecord] = {}
        self.active: dict[int, InstanceRecord] = {}
        """These instances have or want a generation. Hundreds of others may be asleep."""
        self._clock = clock
        self._on_event = on_event
        self._chance = chance
        self._not_before: dict[str, float] = {}
        """This holds the end of the backoff, for each scope that has to wait."""
        self._shortages = 0
        """So many starts in a row have found no pid, memory or fd."""
        self._effects: list[Effect] = []

    def breaker(self, scope: str) -> Breaker:
        return self.breakers.get(scope, _CLEAN)

    def _begin_event(self) -> float:
        """Asks for an `advance`, and returns the time of the event."""
        self._on_event()
        return self._clock()

    # What happened to an instance.

    def add(self, instance: InstanceRecord) -> None:
        self._begin_event()
        self.instances[instance.id] = self.active[instance.id] = instance

    def demand_changed(self, instance: InstanceRecord, miss: str | None = None) -> None:
        """Records that the instance may be wanted now. `miss` is why the catalog had no answer."""
        self._begin_event()
        if instance.id in self.instances:
            self.active[instance.id] = instance
            instance.miss = miss or instance.miss

    def answered_from_catalog(self, instance: InstanceRecord) -> None:
        """Records that the instance's client needs no generation for now."""
        self._begin_event()
        if instance.generation is None:
            instance.asleep, instance.next_reason = True, "woken by a request"

    # What happened to a generation.

    def ready(self, instance: InstanceRecord, message: str) -> None:
        """Records that the generation has answered its handshake."""
        now, generation = self._begin_event(), instance.generation
        if generation is None or not generation.can_become(READY):
            return
        took = format_duration(now - generation.since)
        generation.become(READY, now)
        generation.was_ready = True
        self._shortages = 0
        before = self.breaker(instance.scope)
        after = self.breakers[instance.scope] = before.after_ready()
        self._report(EventKind.READY, generation, f"{message}, after {took}")
        if after.state is not before.state:
            self._report(EventKind.RESET, generation, "breaker reset: the changed files started")

    def showed_life(self, instance: InstanceRecord, at: float) -> None:
        """Makes the `start_timeout` of a starting generation run from `at`."""
        self._begin_event()
        if instance.generation is not None:
            instance.generation.alive_at = max(instance.generation.alive_at, at)

    def died(
        self,
        instance: InstanceRecord,
        crash: Crash,
        *,
        on_probe: bool = False,
        may_pass: bool = False,
    ) -> None:
        """Records that the generation crashed, failed to spawn, timed out or broke a budget.

        `on_probe` says that it had been sent only a version probe. `may_pass` says that this was a
        wrapped server's first start, whose cause of death may be gone in a moment.
        """
        now, generation = self._begin_event(), instance.generation
        if generation is None or not generation.can_become(STOPPING):
            return
        self._check_stability(instance, generation, now)
        breaker = self.breaker(instance.scope)
        if generation.state is DRAINING and generation.cause is not None:
            crash = replace(crash, cause=f"{generation.reason}; {crash.cause}")
            self._stop(instance, now, generation.cause, crash)
        elif on_probe and breaker.may_excuse_probe(self.policy, now):
            self.breakers[instance.scope] = breaker.after_probe_death()
            instance.next_reason = f"#{generation.number} died of a version probe"
            crash = replace(crash, cause=f"died of a client's version probe: {crash.cause}")
            self._stop(instance, now, Cause.RELEASED, crash, died_of_probe=True)
        elif crash.exit_zero and generation.stable:
            self._back_off(instance, now, 1)
            instance.next_reason = f"#{generation.number} exited"
            self._stop(instance, now, Cause.RELEASED, crash)
        else:
            self._crash(instance, generation, now, crash, may_pass=may_pass)

    def starved(self, instance: InstanceRecord, why: str) -> None:
        """Records that the machine had no pid, memory or fd for a start, which is no crash."""
        now, generation = self._begin_event(), instance.generation
        if generation is None or not generation.can_become(STOPPING):
            return
        self._shortages += 1
        self._back_off(instance, now, self._shortages)
        reason = f"could not be started: {why}"
        instance.next_reason = f"#{generation.number} {reason}"
        self._report(EventKind.WARNING, generation, reason, alert=self._shortages == 1)
        self._stop(instance, now, Cause.RELEASED, reason)
        self._effects.append(Refuse(instance.id, Obstacle.ENDED, reason))

    def stuck(self, instance: InstanceRecord, what: str) -> None:
        """Records that a process of the generation has outlasted KILL."""
        now, generation = self._begin_event(), instance.generation
        if generation is not None and generation.can_become(STUCK):
            generation.become(STUCK, now)
            self._report(EventKind.WARNING, generation, f"stuck: {what}", alert=True)

    def emptied(
        self, instance: InstanceRecord, stragglers: int, programs: Sequence[str] = ()
    ) -> None:
        """Records that no process of the generation is left. A crash was reported before."""
        now, generation = self._begin_event(), instance.generation
        if generation is None:
            return
        generation.become(ENDED, now)
        instance.generation = None
        for scope, breaker in self.breakers.items():
            if breaker.holder is not None and breaker.holder.number == generation.number:
                self.breakers[scope] = breaker.after_holder_ended()
                self._not_before.pop(scope, None)
        if generation.cause is not Cause.CRASHED:
            self._report(EventKind.ENDED, generation, f"{generation.cause}: {generation.reason}")
        if stragglers:
            named = f": {first_few(programs, 3)}" if programs else ""
            message = f"{count(stragglers, 'straggler')} ended{named}"
            self._report(EventKind.WARNING, generation, message)

    # What the user, the config or a client wants.

    def end(
        self,
        instance: InstanceRecord,
        cause: Cause,
        reason: str,
        *,
        drain: bool = False,
        force: bool = False,
    ) -> None:
        """Ends the instance's generation, if any. An instance that is still wanted gets another."""
        now, generation = self._begin_event(), instance.generation
        if generation is None:
            return
        if not generation.can_become(STOPPING):
            if force:
                self._effects.append(Stop(instance.id, reason, force=True))
            return
        instance.asleep = cause is Cause.SLEPT
        woken = "woken by a request" if instance.asleep else None
        instance.next_reason = woken or f"replaces #{generation.number}: {reason}"
        if not drain:
            self._stop(instance, now, cause, reason, force=force)
        elif generation.can_become(DRAINING):
            generation.become(DRAINING, now)
            generation.cause, generation.reason = cause, reason
            self._effects.append(Drain(instance.id))

    def close(self, instance: InstanceRecord, cause: Cause, reason: str, **how: bool) -> None:
        """Ends the instance for good. It is dropped once its last generation has gone."""
        instance.closed = True
        self.demand_changed(instance)
        self.end(instance, cause, reason, **how)

    def restart(self, instance: InstanceRecord, reason: str, *, drain: bool = True) -> None:
        """Gives the instance a new generation, even if no client is asking."""
        instance.owed, instance.next_reason = True, reason
        self.demand_changed(instance)
        self.end(instance, Cause.REPLACED, reason, drain=drain)

    def allow_retry(self, scope: str, *, edited: bool = False) -> None:
        """Lets a crashing scope start at once. After an edit, a handshake clears its crashes."""
        self._begin_event()
        self._not_before.pop(scope, None)
        if scope in self.breakers:
            self.breakers[scope] = self.breakers[scope].after_mending(edited=edited)

    def set_resident(self, instance: InstanceRecord, *, resident: bool) -> None:
        """Sets whether the instance runs even if no client is asking."""
        self._begin_event()
        instance.resident = resident
        if resident:
            instance.asleep = False
            self.demand_changed(instance)

    def pin(self) -> None:
        """Ends every generation, and lets none start until `unpin`."""
        self._begin_event()
        if not self.pinned:
            self.pinned = True
            self._report(EventKind.PINNED, None, "pinned off by the user")
        for instance in self.instances.values():
            self.end(instance, Cause.PINNED, "pinned off by the user")

    def unpin(self) -> None:
        self._begin_event()
        if self.pinned:
            self.pinned = False
            self._report(EventKind.UNPINNED, None, "unpinned by the user")
            self._explain_next_start("unpinned")

    def reset(self) -> None:
        """Forgets every crash and every backoff."""
        self._begin_event()
        self.breakers.clear()
        self._not_before.clear()
        self._report(EventKind.RESET, None, "breaker reset by the user")
        self._explain_next_start("the breaker was reset")

    def set_policy(self, policy: Policy) -> None:
        self._begin_event()
        self.policy = policy
        if not policy.enabled:
            for instance in self.instances.values():
                self.end(instance, Cause.RELEASED, "disabled in the config", drain=True)

    def redefine(self, fingerprint: str, reason: str) -> None:
        """Replaces the generations of an edited definition, and forgets the old one's crashes."""
        now = self._begin_event()
        if not self.breakers.pop("", _CLEAN).is_clean(self.policy, now):
            self._report(EventKind.RESET, None, f"breaker reset: {reason}")
        self._not_before.pop("", None)
        for instance in self.instances.values():
            if instance.scope == "":
                instance.fingerprint = fingerprint
                instance.next_reason = reason
                self.end(instance, Cause.REPLACED, reason, drain=True)

    def forget_configured(self) -> None:
        """Forgets the configured definition's crashes, since the name is now a wrapped server's."""
        self._begin_event()
        self.breakers.pop("", None)

    def restore(self, pinned: bool, last_number: int, breakers: dict[str, Breaker]) -> None:
        """Adds what an earlier supervisor saved. The store may be read late, so nothing is lost."""
        now = self._begin_event()
        self.last_number = max(self.last_number, last_number)
        for scope, breaker in breakers.items():
            # If the wall clock was set back, the crashes would lie in the future.
            ahead = max([now, *breaker.times]) - now
            # A holder has ended with the supervisor that ran it.
            saved = breaker.after_holder_ended() if breaker.holder else breaker
            self.breakers.setdefault(scope, saved.shifted(-ahead))
        if pinned and not self.pinned:
            # This is set first, so that `pin` does not report an old pin as news.
            self.pinned = True
            self.pin()

    # What follows from the events.

    def advance(self, slots: int) -> list[Effect]:
        """Returns everything that is now to be done. It starts at most `slots` generations."""
        now = self._clock()
        # Stability comes first, or it would wipe out a crash that is found in the same moment.
        for instance in self.active.values():
            if instance.generation is not None:
                self._check_stability(instance, instance.generation, now)
        for instance in list(self.active.values()):
            if instance.generation is not None:
                self._check_deadline(instance, instance.generation, now)
            elif not instance.wanted:
                del self.active[instance.id]
                instance.queued_at = None
                if instance.closed:
                    del self.instances[instance.id]
        for instance in self.active.values():
            generation, queued_at = instance.generation, instance.queued_at
            # The wait for a slot goes on only if the instance again lacks nothing else.
            instance.queued_at = None
            if not instance.wanted or (generation and generation.state in (STARTING, READY)):
                continue
            if (blocked := self.barrier(instance, now)) is not None:
                instance.owed = False
                if instance.demand.waiting:
                    self._effects.append(Refuse(instance.id, blocked.obstacle, blocked.message))
            elif generation is None and self._may_start(instance, now):
                instance.queued_at = now if queued_at is None else queued_at
                if slots > 0:
                    slots -= 1
                    self._start(instance, now)
        self._forget_old_crashes(now)
        effects, self._effects = self._effects, []
        return effects

    def next_deadline(self) -> float | None:
        """Returns when `advance` has to be called even if no event comes."""
        deadlines = list(self._not_before.values())
        if (end := alone_until(self.active.values(), self._clock())) is not None:
            deadlines.append(end)
        for instance in self.active.values():
            if instance.generation and (limit := self._time_limit(instance.generation)) is not None:
                deadlines.append(instance.generation.timed_from + limit)
        return min(deadlines, default=None)

    def barrier(self, instance: InstanceRecord, now: float) -> Barrier | None:
        """Returns what forbids the instance a generation, or None if it has at most to wait."""
        breaker = self.breaker(instance.scope)
        return barrier(self.name, self.policy, self.pinned, breaker, instance, now)

    def state_of(self, instance: InstanceRecord) -> ServerState:
        """Returns the state that users see for an instance. The first rule that applies decides."""
        generation = instance.generation
        if self.pinned or not self.policy.enabled:
            return ServerState.PINNED if self.pinned else ServerState.DISABLED
        if generation is not None and generation.can_become(STOPPING):
            return ServerState.STARTING if generation.state is STARTING else ServerState.RUNNING
        if self.breaker(instance.scope).state is BreakerState.OPEN:
            return ServerState.TRIPPED
        if not instance.wanted:
            return ServerState.SLEEPING if instance.asleep else ServerState.IDLE
        failed = generation and (generation.cause is Cause.CRASHED or generation.state is STUCK)
        waits = failed or instance.scope in self._not_before
        return ServerState.BACKOFF if waits else ServerState.STARTING

    def _may_start(self, instance: InstanceRecord, now: float) -> bool:
        if now < self._not_before.get(instance.scope, now):
            return False
        if alone_until(self.active.values(), now) is not None:
            return False
        siblings = (other for other in self.active.values() if other.scope == instance.scope)
        clean = self.breaker(instance.scope).is_clean(self.policy, now)
        return not must_queue(siblings, after_crash=not clean)

    def _start(self, instance: InstanceRecord, now: float) -> None:
        """Asks for the spawn of a new generation, and reports why it starts.

        A start while the circuit is open is the one trial, which makes the circuit half-open.
        """
        breaker = self.breaker(instance.scope)
        reason = instance.next_reason or ("configured" if instance.resident else "a client asked")
        if breaker.state is BreakerState.OPEN:
            self.breakers[instance.scope] = breaker.after_trial_start()
            reason = "one trial after the cooldown, for a client's request"
            if breaker.mended:
                reason = f"one trial: {instance.next_reason or 'it may have been mended'}"
            elif breaker.may_be_a_fix(instance.fingerprint):
                reason = "one trial, since its definition is not the one that crashed"
        if instance.miss is not None:
            reason += f"; not from the catalog: {instance.miss}"
        if instance.queued_at is not None and (waited := now - instance.queued_at) >= NOTABLE_WAIT:
            reason += f"; it waited {format_duration(waited)} for a start slot"
        self.last_number += 1
        instance.generation = GenerationRecord(
            number=self.last_number,
            fingerprint=instance.fingerprint,
            trial=breaker.state is not BreakerState.CLOSED,
            is_wake=instance.asleep and not instance.owed,
            since=now,
        )
        instance.owed = instance.asleep = False
        instance.next_reason = instance.queued_at = instance.miss = None
        self._report(EventKind.STARTED, instance.generation, reason)
        self._effects.append(Spawn(instance.id, self.last_number))

    def _time_limit(self, generation: GenerationRecord) -> float | None:
        """Returns the seconds after which time alone changes something for the generation."""
        if generation.state is READY:
            return None if generation.stable else self.policy.stable_after
        if generation.state is STARTING:
            return self.policy.start_limit
        return self.policy.drain_timeout if generation.state is DRAINING else None

    def _check_deadline(
        self, instance: InstanceRecord, generation: GenerationRecord, now: float
    ) -> None:
        limit = self._time_limit(generation)
        overdue = limit is not None and now >= generation.timed_from + limit
        if generation.state is DRAINING and generation.cause and generation.reason:
            if overdue or not instance.demand.busy:
                self._stop(instance, now, generation.cause, generation.reason)
        elif generation.state is STARTING and overdue:
            waited = format_duration(limit or 0)
            self.died(instance, Crash(f"no answer within start_timeout ({waited})"))

    def _check_stability(
        self, instance: InstanceRecord, generation: GenerationRecord, now: float
    ) -> None:
        limit = self._time_limit(generation)
        if generation.state is not READY or limit is None or now < generation.since + limit:
            return
        generation.stable = True
        before = self.breaker(instance.scope)
        after = self.breakers[instance.scope] = before.after_stable(trial=generation.trial)
        if after.state is not before.state:
            self._report(EventKind.RESET, generation, "breaker reset: the trial ran stably")

    def _crash(
        self,
        instance: InstanceRecord,
        generation: GenerationRecord,
        now: float,
        crash: Crash,
        *,
        may_pass: bool,
    ) -> None:
        before = self.breaker(instance.scope)
        holder = None if generation.was_ready else find_holder(instance, self.active.values())
        advice = f". {holder.advice(self.name, self.policy, instance.scope)}" if holder else ""
        after = self.breakers[instance.scope] = before.after_crash(
            self.policy,
            now,
            stable=generation.stable,
            crash=crash,
            fingerprint=generation.fingerprint,
            holder=holder,
        )
        crashes = after.crashes(self.policy, now)
        # Further tries never open the circuit, and a server that has crashed lately gets none.
        retries = (
            may_pass
            and now - generation.since <= RETRY_WITHIN
            and (instance.retries or not before.crashes(self.policy, now))
            and instance.retries < len(RETRY_PAUSES)
            and crashes + 1 < self.policy.max_crashes
        )
        detail = EventDetail(resource=crash.resource, own_words=crash.for_report)
        self._effects.append(
            Report(EventKind.CRASHED, generation.number, crash.for_user, False, detail)
        )
        self._stop(instance, now, Cause.CRASHED, crash, retries=bool(retries), advice=advice)
        instance.next_reason = f"#{generation.number} crashed"
        if retries:
            self._not_before[instance.scope] = now + RETRY_PAUSES[instance.retries]
            instance.retries += 1
            return
        if not generation.was_ready:
            failure = f"failed to start: {crash.for_clients}{advice}"
            self._effects.append(Refuse(instance.id, Obstacle.ENDED, failure))
        if after.state is not BreakerState.OPEN:
            self._back_off(instance, now, crashes)
        elif before.state is not BreakerState.OPEN:
            message = f"stays off after {count(crashes, 'crash')}: {crash.for_user}"
            self._report(EventKind.TRIPPED, generation, message, alert=True)

    def _stop(
        self,
        instance: InstanceRecord,
        now: float,
        cause: Cause,
        reason: str | Crash,
        *,
        force: bool = False,
        died_of_probe: bool = False,
        retries: bool = False,
        advice: str = "",
    ) -> None:
        """Moves the generation to STOPPING. Its clients are not told which tools were running."""
        generation = instance.generation
        assert generation is not None
        generation.become(STOPPING, now)
        end = reason if isinstance(reason, Crash) else Crash(reason)
        generation.cause, generation.reason = cause, end.for_user
        has_served = generation.was_ready or end.tools is not None
        failure = "crashed" if has_served else "failed to start"
        message = f"{failure if cause is Cause.CRASHED else 'ended'}: {end.for_clients}{advice}"
        self._effects.append(Stop(instance.id, message, force, died_of_probe, retries))

    def _back_off(self, instance: InstanceRecord, now: float, failures: int) -> None:
        self._not_before[instance.scope] = now + backoff(failures, self._chance())

    def _forget_old_crashes(self, now: float) -> None:
        self._not_before = {scope: at for scope, at in self._not_before.items() if at > now}
        for scope, breaker in list(self.breakers.items()):
            if breaker.is_clean(self.policy, now):
                del self.breakers[scope]
        if len(self.breakers) > MAX_BREAKERS:
            in_use = {instance.scope for instance in self.instances.values()}
            for scope in [scope for scope in self.breakers if scope not in in_use][:-MAX_BREAKERS]:
                del self.breakers[scope]

    def _explain_next_start(self, reason: str) -> None:
        for instance in self.instances.values():
            if instance.generation is None or not instance.generation.can_become(STOPPING):
                instance.next_reason = reason

    def _report(
        self,
        kind: EventKind,
        generation: GenerationRecord | None,
        message: str,
        *,
        alert: bool = False,
    ) -> None:
        self._effects.append(
            Report(kind, generation.number if generation else None, message, alert)
        )
