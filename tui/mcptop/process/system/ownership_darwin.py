"""The functions of `ownership_linux` on macOS, from libproc."""

import ctypes
import struct

from mcptop.process.system.darwin import EVEN_IF_EXITING

PROC_PIDT_SHORTBSDINFO = 13
# Of struct proc_bsdshortinfo: pbsi_ppid, pbsi_uid and pbsi_ruid.
SHORT_INFO = struct.Struct("=4xI28xI4xI16x")

_system = ctypes.CDLL(None)


def _short_info(pid: int) -> tuple[int, ...]:
    """The system gives this much of another user's process too, such as a terminal's `login`."""
    buffer = ctypes.create_string_buffer(SHORT_INFO.size)
    size = _system.proc_pidinfo(pid, PROC_PIDT_SHORTBSDINFO, EVEN_IF_EXITING, buffer, len(buffer))
    return SHORT_INFO.unpack(buffer.raw) if size == SHORT_INFO.size else ()


def parent(pid: int) -> int | None:
    return next(iter(_short_info(pid)), None)


def users(pid: int) -> list[int]:
    """Returns the effective and the real uid of the process."""
    return list(_short_info(pid)[1:])
