"""Blame on simulated servers, whose guilty tools are known."""

import random
from collections import Counter

import pytest
from hypothesis import settings

from mcptop.measure.blame import GrowthLog, Reading

MB = 10**6
CALLS = 20
SERVERS = 4000 if settings.default.max_examples > 1000 else 200


class Simulated:
    """Its tools leak, warm up, fill a cache, make garbage, or hold fds while they run."""

    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.tools = [f"tool{n}" for n in range(dice.randint(2, 8))]
        self.leaks = {}
        for tool in dice.sample(self.tools, dice.randint(0, 2)):
            resource = dice.choice(Reading._fields)
            amount = dice.uniform(1, 4) * MB if resource == "memory" else dice.randint(1, 3)
            self.leaks[tool] = {resource: amount}
        innocent = [tool for tool in self.tools if tool not in self.leaks]
        self.warm_ups = {t: dice.choice([0, 0, dice.uniform(1, 80) * MB]) for t in self.tools}
        self.caches = {t: dice.randint(2, 10) for t in innocent if dice.random() < 0.2}
        self.garbage = {t: dice.uniform(0.3, 2) * MB for t in innocent if dice.random() < 0.15}
        self.collects_at = sum(self.garbage.values()) * dice.uniform(3, 7)
        self.level = {"fds": 20, "memory": 60 * MB, "processes": 1}
        self.heap, self.made = 0, Counter()

    def call(self, tool):
        self.made[tool] += 1
        for resource, amount in self.leaks.get(tool, {}).items():
            self.level[resource] += amount
        if self.made[tool] == 1 and self.warm_ups[tool]:
            self.level["memory"] += self.warm_ups[tool]
            self.level["fds"] += self.dice.randint(0, 9)
            self.level["processes"] += self.dice.randint(0, 3)
        if self.made[tool] <= self.caches.get(tool, 0):
            self.level["memory"] += 1.5 * MB
            self.level["fds"] += 1
        self.heap += self.garbage.get(tool, 0)
        if self.heap > self.collects_at:
            self.heap = 0

    def reading(self):
        noise, running = self.dice.gauss(0, 80e3), self.dice.random() < 0.03
        level = self.level
        memory = int(level["memory"] + self.heap + noise)
        return Reading(level["fds"] + running, memory, level["processes"])

    def verdicts(self):
        dice, evidence, now = self.dice, GrowthLog(), 0.0
        order = dice.sample(self.tools * CALLS, len(self.tools) * CALLS)
        overlap = dice.randint(1, 4)
        while order:
            together = [order.pop() for _ in range(min(dice.randint(1, overlap), len(order)))]
            for tool in together:
                self.call(tool)
            now += dice.uniform(0.2, 2)
            evidence.add(now, Counter(together), self.reading())
        return evidence.verdicts()


def test_leaking_tools_are_named_with_their_amount_and_the_innocent_are_not():
    guilty = named = innocent = wronged = 0
    for seed in range(SERVERS):
        server = Simulated(seed)
        verdicts = server.verdicts()
        for tool in server.tools:
            verdict, truth = verdicts.get(tool, {}), server.leaks.get(tool)
            if truth:
                guilty += 1
                named += verdict == pytest.approx(truth, rel=0.25)
            else:
                innocent += 1
                wronged += bool(verdict)
    print(f"named {named} of {guilty}; blamed {wronged} of {innocent} innocent")
    assert named >= 0.95 * guilty
    assert wronged < 0.01 * innocent


def blamed(steps):
    """Each step is its calls, its seconds, and the fds and megabytes that it adds."""
    evidence, now, fds, memory = GrowthLog(), 0, 10, 50 * MB
    for calls, seconds, more_fds, megabytes in steps:
        now, fds, memory = now + seconds, fds + more_fds, memory + int(megabytes * MB)
        evidence.add(now, calls, Reading(fds, memory, 1))
    return {tool: leaves for tool, leaves in evidence.verdicts().items() if leaves}


def paced(count):
    dice = random.Random(1)
    return [(n, dice.uniform(0.2, 0.6)) for n in range(count)]


def test_a_lone_tool_is_blamed_and_cleared_once_it_stops():
    leaking = [({"a": 1}, seconds, 2, 1) for _, seconds in paced(20)]
    assert blamed(leaking) == {"a": {"fds": 2, "memory": MB}}
    assert not blamed(leaking + [({"a": 1}, seconds, 0, 0) for _, seconds in paced(20)])


def test_no_tool_is_blamed_for_a_server_that_leaks_while_idle():
    steps = [({"ab"[n % 2]: 1} if n % 3 else {}, s, round(9 * s), 4 * s) for n, s in paced(90)]
    assert not blamed(steps)


def test_tools_that_are_always_called_together_cannot_be_told_apart():
    assert not blamed([({"a": 1, "b": 1}, seconds, 2, 0) for _, seconds in paced(40)])


def test_one_late_step_such_as_a_browser_opening_is_no_leak():
    assert not blamed([({"a": 1}, s, 150 * (n == 9), 400 * (n == 9)) for n, s in paced(30)])


def test_what_is_released_a_little_later_is_no_leak():
    pairs = [(({"a": 1}, seconds, 1, 1), ({}, 1, -1, -1)) for _, seconds in paced(30)]
    assert not blamed([step for pair in pairs for step in pair])


@pytest.mark.parametrize(("freed", "verdicts"), [(5, {"a": {"memory": MB}}), (29, {})])
def test_a_first_collection_clears_a_tool_only_if_it_frees_what_the_tool_left(freed, verdicts):
    steps = [({"a": 1}, seconds, 0, 1 - freed * (n == 30)) for n, seconds in paced(35)]
    assert blamed(steps) == verdicts


def test_a_long_rest_does_not_push_the_evidence_out():
    leaking = [({"a": 1}, seconds, 1, 0) for _, seconds in paced(20)]
    assert blamed(leaking + [({}, 20, 0, 0)] * 1000) == {"a": {"fds": 1}}


def test_a_small_leak_is_blamed_once_it_has_added_up_though_calls_come_one_at_a_time():
    steps = [({"ab"[n % 2]: 1}, s, n % 20 == 0, 0.3 * (n % 2 == 0)) for n, s in paced(5000)]
    assert not blamed(steps[:1000])
    assert blamed(steps) == {"a": pytest.approx({"fds": 0.1, "memory": 0.3 * MB}, rel=0.25)}


def test_small_garbage_is_no_leak_however_long_it_goes_on_even_after_one_large_step():
    steps = [
        ({"a": 1}, s, 0, 0.3 + 400 * (n == 9) - 180 * (n % 600 == 599)) for n, s in paced(5300)
    ]
    assert not blamed(steps)


def test_a_tool_that_leaks_at_every_fourth_call_is_blamed():
    verdicts = blamed([({"ab"[n % 2]: 1}, s, n % 8 == 0, 0) for n, s in paced(200)])
    assert verdicts == {"a": {"fds": pytest.approx(0.25, rel=0.25)}}
