"""Drives one server's lifecycle at random, and checks it against a model of its promises."""

from dataclasses import dataclass
from typing import ClassVar

from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from mcptop.lifecycle.admission import FIRST_START_ALONE
from mcptop.lifecycle.breaker import Breaker
from mcptop.lifecycle.effects import Refuse, Report, Spawn, Stop
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import READY, STARTING, STOPPING, STUCK, InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import BreakerState, Cause, EventKind

ASKED = []
QUERIES = {"advance", "barrier", "breaker", "next_deadline", "state_of"}
picks = st.integers(0, 5)


@dataclass
class Demand:
    waiting: bool = False
    busy: bool = False
    subscribed: bool = False


class Events:
    """Passes each event on to the lifecycle, and checks that it asks for an advance."""

    def __init__(self, server, sent):
        self._server, self._sent = server, sent

    def __getattr__(self, name):
        def send(*args, **options):
            ASKED.clear()
            getattr(self._server, name)(*args, **options)
            assert ASKED
            self._sent.add(name)

        return send


class Lifecycle(RuleBasedStateMachine):
    kinds_sent: ClassVar = set()

    @property
    def event(self):
        return Events(self.server, self.kinds_sent)

    @initialize(max_crashes=st.integers(1, 4), private=st.integers(0, 3))
    def begin(self, max_crashes, private):
        self.policy = Policy(max_crashes=max_crashes)
        self.server = ServerLifecycle(
            "s", self.policy, lambda: self.now, lambda: 0.5, lambda: ASKED.append(True)
        )
        self.now, self.ids, self.definition = 0.0, 0, 0
        self.alive = {}
        """What was spawned and is not yet proven empty: the instance of each number."""
        self.numbers, self.reports = [], []
        self.in_a_row = 0
        """Crashes since the last reset, edit or stable generation."""
        self.opened_at = None
        self.mended = False
        """Since the circuit last opened."""
        self.was_saved = False
        """True if a watched file has changed since the latest crash that counts."""
        self.add(resident=True)
        for _ in range(private):
            self.add()
        self.advance()

    def add(self, resident=False):
        self.ids += 1
        fields = {"id": self.ids, "fingerprint": str(self.definition), "resident": resident}
        self.event.add(InstanceRecord(demand=Demand(), **fields))

    def pick(self, index, *states):
        found = [
            instance
            for instance in self.server.instances.values()
            if not states or (instance.generation and instance.generation.state in states)
        ]
        return found[index % len(found)] if found else None

    def advance(self):
        while effects := self.server.advance(8):
            self.note_stable_generations()
            for effect in effects:
                self.perform(effect)
        self.note_stable_generations()

    def note_stable_generations(self):
        for instance in self.server.instances.values():
            generation = instance.generation
            if generation and generation.stable and generation.number not in self.stable:
                assert self.now - self.ready_at[generation.number] >= self.policy.stable_after
                self.stable.add(generation.number)
                if self.opened_at is None or generation.number in self.trials:
                    self.in_a_row, self.opened_at = 0, None

    def __init__(self):
        super().__init__()
        self.stable, self.trials, self.ready_at = set(), set(), {}

    def perform(self, effect):
        if isinstance(effect, Report):
            self.on_report(effect)
            return
        instance = self.server.instances.get(effect.instance)
        if isinstance(effect, Spawn):
            self.on_spawn(instance, effect.number)
        elif isinstance(effect, Stop):
            instance.demand.busy = False
        elif isinstance(effect, Refuse):
            assert effect.message
            instance.demand.waiting = False

    def on_spawn(self, instance, number):
        assert not self.server.pinned
        assert instance.id not in self.alive.values(), "its predecessor is not proven empty"
        assert all(number > earlier for earlier in self.numbers), "a number was reused"
        others = [i.generation for i in self.server.instances.values() if i is not instance]
        others = [generation for generation in others if generation]
        assert not any(generation.cause is Cause.CRASHED for generation in others)
        if self.in_a_row:
            assert not any(generation.state is STARTING for generation in others)
        if self.opened_at is not None:
            has_cooled = self.now - self.opened_at >= self.policy.cooldown
            assert has_cooled or self.mended, "a spawn while open"
            assert instance.demand.waiting or self.trials or self.mended, "a timer got a trial"
            self.trials.add(number)
        self.numbers.append(number)
        self.alive[number] = instance.id

    def on_report(self, report):
        assert report.message
        self.reports.append(report)
        if report.kind is not EventKind.CRASHED:
            return
        self.was_saved &= self.server.breaker("").edited
        # Stable generations that die together count once, so they only ever begin a run.
        self.in_a_row = 1 if report.generation in self.stable else self.in_a_row + 1
        if self.trials or (self.in_a_row >= self.policy.max_crashes and self.opened_at is None):
            is_open = self.server.breaker("").state is BreakerState.OPEN
            assert is_open or report.generation in self.stable
            if is_open:
                self.opened_at, self.trials, self.mended = self.now, set(), False

    def forgive(self):
        self.in_a_row, self.opened_at, self.trials = 0, None, set()
        self.was_saved = False

    @rule(index=picks)
    def request(self, index):
        instance = self.pick(index)
        if instance.generation and instance.generation.state is READY:
            instance.demand.busy = not instance.demand.busy
        elif not instance.closed:
            instance.demand.waiting = True
            self.event.demand_changed(instance)
        self.advance()

    @rule(index=picks)
    def handshake(self, index):
        if instance := self.pick(index, STARTING):
            self.ready_at[instance.generation.number] = self.now
            self.event.ready(instance, "it answers")
            if self.was_saved:
                assert self.server.breaker("").is_clean(self.policy, self.now)
                self.forgive()
            instance.demand.waiting = False
            self.advance()

    @rule(index=picks)
    def show_life(self, index):
        if instance := self.pick(index, STARTING):
            self.event.showed_life(instance, self.now)
            self.step_clock(29)
            assert instance.generation.state is STARTING

    @rule(
        index=picks,
        exit_zero=st.booleans(),
        on_probe=st.booleans(),
        at_once=st.booleans(),
        may_pass=st.booleans(),
    )
    def crash(self, index, exit_zero, on_probe, at_once, may_pass):
        if instance := self.pick(index, STARTING, READY):
            on_probe &= not instance.generation.was_ready
            may_pass &= not instance.generation.was_ready
            self.event.died(
                instance, Crash("exit", exit_zero=exit_zero), on_probe=on_probe, may_pass=may_pass
            )
            self.advance()
            if at_once:
                self.empty_one(instance)
                self.step_clock(1)

    @rule(index=picks)
    def empty(self, index):
        if instance := self.pick(index, STOPPING, STUCK):
            self.empty_one(instance)

    def empty_one(self, instance):
        del self.alive[instance.generation.number]
        self.event.emptied(instance, 0)
        self.advance()

    @rule(index=picks)
    def stick(self, index):
        if instance := self.pick(index, STOPPING):
            self.event.stuck(instance, "pid 1")
            self.advance()

    @rule(index=picks, cause=st.sampled_from([Cause.KILLED, Cause.SLEPT]), force=st.booleans())
    def kill(self, index, cause, force):
        self.event.end(self.pick(index), cause, "asked", force=force)
        self.advance()

    @rule(index=picks)
    def reconnect(self, index):
        if (instance := self.pick(index)).id != 1:
            self.event.close(instance, Cause.RELEASED, "the client left")
        if len(self.server.instances) < 6:
            self.add()
        self.advance()

    @rule()
    def toggle_pin(self):
        (self.event.unpin if self.server.pinned else self.event.pin)()
        self.advance()

    @precondition(lambda self: self.in_a_row)
    @rule()
    def reset(self):
        self.event.reset()
        self.forgive()
        self.advance()

    @rule(saved=st.booleans())
    def mend(self, saved):
        crashes = self.server.breaker("").crashes(self.policy, self.now)
        self.event.allow_retry("", edited=saved)
        self.was_saved |= saved and "" in self.server.breakers
        self.mended = True
        assert self.server.breaker("").crashes(self.policy, self.now) == crashes
        self.advance()

    @rule(edited=st.booleans())
    def reload(self, edited):
        self.event.set_policy(replace(self.policy, stop_timeout=self.now))
        if edited:
            self.definition += 1
            self.event.redefine(str(self.definition), "env.TOKEN changed")
            self.forgive()
        self.advance()

    @rule(index=picks)
    def starve(self, index):
        if instance := self.pick(index, STARTING):
            crashes = self.server.breaker("").crashes(self.policy, self.now)
            self.event.starved(instance, "no fds")
            self.advance()
            assert self.server.breaker("").crashes(self.policy, self.now) == crashes

    @rule(index=picks)
    def restart(self, index):
        self.event.restart(self.pick(index), "env.TOKEN was rotated")
        self.advance()

    @rule(index=picks)
    def answer_from_the_catalog(self, index):
        instance = self.pick(index)
        if instance.generation is None and not instance.wanted:
            instance.demand.subscribed = True
            self.event.answered_from_catalog(instance)
            assert not instance.wanted
            instance.demand.subscribed = False
            self.advance()
            assert instance.generation is None

    @rule(resident=st.booleans())
    def reside(self, resident):
        self.event.set_resident(self.server.instances[1], resident=resident)
        self.advance()

    @precondition(lambda self: self.in_a_row)
    @rule()
    def leave_config(self):
        self.event.forget_configured()
        self.forgive()
        self.advance()

    @rule(pinned=st.booleans(), last_number=st.integers(0, 50), ahead=st.sampled_from([-1, 1e6]))
    def restore(self, pinned, last_number, ahead):
        was_pinned = self.server.pinned
        saved = Breaker(state=BreakerState.OPEN, times=(self.now + ahead,), streak=1)
        self.event.restore(pinned, last_number, {"/elsewhere": saved})
        assert self.server.pinned == (pinned or was_pinned)
        assert self.server.last_number >= max([last_number, *self.numbers])
        assert self.server.breaker("/elsewhere").times[-1] <= self.now
        self.advance()

    # Each is exact as a float, so that the model and the lifecycle round alike.
    @rule(seconds=st.sampled_from([0.125, 1, 29, 31, 61, 121, 1000]))
    def step_clock(self, seconds):
        self.now += seconds
        self.advance()

    @invariant()
    def an_open_breaker_stays_open(self):
        if self.opened_at is not None:
            assert self.server.breaker("").state is not BreakerState.CLOSED

    @invariant()
    def nothing_is_silent(self):
        started = [r.generation for r in self.reports if r.kind is EventKind.STARTED]
        ends = [
            r.generation for r in self.reports if r.kind in (EventKind.CRASHED, EventKind.ENDED)
        ]
        assert started == self.numbers
        assert len(ends) == len(set(ends))
        assert set(self.numbers) - set(self.alive) <= set(ends)
        for report in self.reports:
            if report.message.startswith(Cause.REPLACED):
                assert "env.TOKEN" in report.message

    @invariant()
    def no_request_waits_for_nothing(self):
        deadline = self.server.next_deadline()
        assert deadline is None or deadline > self.now
        if any(instance.demand.waiting for instance in self.server.instances.values()):
            assert self.alive or deadline is not None


def test_a_sibling_that_turns_stable_does_not_excuse_a_timeout_of_the_same_moment():
    model = Lifecycle()
    model.begin(max_crashes=3, private=1)
    model.request(index=1)
    model.step_clock(FIRST_START_ALONE)
    model.handshake(index=1)
    model.step_clock(121)
    assert model.stable == {2}
    assert model.server.breaker("").streak == 1


def test_the_promises_hold_under_every_kind_of_event():
    examples = max(settings().max_examples, 150)
    thorough = settings(max_examples=examples, stateful_step_count=80)
    kinds = {name for name in vars(ServerLifecycle) if not name.startswith("_")} - QUERIES
    run_state_machine_as_test(Lifecycle, settings=thorough)
    # One run can miss a kind that needs a crash before it.
    for number in range(5):
        if Lifecycle.kinds_sent != kinds:
            run_state_machine_as_test(seed(number)(Lifecycle), settings=thorough)
    assert Lifecycle.kinds_sent == kinds
