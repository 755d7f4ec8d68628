"""Measures processes on Linux, by reading /proc directly.

A scan reads each process's CPU clock first. What only the process itself can change, such as its
argv and its fds, is not read again until that clock has moved. Its row of the process table also
changes when its parent exits, which is checked, and when it is swapped out, which is noticed within
MAX_ENTRY_AGE seconds.
"""

import os
import resource
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec import Struct

from mcptop.measure.peers import LinuxEnds
from mcptop.measure.system import PIPE, SOCKET, ProcessEntry, Written
from mcptop.process.system import procfs, sockets_linux
from mcptop.process.system.sockets import LISTEN, TCP, UDP, UNIX, Endpoint

TICKS = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
MAX_ARGV = 32768
MAX_GAPS = 8
MAX_ENTRY_AGE = 300.0


def _read(path: str, size: int = 2048) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return procfs.read_once(fd, size)
        finally:
            os.close(fd)
    except OSError:
        return b""


class _Facts(Struct, gc=False):
    """Caches what has been read of one process since it was seen with this `run_time`."""

    run_time: int | None = None
    entry: ProcessEntry | None = None
    is_own: bool | None = None
    argv: tuple[str, ...] = ()
    targets: dict[int, str] = {}
    has_all_targets: bool = False
    written: Written | None = None
    writes: dict[int, bool] = {}


class ProcSystem:
    """Implements `System` on Linux."""

    tells_fd_limits = True
    counts_footprints = False

    def __init__(self) -> None:
        self._uid = os.geteuid()
        self._booted = 0.0
        self._facts: dict[int, _Facts] = {}
        self._standing: dict[int, ProcessEntry] = {}
        """These entries from earlier scans are still right, and this scan may use each once."""
        self._entries_expire = 0.0
        self._follow_clock()

    def _follow_clock(self) -> None:
        """Updates the time of the boot, from which processes' start dates are computed."""
        booted = time.time() - float(_read("/proc/uptime").partition(b" ")[0] or 0)
        # Only a jump counts, so that a start time stays the same from one scan to the next.
        if abs(booted - self._booted) > 1:
            self._booted, self._entries_expire = booted, 0.0

    def pids(self) -> list[int]:
        """Begins a scan: lists the pids, and forgets the facts of each process that has run."""
        self._follow_clock()
        earlier, self._facts = self._facts, {}
        for pid in procfs.pids():
            run_time, facts = procfs.run_time(pid), earlier.get(pid)
            if facts is None or not run_time or facts.run_time != run_time:
                facts = _Facts(run_time)
            self._facts[pid] = facts
        self._standing = self._entries_that_stand()
        return list(self._facts)

    def _entries_that_stand(self) -> dict[int, ProcessEntry]:
        """Returns the cached entries of the sleeping processes whose parents are still the same."""
        if (now := time.monotonic()) >= self._entries_expire:
            self._entries_expire = now + MAX_ENTRY_AGE
            return {}
        still = {pid: facts.entry for pid, facts in self._facts.items() if facts.entry}
        # A parent that has not run has not exited either.
        have_run = {entry.ppid for entry in still.values()} - still.keys()
        parents = still | {pid: entry for pid in have_run if (entry := self._read_entry(pid))}
        return {
            pid: entry
            for pid, entry in still.items()
            if not (entry.runnable or entry.zombie)
            and (parent := parents.get(entry.ppid))
            and not parent.zombie
            and parent.birth <= entry.birth
        }

    def entry(self, pid: int) -> ProcessEntry | None:
        entry = self._standing.pop(pid, None) or self._read_entry(pid)
        if facts := self._facts.get(pid):
            facts.entry = entry
        return entry

    def _read_entry(self, pid: int) -> ProcessEntry | None:
        if (fields := procfs.parse_stat(_read(f"/proc/{pid}/stat"))) is None:
            return None
        name, state, zombie, ppid, _, birth, ticks, pages = fields
        if state == procfs.DEAD:
            return None
        return ProcessEntry(
            pid,
            ppid,
            name.decode("utf-8", "replace"),
            birth,
            self._booted + birth / TICKS,
            zombie,
            state == procfs.RUNNING,
            ticks / TICKS,
            pages * PAGE,
            state == procfs.STOPPED,
        )

    def is_own(self, pid: int) -> bool:
        facts = self._facts.get(pid) or _Facts()
        if facts.is_own is None:
            try:
                facts.is_own = os.stat(f"/proc/{pid}").st_uid == self._uid
            except OSError:
                return False
        return facts.is_own

    def argv(self, pid: int) -> tuple[str, ...]:
        facts = self._facts.get(pid) or _Facts()
        if not facts.argv and (line := _read(f"/proc/{pid}/cmdline", MAX_ARGV).rstrip(b"\0")):
            facts.argv = tuple(line.decode("utf-8", "replace").split("\0"))
        return facts.argv

    def cwd(self, pid: int) -> str | None:
        try:
            return os.readlink(f"/proc/{pid}/cwd").removesuffix(" (deleted)")
        except OSError:
            return None

    def fd_count(self, pid: int) -> int | None:
        folder = f"/proc/{pid}/fd"
        try:
            # Since Linux 6.2 the folder's size is the number of fds, even if the process hides
            # them.
            return os.stat(folder).st_size or len(os.listdir(folder)) - (pid == os.getpid())
        except OSError:
            return None

    def fd_limit(self, pid: int) -> int | None:
        if sys.platform != "linux":
            return None
        try:
            limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]
        except OSError:
            # prlimit also needs the same group id, whereas anyone may read the file.
            words = _read(f"/proc/{pid}/limits").partition(b"Max open files")[2].split(None, 1)
            return int(words[0]) if words and words[0].isdigit() else None
        return limit if limit > 0 else None

    fd_room = fd_limit

    def unshared_memory(self, pid: int) -> int | None:
        words = _read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split(None, 1)
        return int(words[0]) * 1024 if words else None

    def private_memory(self, pid: int) -> int | None:
        pages = _read(f"/proc/{pid}/statm").split()
        return (int(pages[1]) - int(pages[2])) * resource.getpagesize() if pages else None

    def written(self, pid: int) -> Written | None:
        facts = self._facts.get(pid) or _Facts()
        if facts.written is None and len(words := _read(f"/proc/{pid}/io").split(None, 8)) > 7:
            facts.written = int(words[3]), int(words[7])
        return facts.written

    def open_files(self, pids: Collection[int]) -> "ProcFiles":
        return ProcFiles(self._facts)


