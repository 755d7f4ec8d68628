"""Turns what the census saw into findings, each a fault with advice. This module does no I/O.

The census is the scan for servers that hosts, such as editors, run without mcptop. A copy is one
running process tree of such a server.
"""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct

from mcptop.census.recognise.helpers import SEEN_IN_A_COPY
from mcptop.census.recognise.sightings import SEEN_UNDER_A_HOST
from mcptop.census.timelines import Timeline
from mcptop.control.machine import (
    Copy,
    Finding,
    FindingKind,
    Host,
    HostServer,
    Verdict,
    reclaimable,
)
from mcptop.control.status import Fds
from mcptop.units import count, format_bytes, format_duration

FD_PRESSURE = 0.8
WORST_FIRST = (
    FindingKind.FD_PRESSURE,
    FindingKind.CRASH_LOOP,
    FindingKind.SPINNING,
    FindingKind.ORPHAN,
    FindingKind.SUPERSEDED,
    FindingKind.ZOMBIES,
)
DOUBTFUL_KINDS = {Verdict.ORPHAN: FindingKind.ORPHAN, Verdict.SUPERSEDED: FindingKind.SUPERSEDED}
MAX_DOUBTS = 2
END_OLDER = "`mcptop reap --superseded` lists the older copies, and with `--yes` ends them."
# Windows has neither the app nor `check --probe`.
if sys.platform == "win32":
    BY_HAND, WHY_IT_FAILS = "with `taskkill /F /PID`", "Running its command in a terminal"
else:
    BY_HAND = "on the Machine tab that shows it, or with `kill`"
    WHY_IT_FAILS = "`mcptop check --probe` on the host's config"


class Symptoms(Struct, frozen=True, kw_only=True):
    """Holds what has been seen over several scans."""

    now: float
    timelines: Mapping[tuple[int, str], Timeline]
    spinning: Collection[int]
    zombies: Mapping[int, Sequence[int]]
    """This maps a parent's pid to the pids of its zombies."""
    mere_parents: Collection[int] = ()
    """Nothing but their zombies suggests that these parents are hosts."""


def find(hosts: Iterable[Host], symptoms: Symptoms) -> list[Finding]:
    """Returns all findings, the sure ones first and then the worst first."""
    findings: list[Finding] = []
    for host in hosts:
        findings += _of_host(host, symptoms)
        for server in host.servers:
            findings += _leaks(host, server)
            findings += _of_server(host, server, symptoms)
    return sorted(
        findings,
        key=lambda f: (f.doubtful, WORST_FIRST.index(f.kind), -(f.reclaimable or 0), f.summary),
    )


def is_under_pressure(fds: Fds) -> bool:
    return fds.open is not None and fds.limit is not None and fds.open >= FD_PRESSURE * fds.limit


def describe_size(copies: Sequence[Copy]) -> str:
    """Returns text such as `6 processes, 412 MB`.

    Without footprints the size is marked as resident, since that counts a shared page repeatedly.
    """
    processes = [process for copy in copies for process in copy.processes]
    size = count(len(processes), "process")
    if footprint := sum(process.footprint or 0 for process in processes):
        return f"{size}, {format_bytes(footprint)}"
    if resident := sum(process.memory or 0 for process in processes):
        return f"{size}, {format_bytes(resident)} resident"
    return size


def describe_fds(fds: Fds) -> str:
    """Returns text such as `253 of 256 fds (186 pipes, 60 files)`."""
    if sys.platform == "win32":
        return "handles unknown" if fds.open is None else count(fds.open, "handle")
    if fds.open is None:
        return "fds unknown"
    if fds.limit is None:
        text = f"{count(fds.open, 'fd')}, limit unknown"
    else:
        text = f"{fds.open:,} of {'an assumed ' if fds.limit_assumed else ''}{fds.limit:,} fds"
    largest = sorted(fds.by_type.items(), key=lambda item: (-item[1], item[0]))[:3]
    types = ", ".join(count(number, kind) for kind, number in largest)
    return f"{text} ({types})" if types else text


def label(host: Host) -> str:
    return host.name if host.pid is None else f"{host.name}[{host.pid}]"


def _pids(copies: Iterable[Copy]) -> tuple[int, ...]:
    return tuple(process.pid for copy in copies for process in copy.processes)


def _with_verdict(server: HostServer, verdict: Verdict) -> list[Copy]:
    """Returns the server's copies that have this verdict and no doubt."""
    return [copy for copy in server.generations if copy.verdict is verdict and not copy.doubt]


def _of_host(host: Host, symptoms: Symptoms) -> Iterator[Finding]:
    if host.pid is None:
        return
    if is_under_pressure(host.fds):
        yield Finding(
            kind=FindingKind.FD_PRESSURE,
            pids=(host.pid,),
            summary=f"{label(host)} has {describe_fds(host.fds)} open",
            advice=_fd_advice(host),
            host=host.pid,
        )
    if zombies := symptoms.zombies.get(host.pid):
        is_doubtful = host.pid in symptoms.mere_parents
        yield Finding(
            kind=FindingKind.ZOMBIES,
            pids=tuple(zombies),
            summary=f"{label(host)} has {count(len(zombies), 'zombie')}: "
            "ended processes that it has not waited for"
            + (". Only their names suggest that they were servers" if is_doubtful else ""),
            advice=f"They hold no memory and no signal removes them. Restarting {host.name} does.",
            host=host.pid,
            doubtful=is_doubtful,
        )


