"""Follows the events across every supervisor, and checks the story that they tell."""

import asyncio
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing, suppress

import msgspec

from mcptop.control import messages
from mcptop.control.client import NoSupervisor
from mcptop.control.status import Event, EventKind
from tests.soak.stage import LOOP_POLICY, LOOPS

SILENT = "nothing is silent"
LOOP_ENDS = "a crash loop ends"


class Journal:
    def __init__(self, stage):
        self.events = {}
        self._stage = stage

    async def follow(self):
        request = messages.GetEvents(follow=True)
        while True:
            with suppress(NoSupervisor):
                async for reply in self._stage.control.stream(request, messages.Events):
                    for event in reply.events:
                        self._note(event)
            await asyncio.sleep(0.1)

    def _note(self, event):
        stage = self._stage
        if (known := self.events.get(event.seq)) is not None:
            if known != event:
                stage.violate(SILENT, f"{known} was lost, and its seq reused")
            return
        self.events[event.seq] = event
        stage.check_for_secrets("an event", msgspec.json.encode(event))
        stage.counts["generations"] += event.kind == EventKind.STARTED
        stage.counts["crashes"] += event.kind == EventKind.CRASHED
        stage.counts["trips"] += event.kind == EventKind.TRIPPED
        stage.counts["sleeps"] += event.message.startswith("slept")
        stage.counts["hangs"] += event.kind == EventKind.CRASHED and "hang_timeout" in event.message
        if "internal error" in event.message:
            stage.violate("no internal error", event.message)

    def check_at_the_end(self, starts):
        """`starts` is how often each server says that it was started."""
        with closing(sqlite3.connect(self._stage.sandbox.state / "state.db")) as database:
            for (row,) in database.execute("SELECT value FROM events"):
                self._note(msgspec.json.decode(row, type=Event))
        if missing := set(range(1, max(self.events))) - self.events.keys():
            self._stage.violate(SILENT, f"{len(missing)} events are missing, from {min(missing)}")
        stories = defaultdict(list)
        for _, event in sorted(self.events.items()):
            stories[event.server].append(event)
        for server, count in starts.items():
            self._check_generations(server, stories[server], count)
        for server in LOOPS:
            self._check_loop(server, stories[server])

    def _check_generations(self, server, events, starts):
        violate = self._stage.violate
        started = Counter(e.generation for e in events if e.kind == EventKind.STARTED)
        ended = {e.generation for e in events if e.kind in (EventKind.CRASHED, EventKind.ENDED)}
        for number in (number for number, count in started.items() if count > 1):
            violate("a number is never reused", f"{server} #{number} started twice")
        for number in started.keys() - ended:
            violate(SILENT, f"{server} #{number} has no end")
        for number in (ended | set(range(1, max(started, default=0)))) - started.keys():
            violate(SILENT, f"{server} #{number} has no start")
        if starts > started.total():
            violate(SILENT, f"{server} ran {starts} times, with {started.total()} start events")
        for event in (event for event in events if not event.message):
            violate(SILENT, f"{event} has no reason")

    def _check_loop(self, server, events):
        crashes = resets = 0
        for event in events:
            if event.kind == EventKind.RESET:
                crashes, resets = 0, resets + 1
            elif event.kind == EventKind.STARTED and crashes >= LOOP_POLICY["max_crashes"]:
                evidence = f"{server} #{event.generation} started after {crashes} crashes"
                self._stage.violate(LOOP_ENDS, evidence)
            crashes += event.kind == EventKind.CRASHED
        if resets > len(self._stage.loop_resets[server]):
            self._stage.violate(LOOP_ENDS, f"{server} was reset unasked")
