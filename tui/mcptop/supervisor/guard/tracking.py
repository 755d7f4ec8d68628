"""What the guard makes of a series of scans. No I/O; time is an argument."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Set

from mcptop.census.findings import label
from mcptop.control.bill import copies_of
from mcptop.control.machine import REAPABLE, Copy, Finding, Machine
from mcptop.control.status import EventKind
from mcptop.history.rows import Holding
from mcptop.supervisor.guard.messages import News, Survey
from mcptop.units import count

FORGET_AFTER = 10
"""Scans in a row without a finding, after which its return is news."""
MAX_NEWS = 20
MAX_HOLDINGS = 100
MAX_NAME = 200


class Alarms:
    """Tells of each finding once, when two scans in a row have had it.

    One scan alone also catches a server on its way out, or a copy that a host starts to list it.
    """

    def __init__(self) -> None:
        self._last: Collection[Hashable] = ()
        self._absences: dict[Hashable, int] = {}
        """Of those that have been told."""

    def update(self, machine: Machine, unjudged: Set[int] = frozenset()) -> list[News]:
        """The processes `unjudged` look like sure orphans, but may yet be seen to work."""
        present = {_subject(finding): finding for finding in machine.findings}
        fresh = [key for key in present if key in self._last and key not in self._absences]
        fresh = [key for key in fresh if not unjudged or not unjudged >= set(present[key].pids)]
        self._last = set(present)
        self._absences = {
            key: 0 if key in present else absences + 1
            for key, absences in self._absences.items()
            if key in present or absences + 1 < FORGET_AFTER
        } | dict.fromkeys(fresh, 0)
        news = [_news(present[key], machine) for key in fresh[:MAX_NEWS]]
        if more := len(fresh[MAX_NEWS:]):
            rest = f"{count(more, 'more finding')}, which `mcptop doctor` lists"
            is_sure = not present[fresh[MAX_NEWS]].doubtful
            news.append(News(EventKind.FINDING, rest, needs_a_person=is_sure))
        return news


def _subject(finding: Finding) -> Hashable:
    """What stays the same while a pile grows."""
    return finding.kind, finding.host, finding.server, finding.doubtful


def _news(finding: Finding, machine: Machine) -> News:
    summary = finding.summary.removeprefix(f"{finding.server}: ")
    for host in machine.hosts:
        if host.pid == finding.host and host.cwd:
            summary = summary.replace(label(host), f"{label(host)} in {host.cwd}", 1)
    message = f"{finding.kind}: {summary}. {finding.advice}"
    return News(EventKind.FINDING, message, finding.server, needs_a_person=not finding.doubtful)


class Orphans:
    """For how long each copy has been a sure orphan. Any doubt starts its time anew."""

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def update(self, machine: Machine, now: float) -> dict[str, float]:
        """By identity, the ages of those that the scan before has found too."""
        sure = [copy.identity for copy in copies_of(machine.hosts) if copy.is_sure_orphan]
        ages = {each: now - self._since[each] for each in sure if each in self._since}
        self._since = {each: self._since.get(each, now) for each in sure}
        return ages


def survey(machine: Machine) -> Survey:
    holdings = sorted(_holdings(machine), key=lambda holding: -holding.footprint)
    findings = Counter(str(finding.kind) for finding in machine.findings)
    return Survey(holdings[:MAX_HOLDINGS], dict(findings), machine.reclaimable)


def _holdings(machine: Machine) -> Iterator[Holding]:
    """Not by pid, so that a host which is restarted goes on in the same line of the history."""
    groups: dict[tuple[str, str, str], list[Copy]] = {}
    for host in machine.hosts:
        for server in (server for server in host.servers if server.generations):
            key = (server.name[:MAX_NAME], host.name[:MAX_NAME], (host.cwd or "")[-MAX_NAME:])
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
