"""Reads facts about processes on macOS, from libproc and sysctl.

This module has the functions of `procfs`, and a few more for measuring.
"""

import ctypes
import os
import struct

from mcptop.process.system.stat import Stat

PROC_ALL_PIDS, PROC_PPID_ONLY = 1, 6
PROC_PIDTBSDINFO, PROC_PIDT_SHORTBSDINFO, PROC_PIDCOALITIONINFO = 3, 13, 20
# Without this flag a process vanishes as it begins to exit, while it still holds its locks and
# ports. With the flag it is marked SZOMB only after its fds are closed.
EVEN_IF_EXITING = ctypes.c_uint64(1)
SSTOP, SZOMB = 4, 5
CTL_KERN, KERN_PROCARGS2 = 1, 49
ARG_MAX = 2**20
# These are pbi_status, pbi_ppid, pbi_start_tvsec and pbi_start_tvusec of struct proc_bsdinfo.
BSD_INFO = struct.Struct("=4xI8xI100xQQ")
# This is pbi_nfiles of struct proc_bsdinfo.
TABLE_SIZE = struct.Struct("=96xI36x")
# This is e_tdev of struct proc_bsdinfo, which is -1 for a process without a terminal.
TERMINAL = struct.Struct("=108xi24x")
# These are pbsi_ppid, pbsi_uid and pbsi_ruid of struct proc_bsdshortinfo.
SHORT_INFO = struct.Struct("=4xI28xI4xI16x")
# This is the resource coalition's id in struct proc_pidcoalitioninfo.
COALITION = struct.Struct("=Q32x")
S_IFCHR = 0o020000
RUSAGE_INFO_V0 = 0
# These are ri_user_time, ri_system_time and ri_phys_footprint of struct rusage_info_v0.
USAGE = struct.Struct("=16xQQ40xQ16x")
# The kernel's `exec_add_apple_strings` writes these names after the environment, with no separator.
KERNEL_STRINGS = frozenset(
    b"pfz stack_guard malloc_entropy ptr_munge main_stack executable_file dyld_file dyld_flags "
    b"executable_cdhash executable_boothash subsystem_root_path ptrauth_disabled arm64e_abi "
    b"th_port vm_force_4k_pages hardened_heap dyld_hw_tpro MallocExperiment HardenedRuntime".split()
)
# With any other value this name is a real variable, which VS Code sets.
NANO_ZONE = b"MallocNanoZone=1"

_system = ctypes.CDLL(None)


def boot() -> str:
    # A start time here is microseconds since the epoch, set at fork and unchanged by exec. So start
    # times never repeat after a reboot, and no id of the boot is needed.
    return "0"


def own_pid() -> int:
    return os.getpid()


def _list_pids(kind: int, argument: int) -> list[int]:
    # proc_listpids counts in bytes, not pids. With no buffer, it returns the size that is needed.
    size = max(_system.proc_listpids(kind, argument, None, 0), 0) + 4096
    buffer = ctypes.create_string_buffer(size)
    used = max(_system.proc_listpids(kind, argument, buffer, size), 0)
    return [pid for (pid,) in struct.iter_unpack("=i", buffer.raw[:used]) if pid > 0]


def pids() -> list[int]:
    return _list_pids(PROC_ALL_PIDS, 0)


def children(pid: int) -> list[int] | None:
    return _list_pids(PROC_PPID_ONLY, pid)


def _pid_info(pid: int, layout: struct.Struct, flavor: int = PROC_PIDTBSDINFO) -> tuple[int, ...]:
    """Returns the fields that `layout` picks from a libproc record, or () if there is no record."""
    buffer = ctypes.create_string_buffer(layout.size)
    size = _system.proc_pidinfo(pid, flavor, EVEN_IF_EXITING, buffer, layout.size)
    return layout.unpack(buffer.raw) if size == layout.size else ()


def parent(pid: int) -> int | None:
    """Returns the parent's pid, even for another user's process such as a terminal's `login`."""
    return next(iter(_pid_info(pid, SHORT_INFO, PROC_PIDT_SHORTBSDINFO)), None)


def users(pid: int) -> list[int]:
    """Returns the effective and the real uid of the process."""
    return list(_pid_info(pid, SHORT_INFO, PROC_PIDT_SHORTBSDINFO)[1:])