class ProcFiles(LinuxEnds):
    """Implements `OpenFiles` on Linux. A process's fds are read when they are first asked for."""

    def __init__(self, facts: Mapping[int, _Facts]) -> None:
        self._facts = defaultdict(_Facts, facts)
        self._tables: dict[tuple[str, str], dict[str, Endpoint]] = {}
        """This caches the sockets of each network namespace and protocol."""

    def target(self, pid: int, fd: int) -> str | None:
        facts = self._facts[pid]
        if (target := facts.targets.get(fd)) is None and not facts.has_all_targets:
            try:
                target = facts.targets[fd] = os.readlink(f"/proc/{pid}/fd/{fd}")
            except OSError:
                return None
        return target

    def targets(self, pid: int) -> Mapping[int, str] | None:
        facts = self._facts[pid]
        if not facts.has_all_targets:
            try:
                facts.targets, facts.has_all_targets = _read_targets(pid, facts), True
            except OSError:
                return None
        return facts.targets

    def writes(self, pid: int, fd: int) -> bool | None:
        if not (self.target(pid, fd) or "").startswith((PIPE, "/")):
            return None
        known = self._facts[pid].writes
        if fd not in known:
            try:
                known[fd] = bool(os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & stat.S_IWUSR)
            except OSError:
                return None
        return known[fd]

    def listens(self, pid: int) -> bool:
        targets = self.targets(pid) or {}
        sockets = [name for fd, name in targets.items() if fd > 2 and name.startswith(SOCKET)]
        table = self._table(pid, TCP) if sockets else {}
        return any(table[name].state == LISTEN for name in sockets if name in table)

    def endpoints(self, pid: int) -> Mapping[str, Endpoint]:
        sockets = {name for name in (self.targets(pid) or {}).values() if name.startswith(SOCKET)}
        found: dict[str, Endpoint] = {}
        # The kernel is slow to list TCP sockets, and most servers have only Unix ones.
        for protocol in (UNIX, TCP, UDP):
            if sockets - found.keys():
                found |= self._table(pid, protocol)
        return found

    def _table(self, pid: int, protocol: str) -> dict[str, Endpoint]:
        try:
            key = os.readlink(f"/proc/{pid}/ns/net"), protocol
        except OSError:
            return {}
        if key not in self._tables:
            self._tables[key] = {end.target: end for end in sockets_linux.endpoints(pid, protocol)}
        return self._tables[key]


def _read_targets(pid: int, facts: _Facts) -> dict[int, str]:
    folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        targets = _count_off(folder, facts.targets)
        # A process that has run meanwhile may have filled a gap, which would hide its last fd.
        if targets is None or not facts.run_time or procfs.run_time(pid) != facts.run_time:
            targets = {}
            for name in os.listdir(folder):
                try:
                    fd = int(name)
                    targets[fd] = facts.targets.get(fd) or os.readlink(name, dir_fd=folder)
                except FileNotFoundError:
                    continue
    finally:
        os.close(folder)
    if pid == os.getpid():
        targets.pop(folder, None)
    return targets


def _count_off(folder: int, known: dict[int, str]) -> dict[int, str] | None:
    """Reads the fds by trying numbers from 0 on, since listing fds costs as much as reading them.

    The targets are added to `known`. The result is None if there are many gaps, or if the kernel is
    older than Linux 6.2 and so does not tell the number of fds.
    """
    count, gaps, fd = os.fstat(folder).st_size, 0, 0
    while len(known) < count and gaps < MAX_GAPS:
        if fd not in known:
            try:
                known[fd] = os.readlink(str(fd), dir_fd=folder)
            except FileNotFoundError:
                gaps += 1
        fd += 1
    return known if count and len(known) == count else None
