"""Process facts on macOS, from libproc and sysctl. The functions of `procfs`, and a few more."""

import ctypes
import os
import struct

from mcptop.process.system.stat import Stat

PROC_ALL_PIDS, PROC_PPID_ONLY = 1, 6
PROC_PIDTBSDINFO, PROC_PIDT_SHORTBSDINFO = 3, 13
# Otherwise a process vanishes as it begins to exit, while it still holds its locks and ports.
# It is marked SZOMB only after its fds are closed.
EVEN_IF_EXITING = ctypes.c_uint64(1)
SSTOP, SZOMB = 4, 5
CTL_KERN, KERN_PROCARGS2 = 1, 49
ARG_MAX = 2**20
# Of struct proc_bsdinfo: pbi_status, pbi_ppid, pbi_start_tvsec and pbi_start_tvusec.
BSD_INFO = struct.Struct("=4xI8xI100xQQ")
# Of the same: pbi_nfiles.
TABLE_SIZE = struct.Struct("=96xI36x")
# Of the same: e_tdev, which is -1 without a terminal.
TERMINAL = struct.Struct("=108xi24x")
# These are pbsi_ppid, pbsi_uid and pbsi_ruid of struct proc_bsdshortinfo.
SHORT_INFO = struct.Struct("=4xI28xI4xI16x")
S_IFCHR = 0o020000
RUSAGE_INFO_V0 = 0
# Of struct rusage_info_v0: ri_user_time, ri_system_time and ri_phys_footprint.
USAGE = struct.Struct("=16xQQ40xQ16x")
# The names that `exec_add_apple_strings` writes. Nothing marks where the environment ends.
KERNEL_STRINGS = frozenset(
    b"pfz stack_guard malloc_entropy ptr_munge main_stack executable_file dyld_file dyld_flags "
    b"executable_cdhash executable_boothash subsystem_root_path ptrauth_disabled arm64e_abi "
    b"th_port vm_force_4k_pages hardened_heap dyld_hw_tpro MallocExperiment HardenedRuntime".split()
)
# With another value it is a real variable, as VS Code sets it.
NANO_ZONE = b"MallocNanoZone=1"

_system = ctypes.CDLL(None)


def boot() -> str:
    # A start time here is microseconds since the epoch, set at fork and kept across exec.
    # So no boot repeats one.
    return "0"


def own_pid() -> int:
    return os.getpid()


def _list_pids(kind: int, argument: int) -> list[int]:
    # It answers in bytes, not pids. With no buffer, it tells the size that is needed.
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


def stat(pid: int) -> Stat | None:
    """None for another user's process too: the system does not describe those."""
    if not (info := _pid_info(pid, BSD_INFO)):
        return None
    status, ppid, seconds, microseconds = info
    try:
        # It answers for any live process. No pid is reused while a session of that id lasts.
        session = os.getsid(pid)
    except OSError:
        session = 0
    return Stat(
        pid, ppid, session, seconds * 10**6 + microseconds, status == SZOMB, status == SSTOP
    )


def fd_table_size(pid: int) -> int | None:
    """A full table doubles, but never past the limit: after 200 comes 256 or 400."""
    return next(iter(_pid_info(pid, TABLE_SIZE)), None)


def terminal(pid: int) -> str | None:
    """Not by psutil, which lists the terminals once and knows none that is opened later."""
    device = next(iter(_pid_info(pid, TERMINAL)), -1)
    if device == -1:
        return None
    _system.devname.restype = ctypes.c_char_p
    name: bytes | None = _system.devname(device, S_IFCHR)
    return os.fsdecode(name) if name else None


def _usage(pid: int) -> tuple[int, ...] | None:
    """None for another user's process."""
    buffer = ctypes.create_string_buffer(USAGE.size)
    if _system.proc_pid_rusage(pid, RUSAGE_INFO_V0, buffer) != 0:
        return None
    return USAGE.unpack(buffer.raw)


def run_time(pid: int) -> int | None:
    """Grows whenever any of its threads runs. Its unit differs between processors."""
    return usage[0] + usage[1] if (usage := _usage(pid)) else None


def footprint(pid: int) -> int | None:
    """The memory that it is charged for, compressed pages included and shared libraries not."""
    return usage[2] if (usage := _usage(pid)) else None


def split_process_arguments(block: bytes) -> tuple[list[bytes], list[bytes]]:
    """KERN_PROCARGS2 holds argc, the program's path, padding, argv, the environment, and then
    the strings that the kernel passes to dyld and libc, which are no variables."""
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
    """Empty for a restricted program, whose environment the system hides."""
    return _process_arguments(pid)[1]


def is_filtered(pid: int) -> bool:
    """Whether it is under Seatbelt. With no operation named, `sandbox_check` tells just that.

    Apple exports it with no manual, so this rests on its use by other projects.
    """
    return bool(_system.sandbox_check(pid, None, 0))


def sandbox_of(pid: int) -> str | None:
    """Equal for two processes with the same rights. A Seatbelt profile cannot be read."""
    return None if is_filtered(pid) else "none"