def coalition(pid: int) -> int | None:
    """Returns the id of the coalition that the process has inherited, or got from launchd."""
    return next(iter(_pid_info(pid, COALITION, PROC_PIDCOALITIONINFO)), None)


def stat(pid: int) -> Stat | None:
    """Returns None if the process has gone, or is another user's, which macOS does not describe."""
    if not (info := _pid_info(pid, BSD_INFO)):
        return None
    status, ppid, seconds, microseconds = info
    try:
        # getsid answers for any live process. No pid is reused while a session of that id lasts.
        session = os.getsid(pid)
    except OSError:
        session = 0
    return Stat(
        pid, ppid, session, seconds * 10**6 + microseconds, status == SZOMB, status == SSTOP
    )


def fd_table_size(pid: int) -> int | None:
    """Returns the size of the process's fd table, which hints at its fd limit.

    A full table doubles, but never past the limit: after 200 comes 256 or 400.
    """
    return next(iter(_pid_info(pid, TABLE_SIZE)), None)


def terminal(pid: int) -> str | None:
    """Returns the name of the process's controlling terminal.

    psutil is not used, because it lists the terminals once and misses any that is opened later.
    """
    device = next(iter(_pid_info(pid, TERMINAL)), -1)
    if device == -1:
        return None
    _system.devname.restype = ctypes.c_char_p
    name: bytes | None = _system.devname(device, S_IFCHR)
    return os.fsdecode(name) if name else None


def _usage(pid: int) -> tuple[int, ...] | None:
    """Returns the fields of USAGE, or None for another user's process."""
    buffer = ctypes.create_string_buffer(USAGE.size)
    if _system.proc_pid_rusage(pid, RUSAGE_INFO_V0, buffer) != 0:
        return None
    return USAGE.unpack(buffer.raw)


def run_time(pid: int) -> int | None:
    """Returns a counter that grows whenever the process runs. The unit depends on the processor."""
    return usage[0] + usage[1] if (usage := _usage(pid)) else None


def footprint(pid: int) -> int | None:
    """Returns the memory charged to the process, with compressed pages but no shared libraries."""
    return usage[2] if (usage := _usage(pid)) else None


def split_process_arguments(block: bytes) -> tuple[list[bytes], list[bytes]]:
    """Returns the argv and the environment in a KERN_PROCARGS2 block.

    The block holds argc, the program's path, padding, argv, the environment, and then the strings
    that the kernel passes to dyld and libc, which are not variables.
    """
    if len(block) < 4:
        return [], []
    (argc,) = struct.unpack_from("=i", block)
    strings = block[4:].partition(b"\0")[2].lstrip(b"\0").split(b"\0")
    variables = [
        string
        for string in strings[argc:]
        if string != NANO_ZONE and string.partition(b"=")[0] not in KERNEL_STRINGS
    ]
    return strings[:argc], variables


def _process_arguments(pid: int) -> tuple[list[bytes], list[bytes]]:
    name = (ctypes.c_int * 3)(CTL_KERN, KERN_PROCARGS2, pid)
    # Older systems refuse a buffer larger than their own limit, which `sysconf` knows.
    size = ctypes.c_size_t(min(os.sysconf("SC_ARG_MAX"), ARG_MAX))
    buffer = ctypes.create_string_buffer(size.value)
    if _system.sysctl(name, 3, buffer, ctypes.byref(size), None, ctypes.c_size_t(0)) != 0:
        return [], []
    return split_process_arguments(ctypes.string_at(buffer, size.value))


def arguments(pid: int) -> list[bytes]:
    return _process_arguments(pid)[0]


def environment(pid: int) -> list[bytes]:
    """Returns the `NAME=VALUE` entries, or [] for a restricted program, which macOS hides."""
    return _process_arguments(pid)[1]


def is_filtered(pid: int) -> bool:
    """True if the process is in a Seatbelt sandbox.

    `sandbox_check` tells that when no operation is named. Apple exports the function with no
    manual, so this rests on its use by other projects.
    """
    return bool(_system.sandbox_check(pid, None, 0))


def sandbox_of(pid: int) -> str | None:
    """Returns a value that is equal for processes with the same rights, or None if that is unknown.

    A Seatbelt profile cannot be read, so the value is None for every sandboxed process.
    """
    return None if is_filtered(pid) else "none"
