"""Reads a process's pipes, stdio sockets and ignored signals on Linux, from /proc."""

import os
import stat
import time
from contextlib import suppress

from mcptop.process.system import procfs, sockets_linux
from mcptop.process.system.primitives import signal
from mcptop.process.system.sockets import Socket

# The value is from linux/time.h. Python lacks the name on macOS, where this file is type-checked
# too.
CLOCK_BOOTTIME = 7
HAS_TIED_STARTS = True
"""True if start times are so coarse that processes often share one."""


def moment() -> tuple[int, int]:
    """Returns a value that is below the `(start, pid)` of every process that starts from now on.

    Start times come in ticks of 10 ms, so the latest pid orders the processes of one tick.
    """
    latest_pid = 0
    with suppress(OSError), open("/proc/loadavg", "rb", buffering=0) as file:
        latest_pid = int(file.read(256).split()[-1])
    return time.clock_gettime_ns(CLOCK_BOOTTIME) // (10**9 // os.sysconf("SC_CLK_TCK")), latest_pid


def ignores_hangup(pid: int) -> bool:
    """True if the process ignores SIGHUP."""
    mask = b"".join(procfs.status_field(pid, b"SigIgn"))
    return bool(int(mask or b"0", 16) >> (signal.SIGHUP - 1) & 1)


def pipes_of(pid: int) -> dict[str, str]:
    """Returns the key of each end of a pipe that the process holds, with the other end's key."""
    ends = {}
    for fd, pipe in (sockets_linux.fd_targets(pid) or {}).items():
        if pipe.startswith("pipe:"):
            with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                # Both ends have one inode, and the link's mode tells which end this is.
                is_writer = os.lstat(f"/proc/{pid}/fd/{fd}").st_mode & stat.S_IWUSR
                own, other = "wr" if is_writer else "rw"
                ends[pipe + own] = pipe + other
    return ends


def stdio_sockets(pid: int) -> set[str]:
    """Returns the keys of the sockets that are the process's stdin, stdout or stderr."""
    keys = set()
    for fd in range(3):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith(sockets_linux.PREFIX):
                keys.add(sockets_linux.key_of(target))
    return keys


def dialled_paths(pid: int, ends: list[Socket]) -> list[bytes]:
    """Returns the paths to which these Unix sockets of the process are connected."""
    peers = sockets_linux.describe({pid: {end.peer for end in ends if end.peer}})
    return [bytes.fromhex(peer.address) for peer in peers.values()]
