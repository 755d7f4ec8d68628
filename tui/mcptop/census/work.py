"""Tells a leaked copy of a server that is working from a copy that a timer merely wakes.

A copy is one process tree of a server that another program runs without mcptop.

Work shows only between two scans, as a share of a core or as writes. An event loop wakes itself by
writing a few bytes to an fd of its own. So such small writes count only if a file changed with
them, or if the process has no fd by which it could wake itself.
"""

import os
import stat
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.measure.system import EVENT, PIPE, SOCKET, Written, is_more_than_wake_ups

MIN_OBSERVATION = 1.1
"""A copy has to be observed for this many seconds before it counts as idle."""
LONG_OBSERVATION = 3.2
"""This longer time applies if the copy holds a file that was written in the last RECENT seconds."""
RECENT = 10.0
WORKING_SHARE = 0.1


class _Effort(Struct, frozen=True, gc=False):
    """Holds one process's counters at one scan."""

    cpu_seconds: float = 0.0
    runnable: bool = True
    written: Written | None = (0, 0)
    files: Mapping[str, tuple[int, float]] = {}
    """This has the size and mtime of each file that the process has open for writing."""


class _Observation:
    """Holds a copy's counters from the start of an interval, and the latest evidence of work."""

    def __init__(self, efforts: dict[ProcessId, _Effort], snapshot: ProcessTable) -> None:
        self.evidence: str | None = None
        self.evidence_at = 0.0
        self.begin(efforts, snapshot)

    def begin(self, efforts: dict[ProcessId, _Effort], snapshot: ProcessTable) -> None:
        changes = [time for effort in efforts.values() for _, time in effort.files.values()]
        is_recent = changes and snapshot.time - max(changes) < RECENT
        self.efforts = efforts
        self.since = snapshot.monotonic
        self.until = self.since + (LONG_OBSERVATION if is_recent else MIN_OBSERVATION)


class Work:
    """Follows copies from scan to scan, each by its first process."""

    def __init__(self) -> None:
        self._observations: dict[ProcessId, _Observation] = {}
        self._unjudged: set[ProcessId] = set()

    @property
    def is_pending(self) -> bool:
        """True if some copy has not yet been observed for long enough."""
        return bool(self._unjudged)

    def is_judged(self, copy: ProcessId) -> bool:
        """True if the copy has been observed for long enough to tell whether it works."""
        return copy in self._observations and copy not in self._unjudged

    def keep_only(self, copies: Collection[ProcessId]) -> None:
        for copy in self._observations.keys() - set(copies):
            del self._observations[copy]
        self._unjudged &= self._observations.keys()

    def evidence(
        self, snapshot: ProcessTable, copy: ProcessId, pids: Iterable[int], may_spin: int | None
    ) -> str | None:
        """Observes the copy, and returns a sentence if the copy has worked lately.

        A busy core does not count as work for the process `may_spin`, since an orphaned server
        often spins on its closed stdin.
        """
        efforts = {snapshot.id_of(pid): _effort(snapshot, pid) for pid in pids}
        observation = self._observations.get(copy)
        if observation is None:
            self._observations[copy] = _Observation(efforts, snapshot)
            self._unjudged.add(copy)
            return None
        now = snapshot.monotonic
        if now - observation.since >= MIN_OBSERVATION:
            evidence = _compare(snapshot, observation, efforts, may_spin)
            if evidence or now >= observation.until:
                self._unjudged.discard(copy)
                observation.begin(efforts, snapshot)
            if evidence or now - observation.evidence_at > RECENT:
                observation.evidence, observation.evidence_at = evidence, now
        return observation.evidence


def _effort(snapshot: ProcessTable, pid: int) -> _Effort:
    entry, files = snapshot.entries[pid], {}
    for fd, path in (snapshot.files.targets(pid) or {}).items():
        is_file = fd > 2 and path[0] == "/" and not path.startswith(("/dev/", "/proc/", "/sys/"))
        if is_file and snapshot.files.writes(pid, fd):
            try:
                status = os.stat(path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                files[path] = (status.st_size, status.st_mtime)
    return _Effort(entry.cpu_seconds or 0, entry.runnable, snapshot.system.written(pid), files)


def _compare(
    snapshot: ProcessTable,
    observation: _Observation,
    efforts: dict[ProcessId, _Effort],
    may_spin: int | None,
) -> str | None:
    """Returns a sentence if one of the processes has worked since the observation began."""
    for (pid, birth), now in efforts.items():
        before = observation.efforts.get((pid, birth), _Effort())
        share = (now.cpu_seconds - before.cpu_seconds) / (snapshot.monotonic - observation.since)
        # On a crowded machine a busy process gets little of a core, but is always runnable.
        if share >= WORKING_SHARE or (share > 0 and before.runnable and now.runnable):
            if pid != may_spin:
                return f"process {pid} is working: it keeps a core busy"
        elif _has_written(snapshot, pid, before, now):
            return f"process {pid} is working: it keeps writing"
    return None


def _has_written(snapshot: ProcessTable, pid: int, before: _Effort, now: _Effort) -> bool:
    """True if the process has written more than its own wake-ups between the two readings."""
    has_changed_a_file = any(before.files.get(path) != now.files[path] for path in now.files)
    if before.written is None or now.written is None:
        return has_changed_a_file
    if now.written[0] <= before.written[0]:
        return False
    targets = (snapshot.files.targets(pid) or {}).items()
    may_wake_itself = any(fd > 2 and name.startswith((EVENT, PIPE, SOCKET)) for fd, name in targets)
    is_output = is_more_than_wake_ups(before.written, now.written)
    return has_changed_a_file or is_output or not may_wake_itself