def _fd_advice(host: Host) -> str:
    advice = (
        "At its limit it cannot open a file or start a command. "
        f"Restart {host.name}, with a higher `ulimit -n` if you can."
    )
    if any(_with_verdict(server, Verdict.SUPERSEDED) for server in host.servers):
        advice += f" {END_OLDER} The host may keep their pipes open."
    if host.fds.limit_assumed:
        advice += " The system does not tell its limit, and it may have raised it."
    return advice


def _leaks(host: Host, server: HostServer) -> Iterator[Finding]:
    finding = partial(Finding, host=host.pid, server=server.name)
    if orphans := _with_verdict(server, Verdict.ORPHAN):
        yield finding(
            kind=FindingKind.ORPHAN,
            pids=_pids(orphans),
            summary=f"{server.name}: {count(len(orphans), 'orphan')} that no host can reach "
            f"({describe_size(orphans)})",
            advice=_if_remembered(orphans)
            or f"End {'it' if len(orphans) == 1 else 'them'} with `mcptop reap --yes`.",
            reclaimable=reclaimable(orphans),
        )
    if older := _with_verdict(server, Verdict.SUPERSEDED):
        yield finding(
            kind=FindingKind.SUPERSEDED,
            pids=_pids(older),
            summary=f"{server.name}: {label(host)} runs "
            f"{count(len(server.generations), 'copy', 'copies')}, and {len(older):,} older "
            f"may be leaked ({describe_size(older)})",
            advice=f"A host may still use one copy for each conversation or account. {END_OLDER}",
            reclaimable=reclaimable(older),
        )
    for verdict, kind in DOUBTFUL_KINDS.items():
        if copies := [c for c in server.generations if c.doubt and c.verdict is verdict]:
            yield _doubtful(host, server, kind, copies)


def _if_remembered(copies: Iterable[Copy]) -> str | None:
    """Returns other advice if a copy is known only from earlier scans, which `reap` lacks."""
    if any({SEEN_UNDER_A_HOST, SEEN_IN_A_COPY}.intersection(copy.evidence) for copy in copies):
        return (
            "`mcptop reap` has not watched it, and may not know it. "
            f"If nothing needs it, end it {BY_HAND}."
        )
    return None


def _doubtful(host: Host, server: HostServer, kind: FindingKind, copies: list[Copy]) -> Finding:
    if kind is FindingKind.ORPHAN:
        what, flag = count(len(copies), "doubtful orphan"), ""
    else:
        what = f"{count(len(copies), 'older copy', 'older copies')} under {label(host)}, doubtful"
        flag = " --superseded"
    doubts = list(dict.fromkeys(filter(None, (copy.doubt for copy in copies))))
    return Finding(
        kind=kind,
        pids=_pids(copies),
        summary=f"{server.name}: {what} ({describe_size(copies)}): "
        + "; ".join(doubts[:MAX_DOUBTS])
        + ("; and more" if len(doubts) > MAX_DOUBTS else ""),
        advice=_if_remembered(copies)
        or f"If you know that nothing needs it, `mcptop reap PID{flag} --yes` ends it.",
        host=host.pid,
        server=server.name,
        reclaimable=reclaimable(copies),
        doubtful=True,
    )


def _of_server(host: Host, server: HostServer, symptoms: Symptoms) -> Iterator[Finding]:
    """Yields a finding if the host keeps restarting the server, and another if the server spins."""
    finding = partial(Finding, host=host.pid, server=server.name)
    timeline = symptoms.timelines.get((host.pid or 0, server.name))
    if timeline and timeline.is_crash_loop(symptoms.now):
        span = format_duration(symptoms.now - timeline.spans[0].started)
        yield finding(
            kind=FindingKind.CRASH_LOOP,
            pids=_pids(_with_verdict(server, Verdict.LIVE)) or (timeline.spans[-1].pid,),
            summary=f"{server.name}: at least {len(timeline.crashes)} ends in {span}, "
            f"and {label(host)} keeps starting it",
            advice=f"{WHY_IT_FAILS} shows why it fails.",
        )
    if not symptoms.spinning:
        return
    busy = [p for copy in server.generations for p in copy.processes if p.pid in symptoms.spinning]
    if busy:
        pids = {process.pid for process in busy}
        holders = [copy for copy in server.generations if not pids.isdisjoint(_pids([copy]))]
        is_doubtful = all(copy.doubt and copy.verdict is Verdict.ORPHAN for copy in holders)
        if is_doubtful:
            advice = "It may be a job or a daemon at work, so `mcptop reap --yes` leaves it."
        elif all(copy.is_sure_orphan for copy in holders):
            advice = "No host is waiting for that work. End it with `mcptop reap --yes`."
        else:
            advice = "Unless it is working on a long call, restart the server from its host."
        yield finding(
            kind=FindingKind.SPINNING,
            pids=tuple(process.pid for process in busy),
            summary=f"{server.name}: {count(len(busy), 'process')} busy without a pause, "
            f"using {sum(process.cpu or 0 for process in busy):.0f}% of a core",
            advice=advice,
            doubtful=is_doubtful,
        )
