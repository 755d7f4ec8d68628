"""Measures processes on Windows, for the census. Handles are counted where others count fds."""

import os
from collections.abc import Collection

from mcptop.cmdline.windows import read_process_line
from mcptop.home import slashed
from mcptop.measure.system import ProcessEntry, Written
from mcptop.measure.windows_files import WindowsFiles
from mcptop.measure.windows_pipes import Pipes
from mcptop.process.system import windows

TICKS = 10_000_000
UNIX_EPOCH = 11_644_473_600
"""This many seconds lie between 1601 and 1970."""


class WindowsSystem:
    """Implements `System`. Each call of `pids` reads the table from which the others answer."""

    tells_fd_limits = True
    counts_footprints = True

    def __init__(self) -> None:
        self._rows = windows.table()
        self._pipes = Pipes()
        self._files: WindowsFiles | None = None

    def pids(self) -> list[int]:
        self._rows = windows.table()
        # A copy of a pipe's end would keep that pipe open after its owner has gone.
        self._pipes, self._files = Pipes(self._pipes), None
        return list(self._rows)

    def entry(self, pid: int) -> ProcessEntry | None:
        if (row := self._rows.get(pid)) is None:
            return None
        return ProcessEntry(
            pid=pid,
            ppid=row.ppid,
            name=row.name,
            birth=row.created,
            started=row.created / TICKS - UNIX_EPOCH,
            zombie=False,
            runnable=False,
            cpu_seconds=row.cpu_time / TICKS,
            memory=row.resident,
        )

    def is_own(self, pid: int) -> bool:
        return windows.is_own(pid)

    def argv(self, pid: int) -> tuple[str, ...]:
        return tuple(read_process_line(windows.command_line(pid)))

    def cwd(self, pid: int) -> str | None:
        folder = windows.cwd(pid)
        return slashed(os.path.normpath(folder)) if folder else None

    def fd_count(self, pid: int) -> int | None:
        return self._files.handle_count(pid) if self._files else None

    def fd_limit(self, pid: int) -> int | None:
        """Returns None, since memory runs out long before a process's 16 million handles do."""
        return None

    def fd_room(self, pid: int) -> int | None:
        return None

    def unshared_memory(self, pid: int) -> int | None:
        return self._rows[pid].private if pid in self._rows else None

    def private_memory(self, pid: int) -> int | None:
        return self.unshared_memory(pid)

    def written(self, pid: int) -> Written | None:
        return self._rows[pid].written if pid in self._rows else None

    def open_files(self, pids: Collection[int]) -> WindowsFiles:
        self._files = WindowsFiles(pids, self._rows, self._pipes)
        return self._files
