"""Scans the machine for hosts, the MCP servers that they run themselves, and what is wrong.

A host is a program that launches MCP servers, such as an editor. The scan is called the census.

A *copy* is one process tree of such a server, with its launchers and helpers. A scan has these
steps:

- `ProcessTable` reads the processes.
- `Recogniser` finds the copies from their stdio, and `Helpers` finds what ended copies have left.
- `Grouping` sorts processes into agent sessions, and finds what closed sessions have left.
- `Meter` measures all of those, and the hosts.
- `verdicts` calls each copy live, superseded or an orphan, and `Doubts` finds the reasons not to
  end a leaked copy without a user's command.
- `findings` turns all of that into advice.

Crash loops, busy processes, zombies and work show only over several scans, so a `Census` remembers
earlier scans. A scan never signals a process.
"""

import gc
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from mcptop.census import blind_spots, findings, session_rows, verdicts
from mcptop.census.doubts import Doubts
from mcptop.census.hosts import is_shim
from mcptop.census.recent_work import RecentWork
from mcptop.census.recognise.helpers import Helpers
from mcptop.census.recognise.sightings import KnownServers, Recogniser, Sighting
from mcptop.census.recognise.table import NoSuchProcess, ProcessId, ProcessTable
from mcptop.census.sessions import Grouping, Memory
from mcptop.census.spare import Spare, read_spare
from mcptop.census.timelines import LASTING, Endings, Lasting, is_busy, suspect_zombies
from mcptop.census.work import Work
from mcptop.config import discovery
from mcptop.control.costs import copies_of
from mcptop.control.machine import (
    NO_HOST,
    Copy,
    Host,
    HostServer,
    Machine,
    Totals,
    Verdict,
    surely_reclaimable,
)
from mcptop.control.status import Fds, Process
from mcptop.measure.backend import current_system, machine_memory
from mcptop.measure.meter import Meter
from mcptop.measure.system import ProcessEntry, System
from mcptop.process.system import identity

SECOND_LOOK = 0.3
# The kernel walks every page of a process to tell its footprint, so a footprint is read again only
# after this many seconds. A process that grows is read sooner.
UNSHARED_MAX_AGE = 1800.0


