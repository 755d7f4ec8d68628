"""Reads a process's work on Linux, from /proc. `kernel_darwin` has the same functions.

The functions raise ProcessLookupError or FileNotFoundError for a process that has gone, and another
OSError for a process that may not be inspected.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress

from mcptop.measure.system import EVENT, FdUse
from mcptop.process.system import sockets_linux
from mcptop.process.system.sockets import UNIX

TICKS = os.sysconf("SC_CLK_TCK")
WATCH_FDS = (f"{EVENT}inotify", f"{EVENT}[fanotify]")
WATCH_LINES = (b"\ninotify wd:", b"\nfanotify ino:", b"\nfanotify mnt_id:", b"\nfanotify sdev:")


def counters(pid: int) -> tuple[float, int]:
    """Returns the CPU seconds and the bytes written to disk, both with those of reaped children."""
    # The fields from the 14th on are utime, stime, cutime and cstime.
    ticks = _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[11:15]
    io = dict(line.split(b": ") for line in _read(f"/proc/{pid}/io").splitlines())
    return sum(map(int, ticks)) / TICKS, int(io[b"write_bytes"])


def fd_uses(pid: int, targets: Mapping[int, str]) -> dict[int, FdUse]:
    """Returns the uses of each fd that is a file or may watch files."""
    uses = {}
    for fd, target in targets.items():
        if target.startswith(("/", *WATCH_FDS)):
            # The process may close an fd at any time.
            with suppress(FileNotFoundError):
                uses[fd] = _use(pid, fd)
    return uses


def dialled_path(pid: int, fd: int, far_end: str) -> str:
    """Returns the path that a connected Unix socket leads to, or ""."""
    ends = sockets_linux.endpoints(pid, UNIX)
    return next((end.own for end in ends if end.target == far_end), "")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _use(pid: int, fd: int) -> FdUse:
    info = _read(f"/proc/{pid}/fdinfo/{fd}")
    flags = int(info.partition(b"flags:")[2].split()[0], 8)
    facts = {
        FdUse.WRITES: flags & os.O_ACCMODE != os.O_RDONLY,
        FdUse.LOCKS: b"\nlock:" in info,
        FdUse.WATCHES: any(line in info for line in WATCH_LINES),
        FdUse.FIFO: stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/{fd}").st_mode),
    }
    return FdUse(sum(use.value for use, holds in facts.items() if holds))
