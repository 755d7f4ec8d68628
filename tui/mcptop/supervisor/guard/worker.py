"""The guard's worker: scans once for each `Order` on its stdin, a socket, and answers there.

A reap that has begun is finished even if the supervisor has gone.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from mcptop.census import findings
from mcptop.census.census import Census
from mcptop.census.reaper import Reaper, Target
from mcptop.census.recognise.table import NoSuchProcess
from mcptop.census.worker import NICENESS
from mcptop.control.bill import copies_of
from mcptop.control.machine import Machine
from mcptop.control.status import EventKind
from mcptop.process.identity import start_of
from mcptop.redaction import redact_text
from mcptop.supervisor.guard import tracking
from mcptop.supervisor.guard.messages import News, Order, Round
from mcptop.units import format_duration

MAX_PIDS = 12
MAX_REAPED = 100
"""In one round, so that each has its place in the journal."""


class Rounds:
    def __init__(self, first: Order) -> None:
        self._census = Census(first.under, config=first.config)
        self._reaper = Reaper(first.under, self._census)
        self._alarms = tracking.Alarms()
        self._orphans = tracking.Orphans()
        self._stubborn: set[str] = set()
        """Copies that have outlasted KILL, and are not tried again."""

    def make(self, order: Order) -> Round:
        news: list[News] = []
        try:
            return self._make(order, news)
        except NoSuchProcess as error:
            cause = str(error)
        except Exception as error:
            cause = redact_text(f"{type(error).__name__}: {error}")
        return Round(problem=f"the scan failed: {cause}", news=news)

    def _make(self, order: Order, news: list[News]) -> Round:
        began = _cpu_seconds()
        machine = self._census.scan()
        cost = _cpu_seconds() - began
        ages = self._orphans.update(machine, time.monotonic())
        if machine.notes and not machine.hosts:
            return Round(problem=f"the scan failed: {machine.notes[0]}", cpu_seconds=cost)
        news += self._alarms.update(machine, self._unjudged(machine))
        problem = None
        if machine.notes:
            problem = f"the scan is incomplete, so it ends nothing: {machine.notes[0]}"
        elif (after := order.reap_after) is not None:
            self._stubborn &= ages.keys()
            due = [each for each, age in ages.items() if age >= after]
            news += self._reap([each for each in due if each not in self._stubborn], ages)
        return Round(survey=tracking.survey(machine), problem=problem, news=news, cpu_seconds=cost)

    def _unjudged(self, machine: Machine) -> set[int]:
        is_judged = self._census.work.is_judged
        return {
            process.pid
            for copy in copies_of(machine.hosts)
            if copy.is_sure_orphan and not is_judged((copy.pid, start_of(copy.identity)))
            for process in copy.processes
        }

    def _reap(self, due: list[str], ages: Mapping[str, float]) -> Iterator[News]:
        if not due:
            return
        outcome = self._reaper.end_sure(due[:MAX_REAPED])
        for target in outcome.ended:
            account = _account(target, ages[target.copy.identity])
            yield News(EventKind.REAPED, account, target.server, needs_a_person=False)
        if outcome.survivors:
            self._stubborn.update(due[:MAX_REAPED])
            yield News(EventKind.WARNING, f"reap_orphans: {outcome.message}")


def _account(target: Target, age: float) -> str:
    """With no command line, since the report quotes it and is meant to be pasted."""
    copy = target.copy
    pids = [str(process.pid) for process in copy.processes]
    listed = " ".join(pids[:MAX_PIDS]) + (" …" if len(pids) > MAX_PIDS else "")
    return (
        f"ended {'pids' if pids[1:] else 'pid'} {listed} ({findings.describe_size([copy])}), "
        f"a sure orphan for {format_duration(age)}: {'; '.join(copy.evidence)}"
    )


def _cpu_seconds() -> float:
    """With that of `lsof`."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def main() -> None:
    with suppress(OSError):
        os.nice(NICENESS)
    rounds = None
    with suppress(ConnectionError), open(0, "rb", closefd=False) as orders:
        for line in orders:
            order = msgspec.json.decode(line, type=Order)
            rounds = rounds or Rounds(order)
            answer = memoryview(msgspec.json.encode(rounds.make(order)) + b"\n")
            while answer:
                answer = answer[os.write(0, answer) :]


if __name__ == "__main__":
    main()
