"""Defines the questions that measuring asks of the operating system, whichever back end answers.

No question raises: a process that has gone, or that the system will not describe, gives None or an
empty answer.
"""

from collections.abc import Collection, Mapping
from enum import Flag, auto
from typing import Protocol

from msgspec import Struct

from mcptop.process.system.identity import identity_of
from mcptop.process.system.sockets import Endpoint
from mcptop.process.system.stat import Stat

PIPE = "pipe:["
SOCKET = "socket:["
EVENT = "anon_inode:"
NULL_DEVICE = "/dev/null"
TERMINALS = ("/dev/pts/", "/dev/tty")

WAKE_UP_BYTES = 8
"""One thread writes this many bytes to an eventfd to wake another, as an idle Node does."""

Written = tuple[int, int]
"""This is a number of bytes, and the number of system calls that wrote them."""


class FdUse(Flag):
    """Describes what a process does with an fd, beyond what the fd's name tells."""

    WRITES = auto()
    LOCKS = auto()
    WATCHES = auto()
    """The fd is an inotify, fanotify or kqueue instance with at least one file watch."""
    FIFO = auto()


class ProcessEntry(Struct, frozen=True, gc=False):
    """Holds one row of the process table."""

    pid: int
    ppid: int
    name: str
    birth: int
    """This orders processes by age, and with the pid it names one process. It is not a date."""
    started: float
    zombie: bool
    runnable: bool
    """True if the process is on a core or waiting for one. macOS does not tell, and gives False."""
    cpu_seconds: float | None
    memory: int | None
    stopped: bool = False

    @property
    def state(self) -> str:
        if self.zombie or self.stopped:
            return "zombie" if self.zombie else "stopped"
        return "running" if self.runnable else "sleeping"

    @property
    def identity(self) -> str:
        """Returns the identity of the process that was read, even if its pid is reused by now."""
        return identity_of(Stat(self.pid, self.ppid, 0, self.birth, self.zombie))


class OpenFiles(Protocol):
    """Answers questions about some processes' fds, as of one look.

    An fd's *target* is its name as in Linux's /proc/PID/fd, such as a path or `pipe:[123]`.
    """

    @property
    def problem(self) -> str | None:
        """Returns, in words for the user, what has kept a question from being answered so far."""

    def target(self, pid: int, fd: int) -> str | None: ...

    def targets(self, pid: int) -> Mapping[int, str] | None:
        """Returns the target of each of the process's fds, or None if they cannot be read."""

    def far_end(self, target: str) -> str | None:
        """Returns the target of the other end of this pipe or socket pair, if that is known."""

    def writes(self, pid: int, fd: int) -> bool | None:
        """True if the pipe or file is open for writing.

        The result is None for a socket, or if unknown.
        """

    def is_hung_up(self, pid: int, fd: int, target: str, *, reading: bool) -> bool:
        """True if the kernel itself says that no process holds the other end."""

    def listens(self, pid: int) -> bool:
        """True if the process accepts TCP connections."""

    def endpoints(self, pid: int) -> Mapping[str, Endpoint]:
        """Returns by target the addresses of the process's sockets, and of their possible peers."""


class System(Protocol):
    """Answers questions about the process table and about single processes."""

    tells_fd_limits: bool
    counts_footprints: bool
    """True if the kernel holds each footprint as a counter, as macOS does.

    A footprint is then cheap to read. Resident memory is no guide to it there, since resident
    memory leaves out compressed pages.
    """

    def pids(self) -> list[int]: ...

    def entry(self, pid: int) -> ProcessEntry | None: ...

    def is_own(self, pid: int) -> bool:
        """True if the process runs as the same user as the caller."""

    def argv(self, pid: int) -> tuple[str, ...]: ...

    def cwd(self, pid: int) -> str | None: ...

    def fd_count(self, pid: int) -> int | None: ...

    def fd_limit(self, pid: int) -> int | None: ...

    def fd_room(self, pid: int) -> int | None:
        """Returns how many fds the process is known to have room for.

        Its limit is at least that.
        """

    def unshared_memory(self, pid: int) -> int | None:
        """Returns the process's footprint, so that a sum over processes counts no page twice."""

    def private_memory(self, pid: int) -> int | None:
        """Returns the process's memory without the pages of files, such as its runtime's code."""

    def written(self, pid: int) -> Written | None:
        """Returns all that the process has written so far, to any fd."""

    def open_files(self, pids: Collection[int]) -> OpenFiles: ...


def is_more_than_wake_ups(before: Written, now: Written) -> bool:
    """True if the writes between two readings were larger than an event loop's wake-ups."""
    return now[0] - before[0] > WAKE_UP_BYTES * (now[1] - before[1])


def count_by_type(targets: Mapping[int, str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for target in targets.values():
        if target.startswith(PIPE):
            kind = "pipe"
        elif target.startswith(SOCKET):
            kind = "socket"
        elif target.startswith(EVENT):
            kind = "event"
        elif target.startswith("/dev/") and not target.startswith("/dev/shm/"):
            kind = "device"
        else:
            kind = "file" if target.startswith("/") else "other"
        counts[kind] = counts.get(kind, 0) + 1
    return counts
