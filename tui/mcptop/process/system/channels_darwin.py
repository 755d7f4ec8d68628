"""Reads a process's pipes, stdio sockets and ignored signals on macOS, from libproc and sysctl.

`channels_linux` has the same functions, and documents them.
"""

import ctypes
import os
import struct
import time

from mcptop.process.system import sockets_darwin
from mcptop.process.system.primitives import signal
from mcptop.process.system.sockets import Socket

CTL_KERN, KERN_PROC, KERN_PROC_PID = 1, 14, 1
PROC_PIDFDPIPEINFO = 6
# This is kp_proc.p_sigignore of struct kinfo_proc.
IGNORED = struct.Struct("=232xI412x")
# These are pipe_handle and pipe_peerhandle of struct pipe_fdinfo. A closed peer's handle is 0.
PIPE = struct.Struct("=160xQQ8x")
PROX_FDTYPE_PIPE = 6

_system = ctypes.CDLL(None)
HAS_TIED_STARTS = False


def moment() -> tuple[int, int]:
    # A start time here is microseconds since the epoch, which leaves no tie to break.
    return time.time_ns() // 1000, 0


def ignores_hangup(pid: int) -> bool:
    name = (ctypes.c_int * 4)(CTL_KERN, KERN_PROC, KERN_PROC_PID, pid)
    # For a process that has gone, the buffer stays all zeros.
    buffer, size = ctypes.create_string_buffer(IGNORED.size), ctypes.c_size_t(IGNORED.size)
    _system.sysctl(name, 4, buffer, ctypes.byref(size), None, ctypes.c_size_t(0))
    return bool(IGNORED.unpack(buffer.raw)[0] >> (signal.SIGHUP - 1) & 1)


def pipes_of(pid: int) -> dict[str, str]:
    infos = sockets_darwin.fd_infos(pid, PROX_FDTYPE_PIPE, PROC_PIDFDPIPEINFO, PIPE.size) or {}
    return {f"pipe:{own}": f"pipe:{other}" for own, other in map(PIPE.unpack, infos.values())}


def stdio_sockets(pid: int) -> set[str]:
    infos = sockets_darwin.socket_infos(pid) or {}
    parsed = (sockets_darwin.parse(info) for fd, info in infos.items() if fd <= 2)
    return {end.key for end in parsed if end}


def dialled_paths(pid: int, ends: list[Socket]) -> list[bytes]:
    keys, paths = {end.key for end in ends}, []
    for info in (sockets_darwin.socket_infos(pid) or {}).values():
        if (end := sockets_darwin.parse(info)) and end.key in keys:
            paths.append(os.fsencode(sockets_darwin.dialled_path(info)))
    return paths
