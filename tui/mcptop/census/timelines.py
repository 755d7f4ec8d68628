"""Finds what only a series of scans shows: ended copies of servers, and lasting trouble."""

import os
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from mcptop.census.recognise.sightings import Sighting
from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.cmdline.launchers import SHELLS, words
from mcptop.cmdline.not_servers import INTERPRETERS
from mcptop.cmdline.parse import mentions_mcp, program_name
from mcptop.control.machine import EndedCopy
from mcptop.measure.system import ProcessEntry

# A symptom has to last this many seconds, because a server is busy while it starts, and Codex
# leaves each ended copy a zombie for 2 s.
LASTING = 3.0
BUSY_CPU = 60.0
STARVED_CPU = 5.0
"""These are percentages of one core. The lower one is for a process that is runnable."""
SHORT_LIFE = 60.0
CRASH_WINDOW = 300.0
MIN_CRASHES = 3
"""A crash loop is this many ends within `CRASH_WINDOW` seconds, each after a `SHORT_LIFE`."""
MAX_SPANS = 100
# Node calls its first thread MainThread.
RUNTIMES = (INTERPRETERS - SHELLS) | words("npm npx pnpm bunx uv uvx pipx docker java MainThread")
MIN_NAMELESS = 3


class Lasting:
    """Tells which processes have stayed in some state, such as busy, for LASTING seconds."""

    def __init__(self) -> None:
        self._since: dict[ProcessId, float] = {}
        self._now = 0.0

    def update(self, entries: Iterable[ProcessEntry], since: float, now: float) -> None:
        """Takes the processes that are in the state now.

        A process that is new to the state is taken to have entered it at the time `since`.
        """
        keys = ((entry.pid, entry.birth) for entry in entries)
        self._since = {key: self._since.get(key, since) for key in keys}
        self._now = now

    @property
    def confirmed(self) -> set[int]:
        return {pid for (pid, _), since in self._since.items() if self._now - since >= LASTING}

    @property
    def is_pending(self) -> bool:
        """True if some process is in the state, but not yet for long enough."""
        return len(self.confirmed) < len(self._since)


def is_busy(entry: ProcessEntry, cpu: float | None) -> bool:
    """True if the process keeps a core busy.

    On a crowded machine a spinning process gets little of a core, but is always runnable.
    """
    return cpu is not None and cpu >= (STARVED_CPU if entry.runnable else BUSY_CPU)


class _Seen(Struct, frozen=True):
    """Records a copy at the previous scan. A `ProcessId` is a pid with its birth time."""

    host: ProcessId
    sighting: Sighting
    processes: tuple[ProcessId, ...]
    started: float
    last_seen: float


class Timeline:
    """Holds the ended copies of one server under one host."""

    def __init__(self) -> None:
        self.spans: deque[EndedCopy] = deque(maxlen=MAX_SPANS)
        self.crashes: deque[float] = deque(maxlen=MAX_SPANS)

    def forget_before(self, time: float) -> None:
        while self.spans and self.spans[0].ended < time:
            self.spans.popleft()
        while self.crashes and self.crashes[0] < time:
            self.crashes.popleft()

    def is_crash_loop(self, now: float) -> bool:
        """True if several copies have ended soon after starting, and the latest end is recent."""
        return len(self.crashes) >= MIN_CRASHES and now - self.crashes[-1] < SHORT_LIFE


class Endings:
    """Notices the copies that end between scans, and holds their timelines."""

    def __init__(self) -> None:
        self._seen: list[_Seen] = []
        self._timelines: dict[tuple[ProcessId, str], Timeline] = {}

    def timelines(self) -> dict[tuple[int, str], Timeline]:
        """Returns the timelines by the pid of a host that still runs and the server's name."""
        return {(host[0], name): timeline for (host, name), timeline in self._timelines.items()}

    def update(self, sightings: Sequence[Sighting], snapshot: ProcessTable) -> None:
        """Compares a scan's copies with those of the previous scan.

        `sightings` must be oldest first.
        """
        entries, now, runs = snapshot.entries, snapshot.time, snapshot.runs
        sighted = {pid for sighting in sightings for pid in sighting.pids}
        still_running = set()
        for seen in self._seen:
            server = (seen.host, seen.sighting.name)
            if runs(seen.processes[0]) or any(p[0] in sighted and runs(p) for p in seen.processes):
                still_running.add(server)
                continue
            timeline = self._timelines.setdefault(server, Timeline())
            # The copy ended at some time between the two scans, so the midpoint is the best guess.
            pid, ended = seen.sighting.pids[0], (seen.last_seen + now) / 2
            timeline.spans.append(EndedCopy(pid=pid, started=seen.started, ended=ended))
            # A short life beside an older copy is a probe, and copies that end together count once.
            is_crash = seen.last_seen - seen.started < SHORT_LIFE and server not in still_running
            if is_crash and now not in timeline.crashes:
                timeline.crashes.append(now)
        for key, timeline in list(self._timelines.items()):
            timeline.forget_before(now - CRASH_WINDOW)
            if not timeline.spans or not runs(key[0]):
                del self._timelines[key]
        self._seen = [
            _Seen(
                snapshot.id_of(sighting.host),
                sighting,
                tuple(map(snapshot.id_of, sighting.pids)),
                entries[sighting.pids[0]].started,
                now,
            )
            for sighting in sightings
            if sighting.host is not None and not sighting.is_orphan
        ]


def suspect_zombies(snapshot: ProcessTable, hosts: Collection[int]) -> list[ProcessEntry]:
    """Returns the zombies that may have been servers: all of a host's, and some of other parents'.

    A zombie has only a short name to go by. Another parent's zombies count if their names mention
    MCP, or if that parent has MIN_NAMELESS or more zombies of runtimes such as `node`.
    """
    by_parent: defaultdict[int, list[ProcessEntry]] = defaultdict(list)
    for entry in snapshot.entries.values():
        if entry.zombie and entry.ppid in snapshot.scope and snapshot.parent(entry.pid):
            by_parent[entry.ppid].append(entry)
    # A process that is waiting for this census cannot reap its other children meanwhile.
    busy = {os.getpid(), *snapshot.ancestors(os.getpid())} - {1}
    found = []
    for parent, zombies in by_parent.items():
        if parent in hosts:
            found += zombies
        elif parent not in busy and parent not in snapshot.supervised:
            named = [each for each in zombies if mentions_mcp(each.name)]
            runtimes = [z for z in zombies if program_name(z.name.partition(" ")[0]) in RUNTIMES]
            found += {*named, *(runtimes if len(runtimes) >= MIN_NAMELESS else ())}
    return found