class Census:
    """Scans the machine, or with `under` only the descendants of that pid.

    A scan raises NoSuchProcess if the process `under` has gone.
    """

    def __init__(
        self,
        under: int | None = None,
        system: System | None = None,
        known_servers: KnownServers = discovery.known_servers,
        config: str | None = None,
    ) -> None:
        """The `spare` globs in the file `config` count beside those of the default config."""
        self._config = config
        self._under = under
        self._under_birth: int | None = None
        self.system = system or current_system()
        self._known_servers = known_servers
        self._meter = Meter(system=self.system, hide_home=True, max_footprint_age=UNSHARED_MAX_AGE)
        self._endings = Endings()
        self._busy = Lasting()
        self._zombies = Lasting()
        self._last_scan: float | None = None
        self._helpers = Helpers()
        self.sessions = Memory()
        self.work = Work()
        self._recent_work = RecentWork()
        self._hosted: set[ProcessId] = set()
        """These launchers and servers have been seen under a known host."""

    def vouch_for(self, identities: Iterable[str], *, as_helpers: bool = False) -> None:
        """Records that another census saw these processes under a known host, or as helpers."""
        for each in filter(identity.is_alive, identities):
            process = (identity.pid_of(each), identity.start_of(each))
            self._hosted.add(process)
            if as_helpers:
                self._helpers.vouch_for(process)

    def spare(self) -> Spare:
        return read_spare(self._config)

    def examine(self) -> Machine:
        """Scans at least twice, for CPU, and until it is clear whether each symptom lasts."""
        machine = self.scan()
        if machine.notes and not machine.hosts:
            return machine
        deadline = time.monotonic() + LASTING + 1
        while True:
            time.sleep(SECOND_LOOK)
            is_late = time.monotonic() > deadline
            machine = self.scan()
            timelines = self._endings.timelines().values()
            may_loop = any(t.crashes and not t.is_crash_loop(machine.time) for t in timelines)
            is_pending = any(each.is_pending for each in (self._busy, self._zombies, self.work))
            if is_late or not (may_loop or is_pending):
                return machine

    def scan(self) -> Machine:
        with _no_collection():
            return self.describe(self.snapshot())

    def snapshot(self) -> ProcessTable:
        snapshot = ProcessTable(self.system, self._under)
        if self._under is not None and not snapshot.problem:
            birth = snapshot.entries[self._under].birth
            if self._under_birth not in (None, birth):
                raise NoSuchProcess(self._under)
            self._under_birth = birth
        return snapshot

    def describe(self, snapshot: ProcessTable) -> Machine:
        """Turns one reading of the process table into hosts, copies and findings.

        What this scan has seen is remembered, and is evidence in the next scan.
        """
        recogniser = Recogniser(snapshot, self._known_servers, self._hosted)
        sightings = verdicts.share_names(recogniser.sightings())
        self._hosted = {snapshot.id_of(pid) for s in sightings if s.was_hosted for pid in s.chain}
        spare = self.spare()
        helpers = self._helpers.left_behind(snapshot, sightings, spare.matches)
        if helpers:
            sightings = sorted([*sightings, *helpers], key=lambda s: snapshot.age_order(s.pids[0]))
        grouping = Grouping(snapshot, sightings, self.sessions, spare.matches)
        self._meter.add_secrets((*recogniser.configured.secrets, *self.sessions.marks.secrets))
        self._endings.update(sightings, snapshot)
        timelines = self._endings.timelines()

        serving = {s.host for s in sightings if s.host is not None} | _hosts_of_shims(snapshot)
        serving |= {pid for pid, _ in timelines} & snapshot.scope
        # A host whose servers have all died can still hold their pipes.
        followed = serving | {pid for pid, kind in snapshot.hosts.items() if not kind.is_editor}
        defunct = self._find_zombies(snapshot, followed)
        mere_parents = defunct.keys() - followed
        followed |= mere_parents
        members = [snapshot.entries[pid] for sighting in sightings for pid in sighting.pids]
        others = followed.union(session_rows.pids_to_measure(grouping))
        others.difference_update(entry.pid for entry in members)
        entries = [*members, *(snapshot.entries[pid] for pid in others)]
        processes = self._meter.measure_scanned(
            entries, snapshot.files, snapshot.argv, snapshot.monotonic
        )
        symptoms = findings.Symptoms(
            now=snapshot.time,
            timelines=timelines,
            spinning=self._find_spinning(snapshot, members, processes),
            zombies=defunct,
            mere_parents=mere_parents,
        )

        copies = self._copies(snapshot, sightings, processes, spare)
        for pid in followed:
            troubled = pid in symptoms.zombies or findings.is_under_pressure(processes[pid].fds)
            if pid in serving or troubled:
                copies.setdefault(pid, {})
        hosts = [
            _host(snapshot, pid, servers, processes, symptoms) for pid, servers in copies.items()
        ]
        hosts.sort(key=lambda host: (host.pid is None, host.name, host.pid))
        rows = session_rows.SessionRows(snapshot, processes, self.sessions.marks.secrets)
        return Machine(
            time=snapshot.time,
            hosts=tuple(hosts),
            findings=tuple(findings.find(hosts, symptoms)),
            reclaimable=surely_reclaimable(copies_of(hosts)),
            scanned=len(snapshot.scope),
            under=self._under,
            notes=blind_spots.notes(snapshot),
            totals=_totals(hosts),
            sessions=rows.sessions(grouping.sessions),
            leftovers=rows.leftovers(grouping.leftovers),
        )

    def _find_spinning(
        self,
        snapshot: ProcessTable,
        members: Iterable[ProcessEntry],
        processes: Mapping[int, Process],
    ) -> set[int]:
        """Returns the pids that have been busy for LASTING seconds."""
        busy = [entry for entry in members if is_busy(entry, processes[entry.pid].cpu)]
        self._busy.update(busy, self._last_scan or snapshot.monotonic, snapshot.monotonic)
        self._last_scan = snapshot.monotonic
        return self._busy.confirmed

    def _find_zombies(self, snapshot: ProcessTable, hosts: set[int]) -> dict[int, list[int]]:
        """Returns by parent the zombies that have lasted for LASTING seconds."""
        suspects = suspect_zombies(snapshot, hosts)
        self._zombies.update(suspects, snapshot.monotonic, snapshot.monotonic)
        by_host: dict[int, list[int]] = {}
        for pid in sorted(self._zombies.confirmed):
            by_host.setdefault(snapshot.entries[pid].ppid, []).append(pid)
        return by_host

    def _copies(
        self,
        snapshot: ProcessTable,
        sightings: Sequence[Sighting],
        processes: Mapping[int, Process],
        spare: Spare,
    ) -> dict[int | None, dict[str, list[Copy]]]:
        """Judges and describes each copy, and returns the copies by host and by server name."""
        judged = verdicts.with_edits(sightings, verdicts.judge(sightings))
        leaked = [sighting for sighting, verdict in judged if verdict is not Verdict.LIVE]
        doubts = Doubts(snapshot, leaked, spare, self.work)
        self._recent_work.update(snapshot, sightings)
        copies: defaultdict[int | None, dict[str, list[Copy]]] = defaultdict(dict)
        for sighting, verdict in judged:
            first, is_live = snapshot.entries[sighting.pids[0]], verdict is Verdict.LIVE
            footprint = _footprint(sighting.pids, processes)
            launchers = [pid for pid in sighting.chain[:-1] if pid in processes]
            doubt = None if is_live else doubts.about(sighting)
            if verdict is Verdict.SUPERSEDED:
                doubt = doubt or self._recent_work.doubt(snapshot, sighting)
            copy = Copy(
                pid=first.pid,
                identity=first.identity,
                verdict=verdict,
                started=first.started,
                evidence=sighting.evidence,
                reclaimable=None if is_live else footprint,
                processes=tuple([processes[pid] for pid in sighting.pids]),
                ports=session_rows.listening_ports(snapshot, sighting.pids),
                footprint=footprint,
                launchers_footprint=_footprint(launchers, processes) if launchers else 0,
                doubt=doubt,
                config=sighting.config,
            )
            copies[sighting.host].setdefault(sighting.name, []).append(copy)
        return copies


