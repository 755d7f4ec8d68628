"""Looks at other processes' pipes on Windows, through copies of their handles.

Windows lets one thread at a time use a pipe's end, so a question about it waits for as long as its
owner waits in a read. An idle server does just that. So each question has a thread of its own, and
a pipe that gives no answer is never taken for a broken one.
"""

import ctypes
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from mcptop.process.system import win32
from mcptop.process.system.win32 import Handle, kernel32, ntdll

PATIENCE = 0.5
"""A scan waits this many seconds for the answers to its new questions."""
HANDLE_TABLE = 64
TYPE_CHARACTER, TYPE_PIPE = 2, 3
DEVICE_INFORMATION, NULL_DEVICE_TYPE = 4, 0x15
PIPE_INFORMATION, STATE_FIELD = 24, 8
READ_DATA, WRITE_DATA = 1, 2
_HANDLE_ROW = struct.Struct("<8xQQI2xH8x")
"""This picks the pid, value, access and type from a SYSTEM_HANDLE_TABLE_ENTRY_INFO_EX."""


class State(Enum):
    """Says what a handle of the type "pipe" has answered."""

    SILENT = auto()
    CONNECTED = auto()
    BROKEN = auto()
    LISTENING = auto()
    OTHER = auto()
    """The handle refused the question, as a socket does."""


_STATES = {2: State.LISTENING, 3: State.CONNECTED, 4: State.BROKEN}


class HandleRow(NamedTuple):
    value: int
    access: int
    type: int


def handle_table() -> dict[int, list[HandleRow]]:
    """Returns the handles of every process by its pid, or nothing if the system refuses."""
    handles = defaultdict(list)
    if (buffer := win32.system_table(HANDLE_TABLE)) is not None:
        (count,) = struct.unpack_from("<Q", buffer)
        rows = memoryview(buffer).cast("B")[16 : 16 + count * _HANDLE_ROW.size]
        for pid, value, access, kind in _HANDLE_ROW.iter_unpack(rows):
            handles[pid].append(HandleRow(value, access, kind))
    return dict(handles)


def is_pipe(handle: Handle) -> bool:
    """True if the handle is a pipe or a socket. This question does not wait for a read."""
    return bool(kernel32.GetFileType(handle) == TYPE_PIPE)


def is_null_device(handle: Handle) -> bool:
    if kernel32.GetFileType(handle) != TYPE_CHARACTER:
        return False
    status, device = ctypes.create_string_buffer(16), (ctypes.c_uint32 * 2)()
    ntdll.NtQueryVolumeInformationFile(handle, status, device, 8, DEVICE_INFORMATION)
    return bool(device[0] == NULL_DEVICE_TYPE)


class Pipe:
    """Stands for one end of a pipe, however many processes have a handle to that end."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.state = State.SILENT
        self.question = threading.Thread(target=self._ask, daemon=True)

    def _ask(self) -> None:
        status, fields = ctypes.create_string_buffer(16), (ctypes.c_uint32 * 10)()
        size = ctypes.sizeof(fields)
        ntdll.NtQueryInformationFile(self.handle, status, fields, size, PIPE_INFORMATION)
        self.state = _STATES.get(fields[STATE_FIELD], State.OTHER)


class Pipes:
    """Holds the pipes that one scan has come across."""

    def __init__(self, earlier: "Pipes | None" = None) -> None:
        """A question that the `earlier` scan has left open is not put a second time."""
        self.all: list[Pipe] = []
        if earlier:
            self.all += (pipe for pipe in earlier.all if pipe.question.is_alive())

    def add(self, handle: Handle) -> Pipe:
        for pipe in self.all:
            if pipe.handle.is_same_object(handle):
                return pipe
        self.all.append(Pipe(handle))
        return self.all[-1]

    @staticmethod
    def ask(pipes: Iterable[Pipe]) -> None:
        """Asks for the state of each pipe that has not been asked yet, all at the same time."""
        questions = {pipe.question for pipe in pipes if pipe.question.ident is None}
        for question in questions:
            question.start()
        deadline = time.monotonic() + PATIENCE
        for question in questions:
            question.join(max(deadline - time.monotonic(), 0))
