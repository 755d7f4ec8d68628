"""Drives one server's lifecycle at random, and checks it against a model of its promises."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from mcptop.lifecycle.effects import Refuse, Report, Spawn, Stop
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.records import READY, STARTING, STOPPING, STUCK, InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import BreakerState, Cause, EventKind

picks = st.integers(0, 5)


@dataclass
class Demand:
    waiting: bool = False
    busy: bool = False
    subscribed: bool = False


class Lifecycle(RuleBasedStateMachine):
    @initialize(max_crashes=st.integers(1, 3), private=st.integers(0, 3))
    def begin(self, max_crashes, private):
        self.policy = Policy(max_crashes=max_crashes)
        self.server = ServerLifecycle("s", self.policy, lambda: 0.5)
        self.now, self.ids, self.definition = 0.0, 0, 0
        self.alive = {}
        """What was spawned and is not yet proven empty: the instance of each number."""
        self.numbers, self.reports = [], []
        self.in_a_row = 0
        """Crashes since the last reset, edit or stable generation."""
        self.opened_at = None
        self.add(resident=True)
        for _ in range(private):
            self.add()
        self.advance()

    def add(self, resident=False):
        self.ids += 1
        fields = {"id": self.ids, "fingerprint": str(self.definition), "resident": resident}
        self.server.add(InstanceRecord(demand=Demand(), **fields))

    def pick(self, index, *states):
        found = [
            instance
            for instance in self.server.instances.values()
            if not states or (instance.generation and instance.generation.state in states)
        ]
        return found[index % len(found)] if found else None

    def advance(self):
        while effects := self.server.advance(self.now, 8):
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
            assert self.now - self.opened_at >= self.policy.cooldown, "a spawn while open"
            assert instance.demand.waiting or self.trials, "a timer got a trial"
            self.trials.add(number)
        self.numbers.append(number)
        self.alive[number] = instance.id

    def on_report(self, report):
        assert report.message
        self.reports.append(report)
        if report.kind is not EventKind.CRASHED:
            return
        # Stable generations that die together count once, so they only ever begin a run.
        self.in_a_row = 1 if report.generation in self.stable else self.in_a_row + 1
        if self.trials or (self.in_a_row >= self.policy.max_crashes and self.opened_at is None):
            is_open = self.server.breaker("").state is BreakerState.OPEN
            assert is_open or report.generation in self.stable
            if is_open:
                self.opened_at, self.trials = self.now, set()

    def forgive(self):
        self.in_a_row, self.opened_at, self.trials = 0, None, set()

    @rule(index=picks)
    def request(self, index):
        instance = self.pick(index)
        if instance.generation and instance.generation.state is READY:
            instance.demand.busy = not instance.demand.busy
        elif not instance.closed:
            instance.demand.waiting = True
            self.server.attend(instance)
        self.advance()

    @rule(index=picks)
    def handshake(self, index):
        if instance := self.pick(index, STARTING):
            self.ready_at[instance.generation.number] = self.now
            self.server.ready(instance, self.now, "it answers")
            instance.demand.waiting = False
            self.advance()

    @rule(index=picks, exit_zero=st.booleans(), on_probe=st.booleans(), at_once=st.booleans())
    def crash(self, index, exit_zero, on_probe, at_once):
        if instance := self.pick(index, STARTING, READY):
            on_probe &= not instance.generation.was_ready
            self.server.died(instance, self.now, "exit", exit_zero=exit_zero, on_probe=on_probe)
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
        self.server.emptied(instance, self.now, 0)
        self.advance()

    @rule(index=picks)
    def stick(self, index):
        if instance := self.pick(index, STOPPING):
            self.server.stuck(instance, self.now, "pid 1")
            self.advance()

    @rule(index=picks, cause=st.sampled_from([Cause.KILLED, Cause.SLEPT]), force=st.booleans())
    def kill(self, index, cause, force):
        self.server.end(self.pick(index), self.now, cause, "asked", force=force)
        self.advance()

    @rule(index=picks)
    def reconnect(self, index):
        if not (instance := self.pick(index)).resident:
            self.server.close(instance, self.now, Cause.RELEASED, "the client left")
        if len(self.server.instances) < 6:
            self.add()
        self.advance()

    @rule()
    def toggle_pin(self):
        self.server.unpin() if self.server.pinned else self.server.pin(self.now)
        self.advance()

    @precondition(lambda self: self.in_a_row)
    @rule()
    def reset(self):
        self.server.reset()
        self.forgive()
        self.advance()

    @rule(edited=st.booleans())
    def reload(self, edited):
        self.server.set_policy(replace(self.policy, stop_timeout=self.now), self.now)
        if edited:
            self.definition += 1
            self.server.redefine(self.now, str(self.definition), "env.TOKEN changed")
            self.forgive()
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
    model.handshake(index=1)
    model.step_clock(121)
    assert model.stable == {2}
    assert model.server.breaker("").streak == 1


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(
    max_examples=max(settings().max_examples, 150), stateful_step_count=80
)
