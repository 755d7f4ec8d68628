"""Implements `OpenFiles` on Windows, for the handles that tell whose server a process is.

The three standard handles are given as fds 0 to 2. Windows says whether a pipe's far end is still
open, but not who holds it. That end is put down to the process that handed the pipe out, which is
the parent of the topmost process that has the pipe as a standard handle.
"""

import msvcrt
import os
from collections.abc import Collection, Mapping
from functools import cached_property

import psutil

from mcptop.measure import windows_pipes
from mcptop.measure.system import NULL_DEVICE, PIPE
from mcptop.measure.windows_pipes import READ_DATA, WRITE_DATA, HandleRow, Pipe, Pipes, State
from mcptop.process.system import win32, windows
from mcptop.process.system.sockets import Endpoint

OTHER = "handle"
FAR = "far"


class WindowsFiles:
    """Holds one look at the standard handles of some processes."""

    problem: str | None = None

    def __init__(
        self, pids: Collection[int], rows: Mapping[int, windows.Row], pipes: Pipes
    ) -> None:
        self._pipes = pipes
        self._by_target: dict[str, Pipe] = {}
        self._writes: dict[tuple[int, int], bool] = {}
        self._targets = {pid: own for pid in pids if (own := self._read_stdio(pid)) is not None}
        moved = {
            pid: self._pipes_of(pid)
            for pid, own in self._targets.items()
            if own[0] == NULL_DEVICE and own[1] == own[2] and _is_another_python(rows.get(pid))
        }
        Pipes.ask(pipes.all)
        for pid, others in moved.items():
            self._add_moved_stdio(pid, others)
        held = {pid: set(own.values()) for pid, own in self._targets.items()}
        for pid in held.keys() & rows.keys():
            if (parent := rows[pid].ppid) in held:
                own = self._targets[parent]
                for target in (held[pid] - held[parent]) & self._by_target.keys():
                    own[len(own)] = target + FAR

    def target(self, pid: int, fd: int) -> str | None:
        return self._targets.get(pid, {}).get(fd)

    def targets(self, pid: int) -> Mapping[int, str] | None:
        return self._targets.get(pid)

    def far_end(self, target: str) -> str | None:
        pipe = self._by_target.get(target)
        return target + FAR if pipe and pipe.state is not State.BROKEN else None

    def writes(self, pid: int, fd: int) -> bool | None:
        return self._writes.get((pid, fd))

    def is_hung_up(self, pid: int, fd: int, target: str, *, reading: bool) -> bool:
        return target in self._by_target and self._by_target[target].state is State.BROKEN

    def listens(self, pid: int) -> bool:
        """True if the process accepts TCP connections, or may own a port whose owner is hidden."""
        if pid in self._listeners:
            return True
        return 0 in self._listeners and State.OTHER in self._states(pid)

    def endpoints(self, pid: int) -> Mapping[str, Endpoint]:
        return {}

    def takes_connections(self, pid: int) -> bool:
        """True if the process listens on a TCP port or on a named pipe."""
        return self.listens(pid) or State.LISTENING in self._states(pid)

    def is_visible(self, pid: int) -> bool:
        """True if the process's handles can be listed and looked at."""
        return pid in self._targets and self.handle_count(pid) is not None

    def handle_count(self, pid: int) -> int | None:
        handles = self._handles[0].get(pid)
        return len(handles) if handles else None

    @cached_property
    def _handles(self) -> tuple[dict[int, list[HandleRow]], int | None]:
        """Returns every process's handles, and the number of the type that files and pipes have."""
        with open(os.devnull, "rb") as file:
            table, value = windows_pipes.handle_table(), msvcrt.get_osfhandle(file.fileno())
        own = table.get(os.getpid(), ())
        file_type = next((row.type for row in own if row.value == value), None)
        return ({}, None) if file_type is None else (table, file_type)

    @cached_property
    def _listeners(self) -> set[int]:
        """Returns the pids that listen on TCP ports, with 0 for any owner that is not told."""
        try:
            connections = psutil.net_connections("tcp")
        except (psutil.Error, OSError, RuntimeError):
            return {0}
        return {each.pid or 0 for each in connections if each.status == psutil.CONN_LISTEN}

    def _read_stdio(self, pid: int) -> dict[int, str] | None:
        process, values = win32.open_process(pid, win32.DUPLICATE), windows.stdio(pid)
        if process is None or values is None:
            return None
        return {fd: self._name(win32.duplicate(process, value)) for fd, value in enumerate(values)}

    def _name(self, handle: win32.Handle | None) -> str:
        if handle and windows_pipes.is_pipe(handle):
            return self._target_of(self._pipes.add(handle))
        return NULL_DEVICE if handle and windows_pipes.is_null_device(handle) else OTHER

    def _target_of(self, pipe: Pipe) -> str:
        target = f"{PIPE}{id(pipe)}]"
        self._by_target[target] = pipe
        return target

    def _add_moved_stdio(self, pid: int, pipes: dict[Pipe, int]) -> None:
        """Adds the other pipes of a Python that has moved its stdio, those that it reads first."""
        own = self._targets[pid]
        stderr = self._by_target.get(own[2])
        for pipe, access in sorted(pipes.items(), key=lambda item: item[1] != READ_DATA):
            if pipe is not stderr and pipe.state is not State.OTHER:
                if access != READ_DATA | WRITE_DATA:
                    self._writes[pid, len(own)] = access == WRITE_DATA
                own[len(own)] = self._target_of(pipe)

    def _states(self, pid: int) -> set[State]:
        pipes = self._pipes_of(pid)
        Pipes.ask(pipes)
        return {pipe.state for pipe in pipes}

    def _pipes_of(self, pid: int) -> dict[Pipe, int]:
        """Returns each of the process's pipes and sockets, with the access that it has."""
        table, file_type = self._handles
        pipes = {}
        if process := win32.open_process(pid, win32.DUPLICATE):
            for row in sorted(row for row in table.get(pid, ()) if row.type == file_type):
                handle = win32.duplicate(process, row.value)
                if handle and windows_pipes.is_pipe(handle):
                    pipes[self._pipes.add(handle)] = row.access & (READ_DATA | WRITE_DATA)
        return pipes


def _is_another_python(row: windows.Row | None) -> bool:
    """True for a Python other than the caller, which holds a copy of every pipe by now."""
    return row is not None and row.pid != os.getpid() and row.name.lower().startswith("python")
