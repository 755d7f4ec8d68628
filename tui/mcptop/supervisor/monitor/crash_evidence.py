"""Remembers how one generation last looked alive, and makes its crash record from that.

A generation is one spawn of a server with its descendants.

A dead process has no fds to ask about, so they must be named beforehand. Naming is slow, above all
through lsof, so it runs in a thread, and only when the number of fds has changed notably. A tree
with few fds is never named, and its record counts them by type.

A tool may put its arguments into a command line, and a call's arguments are never stored. So of a
process that a call has started, or whose command line is seen to change after the first call, a
record has only the program's name.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from mcptop.control.crashes import CrashRecord, OpenFds
from mcptop.control.status import Call, Generation, Process
from mcptop.gateway.session.calls import CallRecord
from mcptop.measure.backend import current_system
from mcptop.measure.fd_groups import groups_by_type, largest_groups
from mcptop.measure.fd_names import name_fds
from mcptop.process.calls import Calls
from mcptop.process.system.backend import system
from mcptop.process.watch import program_of
from mcptop.redaction import Mask, plain_text
from mcptop.supervisor.monitor.server_monitor import ServerMonitor
from mcptop.supervisor.monitor.vitals import Vitals

MAX_PROCESSES, MAX_COMMAND = 32, 300
FEW_FDS = 16
NOTABLE_COUNT, NOTABLE_SHARE = 8, 0.1
"""The fds are named again once their number has changed by both this count and this share."""
MAX_SHARE = 0.02
"""Naming takes at most this share of the time."""


class CrashEvidence:
    def __init__(self, server: ServerMonitor, mask: Mask, calls: Calls) -> None:
        self._server = server
        self._calls = calls
        self._commands: dict[int, tuple[str, str]] = {}
        """This maps each pid to its command line, and to as much of that as may be stored."""
        self._mask = mask
        self._processes: tuple[Process, ...] = ()
        self._measured: float | None = None
        self._groups: tuple[OpenFds, ...] = ()
        self._named_at: float | None = None
        self._named_count = 0
        self._next_naming = 0.0
        self._task: asyncio.Task[None] | None = None

    def take_sample(self, vitals: Vitals) -> None:
        """Remembers a measurement of the living tree, and names its fds if they have changed."""
        self._processes, self._measured = vitals.processes, time.time()
        self._commands = {
            each.pid: (each.command, self._storable_command(each))
            for each in _most_telling(vitals.processes)
        }
        count = vitals.usage.fds
        if count < FEW_FDS:
            self._groups, self._named_at, self._named_count = (), None, 0
            return
        is_notable = abs(count - self._named_count) >= max(NOTABLE_COUNT, NOTABLE_SHARE * count)
        if is_notable and self._task is None:
            self._task = self._server.tasks.start(self._name_fds())

    def record(
        self, generation: Generation, calls: Sequence[CallRecord], stderr: Sequence[str]
    ) -> CrashRecord:
        """Returns the record of a generation that has just crashed. `stderr` is masked already."""
        offset = self._server.clock.wall_offset()
        return CrashRecord(
            server=self._server.logbook.name,
            generation=generation.number,
            time=time.time(),
            reason=generation.reason or "",
            started=generation.started,
            detailed=True,
            exit_code=generation.exit_code,
            signal=generation.signal,
            measured=self._measured,
            processes=tuple(map(self._to_store, _most_telling(self._processes))),
            fds_measured=self._named_at or self._measured,
            fds=self._groups or groups_by_type(self._processes),
            calls=tuple(self._masked(call.described(offset)) for call in calls),
            stderr=tuple(stderr),
        )

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _storable_command(self, process: Process) -> str:
        earlier, stored = self._commands.get(process.pid, (None, ""))
        if process.command == earlier:
            return stored
        if self._calls.first is None:
            return process.command[:MAX_COMMAND]
        with suppress(OSError):
            if stat := system.stat(process.pid):
                if earlier is None and not self._calls.has_started(stat):
                    return process.command[:MAX_COMMAND]
                return f"{self._mask(plain_text(program_of(process.pid)))} …".lstrip()
        # A process that cannot be read may have come from a call.
        return "…"

    def _to_store(self, process: Process) -> Process:
        _, command = self._commands[process.pid]
        return replace(process, command=command)

    def _masked(self, call: Call) -> Call:
        mask = self._server.mask
        tool, host = call.tool and mask(call.tool), call.host and mask(call.host)
        return replace(call, method=mask(call.method), tool=tool, host=host)

    async def _name_fds(self) -> None:
        now = self._server.clock.now
        try:
            await asyncio.sleep(self._next_naming - now())
            began, count = now(), sum(map(_fd_count, self._processes))
            pids = [process.pid for process in _most_telling(self._processes)]
            # An OSError means that the supervisor is out of fds. The next sample tries again.
            with suppress(OSError):
                groups = await asyncio.to_thread(_groups_of, pids, self._mask)
                self._named_count = count
                # A tree that has just died has no groups, and then the earlier ones are the last.
                if groups:
                    self._groups, self._named_at = groups, time.time()
            self._next_naming = began + (now() - began) / MAX_SHARE
        finally:
            self._task = None


def _groups_of(pids: Sequence[int], mask: Mask) -> tuple[OpenFds, ...]:
    machine = current_system()
    entries = list(filter(None, map(machine.entry, pids)))
    return largest_groups(name_fds(machine, entries, {}, mask))


def _fd_count(process: Process) -> int:
    return process.fds.open or 0


def _most_telling(processes: Sequence[Process]) -> list[Process]:
    """Returns at most MAX_PROCESSES, in the tree's order.

    Of a wider tree these are the largest by memory, those with the most fds, and the first ones.
    """
    quarter = MAX_PROCESSES // 4
    largest = sorted(processes, key=lambda process: process.size or 0, reverse=True)[:quarter]
    most_open = sorted(processes, key=_fd_count, reverse=True)[:quarter]
    pids = dict.fromkeys(process.pid for process in (*largest, *most_open, *processes))
    chosen = set(list(pids)[:MAX_PROCESSES])
    return [process for process in processes if process.pid in chosen]
