"""Plays hours and days into a history on a fast clock, through the logbook and the writer."""

import random

from msgspec.structs import replace

from mcptop.control.crashes import CrashRecord, OpenFds
from mcptop.control.status import (
    Call,
    Cause,
    Event,
    EventKind,
    Fds,
    Generation,
    GenerationState,
    Outcome,
    Process,
    Usage,
)
from mcptop.history.holdings import HoldingTracker
from mcptop.history.logbook import Logbook
from mcptop.history.rows import Batch, Definition, GenerationRow, ToolUse
from mcptop.history.schema import TIERS
from mcptop.history.writer import Writer

MB = 10**6
DAY = 86400


class Play:
    def __init__(self, folder, now, keep=30 * DAY):
        folder.mkdir(exist_ok=True)
        self.now, self.keep = now, keep
        self.writer = Writer(str(folder))
        self._books, self._events, self._lives = {}, [], {}
        self.holdings, self.censuses = HoldingTracker(), []

    def book(self, name):
        return self._books.setdefault(name, Logbook(name))

    def lists(self, name, *tools, size=400):
        self.book(name).set_tool_list("client", {tool: Definition(size, "d") for tool in tools})

    def runs(self, name, number, footprint, fds=10, host="claude", folder="/srv", crash=None):
        usage = Usage(footprint=int(footprint), fds=fds, processes=1, cpu=2.0)
        started, peak = self._lives.get((name, number), (self.now, usage))
        peak = max(peak, usage, key=lambda each: each.footprint)
        self._lives[name, number] = started, peak
        self.book(name).add_usage(self.now, number, usage, 5)
        end = {"ended": self.now, "cause": Cause.CRASHED, "reason": crash} if crash else {}
        state = GenerationState.ENDED if crash else GenerationState.READY
        generation = Generation(
            number=number, instance=1, state=state, started=started, peak=peak, **end
        )
        self.book(name).set_generation(self.now, GenerationRow(generation, host, folder, 0, 0))
        if crash:
            self.tells(EventKind.CRASHED, crash, name, number)
            self.book(name).add_crash(self._record(name, generation, usage))

    def _record(self, name, generation, usage):
        """Returns a record of the usual size, with three processes and full lists."""
        fds = Fds(open=usage.fds, limit=1024, by_type={"file": usage.fds})
        process = Process(
            pid=417, ppid=1, command=f"python {name}.py", footprint=usage.footprint, fds=fds
        )
        call = Call(
            time=self.now, method="tools/call", tool="export", duration=0.3, outcome=Outcome.OK
        )
        return CrashRecord(
            server=name,
            generation=generation.number,
            time=self.now,
            reason=generation.reason,
            started=generation.started,
            detailed=True,
            measured=self.now - 2,
            processes=(process, *(replace(process, pid=pid, ppid=417) for pid in (418, 419))),
            fds=(OpenFds(name="/srv/export-*.csv", count=usage.fds, kind="file"),),
            calls=(call,) * 20,
            stderr=("a line of the traceback that the server printed as it died",) * 40,
        )

    def calls(self, name, tool, number, errors=0):
        self.book(name).add_tool_use(
            tool, ToolUse(number, errors, self.now, [0.004] * min(number, 31))
        )

    def scans(self, *holdings):
        self.censuses += filter(None, [self.holdings.update(self.now, 60, holdings)])

    def tells(self, kind, message, name=None, number=None):
        event = Event(
            seq=1, time=self.now, kind=kind, server=name, generation=number, message=message
        )
        self._events.append(event)

    def save(self, **options):
        news = list(filter(None, (book.take() for book in self._books.values())))
        events, self._events = self._events, []
        censuses, self.censuses = self.censuses, []
        return self.writer.write([Batch(self.now, news, events, censuses)], self.keep, **options)


def busy_month(folder, end, servers=50, days=30):
    """Every point that would still be kept at `end` is played, and each server restarts often."""
    play, dice = Play(folder, end - days * DAY), random.Random(1)
    names = [f"server-{number}" for number in range(servers)]
    tools = [f"some_tool_name_{number}" for number in range(40)]
    for name in names:
        play.lists(name, *tools)
    saved_at = life = 0
    while play.now < end:
        life += 1
        for name in names:
            crash = f"exit 1: {'an error of some length ' * 8}{life}" if life % 3 == 2 else None
            size, fds = dice.uniform(50, 900) * MB, dice.randint(20, 900)
            play.runs(name, life // 3 + 1, size, fds, crash=crash)
            play.calls(name, dice.choice(tools), dice.randint(100, 90000), dice.randint(0, 200))
        step = next(step for step, kept in TIERS if end - play.now <= kept + 7200 * (step > 10))
        if life - saved_at >= 12 or play.now + step >= end:
            assert play.save().is_saved
            saved_at = life
        play.now += step
    return play
