"""Follows findings and orphans over a series of scans. This file does no I/O and reads no clock.

A copy is one running process tree of a server that a host runs without mcptop.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence, Set

from mcptop.census.findings import label
from mcptop.control.costs import copies_of
from mcptop.control.machine import REAPABLE, Copy, Finding, Leftover, Machine, Session
from mcptop.control.status import EventKind
from mcptop.history.rows import SESSIONS, Holding
from mcptop.supervisor.guard.messages import ScanEvent, ScanSummary
from mcptop.units import count, format_bytes

FORGET_AFTER = 10
"""A finding that has been absent for this many scans is reported again if it returns."""
MAX_EVENTS = 20
MAX_HOLDINGS = 100
MAX_NAME = 200
LEFTOVER_STAY = 3600.0
"""A leftover is reported once it has been one for this many seconds."""


class FindingTracker:
    """Reports each finding once, when two scans in a row have had it.

    A single scan also catches a server that is just exiting, or one that a host starts only to list
    its tools.
    """

    def __init__(self) -> None:
        self._last: Collection[Hashable] = ()
        self._absences: dict[Hashable, int] = {}
        """For each reported finding, this counts the scans since it was last seen."""

    def update(self, machine: Machine, unjudged: Set[int] = frozenset()) -> list[ScanEvent]:
        """Takes a scan, and returns events for the findings that are now to be reported.

        The pids in `unjudged` look like orphans, but may yet be seen to do work. A finding about
        those alone waits.
        """
        present = {_key(finding): finding for finding in machine.findings}
        fresh = [key for key in present if key in self._last and key not in self._absences]
        fresh = [key for key in fresh if not unjudged or not unjudged >= set(present[key].pids)]
        self._last = set(present)
        self._absences = {
            key: 0 if key in present else absences + 1
            for key, absences in self._absences.items()
            if key in present or absences + 1 < FORGET_AFTER
        } | dict.fromkeys(fresh, 0)
        events = [_event(present[key], machine) for key in fresh[:MAX_EVENTS]]
        if more := len(fresh[MAX_EVENTS:]):
            rest = f"{count(more, 'more finding')}, which `mcptop doctor` lists"
            is_sure = not present[fresh[MAX_EVENTS]].doubtful
            events.append(ScanEvent(EventKind.FINDING, rest, needs_a_person=is_sure))
        return events


def _key(finding: Finding) -> Hashable:
    """Returns what identifies a finding across scans, even while its number of processes grows."""
    return finding.kind, finding.host, finding.server, finding.doubtful


def _event(finding: Finding, machine: Machine) -> ScanEvent:
    summary = finding.summary.removeprefix(f"{finding.server}: ")
    for host in machine.hosts:
        if host.pid == finding.host and host.cwd:
            summary = summary.replace(label(host), f"{label(host)} in {host.cwd}", 1)
    message = f"{finding.kind}: {summary}. {finding.advice}"
    return ScanEvent(
        EventKind.FINDING, message, finding.server, needs_a_person=not finding.doubtful
    )


class OrphanTracker:
    """Times how long each copy has surely been an orphan. Any doubt restarts its time."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def update(self, machine: Machine, now: float) -> dict[str, float]:
        """Takes a scan, and returns by identity the ages of orphans that the last scan had too."""
        sure = [copy.identity for copy in copies_of(machine.hosts) if copy.is_sure_orphan]
        ages = {each: now - self._since[each] for each in sure if each in self._since}
        self._since = {each: self._since.get(each, now) for each in sure}
        return ages


class LeftoverTracker:
    """Reports once each leftover of a closed agent session that has stayed for over an hour."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}
        self._reported: set[str] = set()

    def update(self, machine: Machine, now: float) -> list[ScanEvent]:
        """Takes a scan, and returns its events. Those beyond MAX_EVENTS wait for the next scan."""
        present = {leftover.identity: leftover for leftover in machine.leftovers}
        self._since = {each: self._since.get(each, now) for each in present}
        self._reported &= present.keys()
        stayed = [each for each, since in self._since.items() if now - since > LEFTOVER_STAY]
        due = [each for each in stayed if each not in self._reported][:MAX_EVENTS]
        self._reported.update(due)
        return [_leftover_event(present[each]) for each in due]


def _leftover_event(leftover: Leftover) -> ScanEvent:
    ports = "".join(f", port {port}" for port in leftover.ports)
    folder = f" in {leftover.cwd}" if leftover.cwd else ""
    message = (
        f"leftover: {leftover.name} (pid {leftover.pid}{ports}, {format_bytes(leftover.footprint)})"
        f", which {leftover.host} left{folder}, has stayed for over an hour"
    )
    return ScanEvent(EventKind.FINDING, message, needs_a_person=False)


def survey(machine: Machine, sessions: Sequence[Session]) -> ScanSummary:
    holdings = sorted(_holdings(machine), key=lambda holding: -holding.footprint)
    findings = Counter(str(finding.kind) for finding in machine.findings)
    totals = list(_session_totals(sessions))[:MAX_HOLDINGS]
    return ScanSummary(holdings[:MAX_HOLDINGS], dict(findings), machine.reclaimable, totals)


def _session_totals(sessions: Sequence[Session]) -> Iterator[Holding]:
    """Yields the totals for each host's name, terminal and folder, which name a session."""
    groups: dict[tuple[str, str], list[Session]] = {}
    for session in sessions:
        host = " on ".join(filter(None, (session.host, session.terminal)))
        groups.setdefault((host, (session.cwd or "")[-MAX_NAME:]), []).append(session)
    for key, group in groups.items():
        parts = [part for session in group for part in session.parts]
        yield Holding(
            SESSIONS,
            *key,
            copies=len(group),
            processes=sum(len(part.pids) for part in parts),
            footprint=sum(part.footprint for part in parts),
            fds=sum(part.fds for part in parts),
            cpu=sum(part.cpu for part in parts),
        )


def _holdings(machine: Machine) -> Iterator[Holding]:
    """Yields the totals for each server name, host name and folder.

    The host's pid is no part of that, so a restarted host continues the same line in the history.
    """
    groups: dict[tuple[str, str, str], list[Copy]] = {}
    for host in machine.hosts:
        for server in host.servers:
            key = (server.name[:MAX_NAME], host.name[:MAX_NAME], (host.cwd or "")[-MAX_NAME:])
            if server.generations:
                groups.setdefault(key, []).extend(server.generations)
    for key, copies in groups.items():
        processes = [process for copy in copies for process in copy.processes]
        yield Holding(
            *key,
            copies=len(copies),
            leaked=sum(copy.verdict in REAPABLE for copy in copies),
            processes=len(processes),
            footprint=sum(process.size or 0 for process in processes),
            fds=sum(process.fds.open or 0 for process in processes),
            cpu=sum(process.cpu or 0 for process in processes),
        )
