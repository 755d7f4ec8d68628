"""Runs the guard's worker process, which scans for leaked servers and may end orphans.

Its stdin is a socket. It scans once for each `ScanRequest` that it reads there, and writes a
`ScanResult` back. A reap that has begun is finished even if the supervisor has gone.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from mcptop import home
from mcptop.census import findings
from mcptop.census.census import Census
from mcptop.census.reaper import Reaper, Target
from mcptop.census.recognise.table import NoSuchProcess
from mcptop.census.session_rows import OWN_NAME
from mcptop.census.worker import NICENESS
from mcptop.control.costs import copies_of
from mcptop.control.machine import Machine, Session
from mcptop.control.sessions import with_wrapped, wrapped_of
from mcptop.control.status import EventKind
from mcptop.control.status_now import status_at
from mcptop.process.system.identity import start_of
from mcptop.redaction import redact_text
from mcptop.supervisor.guard import tracking
from mcptop.supervisor.guard.messages import ScanEvent, ScanRequest, ScanResult
from mcptop.units import format_duration

MAX_PIDS = 12
MAX_REAPED = 100
"""One scan ends at most this many orphans, so that the journal has room for each."""


class Scanner:
    """Does the scans, and remembers what earlier ones have found."""

    def __init__(self, first: ScanRequest) -> None:
        self._census = Census(first.under, config=first.config)
        self._reaper = Reaper(first.under, self._census)
        self._findings = tracking.FindingTracker()
        self._orphans = tracking.OrphanTracker()
        self._leftovers = tracking.LeftoverTracker()
        self._stubborn: set[str] = set()
        """These orphans have outlasted KILL, and are not tried again."""

    def scan(self, request: ScanRequest) -> ScanResult:
        """Scans once. A failure is returned as the result's `problem`, with the events so far."""
        news: list[ScanEvent] = []
        try:
            return self._scan(request, news)
        except NoSuchProcess as error:
            cause = str(error)
        except Exception as error:
            cause = redact_text(f"{type(error).__name__}: {error}")
        return ScanResult(problem=f"the scan failed: {cause}", news=news)

    def _scan(self, request: ScanRequest, news: list[ScanEvent]) -> ScanResult:
        began = _cpu_seconds()
        machine = self._census.scan()
        cost = _cpu_seconds() - began
        ages = self._orphans.update(machine, time.monotonic())
        if machine.notes and not machine.hosts:
            return ScanResult(problem=f"the scan failed: {machine.notes[0]}", cpu_seconds=cost)
        news += self._findings.update(machine, self._unjudged(machine))
        news += self._leftovers.update(machine, time.monotonic())
        problem = None
        if machine.notes:
            problem = f"the scan is incomplete, so it ends nothing: {machine.notes[0]}"
        elif (after := request.reap_after) is not None:
            self._stubborn &= ages.keys()
            due = [each for each, age in ages.items() if age >= after]
            news += self._reap([each for each in due if each not in self._stubborn], ages)
        return ScanResult(
            survey=tracking.survey(machine, _whole_sessions(machine)),
            problem=problem,
            news=news,
            cpu_seconds=cost,
        )

    def _unjudged(self, machine: Machine) -> set[int]:
        """Returns the pids of orphans that have not been watched long enough to know if they
        work.
        """
        is_judged = self._census.work.is_judged
        return {
            process.pid
            for copy in copies_of(machine.hosts)
            if copy.is_sure_orphan and not is_judged((copy.pid, start_of(copy.identity)))
            for process in copy.processes
        }

    def _reap(self, due: list[str], ages: Mapping[str, float]) -> Iterator[ScanEvent]:
        if not due:
            return
        outcome = self._reaper.end_sure(due[:MAX_REAPED])
        for target in outcome.ended:
            account = _describe_reap(target, ages[target.copy.identity])
            yield ScanEvent(EventKind.REAPED, account, target.server, needs_a_person=False)
        if outcome.survivors:
            self._stubborn.update(due[:MAX_REAPED])
            yield ScanEvent(EventKind.WARNING, f"reap_orphans: {outcome.message}")


def _whole_sessions(machine: Machine) -> tuple[Session, ...]:
    """Returns the agent sessions with their wrapped servers, which the supervisor knows."""
    has_shims = any(part.name == OWN_NAME for each in machine.sessions for part in each.parts)
    status = status_at(home.socket_path()) if has_shims else None
    return with_wrapped(machine.sessions, wrapped_of(status.servers if status else ()))


def _describe_reap(target: Target, age: float) -> str:
    """Says what was ended. The command line is left out, since reports quote this for pasting."""
    copy = target.copy
    pids = [str(process.pid) for process in copy.processes]
    listed = " ".join(pids[:MAX_PIDS]) + (" …" if len(pids) > MAX_PIDS else "")
    return (
        f"ended {'pids' if pids[1:] else 'pid'} {listed} ({findings.describe_size([copy])}), "
        f"a sure orphan for {format_duration(age)}: {'; '.join(copy.evidence)}"
    )


def _cpu_seconds() -> float:
    """Returns the CPU time of this process and of its children, such as `lsof`."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def main() -> None:
    with suppress(OSError):
        os.nice(NICENESS)
    scanner = None
    with suppress(ConnectionError), open(0, "rb", closefd=False) as requests:
        for line in requests:
            request = msgspec.json.decode(line, type=ScanRequest)
            scanner = scanner or Scanner(request)
            answer = memoryview(msgspec.json.encode(scanner.scan(request)) + b"\n")
            while answer:
                answer = answer[os.write(0, answer) :]


if __name__ == "__main__":
    main()
