"""The Linux back end of the census: reads /proc directly, one file for each question."""

import os
import resource
import stat
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from mcptop.census.hangup import LinuxEnds
from mcptop.census.system import PIPE, SOCKET, Entry

TICKS = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
MAX_ARGV = 32768
TCP_LISTEN = "0A"


def _read(path: str, size: int = 2048) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, size)
        finally:
            os.close(fd)
    except OSError:
        return b""


class ProcSystem:
    tells_fd_limits = True

    def __init__(self) -> None:
        self._uid = os.geteuid()
        self._booted = 0.0
        self._follow_clock()

    def _follow_clock(self) -> None:
        booted = time.time() - float(_read("/proc/uptime").partition(b" ")[0] or 0)
        # Only a jump counts, so that a start time stays the same from one scan to the next.
        if abs(booted - self._booted) > 1:
            self._booted = booted

    def pids(self) -> list[int]:
        self._follow_clock()
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def entry(self, pid: int) -> Entry | None:
        head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b") ")
        fields = tail.split(b" ", 22)
        if len(fields) < 23 or fields[0] == b"X":
            return None
        birth = int(fields[19])
        # A process whose first thread alone has exited shows as Z too.
        zombie = fields[0] == b"Z" and int(fields[17]) <= 1
        return Entry(
            pid,
            int(fields[1]),
            head.partition(b"(")[2].decode(errors="replace"),
            birth,
            self._booted + birth / TICKS,
            zombie,
            fields[0] == b"R",
            (int(fields[11]) + int(fields[12])) / TICKS,
            int(fields[21]) * PAGE,
        )

    def is_own(self, pid: int) -> bool:
        try:
            return os.stat(f"/proc/{pid}").st_uid == self._uid
        except OSError:
            return False

    def argv(self, pid: int) -> tuple[str, ...]:
        line = _read(f"/proc/{pid}/cmdline", MAX_ARGV).rstrip(b"\0")
        return tuple(line.decode(errors="replace").split("\0")) if line else ()

    def cwd(self, pid: int) -> str | None:
        try:
            return os.readlink(f"/proc/{pid}/cwd").removesuffix(" (deleted)")
        except OSError:
            return None

    def fd_count(self, pid: int) -> int | None:
        folder = f"/proc/{pid}/fd"
        try:
            # Since Linux 6.2 the size is their number, even where a process hides its fds.
            return os.stat(folder).st_size or len(os.listdir(folder)) - (pid == os.getpid())
        except OSError:
            return None

    def fd_limit(self, pid: int) -> int | None:
        if sys.platform != "linux":
            return None
        try:
            limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]
        except OSError:
            # prlimit also wants the same group, where the file is there for anyone to read.
            words = _read(f"/proc/{pid}/limits").partition(b"Max open files")[2].split(None, 1)
            return int(words[0]) if words and words[0].isdigit() else None
        return limit if limit > 0 else None

    def unshared_memory(self, pid: int) -> int | None:
        words = _read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split(None, 1)
        return int(words[0]) * 1024 if words else None

    def open_files(self, pids: Collection[int]) -> "ProcFiles":
        return ProcFiles()


class ProcFiles(LinuxEnds):
    """Reads a process's fds when they are first asked for."""

    def __init__(self) -> None:
        self._targets: dict[int, dict[int, str] | None] = {}
        self._listeners: dict[str, frozenset[str]] = {}

    def target(self, pid: int, fd: int) -> str | None:
        if known := self._targets.get(pid):
            return known.get(fd)
        try:
            return os.readlink(f"/proc/{pid}/fd/{fd}")
        except OSError:
            return None

    def targets(self, pid: int) -> Mapping[int, str] | None:
        if pid not in self._targets:
            try:
                self._targets[pid] = _read_targets(pid)
            except OSError:
                self._targets[pid] = None
        return self._targets[pid]

    def writes(self, pid: int, fd: int) -> bool | None:
        if not (self.target(pid, fd) or "").startswith(PIPE):
            return None
        try:
            return bool(os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & stat.S_IWUSR)
        except OSError:
            return None

    def listens(self, pid: int) -> bool:
        targets = self.targets(pid) or {}
        sockets = [name for fd, name in targets.items() if fd > 2 and name.startswith(SOCKET)]
        if not sockets:
            return False
        try:
            namespace = os.readlink(f"/proc/{pid}/ns/net")
        except OSError:
            return False
        if namespace not in self._listeners:
            self._listeners[namespace] = _read_listeners(pid)
        return not self._listeners[namespace].isdisjoint(sockets)


def _read_targets(pid: int) -> dict[int, str]:
    targets = {}
    folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(folder):
            try:
                targets[int(name)] = os.readlink(name, dir_fd=folder)
            except FileNotFoundError:
                continue
    finally:
        os.close(folder)
    if pid == os.getpid():
        targets.pop(folder, None)
    return targets


def _read_listeners(pid: int) -> frozenset[str]:
    found: set[str] = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{pid}/net/{table}") as lines:
            rows = (line.split() for line in lines)
            found.update(f"{SOCKET}{row[9]}]" for row in rows if row[3] == TCP_LISTEN)
    return frozenset(found)
