"""Reads and ends processes on Windows. It has those functions of `procfs` that a census needs.

A process that has gone, or may not be read, raises no error, and gives None or an empty answer.

Windows never gives an orphan a new parent, and soon reuses the old parent's pid. So a recorded
parent counts only if that process is older than its child, and is otherwise given as 0.
"""

import ctypes
import os
import struct
from functools import cache
from typing import NamedTuple

from mcptop.process.system import win32
from mcptop.process.system.stat import Stat
from mcptop.process.system.win32 import Handle, advapi32, kernel32, ntdll

PROCESS_TABLE = 5
BASIC_INFORMATION, COMMAND_LINE = 0, 60
STILL_ACTIVE = 259
TOKEN_QUERY, TOKEN_USER = 8, 1

_ROW = struct.Struct("<IIQ16xQQQH6xQ8xQQ48xQ32xQ24xQ16xQ")
"""This picks from a SYSTEM_PROCESS_INFORMATION the fields that `table` names."""
_BASIC = struct.Struct("<I4xQ24xQ")
"""This picks the exit code, the PEB's address and the parent from PROCESS_BASIC_INFORMATION."""
_STRING = struct.Struct("<H6xQ")
"""This is a UNICODE_STRING: a size in bytes and an address."""
PARAMETERS_IN_PEB = 0x20
# These are offsets in RTL_USER_PROCESS_PARAMETERS.
STDIO_AT, CWD_AT, LINE_AT, ENVIRONMENT_AT, ENVIRONMENT_SIZE_AT = 0x20, 0x38, 0x70, 0x80, 0x3F0
PARAMETERS_SIZE = ENVIRONMENT_SIZE_AT + 8
MAX_STRING = 1 << 16
MAX_ENVIRONMENT = 1 << 22


class Row(NamedTuple):
    """Holds one row of the process table. Times count in 100 ns, and dates from 1601."""

    pid: int
    ppid: int
    name: str
    created: int
    cpu_time: int
    resident: int
    private: int
    """This is the memory that no other process shares, as Task Manager shows it."""
    written: tuple[int, int]
    """These are the bytes written, and the calls that wrote them."""


def table() -> dict[int, Row]:
    """Returns every live process by its pid. No process is opened, so none can refuse."""
    buffer = win32.system_table(PROCESS_TABLE)
    rows, offset = {}, 0
    while buffer is not None:
        step, threads, private, created, user, kernel, *rest = _ROW.unpack_from(buffer, offset)
        name_size, name_at, pid, ppid, resident, committed, writes, written = rest
        if pid and threads:
            name = _text(ctypes.string_at(name_at, name_size)) if name_at else ""
            # Wine does not count the private working set.
            memory = (resident, private or committed)
            rows[pid] = Row(pid, ppid, name, created, user + kernel, *memory, (written, writes))
        if not step:
            break
        offset += step
    return with_true_parents(rows)


def with_true_parents(rows: dict[int, Row]) -> dict[int, Row]:
    """Returns the rows with 0 for each parent that has gone, whoever has its pid by now."""
    return {
        pid: row
        if row.ppid in rows and rows[row.ppid].created <= row.created
        else row._replace(ppid=0)
        for pid, row in rows.items()
    }


def boot() -> str:
    """Returns no id for the boot, since start times are dates and so never repeat."""
    return ""


def own_pid() -> int:
    return os.getpid()


def pids() -> list[int]:
    return list(table())


def stat(pid: int) -> Stat | None:
    process = win32.open_process(pid, 0)
    if process is None or (created := _created(process)) is None:
        return None
    code, _, ppid = _basic(process)
    parent = win32.open_process(ppid, 0)
    parent_created = _created(parent) if parent else None
    is_parent = parent_created is not None and parent_created <= created
    return Stat(pid, ppid if is_parent else 0, 0, created, code != STILL_ACTIVE)


def arguments(pid: int) -> list[bytes]:
    """Returns the command line as one word, since each Windows program splits its own."""
    return [os.fsencode(command_line(pid))]


def command_line(pid: int) -> str:
    if line := _parameter(pid, LINE_AT):
        return line
    # A process that runs as administrator tells this much, though its memory cannot be read.
    process = win32.open_process(pid, 0)
    buffer = ctypes.create_string_buffer(_STRING.size + MAX_STRING)
    if not process or ntdll.NtQueryInformationProcess(
        process, COMMAND_LINE, buffer, len(buffer), None
    ):
        return ""
    size, address = _STRING.unpack_from(buffer)
    return _text(ctypes.string_at(address, size)) if size else ""


