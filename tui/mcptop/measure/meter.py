"""Measures processes repeatedly: their memory, their CPU since the last look, and their fds.

Costly facts, such as a command line or a footprint, are cached for each process and read again only
when they may have changed.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence

from mcptop.cmdline.parse import split_title
from mcptop.control.status import Fds, Process
from mcptop.home import slashed
from mcptop.measure.backend import current_system
from mcptop.measure.footprint_cache import FootprintCache
from mcptop.measure.system import OpenFiles, ProcessEntry, System, count_by_type
from mcptop.measure.trend import Trend
from mcptop.redaction import Mask, plain_text, redact_argv

# macOS does not tell another process's limit. This is the soft limit that launchd hands down.
ASSUMED_FD_LIMIT = 256
FD_TABLE_STEP = 200
"""Above this many fds, the size of a process's fd table shows whether its limit is higher."""
MAX_COMMAND = 1000
MAX_DETAILS_AGE = 30.0
MIN_CPU_INTERVAL = 0.2
FOOTPRINT_DRIFT = 0.03
"""The footprint is read again when resident memory has moved by this share."""
MIN_FOOTPRINT_AGE, MAX_FOOTPRINT_AGE = 5.0, 300.0


class _Track:
    """Holds what is remembered of one process between looks."""

    def __init__(self, entry: ProcessEntry, now: float) -> None:
        self.birth = entry.birth
        self.first_seen = now
        self.name = entry.name
        self.stale_at = now
        self.command = ""
        self.argv_hash: int | None = None
        """This is the hash of the argv from which `command` was made."""
        self.limit: int | None = None
        self.passed_assumed_limit = False
        self.count: int | None = None
        self.by_type: dict[str, int] = {}
        self.trend = Trend()
        self.cpu: float | None = None
        self.cpu_seconds = entry.cpu_seconds
        self.cpu_time = now
        self.footprint: int | None = None
        self._footprint_resident = 0
        self._footprint_stale_at = now

    def is_stale(self, entry: ProcessEntry, now: float) -> bool:
        """True if the process's command line and fd limit should be read again."""
        return now >= self.stale_at or entry.name != self.name

    def update_cpu(self, entry: ProcessEntry, now: float) -> None:
        # CPU time comes in ticks, so over a shorter interval it is mostly rounding.
        if now - self.cpu_time < MIN_CPU_INTERVAL:
            return
        if entry.cpu_seconds is not None and self.cpu_seconds is not None:
            used = max(entry.cpu_seconds - self.cpu_seconds, 0)
            self.cpu = round(100 * used / (now - self.cpu_time), 1)
        self.cpu_seconds, self.cpu_time = entry.cpu_seconds, now

    def update_footprint(
        self,
        entry: ProcessEntry,
        system: System,
        cache: FootprintCache | None,
        now: float,
        max_age: float,
    ) -> None:
        """Reads the footprint sparingly on Linux, which walks every page of the process for it."""
        resident = entry.memory or 0
        has_moved = abs(resident - self._footprint_resident) > FOOTPRINT_DRIFT * resident
        if system.counts_footprints or has_moved or now >= self._footprint_stale_at:
            if entry.zombie:
                self.footprint = None
            elif cache and resident and not system.counts_footprints:
                self.footprint = cache.footprint(entry.pid, resident, self.argv_hash)
            else:
                self.footprint = system.unshared_memory(entry.pid)
            self._footprint_resident = resident
            # The process's share of a page also changes when other processes start, and processes
            # tend to start together. So a young process is read more often.
            age = min(max(now - self.first_seen, MIN_FOOTPRINT_AGE), max_age)
            self._footprint_stale_at = now + age

    def footprint_now(self, entry: ProcessEntry) -> int | None:
        """Returns the last footprint plus the change in resident memory, to show a leak at once."""
        if self.footprint is None:
            return None
        return max(self.footprint + (entry.memory or 0) - self._footprint_resident, 0)

    def state(self, entry: ProcessEntry) -> str:
        # macOS does not tell which process is on a core, so CPU use counts as running too.
        return "running" if entry.state == "sleeping" and self.cpu else entry.state


