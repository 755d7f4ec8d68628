"""What the census asks of the operating system, whichever back end answers.

No question raises: a process that has gone, or that the system will not describe, gives None or
an empty answer. Nothing here reads a process's environment.
"""

from collections.abc import Collection, Mapping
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
"""Bytes, and the calls that wrote them."""


class ProcessEntry(Struct, frozen=True, gc=False):
    """One row of the process table."""

    pid: int
    ppid: int
    name: str
    birth: int
    """With the pid, tells this process from any other. It orders processes, and is no date."""
    started: float
    zombie: bool
    runnable: bool
    """On a core or waiting for one. False where the system does not tell."""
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
        """Of the process that was read, whatever has its pid by now."""
        return identity_of(Stat(self.pid, self.ppid, 0, self.birth, self.zombie))


class OpenFiles(Protocol):
    """One look at some processes' fds. An fd's target is named as in Linux's /proc/PID/fd."""

    @property
    def problem(self) -> str | None:
        """What has kept it from answering the questions so far, in words for the user."""

    def target(self, pid: int, fd: int) -> str | None: ...

    def targets(self, pid: int) -> Mapping[int, str] | None: ...

    def far_end(self, target: str) -> str | None:
        """The target that whoever holds the other end of this pipe or socket pair has."""

    def writes(self, pid: int, fd: int) -> bool | None:
        """Whether a pipe or file is open for writing. None for a socket, or if that is unknown."""

    def is_hung_up(self, pid: int, fd: int, target: str, *, reading: bool) -> bool:
        """True only on the kernel's word that nobody holds the other end."""

    def listens(self, pid: int) -> bool:
        """Whether it accepts TCP connections."""

    def endpoints(self, pid: int) -> Mapping[str, Endpoint]:
        """The addresses of the process's sockets by target, and of others that it could reach."""


class System(Protocol):
    tells_fd_limits: bool
    counts_footprints: bool
    """True if the kernel keeps each footprint as a counter, as macOS does. Reading one is then
    cheap, and resident memory is no guide to it, since that leaves out compressed pages."""

    def pids(self) -> list[int]: ...

    def entry(self, pid: int) -> ProcessEntry | None: ...

    def is_own(self, pid: int) -> bool:
        """Whether it runs as the user who asks."""

    def argv(self, pid: int) -> tuple[str, ...]: ...

    def cwd(self, pid: int) -> str | None: ...

    def fd_count(self, pid: int) -> int | None: ...

    def fd_limit(self, pid: int) -> int | None: ...

    def fd_room(self, pid: int) -> int | None:
        """How many fds it is known to have room for. Its limit is at least that."""

    def unshared_memory(self, pid: int) -> int | None:
        """Its memory, measured so that a sum over processes counts no page twice."""

    def written(self, pid: int) -> Written | None:
        """All that it has written so far, to whatever fd."""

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
