"""Reads a process's work on macOS, from libproc. `kernel_linux` has the same functions.

An FSEvents stream is a Mach connection to fseventsd and has no fd, so such a watch is not seen.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Mapping
from functools import cache

from mcptop.measure.system import EVENT, FdUse
from mcptop.process.system import sockets_darwin

RUSAGE_INFO_V4 = 4
# These are ri_user_time, ri_system_time, ri_child_user_time, ri_child_system_time,
# ri_diskio_byteswritten and ri_logical_writes of struct rusage_info_v4.
USAGE = struct.Struct("=16xQQ64xQQ40xQ72xQ56x")
PROC_PIDFDVNODEINFO, PROC_PIDFDKQUEUE_EXTINFO = 1, 9
# These are fi_openflags and vst_mode of struct vnode_fdinfo.
VNODE = struct.Struct("=I24xH146x")
# This is the filter in the kevent_qos_s of struct kevent_extinfo.
KNOTE = struct.Struct("=8xh94x")
MAX_KNOTES = 4096
# The kernel marks a flock(2) on the open file. It does not show an fcntl(2) lock, but an exclusive
# one needs a file that is open for writing.
FWRITE, FWASLOCKED = 0x2, 0x4000
EVFILT_VNODE = -4

_system = ctypes.CDLL(None, use_errno=True)


def counters(pid: int) -> tuple[float, int]:
    """Returns the CPU seconds of the process and its reaped children, and its own bytes to disk."""
    buffer = ctypes.create_string_buffer(USAGE.size)
    if _system.proc_pid_rusage(pid, RUSAGE_INFO_V4, buffer) != 0:
        raise _last_error()
    # Logical writes rise when a page is dirtied, and fall when a dirty page is thrown away.
    # Physical ones count only if the process itself sends them to the disk.
    *times, physical, logical = USAGE.unpack(buffer.raw)
    return sum(times) / _ticks_per_second(), physical + logical


def fd_uses(pid: int, targets: Mapping[int, str]) -> dict[int, FdUse]:
    """Returns the uses of each fd that is a file or may watch files."""
    uses = {}
    for fd, target in targets.items():
        try:
            if target.startswith("/"):
                uses[fd] = file_use(_fd_info(pid, fd, PROC_PIDFDVNODEINFO, VNODE.size))
            elif target.startswith(EVENT):
                size = KNOTE.size * MAX_KNOTES
                uses[fd] = kqueue_use(_fd_info(pid, fd, PROC_PIDFDKQUEUE_EXTINFO, size))
        except OSError as error:
            # The fd was closed, or is of another type by now.
            if error.errno != errno.EBADF:
                raise
    return uses


def dialled_path(pid: int, fd: int, far_end: str) -> str:
    """Returns the path that a connected Unix socket leads to, or ""."""
    flavor, size = sockets_darwin.PROC_PIDFDSOCKETINFO, sockets_darwin.INFO_SIZE
    return sockets_darwin.dialled_path(_fd_info(pid, fd, flavor, size))


def file_use(info: bytes) -> FdUse:
    flags, mode = VNODE.unpack(info)
    facts = {
        FdUse.WRITES: flags & FWRITE,
        FdUse.LOCKS: flags & FWASLOCKED,
        FdUse.FIFO: stat.S_ISFIFO(mode),
    }
    return FdUse(sum(use.value for use, holds in facts.items() if holds))


def kqueue_use(knotes: bytes) -> FdUse:
    return FdUse.WATCHES if (EVFILT_VNODE,) in KNOTE.iter_unpack(knotes) else FdUse(0)


def _fd_info(pid: int, fd: int, flavor: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    # libproc returns 0 for an error, and so does a kqueue with no events. Only errno tells.
    ctypes.set_errno(0)
    if _system.proc_pidfdinfo(pid, fd, flavor, buffer, size) <= 0 and ctypes.get_errno():
        raise _last_error()
    return buffer.raw


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@cache
def _ticks_per_second() -> int:
    """Returns the rate of the kernel's clock, whose tick is a nanosecond only on Intel.

    `mach_timebase_info` is not asked, because under Rosetta it gives Intel's rate.
    """
    rate = ctypes.create_string_buffer(8)
    size = ctypes.c_size_t(len(rate))
    if _system.sysctlbyname(b"hw.tbfrequency", rate, ctypes.byref(size), None, ctypes.c_size_t(0)):
        raise OSError(errno.ENOTSUP, "the clock's rate cannot be read")
    return int.from_bytes(rate.raw, "little")
