"""Measures processes on the portable back end, with psutil for the table and lsof for fds."""

import itertools
import os
import resource
import sys
from collections.abc import Callable, Collection
from typing import TypeVar

import psutil

from mcptop.measure import lsof
from mcptop.measure.system import ProcessEntry, Written
from mcptop.process.system import backend, darwin

T = TypeVar("T")

# psutil raises the last two for system calls that fail in ways that it does not expect.
UNANSWERED = (psutil.Error, OSError, RuntimeError, SystemError)
FRAMEWORK_PYTHON = "/Python.app/Contents/MacOS/Python"


def _ask(pid: int, question: Callable[[psutil.Process], T]) -> T | None:
    try:
        return question(psutil.Process(pid))
    except UNANSWERED:
        return None


class PortableSystem:
    """Implements `System` with what macOS offers."""

    tells_fd_limits = False
    counts_footprints = psutil.MACOS

    def pids(self) -> list[int]:
        try:
            return psutil.pids()
        except UNANSWERED:
            return []

    def entry(self, pid: int) -> ProcessEntry | None:
        return _ask(pid, _describe) if pid > 0 else None

    def is_own(self, pid: int) -> bool:
        return _ask(pid, lambda process: process.uids().effective) == os.geteuid()

    def argv(self, pid: int) -> tuple[str, ...]:
        argv = without_environment(_ask(pid, psutil.Process.cmdline) or [])
        # A framework build writes this long path over whichever `python3` was run.
        return ("python3", *argv[1:]) if argv and argv[0].endswith(FRAMEWORK_PYTHON) else argv

    def cwd(self, pid: int) -> str | None:
        return _ask(pid, psutil.Process.cwd) or None

    def fd_count(self, pid: int) -> int | None:
        count = _ask(pid, psutil.Process.num_fds)
        # On Linux, counting one's own fds takes one.
        return count - 1 if count and psutil.LINUX and pid == os.getpid() else count

    def fd_limit(self, pid: int) -> int | None:
        if pid != os.getpid():
            return None
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return None if limit == resource.RLIM_INFINITY else limit

    def fd_room(self, pid: int) -> int | None:
        if sys.platform != "linux" or psutil.MACOS:
            return darwin.fd_table_size(pid)
        # Linux does not cut its table to the limit, and tells the limit instead.
        return _ask(pid, lambda process: process.rlimit(resource.RLIMIT_NOFILE)[0])

    def unshared_memory(self, pid: int) -> int | None:
        if sys.platform != "linux" or psutil.MACOS:
            # psutil's figure needs task_for_pid, which is for debuggers.
            return darwin.footprint(pid)
        return _ask(pid, lambda process: process.memory_full_info().pss)

    def private_memory(self, pid: int) -> int | None:
        if sys.platform != "linux" or psutil.MACOS:
            # A footprint has no pages of files there.
            return self.unshared_memory(pid)
        memory = _ask(pid, lambda process: process.memory_info())
        return None if memory is None else memory.rss - memory.shared

    def written(self, pid: int) -> Written | None:
        # macOS counts only what reaches a disk.
        if sys.platform != "linux":
            return None
        counters = _ask(pid, lambda process: process.io_counters())
        return None if counters is None else (counters.write_chars, counters.write_count)

    def open_files(self, pids: Collection[int]) -> lsof.LsofFiles:
        return lsof.look_at(pids)


def without_environment(cmdline: list[str]) -> tuple[str, ...]:
    """Cuts off what follows a title that a process has written over its arguments.

    macOS keeps the old number of arguments, so psutil can read on into the environment.
    """
    words = list(cmdline)
    if len(words) > 1 and (not words[1] or (" " in words[0] and not words[0].startswith("/"))):
        words[1:] = itertools.takewhile(lambda word: not _is_variable(word), words[1:])
    while words and not words[-1]:
        words.pop()
    return tuple(words)


def _is_variable(word: str) -> bool:
    name, sign, _ = word.partition("=")
    return bool(sign) and name.isidentifier()


def _describe(process: psutil.Process) -> ProcessEntry:
    # psutil's own start time moves with the wall clock.
    stat = backend.system.stat(process.pid)
    birth = stat.start if stat else 0
    with process.oneshot():
        # macOS tells these three facts of any process, and the rest only of the user's own
        # processes.
        status = process.status()
        started = process.create_time()
        ppid = process.ppid()
        name, cpu_seconds, memory = "", None, None
        try:
            name = process.name()
            # psutil scales the times for Apple silicon.
            times = process.cpu_times()
            cpu_seconds, memory = times.user + times.system, process.memory_info().rss
        except (psutil.AccessDenied, psutil.ZombieProcess):
            pass
    # macOS calls nearly every process running.
    runnable = status == psutil.STATUS_RUNNING and not psutil.MACOS
    zombie = status == psutil.STATUS_ZOMBIE
    stopped = status == psutil.STATUS_STOPPED
    return ProcessEntry(
        process.pid, ppid, name, birth, started, zombie, runnable, cpu_seconds, memory, stopped
    )