@contextmanager
def _no_collection() -> Iterator[None]:
    """Turns off garbage collection, since all that a scan makes is in use until the scan ends."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _footprint(pids: Sequence[int], processes: Mapping[int, Process]) -> int | None:
    """Sums the footprints that can be read. A browser's sandboxed processes hide theirs."""
    sizes = [size for pid in pids if (size := processes[pid].footprint) is not None]
    return sum(sizes) if sizes or not pids else None


def _totals(hosts: Sequence[Host]) -> Totals:
    copies = list(copies_of(hosts))
    return Totals(
        hosts=sum(h.pid is not None and any(s.generations for s in h.servers) for h in hosts),
        generations=len(copies),
        processes=sum(len(copy.processes) for copy in copies),
        footprint=sum(copy.footprint or 0 for copy in copies),
        launchers_footprint=sum(copy.launchers_footprint or 0 for copy in copies),
        machine_memory=machine_memory(),
    )


def _hosts_of_shims(snapshot: ProcessTable) -> set[int]:
    """Returns the pids of the hosts that have launched one of mcptop's shims."""
    hosts = set()
    for pid in snapshot.supervised & snapshot.scope:
        if is_shim(snapshot.argv(pid)):
            for ancestor in snapshot.ancestors(pid):
                if ancestor in snapshot.hosts or not snapshot.role(ancestor).launch.is_wrapper:
                    hosts.add(ancestor)
                    break
    return (hosts & snapshot.scope) - snapshot.supervised - {1}


def _host(
    snapshot: ProcessTable,
    pid: int | None,
    copies: Mapping[str, Sequence[Copy]],
    processes: Mapping[int, Process],
    symptoms: findings.Symptoms,
) -> Host:
    ended = {name: tuple(t.spans) for (host, name), t in symptoms.timelines.items() if host == pid}
    servers = tuple(
        HostServer(name=name, generations=tuple(copies.get(name, ())), ended=ended.get(name, ()))
        for name in sorted({*copies, *ended})
    )
    if pid is None:
        return Host(pid=None, name=NO_HOST, fds=Fds(), servers=servers)
    role = snapshot.role(pid)
    name = role.host.name if role.host else role.launch.name
    return Host(
        pid=pid,
        name=name,
        fds=processes[pid].fds,
        servers=servers,
        cwd=session_rows.folder(snapshot, pid),
        terminal=snapshot.terminal(pid),
    )