def cwd(pid: int) -> str:
    return _parameter(pid, CWD_AT)


def environment(pid: int) -> list[bytes]:
    """Returns the `NAME=value` entries."""
    if (found := _parameters(pid)) is None:
        return []
    process, block = found
    (address,) = struct.unpack_from("<Q", block, ENVIRONMENT_AT)
    (size,) = struct.unpack_from("<Q", block, ENVIRONMENT_SIZE_AT)
    text = _text(win32.read_memory(process, address, min(size, MAX_ENVIRONMENT)))
    return os.fsencode(text.partition("\0\0")[0]).split(b"\0")


def stdio(pid: int) -> tuple[int, ...] | None:
    """Returns the values that the process's three standard handles have in that process."""
    found = _parameters(pid)
    return found and struct.unpack_from("<3Q", found[1], STDIO_AT)


def is_own(pid: int) -> bool:
    """True if the process is known to run as the caller's user."""
    process = win32.open_process(pid, 0)
    return process is not None and _is_own(process)


def freeze(identity: str) -> bool:
    """Suspends the process with that identity, if `terminate` could end it. True if it did."""
    process = _open_to_end(identity)
    return process is not None and not ntdll.NtSuspendProcess(process)


def terminate(identity: str) -> bool:
    """Ends the process with that identity at once. True if it did."""
    process = _open_to_end(identity)
    return process is not None and bool(kernel32.TerminateProcess(process, 1))


def _open_to_end(identity: str) -> Handle | None:
    """Opens a process, and checks through that very handle that it has the identity.

    A handle stays with its process, so no reuse of the pid can come between the check and the end.
    The caller, its ancestors and other users' processes are refused.
    """
    pid, created = map(int, identity.split(":")[:2])
    process = win32.open_process(pid, win32.TERMINATE | win32.SUSPEND)
    if process is None or _created(process) != created or not _is_own(process):
        return None
    return None if pid in _own_lineage() else process


@cache
def _own_lineage() -> frozenset[int]:
    rows, lineage, pid = table(), set(), os.getpid()
    while pid and pid not in lineage:
        lineage.add(pid)
        pid = rows[pid].ppid if pid in rows else 0
    return frozenset(lineage)


def _is_own(process: Handle) -> bool:
    user = _user(process)
    return user is not None and user == _own_user()


@cache
def _own_user() -> bytes | None:
    return _user(win32.THIS_PROCESS)


def _user(process: Handle | ctypes.c_void_p) -> bytes | None:
    """Returns the SID of the process's user."""
    value = ctypes.c_void_p()
    if not advapi32.OpenProcessToken(process, TOKEN_QUERY, ctypes.byref(value)) or not value.value:
        return None
    token, buffer, size = Handle(value.value), ctypes.create_string_buffer(256), ctypes.c_uint32()
    if not advapi32.GetTokenInformation(token, TOKEN_USER, buffer, len(buffer), ctypes.byref(size)):
        return None
    (sid,) = struct.unpack_from("<Q", buffer)
    return ctypes.string_at(sid, advapi32.GetLengthSid(ctypes.c_void_p(sid)))


def _created(process: Handle) -> int | None:
    created, *others = (ctypes.c_uint64() for _ in range(4))
    is_told = kernel32.GetProcessTimes(process, *map(ctypes.byref, (created, *others)))
    return created.value if is_told else None


def _basic(process: Handle) -> tuple[int, ...]:
    """Returns the fields of `_BASIC`, which are all 0 if the process does not tell them."""
    buffer = ctypes.create_string_buffer(_BASIC.size)
    ntdll.NtQueryInformationProcess(process, BASIC_INFORMATION, buffer, len(buffer), None)
    return _BASIC.unpack(buffer)


def _parameters(pid: int) -> tuple[Handle, bytes] | None:
    """Returns the open process, and the block in its memory that says how it was started."""
    if (process := win32.open_process(pid, win32.READ_MEMORY)) is None:
        return None
    address = win32.read_memory(process, _basic(process)[1] + PARAMETERS_IN_PEB, 8)
    block = win32.read_memory(process, int.from_bytes(address, "little"), PARAMETERS_SIZE)
    return (process, block) if block else None


def _parameter(pid: int, offset: int) -> str:
    if (found := _parameters(pid)) is None:
        return ""
    size, address = _STRING.unpack_from(found[1], offset)
    return _text(win32.read_memory(found[0], address, size))


def _text(data: bytes) -> str:
    return data.decode("utf-16-le", "replace")