class Meter:
    """Measures one set of processes again and again.

    On the portable back end, `measure` waits for lsof whenever a process's number of fds has
    changed.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        system: System | None = None,
        *,
        hide_home: bool = False,
        max_footprint_age: float | None = None,
    ) -> None:
        self._max_footprint_age = max_footprint_age or MAX_FOOTPRINT_AGE
        self._hide_home = hide_home
        self._mask = Mask(secrets)
        self._system = system or current_system()
        self._tracks: dict[int, _Track] = {}

    def add_secrets(self, secrets: Iterable[str]) -> None:
        if new := set(secrets).difference(self._mask):
            self._mask = Mask((*self._mask, *new))
            for track in self._tracks.values():
                track.stale_at, track.argv_hash = 0, None

    def measure(self, pids: Iterable[int]) -> dict[int, Process]:
        """Measures the processes that still exist, and forgets every process not in `pids`."""
        now = time.monotonic()
        entries = [entry for pid in pids if (entry := self._system.entry(pid))]
        self._follow(entries, now)
        changed = []
        for entry in entries:
            track = self._tracks[entry.pid]
            count = None if entry.zombie else self._system.fd_count(entry.pid)
            if count is None:
                track.by_type = {}
            elif count != track.count or (self._system.tells_fd_limits and now >= track.stale_at):
                changed.append(entry.pid)
            track.count = count
        files = self._system.open_files(changed)
        for pid in changed:
            self._tracks[pid].by_type = count_by_type(files.targets(pid) or {})
        return self._describe(entries, self._system.argv, now)

    def restart_cpu_interval(self) -> None:
        """Takes the next share of CPU from now on. Call this when none of the processes has run."""
        for track in self._tracks.values():
            track.cpu_time = time.monotonic()

    def measure_scanned(
        self,
        entries: Sequence[ProcessEntry],
        files: OpenFiles,
        argv_of: Callable[[int], tuple[str, ...]],
        now: float,
    ) -> dict[int, Process]:
        """Measures like `measure`, but from what a scan read at the monotonic time `now`."""
        self._follow(entries, now)
        for entry in entries:
            track = self._tracks[entry.pid]
            if entry.zombie:
                track.count, track.by_type = None, {}
            elif sys.platform == "win32" or (targets := files.targets(entry.pid)) is None:
                # Windows has targets for only a few of a process's handles.
                track.count, track.by_type = self._system.fd_count(entry.pid), {}
            else:
                track.count, track.by_type = len(targets), count_by_type(targets)
        return self._describe(entries, argv_of, now, FootprintCache(self._system.unshared_memory))

    def _follow(self, entries: Sequence[ProcessEntry], now: float) -> None:
        """Makes `_tracks` hold exactly these processes, with a new track for a reused pid."""
        earlier, self._tracks = self._tracks, {}
        for entry in entries:
            track = earlier.get(entry.pid)
            if track is None or track.birth != entry.birth:
                track = _Track(entry, now)
            self._tracks[entry.pid] = track

    def _describe(
        self,
        entries: Sequence[ProcessEntry],
        argv_of: Callable[[int], tuple[str, ...]],
        now: float,
        cache: FootprintCache | None = None,
    ) -> dict[int, Process]:
        commands: dict[tuple[str, ...], str] = {}
        processes = {}
        for entry in entries:
            track = self._tracks[entry.pid]
            if track.is_stale(entry, now):
                argv = argv_of(entry.pid) or (f"[{entry.name}]",)
                if track.argv_hash == hash(argv):
                    commands[argv] = track.command
                elif argv not in commands:
                    commands[argv] = shown_command(argv, self._mask, hide_home=self._hide_home)
                track.command, track.name, track.argv_hash = commands[argv], entry.name, hash(argv)
                track.limit = self._system.fd_limit(entry.pid)
                # A process execs, takes a title and raises its limit while it is young.
                track.stale_at = now + min(now - track.first_seen, MAX_DETAILS_AGE)
            track.update_cpu(entry, now)
            track.update_footprint(entry, self._system, cache, now, self._max_footprint_age)
            processes[entry.pid] = Process(
                pid=entry.pid,
                ppid=entry.ppid,
                command=track.command,
                memory=entry.memory,
                cpu=track.cpu,
                fds=self._fds(entry.pid, track, now),
                footprint=track.footprint_now(entry),
                state=track.state(entry),
            )
        return processes

    def _fds(self, pid: int, track: _Track, now: float) -> Fds:
        if track.count is None:
            return Fds()
        track.passed_assumed_limit |= track.count > ASSUMED_FD_LIMIT
        is_unknown = not (track.limit or self._system.tells_fd_limits or track.passed_assumed_limit)
        if is_unknown and track.count > FD_TABLE_STEP:
            track.passed_assumed_limit = (self._system.fd_room(pid) or 0) > ASSUMED_FD_LIMIT
        assumed = is_unknown and not track.passed_assumed_limit
        limit = ASSUMED_FD_LIMIT if assumed else track.limit
        track.trend.add(now, track.by_type or {"other": track.count})
        return Fds(
            open=track.count,
            limit=limit,
            limit_assumed=assumed,
            by_type=track.by_type,
            forecast=track.trend.forecast(now, limit),
        )


def shown_command(
    argv: Sequence[str], secrets: Iterable[str] = (), *, hide_home: bool = False
) -> str:
    """Returns the command as one line of plain text, with its secrets masked."""
    command = " ".join(redact_argv([plain_text(word) for word in split_title(argv)], secrets))
    if hide_home:
        command = without_home(command)
    return command if len(command) <= MAX_COMMAND else command[: MAX_COMMAND - 1] + "…"


def without_home(text: str) -> str:
    """Replaces the home folder with `~`, since its path holds the user's name."""
    home = slashed(os.path.expanduser("~")).rstrip("/")
    if sys.platform == "win32":
        # cmd's `^` may stand before any character.
        spellings = r"\^*".join(r"[\\/]+" if each == "/" else re.escape(each) for each in home)
        return re.sub(rf"(?i)(?<![\w.-]){spellings}(?![\w.-])", "~", text)
    if not home or home not in text:
        return text
    return re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
