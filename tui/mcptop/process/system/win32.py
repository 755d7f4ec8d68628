"""Calls the Windows API, and owns the handles that it gives. Only a 64-bit Python is supported."""

import ctypes
from ctypes import c_int, c_uint32, c_void_p

kernel32, ntdll, advapi32 = map(ctypes.WinDLL, ("kernel32", "ntdll", "advapi32"))
kernel32.OpenProcess.restype = c_void_p
kernel32.OpenProcess.argtypes = (c_uint32, c_int, c_uint32)

THIS_PROCESS = c_void_p(-1)
TERMINATE, READ_MEMORY, DUPLICATE, SUSPEND, QUERY = 0x1, 0x10, 0x40, 0x800, 0x1000
"""These are the rights with which a process can be opened."""
SAME_ACCESS = 2
LENGTH_MISMATCH = 0xC0000004 - 2**32
FIRST_TABLE_SIZE = 1 << 20


class Handle:
    """Holds a handle of this process, and closes it when the last reference goes."""

    def __init__(self, value: int) -> None:
        self._as_parameter_ = c_void_p(value)
        self._close = kernel32.CloseHandle

    def __del__(self) -> None:
        self._close(self._as_parameter_)

    def is_same_object(self, other: "Handle") -> bool:
        return not ntdll.NtCompareObjects(self, other)


def open_process(pid: int, rights: int) -> Handle | None:
    """Returns None if the process has gone, or if these rights over it are denied."""
    value = kernel32.OpenProcess(rights | QUERY, False, pid)
    return Handle(value) if value else None


def duplicate(process: Handle, value: int) -> Handle | None:
    """Returns a copy of another process's handle, or None if it has no handle of that value."""
    copy = c_void_p()
    kernel32.DuplicateHandle(
        process, c_void_p(value), THIS_PROCESS, ctypes.byref(copy), 0, False, SAME_ACCESS
    )
    return Handle(copy.value) if copy.value else None


def read_memory(process: Handle, address: int, size: int) -> bytes:
    """Returns exactly `size` bytes of the process's memory, or nothing."""
    buffer = ctypes.create_string_buffer(size)
    is_read = kernel32.ReadProcessMemory(
        process, c_void_p(address), buffer, ctypes.c_size_t(size), None
    )
    return buffer.raw if is_read else b""


def system_table(kind: int) -> ctypes.Array[ctypes.c_char] | None:
    """Returns one of the kernel's tables, such as that of all processes, or None on a refusal."""
    size, needed = FIRST_TABLE_SIZE, c_uint32()
    while True:
        buffer = ctypes.create_string_buffer(size)
        status = ntdll.NtQuerySystemInformation(kind, buffer, size, ctypes.byref(needed))
        if status != LENGTH_MISMATCH:
            return None if status else buffer
        # The table may grow again before the next try.
        size = max(size, needed.value) + FIRST_TABLE_SIZE
