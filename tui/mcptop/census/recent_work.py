"""Remembers when each copy under a host last worked, since a conversation may come back to it.

A copy is one process tree of a server that a host, such as an editor, runs without mcptop. The
census is the scan that finds these copies.

A host such as Codex runs one copy for each conversation, so an older copy need not be leaked. The
census sees no calls, and goes by their traces. One scan shows when a copy last started a process.
Two scans also show whether its server wrote something between them, or it kept a core busy. What a
server does while it starts is no work, except that opening a browser always is.
"""

from collections.abc import Iterable

from msgspec import Struct

from mcptop.census.recognise.helpers import is_browser
from mcptop.census.recognise.sightings import Sighting
from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.census.work import MIN_OBSERVATION, WORKING_SHARE
from mcptop.measure.system import Written, is_more_than_wake_ups

LATELY = 30 * 60.0
"""A copy that has worked within this many seconds may still be in use."""
STARTING = 10.0
"""A server is taken to be starting for this many seconds."""
WORKED_LATELY = "it has worked in the last 30 minutes, so a conversation may still use it"


class _Reading(Struct, frozen=True, gc=False):
    """Holds a copy's counters at one time."""

    time: float
    cpu_seconds: float
    """This is the sum over the copy's processes."""
    written: Written | None
    """This counts only the server's own process, which writes the answers."""


class RecentWork:
    """Follows copies from scan to scan, each by its server's process."""

    def __init__(self) -> None:
        self._readings: dict[ProcessId, _Reading] = {}
        self._worked_at: dict[ProcessId, float] = {}

    def update(self, snapshot: ProcessTable, sightings: Iterable[Sighting]) -> None:
        """Reads every copy, the newest too, since any copy may be superseded at any time."""
        readings, worked_at = {}, {}
        for sighting in sightings:
            if sighting.is_orphan or not sighting.chain:
                continue
            server = snapshot.id_of(sighting.chain[-1])
            ready = snapshot.entries[sighting.chain[-1]].started + STARTING
            times = [self._worked_at.get(server, 0.0), *_helper_starts(snapshot, sighting, ready)]
            before = self._readings.get(server)
            if before is not None and snapshot.time - before.time < MIN_OBSERVATION:
                # Over so short a time, one clock tick would look like a busy core.
                readings[server] = before
            elif snapshot.time >= ready:
                readings[server] = now = _read(snapshot, sighting)
                if before is not None and _has_worked(before, now):
                    times.append(now.time)
            worked_at[server] = max(times)
        self._readings, self._worked_at = readings, worked_at

    def doubt(self, snapshot: ProcessTable, sighting: Sighting) -> str | None:
        """Returns why a superseded copy is doubtful, if it has worked lately."""
        if not sighting.chain:
            return None
        worked_at = self._worked_at.get(snapshot.id_of(sighting.chain[-1]), 0.0)
        return WORKED_LATELY if snapshot.time - worked_at < LATELY else None


def _helper_starts(snapshot: ProcessTable, sighting: Sighting, ready: float) -> list[float]:
    """Returns the start times of the copy's helpers that are the trace of a call."""
    helpers = [snapshot.entries[pid] for pid in sighting.pids if pid not in sighting.chain]
    return [h.started for h in helpers if h.started >= ready or is_browser(snapshot.argv(h.pid))]


def _read(snapshot: ProcessTable, sighting: Sighting) -> _Reading:
    cpu_seconds = sum(snapshot.entries[pid].cpu_seconds or 0 for pid in sighting.pids)
    return _Reading(snapshot.time, cpu_seconds, snapshot.system.written(sighting.chain[-1]))


def _has_worked(before: _Reading, now: _Reading) -> bool:
    """True if the copy kept a core busy between the readings, or its server wrote something."""
    if now.cpu_seconds - before.cpu_seconds >= WORKING_SHARE * (now.time - before.time):
        return True
    if before.written is None or now.written is None:
        return False
    return is_more_than_wake_ups(before.written, now.written)
